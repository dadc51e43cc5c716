"""Reads how far a group is behind. `kafkalite.api.lag` says what that means."""

import contextlib
from collections import defaultdict
from dataclasses import replace

from kafkalite.api import groups, lag
from kafkalite.api.data import LATEST, OffsetQuery
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.ids import TopicPartition
from kafkalite.api.lag import LogBounds, PartitionLag
from kafkalite.client.admin.coordinators import CoordinatorOperations
from kafkalite.client.operation import operation


class LagOperations(CoordinatorOperations):
    @operation
    async def group_lag(self, group_id: str) -> dict[TopicPartition, int]:
        """What the group has yet to commit of all that a read_committed consumer can reach."""
        lags = await self._lags(group_id, needs_leaders=True)
        return {partition: each.lag or 0 for partition, each in lags.items()}

    @operation
    async def describe_lag(self, group_id: str) -> dict[TopicPartition, PartitionLag]:
        """Like `group_lag`, with the reasons. It does not wait for a partition that has no leader."""
        lags = await self._lags(group_id, needs_leaders=False)
        if not any(each.held for each in lags.values()):
            return lags
        names = defaultdict(list)
        with contextlib.suppress(KafkaliteError):  # the figures hold without the names
            for each in sorted(await self._list_transactions(), key=lambda each: each.started_ms or 0):
                for partition in each.partitions if each.state == "Ongoing" else ():
                    names[partition].append(each.transactional_id)
        return {
            p: replace(each, transactions=tuple(names[p])) if each.held else each for p, each in lags.items()
        }

    async def _lags(self, group_id: str, *, needs_leaders: bool) -> dict[TopicPartition, PartitionLag]:
        group = await self._ask_coordinator(group_id, groups.DescribeGroupRequest(group_id))
        committed = await self._group_offsets(group_id)

        async def attempt() -> dict[TopicPartition, PartitionLag]:
            metadata = await self._router.refresh(lag.topics_read(group, committed))
            counts = {topic.name: len(topic.partitions) for topic in metadata.topics}
            partitions = lag.partitions_read(group, committed, counts.__getitem__)
            bounds = await self._bounds(
                [each for each in partitions if needs_leaders or self._router.leader(each) is not None]
            )
            return {each: PartitionLag(committed.get(each), bounds.get(each)) for each in partitions}

        return await self._retrying(attempt, f"reading the lag of {group_id!r}")

    async def _bounds(self, partitions: list[TopicPartition]) -> dict[TopicPartition, LogBounds]:
        bounds: dict[TopicPartition, LogBounds] = {}

        async def ask(leader: int, queries: list[OffsetQuery]) -> None:
            led = [query.partition for query in queries]
            answers = [await self._router.ask(leader, request) for request in lag.bounds_requests(led)]
            for error in (each.error for answer in answers for each in answer.partitions if each.error):
                raise error
            bounds.update(lag.bounds_in(led, answers))

        if partitions:
            await self._router.ask_each_leader([OffsetQuery(each, LATEST) for each in partitions], ask)
        return bounds
