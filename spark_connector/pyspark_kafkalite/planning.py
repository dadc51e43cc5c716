"""Turns a read's options into fixed offsets, so that a task which runs again reads the same rows."""

import re
from collections.abc import Mapping

from kafkalite import Admin, ConfigError, Consumer, TopicPartition, UnknownTopicError
from pyspark_kafkalite.options import EARLIEST, LATEST, Bound, ReadOptions
from pyspark_kafkalite.ranges import OffsetRange

Offsets = Mapping[TopicPartition, int]


def plan(options: ReadOptions) -> list[OffsetRange]:
    """One range for each partition, in order."""
    # The ids come first: should a topic be made again before its offsets are looked up, its tasks notice.
    topic_ids = _choose_partitions(options)
    partitions = sorted(topic_ids)
    with Consumer(options.servers, **options.consumer_settings) as consumer:
        earliest = consumer.beginning_offsets(partitions)
        latest = consumer.end_offsets(partitions)
        starts = _resolve(consumer, options.start, earliest, latest, must_match=options.late_start_is_error)
        ends = _resolve(consumer, options.end, earliest, latest, must_match=False)

    ranges = []
    for partition in partitions:
        start, end, first, last = starts[partition], ends[partition], earliest[partition], latest[partition]
        if start > end and start != first:
            raise ConfigError(
                f"{partition} would start at offset {start} ({options.start.option}), "
                f"which is after its end at {end} ({options.end.option})"
            )
        wanted = OffsetRange(partition, topic_ids[partition], min(start, end), end)
        ranges.append(wanted.within(first, last, fail=options.fail_on_data_loss))
    return ranges


def _choose_partitions(options: ReadOptions) -> dict[TopicPartition, str]:
    """With the id of each one's topic."""
    timeout_s = options.consumer_settings.get("retry_timeout_ms", 30_000) / 1000
    chosen: dict[TopicPartition, str] = {}
    with Admin(options.servers, timeout=timeout_s) as admin:
        topics = options.topics
        if isinstance(topics, re.Pattern):
            topics = dict.fromkeys(filter(topics.fullmatch, admin.list_topics()))
        for name, numbers in topics.items():
            topic = admin.describe_topic(name)
            count = len(topic.partitions)
            if numbers and max(numbers) >= count:
                raise UnknownTopicError(
                    f"assign names {name}-{max(numbers)}, but its last partition is {count - 1}"
                )
            chosen |= {TopicPartition(name, number): topic.id for number in numbers or range(count)}
    return chosen


def _resolve(
    consumer: Consumer, bound: Bound, earliest: Offsets, latest: Offsets, *, must_match: bool
) -> Offsets:
    values = bound.for_each(list(latest))
    if not bound.is_time:
        return {
            p: {EARLIEST: earliest[p], LATEST: latest[p]}.get(value, value) for p, value in values.items()
        }
    offsets = {}
    for partition, offset in consumer.offsets_for_times(dict(values.items())).items():
        if offset is None and must_match:
            raise ConfigError(
                f"{partition} has no record at or after {values[partition]} ({bound.option}). "
                "To read nothing from it, set startingOffsetsByTimestampStrategy=latest"
            )
        offsets[partition] = latest[partition] if offset is None else min(offset, latest[partition])
    return offsets
