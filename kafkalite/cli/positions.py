"""Finds the offset that a position on the command line stands for, in each partition."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from kafkalite.api.errors import UnknownTopicError
from kafkalite.api.ids import TopicPartition
from kafkalite.cli.commands.arguments import Position
from kafkalite.client.consumer import Consumer

Offsets = dict[TopicPartition, int]


def chosen_partitions(consumer: Consumer, topic: str, numbers: Iterable[int]) -> list[TopicPartition]:
    """All of the topic's, if no number is given."""
    partitions = consumer.partitions_for(topic)
    for number in numbers:
        if number >= len(partitions):
            raise UnknownTopicError(
                f"There is no {topic}-{number}: the topic has partitions 0 to {len(partitions) - 1}"
            )
    return [partitions[number] for number in sorted(set(numbers))] or partitions


def time_ms(time: datetime) -> int:
    return max(0, round(time.timestamp() * 1000))


def offsets_at(consumer: Consumer, partitions: Sequence[TopicPartition], position: Position) -> Offsets:
    """Each lies within its partition."""
    if position == "earliest":
        return consumer.beginning_offsets(partitions)
    # The ends come first, so that a record which arrives between the two lookups is not skipped.
    ends = consumer.end_offsets(partitions)
    if isinstance(position, datetime):
        found = consumer.offsets_for_times(dict.fromkeys(partitions, time_ms(position)))
        return {p: ends[p] if offset is None else offset for p, offset in found.items()}
    if isinstance(position, int):
        wanted = {p: position if position >= 0 else ends[p] + position for p in partitions}
        starts = consumer.beginning_offsets(partitions)
        return {p: max(starts[p], min(wanted[p], ends[p])) for p in partitions}
    return ends
