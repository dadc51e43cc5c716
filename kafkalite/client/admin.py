"""The admin client: topics, groups and transactions. Each call retries through a failover until `timeout`."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from kafkalite.client.operation import Awaiting, Blocking, Client, operation
from kafkalite.model import admin, groups, transactions
from kafkalite.model.consumer_protocol import decode_assignment
from kafkalite.model.data import (
    EARLIEST,
    LATEST,
    DeleteRecordsRequest,
    ListOffsetsRequest,
    OffsetQuery,
    PartitionOffset,
)
from kafkalite.model.errors import ErrorCode, InvalidRequestError, UnavailableError, error_for
from kafkalite.model.ids import INTERNAL_TOPICS, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, TopicPartition
from kafkalite.model.metadata import Metadata, PartitionMetadata, TopicMetadata
from kafkalite.model.request import Request
from kafkalite.model.settings import to_text
from kafkalite.random_id import random_id
from kafkalite.rpc.retry import retry
from kafkalite.rpc.security import Security

R = TypeVar("R")
Listed = TypeVar("Listed", groups.ListedGroups, transactions.ListedTransactions)
Partition = tuple[str, int]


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


class AdminOperations(Client):
    def __init__(
        self,
        servers: str | list[str],
        *,
        timeout: float = 30,
        request_timeout_ms: int = 10_000,
        security: Security | None = None,
    ) -> None:
        super().__init__(servers, request_timeout_ms=request_timeout_ms, security=security)
        self._timeout_s = timeout

    @operation
    async def describe_cluster(self) -> Metadata:
        """The cluster's id, its controller and its live brokers."""
        return await self._retrying(self._router.refresh, "describing the cluster")

    @operation
    async def create_topic(
        self,
        name: str,
        partitions: int | None = None,
        replication_factor: int | None = None,
        config: Mapping[str, object] | None = None,
        *,
        assignment: Sequence[Sequence[int]] = (),
    ) -> None:
        """It is usable on every reachable broker on return. `assignment` lists each partition's replicas."""
        settings = {key: to_text(value) for key, value in (config or {}).items()}
        request = admin.CreateTopicRequest(
            name, random_id(), partitions, replication_factor, _replicas(assignment), settings
        )
        await self._ask_any(request, f"creating topic {name!r}")

    @operation
    async def list_topics(self, *, include_internal: bool = False) -> list[str]:
        metadata = await self._all_metadata("listing topics")
        return sorted(t.name for t in metadata.topics if include_internal or t.name not in INTERNAL_TOPICS)

    @operation
    async def describe_topic(self, name: str) -> TopicMetadata:
        return await self._describe(name)

    @operation
    async def describe_topics(self) -> list[TopicMetadata]:
        """Every topic by name, the internal ones too."""
        metadata = await self._all_metadata("listing topics")
        return sorted(metadata.topics, key=lambda topic: topic.name)

    @operation
    async def delete_topic(self, name: str) -> None:
        await self._ask_any(
            admin.DeleteTopicRequest((await self._describe(name)).id), f"deleting topic {name!r}"
        )

    @operation
    async def add_partitions(
        self, topic: str, total: int, *, assignment: Sequence[Sequence[int]] = ()
    ) -> None:
        """Grows the topic to `total` partitions. Keys then map to other partitions than before."""
        request = admin.AddPartitionsRequest(topic, total, _replicas(assignment))
        await self._ask_any(replace(request, validate_only=True), f"adding partitions to {topic!r}")
        await self._ask_any(replace(request, is_retry=True), f"adding partitions to {topic!r}")

    @operation
    async def topic_config(self, topic: str, *, defaults: bool = True) -> dict[str, str]:
        """Every setting in force. Without `defaults`, only those set on the topic itself."""
        answer = await self._ask_any(admin.DescribeConfigRequest(topic), f"reading the settings of {topic!r}")
        return {entry.name: entry.value for entry in answer.entries if defaults or entry.source == "topic"}

    @operation
    async def alter_topic_config(self, topic: str, changes: Mapping[str, object]) -> None:
        """Leaves other settings as they are. None returns one to its default."""
        request = admin.AlterTopicConfigRequest(
            topic,
            set={name: to_text(value) for name, value in changes.items() if value is not None},
            unset=tuple(name for name, value in changes.items() if value is None),
        )
        await self._ask_any(request, f"changing the settings of {topic!r}")

    @operation
    async def delete_records(self, before: Mapping[Partition, int]) -> dict[TopicPartition, int]:
        """Deletes what lies before each offset, on every in-sync replica. Returns the new start offsets."""
        targets = [
            PartitionOffset(TopicPartition(*partition), offset) for partition, offset in before.items()
        ]
        request = functools.partial(
            DeleteRecordsRequest, timeout_ms=int(self._router.request_timeout_s * 900)
        )
        answers = await self._run(self._router.ask_leaders(targets, request, self._timeout_s))
        return {partition: answer.offset or 0 for partition, answer in answers.items()}

    @operation
    async def describe_logs(self, broker_id: int) -> dict[TopicPartition, admin.ReplicaLog]:
        """The offsets and size of each replica that a broker holds."""

        async def attempt() -> admin.BrokerLogs:
            await self._router.refresh()
            return await self._router.ask(broker_id, admin.DescribeLogsRequest())

        return {log.partition: log for log in (await self._retrying(attempt, "describing logs")).replicas}

    @operation
    async def elect_leaders(
        self, partitions: Iterable[Partition] | None = None, *, unclean: bool = False
    ) -> None:
        """Elects the preferred leaders: of these partitions, or else wherever it can.

        With `unclean`, a partition with no leader gets its fullest live replica, which may lose records.
        """
        named = tuple(TopicPartition(*partition) for partition in partitions or ())
        request = admin.ElectLeadersRequest(named, all_partitions=partitions is None, unclean=unclean)
        outcomes = await self._ask_any(request, "electing leaders")
        if partitions is not None:
            _raise_first(outcomes, unless=ErrorCode.ELECTION_NOT_NEEDED)

    @operation
    async def reassign(self, moves: Mapping[Partition, Sequence[int] | None], *, wait: bool = False) -> None:
        """Begins to move each partition to these replicas, or with None back. `wait` waits for the end."""
        await self._reassign(moves, wait)

    @operation
    async def reassignments(self) -> dict[TopicPartition, tuple[int, ...]]:
        """The target replicas of each partition that is still moving."""
        metadata = await self._all_metadata("listing reassignments")
        return {
            partition: tuple(id for id in each.replicas if id not in each.removing_replicas)
            for partition, each in _moving(metadata).items()
        }

    @operation
    async def drain_broker(self, broker_id: int, *, wait: bool = True) -> None:
        """Moves each of a broker's replicas to the live broker that has fewest, so that it can be retired."""
        metadata = await self._all_metadata("listing topics")
        held = {
            (topic.name, each.partition): [id for id in each.replicas if id not in each.removing_replicas]
            for topic in metadata.topics
            for each in topic.partitions
        }
        load = {b.id: sum(b.id in replicas for replicas in held.values()) for b in metadata.brokers}
        moves = {}
        for (topic, index), replicas in held.items():
            if broker_id in replicas:
                if not (spare := load.keys() - replicas):
                    raise InvalidRequestError(
                        f"No live broker is free to take broker {broker_id}'s replica of {topic}-{index}"
                    )
                heir = min(sorted(spare), key=load.__getitem__)
                load[heir] += 1
                moves[topic, index] = [heir if id == broker_id else id for id in replicas]
        await self._reassign(moves, wait)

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
            group_id, group.state, group.protocol, group.generation, coordinator.id, members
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
    async def group_lag(self, group_id: str) -> dict[TopicPartition, int]:
        """How far each committed offset is from the end that a read_committed consumer can reach."""
        committed = await self._group_offsets(group_id)
        ends = await self._list_offsets(committed, LATEST)
        return {partition: max(0, ends[partition] - offset) for partition, offset in committed.items()}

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
        commits = tuple(groups.CommittedOffset(*each) for each in offsets.items())
        _raise_first(
            await self._ask_coordinator(group_id, groups.CommitOffsetsRequest(group_id, None, commits))
        )
        return offsets

    @operation
    async def list_transactions(self) -> list[transactions.DescribedTransaction]:
        """Every transactional id in order, each with the state of its latest transaction."""
        request = transactions.ListTransactionsRequest()
        lists = await self._ask_coordinators(TRANSACTIONS_TOPIC, request, "transactions")
        found = {each.transactional_id: each for listed in lists for each in listed.transactions}
        return [found[name] for name in sorted(found)]

    @operation
    async def describe_transaction(self, transactional_id: str) -> transactions.DescribedTransaction:
        request = transactions.DescribeTransactionRequest(transactional_id)
        return await self._retrying(
            lambda: self._router.ask_transaction_coordinator(transactional_id, request),
            f"asking the coordinator of {transactional_id!r}",
        )

    async def _retrying(self, attempt: Callable[[], Awaitable[R]], doing: str) -> R:
        return await self._run(retry(attempt, self._timeout_s, doing))

    async def _all_metadata(self, doing: str) -> Metadata:
        return await self._retrying(lambda: self._router.refresh(None), doing)

    async def _ask_any(self, request: Request[R], doing: str) -> R:
        return await self._retrying(lambda: self._router.ask_any(request), doing)

    async def _ask_coordinator(self, group_id: str, request: Request[R]) -> R:
        return await self._retrying(
            lambda: self._router.ask_coordinator(group_id, request), f"asking the coordinator of {group_id!r}"
        )

    async def _ask_coordinators(self, topic: str, request: Request[Listed], what: str) -> list[Listed]:
        async def attempt() -> list[Listed]:
            [described] = await self._router.describe([topic])
            lists = []
            for leader in {partition.leader for partition in described.partitions}:
                if leader is None:
                    raise UnavailableError(
                        f"Some {what} have no coordinator", ErrorCode.COORDINATOR_NOT_AVAILABLE
                    )
                lists.append(listed := await self._router.ask(leader, request))
                if listed.error:
                    raise listed.error
            return lists

        return await self._retrying(attempt, f"listing {what}")

    async def _describe(self, topic: str) -> TopicMetadata:
        return (await self._retrying(lambda: self._router.describe([topic]), f"describing topic {topic!r}"))[
            0
        ]

    async def _group_offsets(self, group_id: str) -> dict[TopicPartition, int]:
        answer = await self._ask_coordinator(
            group_id, groups.FetchOffsetsRequest(group_id, all_partitions=True)
        )
        return {each.partition: each.offset for each in answer.offsets}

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

    async def _reassign(self, moves: Mapping[Partition, Sequence[int] | None], wait: bool) -> None:
        request = admin.ReassignRequest(
            tuple(
                admin.Reassignment(
                    TopicPartition(*partition), None if target is None else admin.Replicas(tuple(target))
                )
                for partition, target in moves.items()
            )
        )
        _raise_first(await self._ask_any(request, "reassigning partitions"))

        async def is_moving() -> bool:
            """Copying may take any time, but a broker that is away is waited for like any other failure."""
            metadata = await self._router.refresh(None)
            moving = [each for partition, each in _moving(metadata).items() if partition in moves]
            joining = {
                id for each in moving for id in each.adding_replicas if id not in each.removing_replicas
            }
            for id in joining - {broker.id for broker in metadata.brokers}:
                raise UnavailableError(f"broker {id} is not running. The move goes on when it returns")
            return bool(moving)

        while wait and await self._retrying(is_moving, "waiting for a reassignment"):
            await self._run(asyncio.sleep(0.05))


class Admin(AdminOperations, Blocking):
    """Creates, describes and changes topics and groups."""


class AsyncAdmin(AdminOperations, Awaiting):
    """Admin, for asyncio."""


def _moving(metadata: Metadata) -> dict[TopicPartition, PartitionMetadata]:
    return {
        TopicPartition(topic.name, each.partition): each
        for topic in metadata.topics
        for each in topic.partitions
        if each.adding_replicas or each.removing_replicas
    }


def _replicas(assignment: Sequence[Sequence[int]]) -> tuple[admin.Replicas, ...]:
    return tuple(admin.Replicas(tuple(each)) for each in assignment)


def _raise_first(outcomes: admin.PartitionOutcomes, unless: ErrorCode | None = None) -> None:
    for outcome in outcomes.partitions:
        if outcome.error and outcome.error.code != unless:
            raise outcome.error
