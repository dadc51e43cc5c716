"""What open transactions keep a run from reading."""

from contextlib import suppress
from dataclasses import dataclass, replace

from kafkalite import Admin, KafkaliteError, TopicPartition
from pyspark_kafkalite.options import ReadOptions
from pyspark_kafkalite.planning import consumer_of
from pyspark_kafkalite.ranges import OffsetRange


@dataclass(frozen=True, slots=True)
class HeldBack:
    """Offsets that wait for a transaction to end: its own, and all that others have written since."""

    topic: str
    partition: int
    offsets: int
    transactional_ids: list[str]  # the oldest first. Empty if the coordinators did not say


def held_back(admin: Admin, options: ReadOptions, logs: list[OffsetRange]) -> list[HeldBack]:
    partitions, topic_ids = [log.partition for log in logs], [log.topic_id for log in logs]
    settings = {**options.consumer_settings, "isolation_level": "read_uncommitted"}
    # In this order, so that a record written in between does not look held back.
    with consumer_of(replace(options, consumer_settings=settings), topic_ids) as consumer:
        written = consumer.end_offsets(partitions)
    with consumer_of(options, topic_ids) as consumer:
        stable = consumer.end_offsets(partitions)
    if not (held := [partition for partition in partitions if stable[partition] < written[partition]]):
        return []
    holders: dict[TopicPartition, list[str]] = {}
    with suppress(KafkaliteError):  # a run needs neither the coordinators nor the right to ask them
        for each in sorted(admin.list_transactions(), key=lambda each: each.started_ms or 0):
            for partition in () if each.state.startswith("Complete") else each.partitions:
                holders.setdefault(partition, []).append(each.transactional_id)
    return [HeldBack(*p, written[p] - stable[p], holders.get(p, [])) for p in held]
