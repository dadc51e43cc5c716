"""Turns a read's options into fixed offsets, so that a task which runs again reads the same rows."""

import re
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, suppress

from kafkalite import Admin, ConfigError, Consumer, TopicPartition, UnknownTopicError
from pyspark_kafkalite.clients import borrowed
from pyspark_kafkalite.options import EARLIEST, LATEST, Bound, ReadOptions
from pyspark_kafkalite.ranges import OffsetRange

Offsets = Mapping[TopicPartition, int]


def plan(options: ReadOptions) -> list[OffsetRange]:
    """One range for each partition, in order."""
    # The ids come first: should a topic be made again before its offsets are looked up, its tasks notice.
    topic_ids = choose_partitions(options)
    partitions = sorted(topic_ids)
    with consumer_of(options, topic_ids.values()) as consumer:
        earliest = consumer.beginning_offsets(partitions)
        latest = consumer.end_offsets(partitions)
        starts = resolve(consumer, options.start, earliest, latest, must_match=options.late_start_is_error)
        ends = resolve(consumer, options.end, earliest, latest, must_match=False)
        epochs = consumer.epoch_starts({p: min(starts[p], ends[p]) for p in partitions})

    ranges = []
    for partition in partitions:
        start, end, first, last = starts[partition], ends[partition], earliest[partition], latest[partition]
        if start > end and start != first:
            raise ConfigError(
                f"{partition} would start at offset {start} ({options.start.option}), "
                f"which is after its end at {end} ({options.end.option})"
            )
        wanted = OffsetRange(partition, topic_ids[partition], min(start, end), end, tuple(epochs[partition]))
        ranges.append(wanted.within(first, last, fail=options.fail_on_data_loss))
    return ranges


def consumer_of(options: ReadOptions, topic_ids: Collection[str]) -> AbstractContextManager[Consumer]:
    """The ids tell a cluster from an earlier one at the same addresses, whose clients are of no use."""
    return borrowed(Consumer, options.servers, options.consumer_settings, scope=frozenset(topic_ids))


def admin_of(options: ReadOptions, scope: str | None = None) -> AbstractContextManager[Admin]:
    given = options.consumer_settings
    settings = {"timeout": given.get("retry_timeout_ms", 30_000) / 1000, "security": given.get("security")}
    return borrowed(Admin, options.servers, settings, scope=scope)


def choose_partitions(options: ReadOptions, *, must_exist: bool = True) -> dict[TopicPartition, str]:
    """With the id of each one's topic."""

    def attempt() -> dict[TopicPartition, str]:
        with admin_of(options) as admin:
            return _describe(admin, options, must_exist)

    with suppress(ConfigError):  # a client that was kept refuses a new cluster at its old one's addresses
        return attempt()
    return attempt()


def _describe(admin: Admin, options: ReadOptions, must_exist: bool) -> dict[TopicPartition, str]:
    chosen: dict[TopicPartition, str] = {}
    topics = options.topics
    if isinstance(topics, re.Pattern):
        topics, must_exist = dict.fromkeys(filter(topics.search, admin.list_topics())), False
    for name, numbers in topics.items():
        try:
            topic = admin.describe_topic(name)
        except UnknownTopicError:
            if must_exist:
                raise
            continue
        count = len(topic.partitions)
        if must_exist and numbers and max(numbers) >= count:
            raise UnknownTopicError(
                f"assign names {name}-{max(numbers)}, but its last partition is {count - 1}"
            )
        chosen |= {TopicPartition(name, n): topic.id for n in numbers or range(count) if n < count}
    return chosen


def resolve(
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
