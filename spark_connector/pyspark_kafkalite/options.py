"""The options of a read, under the names of Spark's Kafka connector, checked before anything is read."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from kafkalite import ConfigError, TopicPartition
from pyspark_kafkalite.option_values import Options, a_name, is_count, one_of, seconds, whole_number
from pyspark_kafkalite.security import security_settings

EARLIEST = -2
LATEST = -1

TOPIC_OPTIONS = ("subscribe", "subscribePattern", "assign")
_CONSUMER_SETTINGS = {
    "kafka.fetch.max.bytes": "fetch_max_bytes",
    "kafka.request.timeout.ms": "request_timeout_ms",
    "kafka.default.api.timeout.ms": "retry_timeout_ms",
    "kafkaConsumer.pollTimeoutMs": "retry_timeout_ms",
}
_WITHOUT_EFFECT = ("fetchOffset.numRetries", "fetchOffset.retryIntervalMs")
_ENDS = ("endingTimestamp", "endingOffsetsByTimestamp", "endingOffsets")
_WORDS = {"earliest": EARLIEST, "latest": LATEST}
READ_OPTIONS = (
    *TOPIC_OPTIONS,
    "startingTimestamp",
    "startingOffsetsByTimestamp",
    "startingOffsets",
    "startingOffsetsByTimestampStrategy",
    *_ENDS,
    "minPartitions",
    "maxRecordsPerPartition",
    "failOnDataLoss",
    "includeHeaders",
    "freezeOffsets",
    "groupIdPrefix",
    "maxOffsetsPerTrigger",
    "minOffsetsPerTrigger",
    "maxTriggerDelay",
    "progressGroup",
    *_CONSUMER_SETTINGS,
    *_WITHOUT_EFFECT,
)
_REFUSED = {
    "kafka.auto.offset.reset": "use startingOffsets and failOnDataLoss",
    "kafka.enable.auto.commit": "a stream commits to a group with progressGroup",
    "kafka.interceptor.classes": "no Java client is involved",
    "kafka.key.deserializer": "keys are bytes; cast the column",
    "kafka.value.deserializer": "values are bytes; cast the column",
}


@dataclass(frozen=True, slots=True)
class Bound:
    """Where a read starts or ends: one value for all partitions, or one for each."""

    option: str
    values: int | Mapping[TopicPartition, int]
    is_time: bool = False  # else they are offsets, EARLIEST or LATEST

    def for_each(self, partitions: list[TopicPartition]) -> Mapping[TopicPartition, int]:
        if isinstance(self.values, int):
            return dict.fromkeys(partitions, self.values)
        if missing := set(partitions) - self.values.keys():
            raise ConfigError(
                f"{self.option} must name every partition that is read, and lacks {min(missing)}"
            )
        if extra := self.values.keys() - set(partitions):
            raise ConfigError(f"{self.option} names {min(extra)}, which is not among those read")
        return self.values


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadOptions:
    servers: str
    consumer_settings: Mapping[str, Any]
    topics: re.Pattern[str] | Mapping[str, list[int] | None]  # None is all of a topic's partitions
    start: Bound
    end: Bound
    late_start_is_error: bool
    min_partitions: int
    max_records_per_partition: int | None
    fail_on_data_loss: bool
    include_headers: bool
    freezes_offsets: bool
    group_prefix: str

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> Self:
        """Those of a batch."""
        given = Options(options, READ_OPTIONS, _REFUSED)
        given.refuse({"progressGroup": "Spark tells only a stream which records have been processed"})
        return cls.of(given, _bound(given, "starting", "earliest"))

    @classmethod
    def of(cls, given: Options, start: Bound) -> Self:
        settings: dict[str, Any] = given.numbers(_CONSUMER_SETTINGS, 1) | security_settings(given)
        if level := given.get("kafka.isolation.level", one_of("read_committed", "read_uncommitted")):
            settings["isolation_level"] = level
        return cls(
            servers=given.servers(),
            consumer_settings=settings,
            topics=_topics(given),
            start=start,
            end=_bound(given, "ending", "latest"),
            late_start_is_error=given.get("startingOffsetsByTimestampStrategy", one_of("error", "latest"))
            != "latest",
            min_partitions=given.get("minPartitions", whole_number(1)) or 1,
            max_records_per_partition=given.get("maxRecordsPerPartition", whole_number(1)),
            fail_on_data_loss=given.flag("failOnDataLoss", default=True),
            include_headers=given.flag("includeHeaders", default=False),
            freezes_offsets=given.flag("freezeOffsets", default=False),
            group_prefix=given.get("groupIdPrefix", a_name) or "spark-kafka-relation",
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class StreamOptions:
    read: ReadOptions
    max_offsets: int | None
    min_offsets: int
    max_delay_s: float
    progress_group: str | None

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> Self:
        given = Options(options, READ_OPTIONS, _REFUSED)
        given.refuse(dict.fromkeys(_ENDS, "a stream has no end. To stop at the latest, use availableNow"))
        most = given.get("maxOffsetsPerTrigger", whole_number(1))
        least = given.get("minOffsetsPerTrigger", whole_number(0)) or 0
        if most and least > most:
            raise ConfigError(f"minOffsetsPerTrigger ({least}) is more than maxOffsetsPerTrigger ({most})")
        delay_s = given.get("maxTriggerDelay", seconds)
        return cls(
            read=ReadOptions.of(given, _bound(given, "starting", "latest", "earliest")),
            max_offsets=most,
            min_offsets=least,
            max_delay_s=15 * 60 if delay_s is None else delay_s,
            progress_group=given.get("progressGroup", a_name),
        )


def includes_headers(options: Mapping[str, str]) -> bool:
    """Spark asks for the columns before it says whether it reads a batch or a stream."""
    return Options(options, READ_OPTIONS, _REFUSED).flag("includeHeaders", default=False)


def _topics(given: Options) -> re.Pattern[str] | Mapping[str, list[int] | None]:
    parsers: list[Callable[[str], re.Pattern[str] | Mapping[str, list[int] | None]]]
    parsers = [_names, _pattern, _assignment]
    chosen = [found for found in map(given.get, TOPIC_OPTIONS, parsers) if found is not None]
    if len(chosen) != 1:
        raise ConfigError(f"Exactly one of the options {', '.join(TOPIC_OPTIONS)} must be set")
    return chosen[0]


def _bound(given: Options, side: str, *words: str) -> Bound:
    """`words` are the ends of a log that it may name, with the default first."""
    ends = [_WORDS[word] for word in words]

    def offsets(text: str) -> int | dict[TopicPartition, int]:
        if text.lower() in words:
            return _WORDS[text.lower()]
        example = f'{{"orders": {{"0": 23, "1": {ends[0]}}}}} where {ends[0]} is {words[0]}'
        return _by_partition(text, f"{', '.join(words)}, or JSON such as {example}", also=ends)

    def times(text: str) -> dict[TopicPartition, int]:
        return _by_partition(text, 'JSON such as {"orders": {"0": 1700000000000}}, in milliseconds')

    in_order_of_precedence: dict[str, Callable[[str], int | dict[TopicPartition, int]]] = {
        f"{side}Timestamp": whole_number(0),
        f"{side}OffsetsByTimestamp": times,
        f"{side}Offsets": offsets,
    }
    for name, parse in in_order_of_precedence.items():
        if (values := given.get(name, parse)) is not None:
            return Bound(name, values, is_time=parse is not offsets)
    return Bound(f"{side}Offsets", ends[0])


def _names(text: str) -> dict[str, None]:
    if names := [name.strip() for name in text.split(",") if name.strip()]:
        return dict.fromkeys(names)
    raise ValueError("topic names with commas between them")


def _pattern(text: str) -> re.Pattern[str]:
    if not text:
        raise ValueError("a regular expression")
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"a regular expression ({error})") from None


def _assignment(text: str) -> dict[str, list[int]]:
    expected = 'JSON such as {"orders": [0, 1]}'
    topics = _by_topic(text, list, expected)
    if not all(numbers and all(map(is_count, numbers)) for numbers in topics.values()):
        raise ValueError(expected)
    return topics


def _by_partition(text: str, expected: str, also: Sequence[int] = ()) -> dict[TopicPartition, int]:
    values = {}
    for topic, partitions in _by_topic(text, dict, expected).items():
        for number, value in partitions.items():
            if not number.isdecimal() or not (is_count(value) or (type(value) is int and value in also)):
                raise ValueError(expected)
            values[TopicPartition(topic, int(number))] = value
    return values


def _by_topic(text: str, kind: type, expected: str) -> dict[str, Any]:
    try:
        topics = json.loads(text)
    except ValueError:
        raise ValueError(expected) from None
    if not (isinstance(topics, dict) and topics and all(isinstance(each, kind) for each in topics.values())):
        raise ValueError(expected)
    return topics
