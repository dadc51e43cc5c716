"""What a group's lag is. The admin client, the command line, the page and the metrics all take it from here.

Lag is the number of offsets that a read_committed consumer of the group has yet to pass and commit. It runs
from the committed offset, or from the log's start if there is no later commit, to the last stable offset.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from kafkalite.api.consumer_protocol import PROTOCOL_TYPE, decode_assignment
from kafkalite.api.data import EARLIEST, LATEST, FoundOffsets, ListOffsetsRequest, OffsetQuery
from kafkalite.api.groups import DescribedGroup
from kafkalite.api.ids import TopicPartition


@dataclass(frozen=True, slots=True)
class LogBounds:
    start_offset: int
    stable_offset: int  # where a read_committed consumer must stop: at the oldest open transaction
    high_watermark: int


@dataclass(frozen=True, slots=True)
class PartitionLag:
    committed: int | None
    bounds: LogBounds | None  # None if the partition has no leader that answers
    transactions: tuple[str, ...] = ()  # the transactional ids that hold records back, oldest first

    @property
    def lag(self) -> int | None:
        if self.bounds is None:
            return None
        return max(0, self.bounds.stable_offset - max(self.committed or 0, self.bounds.start_offset))

    @property
    def held(self) -> int:
        """The offsets behind an open transaction. They become lag when it ends."""
        if self.bounds is None:
            return 0
        return max(0, self.bounds.high_watermark - max(self.committed or 0, self.bounds.stable_offset))


def total_lag(partitions: Iterable[PartitionLag]) -> int | None:
    """None if there are no partitions, or one's lag is unknown: the rest would pass for a small lag."""
    lags = [each.lag for each in partitions]
    return None if not lags or None in lags else sum(filter(None, lags))


def holders(partitions: Iterable[PartitionLag]) -> list[str]:
    """The transactional ids that hold any of these back."""
    return list(dict.fromkeys(name for each in partitions for name in each.transactions))


def topics_read(group: DescribedGroup, committed: Iterable[TopicPartition]) -> set[str]:
    return {partition.topic for partition in (*committed, *_assigned(group))}


def partitions_read(
    group: DescribedGroup, committed: Iterable[TopicPartition], partition_count: Callable[[str], int]
) -> list[TopicPartition]:
    """The partitions that count towards a group's lag. `partition_count` is 0 for a deleted topic.

    Subscribers must read the whole of each topic, even while they rebalance or are gone. A group that only
    stores offsets chooses its partitions by itself, and only its commits tell which.
    """
    if group.protocol_type != PROTOCOL_TYPE:
        return sorted(each for each in committed if each.partition < partition_count(each.topic))
    topics = sorted(topics_read(group, committed))
    return [TopicPartition(topic, index) for topic in topics for index in range(partition_count(topic))]


def bounds_requests(partitions: Sequence[TopicPartition]) -> list[ListOffsetsRequest]:
    """For their leader, in this order: a record that arrives between two must not seem to be held back."""
    return [
        ListOffsetsRequest(tuple(OffsetQuery(each, time) for each in partitions), read_committed=is_stable)
        for time, is_stable in ((EARLIEST, False), (LATEST, False), (LATEST, True))
    ]


def bounds_in(
    partitions: Sequence[TopicPartition], answers: Sequence[FoundOffsets]
) -> Mapping[TopicPartition, LogBounds]:
    """From the answers to `bounds_requests`. A partition that has an error is left out."""
    starts, marks, stables = ([found.offset for found in answer.partitions] for answer in answers)
    return {
        partition: LogBounds(start, stable, max(mark, stable))
        for partition, start, mark, stable in zip(partitions, starts, marks, stables, strict=True)
        if start is not None and mark is not None and stable is not None
    }


def _assigned(group: DescribedGroup) -> list[TopicPartition]:
    members = group.members if group.protocol_type == PROTOCOL_TYPE else ()
    return [each for member in members for each in decode_assignment(member.assignment).partitions]
