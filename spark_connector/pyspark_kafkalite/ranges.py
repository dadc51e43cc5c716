"""The work of one Spark task, and how a read is cut into such."""

import itertools
import logging
from dataclasses import dataclass, replace

from kafkalite import ConfigError, OffsetOutOfRangeError, TopicPartition
from pyspark_kafkalite.epochs import Position, position_at

logger = logging.getLogger("pyspark_kafkalite")

MAX_TASKS = 100_000
_DEFAULT_TASK_OFFSETS = 1_000_000


class DataLossError(OffsetOutOfRangeError):
    """Offsets that a read was to cover are not there."""


def report_loss(loss: str, *, fail: bool) -> None:
    if fail:
        raise DataLossError(f"{loss}. To read what is left, set failOnDataLoss=false")
    logger.warning("%s. Skipping them, since failOnDataLoss is false", loss)


@dataclass(frozen=True, slots=True)
class OffsetRange:
    """It names the same records whenever it is read: a topic that is made again has another id."""

    partition: TopicPartition
    topic_id: str
    start: int
    end: int  # exclusive
    epoch_starts: tuple[tuple[int, int], ...] = ()  # the log's (leader epoch, first offset), when planned

    @classmethod
    def up_to(cls, partition: TopicPartition, topic_id: str, start: int, end: Position) -> "OffsetRange":
        """The end's epoch stands for the whole range: while a log has the end, it has all before it."""
        return cls(partition, topic_id, start, end.offset, () if end.epoch is None else ((end.epoch, 0),))

    @property
    def size(self) -> int:
        return self.end - self.start

    def position_at(self, offset: int) -> Position:
        """What to store once the range has been read up to `offset`."""
        return position_at(offset, self.epoch_starts)

    def lose(self, start: int, end: int, cause: str, *, fail: bool) -> None:
        report_loss(f"Offsets {start} to {end - 1} of {self.partition} cannot be read: {cause}", fail=fail)

    def within(self, earliest: int, latest: int, *, fail: bool) -> "OffsetRange":
        """The part that a log with these ends holds. The rest is lost."""
        start = min(max(self.start, earliest), self.end)
        end = max(min(self.end, latest), start)
        if start > self.start:
            self.lose(self.start, start, f"they were deleted, and its log starts at {earliest}", fail=fail)
        if end < self.end:
            self.lose(end, self.end, f"its log ends at {latest}", fail=fail)
        return replace(self, start=start, end=end)


def split(ranges: list[OffsetRange], min_tasks: int, max_offsets: int | None) -> list[OffsetRange]:
    """In order, and none empty. Each range gets its share of `min_tasks`, rounded up."""
    ranges = [each for each in ranges if each.size]
    total = sum(each.size for each in ranges)
    limit = max_offsets or max(_DEFAULT_TASK_OFFSETS, 10 * total // MAX_TASKS)
    counts = [_divide_up(each.size, limit) for each in ranges]
    if sum(counts) < min_tasks:
        shares = [min(each.size, _divide_up(each.size * min_tasks, total)) for each in ranges]
        counts = list(map(max, counts, shares))
    if sum(counts) > max(MAX_TASKS, len(ranges)):
        raise ConfigError(
            f"This read would take {sum(counts):,} tasks, and the limit is {MAX_TASKS:,}: "
            "raise maxRecordsPerPartition, or lower minPartitions"
        )
    return [
        replace(each, start=start, end=end)
        for each, count in zip(ranges, counts, strict=True)
        for start, end in itertools.pairwise(each.start + each.size * n // count for n in range(count + 1))
    ]


def _divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
