"""Committing and looking up offsets, on the I/O thread."""

import functools
from collections.abc import Mapping, Sequence

from kafkalite.api.data import (
    EARLIEST,
    LATEST,
    EpochEndRequest,
    EpochQuery,
    FoundOffset,
    ListOffsetsRequest,
    OffsetQuery,
)
from kafkalite.api.errors import ErrorCode, InvalidRequestError, RebalanceError, UnavailableError
from kafkalite.api.groups import CommitOffsetsRequest, CommittedOffset, FetchOffsetsRequest
from kafkalite.api.ids import TopicPartition
from kafkalite.api.transactions import CommitTransactionOffsetsRequest, Transaction
from kafkalite.client.consumer.config import ConsumerConfig
from kafkalite.client.consumer.inbox import Inbox
from kafkalite.client.consumer.member import GroupMember
from kafkalite.client.router import Router
from kafkalite.wire.grpc.retry import retry


class Offsets:
    """Sends a consumer's commits and offset look-ups, on the I/O thread."""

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
        found = await self._list(times_ms)
        return {partition: found[partition].offset for partition in times_ms}

    async def epoch_ends(self, epochs: Mapping[TopicPartition, int]) -> dict[TopicPartition, tuple[int, int]]:
        queries = [EpochQuery(partition, epoch) for partition, epoch in epochs.items()]
        timeout_s = self._config.retry_timeout_s

        async def attempt() -> dict[TopicPartition, tuple[int, int]]:
            ends = {}
            for partition, end in (
                await self._router.ask_leaders(queries, EpochEndRequest, timeout_s)
            ).items():
                if end.leader_epoch is None or end.offset is None:  # it has yet to hear that it was replaced
                    raise UnavailableError(f"the leader of {partition} knows no epoch {epochs[partition]}")
                ends[partition] = end.leader_epoch, end.offset
            return ends

        return await retry(attempt, timeout_s, "looking up leader epochs") if queries else {}

    async def epoch_starts(
        self, since: Mapping[TopicPartition, int]
    ) -> dict[TopicPartition, list[tuple[int, int]]]:
        """Goes back from each leader's own epoch: one starts where the one before it ends."""
        firsts = await self._list(dict.fromkeys(since, EARLIEST))
        lasts = await self._list(dict.fromkeys(since, LATEST))
        starts: dict[TopicPartition, list[tuple[int, int]]] = {partition: [] for partition in since}
        # A Kafka log that begins in a format from before 0.11 has no epochs to go by.
        pending = {
            p: last.leader_epoch or 0 for p, last in lasts.items() if firsts[p].leader_epoch is not None
        }
        while pending:
            ends = await self.epoch_ends(
                {p: epoch - 1 for p, epoch in pending.items() if epoch > (firsts[p].leader_epoch or 0)}
            )
            for partition, epoch in list(pending.items()):
                first = firsts[partition].offset or 0
                pending[partition], start = ends.get(partition, (epoch, first))
                starts[partition].insert(0, (epoch, start))
                if start < since[partition] or start <= first:
                    del pending[partition]
        return starts

    async def _list(self, times_ms: Mapping[TopicPartition, int]) -> dict[TopicPartition, FoundOffset]:
        queries = [OffsetQuery(partition, time_ms) for partition, time_ms in times_ms.items()]
        request = functools.partial(ListOffsetsRequest, read_committed=self._config.read_committed)
        return await self._router.ask_leaders(queries, request, self._config.retry_timeout_s)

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
        member: GroupMember | None,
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
        self,
        commits: tuple[CommittedOffset, ...],
        member: GroupMember | None,
        transaction: Transaction | None,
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
