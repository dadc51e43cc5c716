"""What a run has to land, and how that is dealt out to tasks."""

from dataclasses import replace

from pyspark_kafkalite.ranges import DataLossError, OffsetRange, split

# Fewer offsets would make small files, and more would make a retry dear.
MIN_TASK_OFFSETS = 50_000
MAX_TASK_OFFSETS = 4_000_000


def whats_new(
    logs: list[OffsetRange], landed: list[int] | None, *, accept_loss: bool
) -> tuple[list[OffsetRange], list[str]]:
    """A range for each partition, and a sentence for each loss that was accepted."""
    if landed is None:
        return logs, []
    ranges, losses = [], []
    for log in logs:
        number = log.partition.partition
        start = landed[number] if number < len(landed) else 0  # all of an added partition is new
        if start < log.start:
            losses.append(f"Offsets {start} to {log.start - 1} of {log.partition} were deleted unlanded")
        elif start > log.end:
            losses.append(
                f"Offsets {log.end} to {start - 1} of {log.partition} were landed and then lost from its "
                "log, so other records will have them"
            )
        ranges.append(replace(log, start=min(max(start, log.start), log.end)))
    if losses and not accept_loss:
        raise _loss(". ".join(losses[:3]) + f". So it is in {len(losses)} partitions" * (len(losses) > 3))
    return ranges, losses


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


def reworded(error: DataLossError) -> DataLossError:
    """The source's advice names an option that ingest does not have."""
    return _loss(str(error).partition(". To read")[0])


def _loss(what: str) -> DataLossError:
    return DataLossError(f"{what}. To go on with what is left, run with --accept-loss (accept_loss=True)")
