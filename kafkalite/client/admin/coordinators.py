"""What coordinators keep: groups with their offsets, and transactions."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

from kafkalite.api import groups, transactions
from kafkalite.api.consumer_protocol import decode_assignment
from kafkalite.api.data import (
    EARLIEST,
    LATEST,
    ListOffsetsRequest,
    OffsetQuery,
)
from kafkalite.api.errors import (
    AuthorizationError,
    ErrorCode,
    InvalidRequestError,
    UnavailableError,
    error_for,
)
from kafkalite.api.ids import OFFSETS_TOPIC, TRANSACTIONS_TOPIC, TopicPartition
from kafkalite.api.request import Request
from kafkalite.client.admin.asking import Asking, R, raise_first
from kafkalite.client.operation import operation

Listed = TypeVar("Listed", groups.ListedGroups, transactions.ListedTransactions)


@dataclass(frozen=True, slots=True)
class MemberDescription:
    member_id: str
    instance_id: str | None
    client_id: str
    client_host: str
    partitions: tuple[TopicPartition, ...]


@dataclass(frozen=True, slots=True)
class GroupDescription:
    group_id: str
    state: str
    protocol: str
    generation: int
    coordinator: int
    members: tuple[MemberDescription, ...]
    # In a "consumer" group (KIP-848), `protocol` is the coordinator's assignor and `generation` the epoch.
    type: str = groups.CLASSIC


class CoordinatorOperations(Asking):
    """The methods of Admin that concern groups and transactions."""

    @operation
    async def list_groups(self) -> list[str]:
        lists = await self._ask_coordinators(OFFSETS_TOPIC, groups.ListGroupsRequest(), "groups")
        return sorted({group.group_id for listed in lists for group in listed.groups})

    @operation
    async def describe_group(self, group_id: str) -> GroupDescription:
        group = await self._ask_coordinator(group_id, groups.DescribeGroupRequest(group_id))
        if group.state == "Dead":
            raise error_for(ErrorCode.GROUP_ID_NOT_FOUND, f"There is no group {group_id!r}")
        coordinator = await self._ask_any(groups.FindCoordinatorRequest(group_id), "finding the coordinator")
        members = tuple(
            MemberDescription(
                each.member_id,
                each.instance_id,
                each.client_id,
                each.client_host,
                tuple(decode_assignment(each.assignment).partitions)
                if each.assignment and group.protocol_type == "consumer"
                else (),
            )
            for each in group.members
        )
        return GroupDescription(
            group_id, group.state, group.protocol, group.generation, coordinator.id, members, group.type
        )

    @operation
    async def delete_group(self, group_id: str) -> None:
        """Deletes a group that has no members, with its offsets."""
        await self._ask_coordinator(group_id, groups.DeleteGroupRequest(group_id))

    @operation
    async def group_offsets(self, group_id: str) -> dict[TopicPartition, int]:
        """The next offset that the group will read, wherever it has committed one."""
        return await self._group_offsets(group_id)

    @operation
    async def group_commits(self, group_id: str) -> list[groups.CommittedOffset]:
        """Like `group_offsets`, with each commit's leader epoch and metadata."""
        return await self._group_commits(group_id)

    @operation
    async def commit_offsets(self, group_id: str, commits: Iterable[groups.CommittedOffset]) -> None:
        """For a group with no members."""
        await self._commit(group_id, commits)

    @operation
    async def reset_offsets(
        self,
        group_id: str,
        topic: str,
        to: Literal["earliest", "latest"] | Mapping[int, int] | None = None,
        *,
        timestamp: int | None = None,
    ) -> dict[TopicPartition, int]:
        """Moves a group with no members: to an end, to an offset for each partition, or to a time in ms."""
        partitions = [
            TopicPartition(topic, each.partition) for each in (await self._describe(topic)).partitions
        ]
        if isinstance(to, Mapping) and timestamp is None:
            offsets = {TopicPartition(topic, index): offset for index, offset in to.items()}
            for partition, offset in offsets.items():  # the coordinator would take the others
                if partition not in partitions:
                    raise error_for(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"There is no {partition}")
                if offset < 0:
                    raise InvalidRequestError(f"The offset for {partition} cannot be {offset}")
        elif to in ("earliest", "latest") and timestamp is None:
            offsets = await self._list_offsets(partitions, EARLIEST if to == "earliest" else LATEST)
        elif to is None and timestamp is not None and timestamp >= 0:
            offsets = await self._list_offsets(partitions, LATEST) | await self._list_offsets(
                partitions, timestamp
            )
        else:
            raise InvalidRequestError(
                "Reset to one of: 'earliest', 'latest', {partition: offset}, or timestamp="
            )
        if (await self._ask_coordinator(group_id, groups.DescribeGroupRequest(group_id))).members:
            raise error_for(ErrorCode.NON_EMPTY_GROUP, f"Group {group_id!r} has members: stop them first")
        await self._commit(group_id, (groups.CommittedOffset(*each) for each in offsets.items()))
        return offsets

    @operation
    async def list_transactions(self) -> list[transactions.DescribedTransaction]:
        """Every transactional id in order, each with the state of its latest transaction."""
        return await self._list_transactions()

    @operation
    async def describe_transaction(self, transactional_id: str) -> transactions.DescribedTransaction:
        request = transactions.DescribeTransactionRequest(transactional_id)
        return await self._retrying(
            lambda: self._router.ask_transaction_coordinator(transactional_id, request),
            f"asking the coordinator of {transactional_id!r}",
        )

    async def _list_transactions(self) -> list[transactions.DescribedTransaction]:
        request = transactions.ListTransactionsRequest()
        lists = await self._ask_coordinators(TRANSACTIONS_TOPIC, request, "transactions")
        found = {each.transactional_id: each for listed in lists for each in listed.transactions}
        return [found[name] for name in sorted(found)]

    async def _ask_coordinator(self, group_id: str, request: Request[R]) -> R:
        return await self._retrying(
            lambda: self._router.ask_coordinator(group_id, request), f"asking the coordinator of {group_id!r}"
        )

    async def _ask_coordinators(self, topic: str, request: Request[Listed], what: str) -> list[Listed]:
        async def attempt() -> list[Listed]:
            try:
                [described] = await self._router.describe([topic])
                leaders = {partition.leader for partition in described.partitions}
            except AuthorizationError:  # the internal topic is hidden from this client
                leaders = set(self._router.brokers)
            lists = []
            for leader in leaders:
                if leader is None:
                    raise UnavailableError(
                        f"Some {what} have no coordinator", ErrorCode.COORDINATOR_NOT_AVAILABLE
                    )
                lists.append(listed := await self._router.ask(leader, request))
                if listed.error:
                    raise listed.error
            return lists

        return await self._retrying(attempt, f"listing {what}")

    async def _commit(self, group_id: str, commits: Iterable[groups.CommittedOffset]) -> None:
        request = groups.CommitOffsetsRequest(group_id, None, tuple(commits))
        raise_first(await self._ask_coordinator(group_id, request))

    async def _group_commits(self, group_id: str) -> list[groups.CommittedOffset]:
        answer = await self._ask_coordinator(
            group_id, groups.FetchOffsetsRequest(group_id, all_partitions=True)
        )
        return list(answer.offsets)

    async def _group_offsets(self, group_id: str) -> dict[TopicPartition, int]:
        return {each.partition: each.offset for each in await self._group_commits(group_id)}

    async def _list_offsets(
        self, partitions: Iterable[TopicPartition], timestamp_ms: int
    ) -> dict[TopicPartition, int]:
        queries = [OffsetQuery(partition, timestamp_ms) for partition in partitions]
        # A group that is moved past the start of an open transaction would read only a part of it.
        request = functools.partial(ListOffsetsRequest, read_committed=True)
        answers = await self._run(self._router.ask_leaders(queries, request, self._timeout_s))
        return {
            partition: answer.offset for partition, answer in answers.items() if answer.offset is not None
        }
