"""The lag of the groups that a broker coordinates. It has their offsets, and asks leaders for the ends."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from kafkalite.api import lag
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.groups import DescribeGroupRequest, FetchOffsetsRequest, ListGroupsRequest
from kafkalite.api.ids import TopicPartition
from kafkalite.api.request import FROM_SELF
from kafkalite.broker.broker import Broker

_PARTITIONS_PER_REQUEST = 250
_LEADER_PATIENCE_S = 1


class GroupFigures(NamedTuple):
    by_state: Counter[str]
    lags: dict[tuple[str, str], int]  # by group and topic, like `held`
    held: dict[tuple[str, str], int]


async def read_groups(broker: Broker) -> GroupFigures:
    """A lag of which a part is unknown is left out, so that it cannot pass for a small one."""
    groups = (await broker.handle(FROM_SELF, ListGroupsRequest())).groups
    commits: dict[str, dict[TopicPartition, int | None]] = {}
    for group in groups:
        with contextlib.suppress(KafkaliteError):  # it has just moved to another coordinator
            commits[group.group_id] = await _commits(broker, group.group_id)
        await asyncio.sleep(0)
    bounds = await _bounds(broker, set().union(*commits.values()))
    figures = GroupFigures(Counter(group.state for group in groups), {}, {})
    for group_id, offsets in commits.items():
        by_topic = defaultdict(list)
        for partition, offset in offsets.items():
            by_topic[partition.topic].append(lag.PartitionLag(offset, bounds.get(partition)))
        for topic, lags in by_topic.items():
            if (total := lag.total_lag(lags)) is not None:
                figures.lags[group_id, topic] = total
                figures.held[group_id, topic] = sum(each.held for each in lags)
        await asyncio.sleep(0)
    return figures


async def _commits(broker: Broker, group_id: str) -> dict[TopicPartition, int | None]:
    """Each partition that the group reads, with its committed offset if it has one."""
    group = await broker.handle(FROM_SELF, DescribeGroupRequest(group_id))
    found = await broker.handle(FROM_SELF, FetchOffsetsRequest(group_id, all_partitions=True))
    committed = {each.partition: each.offset for each in found.offsets}

    def partition_count(name: str) -> int:
        topic = broker.metadata_cache.topics.get(name)
        return len(topic.partitions) if topic else 0

    return {each: committed.get(each) for each in lag.partitions_read(group, committed, partition_count)}


async def _bounds(
    broker: Broker, partitions: Iterable[TopicPartition]
) -> dict[TopicPartition, lag.LogBounds]:
    bounds: dict[TopicPartition, lag.LogBounds] = {}
    by_leader: dict[int, list[TopicPartition]] = defaultdict(list)
    for partition in partitions:
        with contextlib.suppress(KafkaliteError):
            if (leader := broker.metadata_cache.state(partition).leader) is not None:
                by_leader[leader].append(partition)

    async def ask(leader: int, led: list[TopicPartition]) -> None:
        with contextlib.suppress(KafkaliteError, TimeoutError):
            for start in range(0, len(led), _PARTITIONS_PER_REQUEST):
                some = led[start : start + _PARTITIONS_PER_REQUEST]
                answers = [
                    await asyncio.wait_for(broker.ask_broker(leader, request), _LEADER_PATIENCE_S)
                    for request in lag.bounds_requests(some)
                ]
                bounds.update(lag.bounds_in(some, answers))
                await asyncio.sleep(0)

    await asyncio.gather(*(ask(leader, led) for leader, led in by_leader.items()))
    return bounds
