"""What a run has to land, and how that is dealt out to tasks."""

from dataclasses import replace
from typing import NamedTuple

from kafkalite import TopicPartition
from pyspark_kafkalite.epochs import Position, find_cuts
from pyspark_kafkalite.options import ReadOptions
from pyspark_kafkalite.planning import consumer_of
from pyspark_kafkalite.ranges import DataLossError, OffsetRange, split

# Fewer offsets would make small files, and more would make a retry dear.
MIN_TASK_OFFSETS = 50_000
MAX_TASK_OFFSETS = 4_000_000


class Backlog(NamedTuple):
    ranges: list[OffsetRange]  # one for each partition
    starts: dict[TopicPartition, Position]  # of those
    losses: list[str]  # a sentence for each


def whats_new(
    logs: list[OffsetRange], known: dict[TopicPartition, Position], options: ReadOptions
) -> Backlog:
    # All of an added partition is new.
    stored = {log.partition: known.get(log.partition, Position(0)) for log in logs}
    with consumer_of(options, [log.topic_id for log in logs]) as consumer:
        cuts = find_cuts(consumer, stored)
    backlog = Backlog([], {}, [])
    for log in logs:
        start = stored[log.partition]
        if cut := cuts.get(log.partition):
            backlog.losses.append(cut.loss)
            start = cut.resume
        elif start.offset > log.end and start.epoch is None:
            backlog.losses.append(
                f"Offsets {log.end} to {start.offset - 1} of {log.partition} were landed and then lost from "
                "its log, so other records will have them"
            )
            start = Position(log.end)
        if start.offset < log.start:
            backlog.losses.append(deleted(log.partition, start.offset, log.start))
            start = Position(log.start)
        backlog.ranges.append(replace(log, start=start.offset, end=max(start.offset, log.end)))
        # A log no longer tells the epoch of a record that retention has removed, so one that is known stays.
        backlog.starts[log.partition] = log.position_at(start.offset) if start.epoch is None else start
    return backlog


def deleted(partition: TopicPartition, start: int, end: int) -> str:
    return f"Offsets {start} to {end - 1} of {partition} were deleted unlanded"


def refusal(losses: list[str]) -> DataLossError:
    what = ". ".join(losses[:3]) + f". There are {len(losses)} such losses" * (len(losses) > 3)
    return DataLossError(f"{what}. To go on with what is left, run with --accept-loss (accept_loss=True)")


def deal(ranges: list[OffsetRange], slots: int) -> list[list[OffsetRange]]:
    """In order. A large range is cut, and small ones share a task and so a file."""
    share = -(-sum(each.size for each in ranges) // slots)
    limit = min(max(share, MIN_TASK_OFFSETS), MAX_TASK_OFFSETS)
    tasks: list[list[OffsetRange]] = []
    room = 0
    for each in split(ranges, slots if share > MIN_TASK_OFFSETS else 1, limit):
        if each.size > 2 * room:  # most of it would not fit
            tasks.append([])
            room = limit
        tasks[-1].append(each)
        room -= each.size
    return tasks
