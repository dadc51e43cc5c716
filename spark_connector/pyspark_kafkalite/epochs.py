"""Notices a log that an unclean election has cut, even if it has grown again since.

Say a reader has got to offset 20, and a replica that holds only 10 records is elected. Once it has taken 15
more, offset 20 is in its log again, and a reader that went on from there would skip ten records. Those have
a later leader epoch than the ten that were lost, so an offset is kept with its epoch (KIP-320).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kafkalite import Consumer, TopicPartition


class Position(NamedTuple):
    offset: int  # the next to read
    epoch: int | None = None  # of the record before it. Without one, the position cannot be checked


class Cut(NamedTuple):
    """Records before a position are gone from its log. Whatever has their offsets now has not been read."""

    loss: str  # a sentence, with no full stop
    resume: Position  # the end of what the old log and the new one share


def position_at(offset: int, epoch_starts: Sequence[tuple[int, int]]) -> Position:
    """`epoch_starts` is a partition's list from `Consumer.epoch_starts`."""
    return Position(offset, max((epoch for epoch, start in epoch_starts if start < offset), default=None))


def find_cuts(consumer: Consumer, stored: Mapping[TopicPartition, Position]) -> dict[TopicPartition, Cut]:
    """Call it after planning what to read next, or an election between the two would go unnoticed."""
    epochs = {partition: epoch for partition, (_, epoch) in stored.items() if epoch is not None}
    cuts = {}
    for partition, (epoch, end) in consumer.epoch_ends(dict(epochs.items())).items():
        offset = stored[partition].offset
        if end < offset:
            lost = f"Offsets {end} to {offset - 1}"
        elif epoch != epochs[partition]:  # the new leader has older records there, which were never committed
            lost = f"The last offsets before {offset}"
        else:
            continue
        loss = (
            f"{lost} of {partition} were cut from its log by an unclean election, for other records to take"
        )
        cuts[partition] = Cut(loss, Position(min(end, offset), epoch))
    return cuts
