"""The lag of the groups that a broker coordinates. It has their offsets, and asks leaders for the ends."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from kafkalite.api.data import LATEST, ListOffsetsRequest, OffsetQuery
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.groups import CommittedOffset, FetchOffsetsRequest, ListGroupsRequest
from kafkalite.api.ids import TopicPartition
from kafkalite.api.request import FROM_SELF
from kafkalite.broker.broker import Broker

_PARTITIONS_PER_REQUEST = 250
_LEADER_PATIENCE_S = 1


class GroupFigures(NamedTuple):
    by_state: Counter[str]
    lags: dict[tuple[str, str], int]  # by group and topic


async def read_groups(broker: Broker) -> GroupFigures:
    """A lag of which a part is unknown is left out, so that it cannot pass for a small one."""
    groups = (await broker.handle(FROM_SELF, ListGroupsRequest())).groups
    committed: dict[str, tuple[CommittedOffset, ...]] = {}
    partitions: set[TopicPartition] = set()
    for group in groups:
        with contextlib.suppress(KafkaliteError):  # it has just moved to another coordinator
            found = await broker.handle(FROM_SELF, FetchOffsetsRequest(group.group_id, all_partitions=True))
            committed[group.group_id] = found.offsets
            partitions.update(each.partition for each in found.offsets)
        await asyncio.sleep(0)
    ends = await _high_watermarks(broker, partitions)
    lags: dict[tuple[str, str], int] = {}
    for group_id, offsets in committed.items():
        unknown = {each.partition.topic for each in offsets if each.partition not in ends}
        for each in offsets:
            if each.partition.topic not in unknown and each.offset >= 0:
                key = group_id, each.partition.topic
                lags[key] = lags.get(key, 0) + max(0, ends[each.partition] - each.offset)
        await asyncio.sleep(0)
    return GroupFigures(Counter(group.state for group in groups), lags)


async def _high_watermarks(broker: Broker, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
    ends: dict[TopicPartition, int] = {}
    by_leader: dict[int, list[TopicPartition]] = defaultdict(list)
    for partition in partitions:
        with contextlib.suppress(KafkaliteError):
            if (leader := broker.metadata_cache.state(partition).leader) is not None:
                by_leader[leader].append(partition)

    async def ask(leader: int, led: list[TopicPartition]) -> None:
        with contextlib.suppress(KafkaliteError, TimeoutError):
            for start in range(0, len(led), _PARTITIONS_PER_REQUEST):
                some = led[start : start + _PARTITIONS_PER_REQUEST]
                request = ListOffsetsRequest(tuple(OffsetQuery(each, LATEST) for each in some))
                answer = await asyncio.wait_for(broker.ask_broker(leader, request), _LEADER_PATIENCE_S)
                for partition, found in zip(some, answer.partitions, strict=True):
                    if found.offset is not None:
                        ends[partition] = found.offset
                await asyncio.sleep(0)

    await asyncio.gather(*(ask(leader, led) for leader, led in by_leader.items()))
    return ends
