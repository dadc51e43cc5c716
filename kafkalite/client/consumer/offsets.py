"""Committing and looking up offsets, on the I/O thread."""

import functools
from collections.abc import Mapping, Sequence

from kafkalite.client.consumer.config import ConsumerConfig
from kafkalite.client.consumer.inbox import Inbox
from kafkalite.client.consumer.member import Member
from kafkalite.client.router import Router
from kafkalite.model.data import ListOffsetsRequest, OffsetQuery
from kafkalite.model.errors import ErrorCode, InvalidRequestError, RebalanceError, UnavailableError
from kafkalite.model.groups import CommitOffsetsRequest, CommittedOffset, FetchOffsetsRequest
from kafkalite.model.ids import TopicPartition
from kafkalite.model.transactions import CommitTransactionOffsetsRequest, Transaction
from kafkalite.rpc.retry import retry


class Offsets:
    def __init__(self, router: Router, config: ConsumerConfig, inbox: Inbox) -> None:
        self._inbox = inbox
        self._router = router
        self._config = config

    @property
    def group_id(self) -> str:
        if self._config.group_id is None:
            raise InvalidRequestError("This needs a consumer with a group_id")
        return self._config.group_id

    async def look_up(self, times_ms: Mapping[TopicPartition, int]) -> dict[TopicPartition, int | None]:
        queries = [OffsetQuery(partition, time_ms) for partition, time_ms in times_ms.items()]
        request = functools.partial(ListOffsetsRequest, read_committed=self._config.read_committed)
        found = await self._router.ask_leaders(queries, request, self._config.retry_timeout_s)
        return {partition: found[partition].offset for partition in times_ms}

    async def committed(self, partitions: Sequence[TopicPartition]) -> dict[TopicPartition, int]:
        request = FetchOffsetsRequest(self.group_id, tuple(partitions), require_stable=True)
        found = await retry(
            lambda: self._router.ask_coordinator(request.group_id, request),
            self._config.retry_timeout_s,
            "reading committed offsets",
        )
        return {commit.partition: commit.offset for commit in found.offsets}

    async def commit(
        self,
        offsets: Mapping[TopicPartition, int],
        member: Member | None,
        transaction: Transaction | None = None,
    ) -> None:
        scans = self._inbox.scans
        commits = tuple(
            CommittedOffset(
                partition, offset, topic_id=scan.topic_id if (scan := scans.get(partition)) else None
            )
            for partition, offset in offsets.items()
        )
        await retry(
            lambda: self._commit_once(commits, member, transaction),
            self._config.retry_timeout_s,
            "committing",
        )

    async def _commit_once(
        self, commits: tuple[CommittedOffset, ...], member: Member | None, transaction: Transaction | None
    ) -> None:
        membership = member.membership if member else None
        if member and membership is None:
            raise RebalanceError(
                f"Cannot commit: this consumer lost its place in group {self.group_id!r}: {member.loss}",
                ErrorCode.UNKNOWN_MEMBER_ID,
            )
        request = (
            CommitTransactionOffsetsRequest(transaction, self.group_id, membership, commits)
            if transaction
            else CommitOffsetsRequest(self.group_id, membership, commits)
        )
        try:
            for outcome in (await self._router.ask_coordinator(request.group_id, request)).partitions:
                if outcome.error:
                    raise outcome.error
        except RebalanceError as error:
            if member is None:
                raise
            if member.is_joining or member.membership != membership:
                # A cooperative member owns its partitions right through a rebalance.
                raise UnavailableError(f"the group is rebalancing: {error}") from None
            member.on_refusal(error)
            raise
