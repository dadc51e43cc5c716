"""The options of a read, under the names of Spark's Kafka connector, checked before anything is read."""

import difflib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from kafkalite import ConfigError, TopicPartition

T = TypeVar("T")

EARLIEST = -2
LATEST = -1

_TOPICS = ("subscribe", "subscribePattern", "assign")
_CONSUMER_SETTINGS = {
    "kafka.fetch.max.bytes": "fetch_max_bytes",
    "kafka.request.timeout.ms": "request_timeout_ms",
    "kafka.default.api.timeout.ms": "retry_timeout_ms",
    "kafkaConsumer.pollTimeoutMs": "retry_timeout_ms",
}
_WITHOUT_EFFECT = (
    "checkpointLocation",
    "fetchOffset.numRetries",
    "fetchOffset.retryIntervalMs",
    "groupIdPrefix",
    "maxOffsetsPerTrigger",
    "maxTriggerDelay",
    "minOffsetsPerTrigger",
)
_KNOWN = (
    "servers",
    *_TOPICS,
    "startingTimestamp",
    "startingOffsetsByTimestamp",
    "startingOffsets",
    "startingOffsetsByTimestampStrategy",
    "endingTimestamp",
    "endingOffsetsByTimestamp",
    "endingOffsets",
    "minPartitions",
    "maxRecordsPerPartition",
    "failOnDataLoss",
    "includeHeaders",
    *_CONSUMER_SETTINGS,
    *_WITHOUT_EFFECT,
)
_REFUSED = {
    "kafka.auto.offset.reset": "use startingOffsets and failOnDataLoss",
    "kafka.enable.auto.commit": "a read commits nothing",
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

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> Self:
        given = _Given(options)
        settings: dict[str, Any] = {
            setting: value
            for name, setting in _CONSUMER_SETTINGS.items()
            if (value := given.get(name, _whole_number(1)))
        }
        if level := given.get("kafka.isolation.level", _one_of("read_committed", "read_uncommitted")):
            settings["isolation_level"] = level
        given.get("kafka.security.protocol", _one_of("plaintext"))
        servers = given.get("servers", str) or given.get("kafka.bootstrap.servers", str)
        if not servers:
            raise ConfigError("The option servers must be set, to the brokers' gRPC addresses")
        return cls(
            servers=servers,
            consumer_settings=settings,
            topics=_topics(given),
            start=_bound(given, "starting", "earliest", EARLIEST),
            end=_bound(given, "ending", "latest", LATEST),
            late_start_is_error=given.get("startingOffsetsByTimestampStrategy", _one_of("error", "latest"))
            != "latest",
            min_partitions=given.get("minPartitions", _whole_number(1)) or 1,
            max_records_per_partition=given.get("maxRecordsPerPartition", _whole_number(1)),
            fail_on_data_loss=given.get("failOnDataLoss", _one_of("true", "false")) != "false",
            include_headers=given.get("includeHeaders", _one_of("true", "false")) == "true",
        )


class _Given:
    def __init__(self, options: Mapping[str, str]) -> None:
        self._texts = {name.lower(): text.strip() for name, text in options.items()}
        known = {name.lower(): name for name in _KNOWN}
        for name in self._texts:
            if name in _REFUSED:
                raise ConfigError(f"The option {name} is not supported: {_REFUSED[name]}")
            if name not in known and not name.startswith("kafka."):
                [nearest] = difflib.get_close_matches(name, known, n=1, cutoff=0)
                raise ConfigError(f"Unknown option {name!r}: the nearest is {known[nearest]!r}")

    def get(self, name: str, parse: Callable[[str], T]) -> T | None:
        """`parse` raises a ValueError that says what it takes."""
        if (text := self._texts.get(name.lower())) is None:
            return None
        try:
            return parse(text)
        except ValueError as error:
            raise ConfigError(f"The option {name} must be {error}, not {text[:200]!r}") from None


def _topics(given: _Given) -> re.Pattern[str] | Mapping[str, list[int] | None]:
    parsers: list[Callable[[str], re.Pattern[str] | Mapping[str, list[int] | None]]]
    parsers = [_names, _pattern, _assignment]
    chosen = [found for found in map(given.get, _TOPICS, parsers) if found is not None]
    if len(chosen) != 1:
        raise ConfigError(f"Exactly one of the options {', '.join(_TOPICS)} must be set")
    return chosen[0]


def _bound(given: _Given, side: str, word: str, default: int) -> Bound:
    """A batch can start at the earliest offset and end at the latest, but not the other way round."""

    def offsets(text: str) -> int | dict[TopicPartition, int]:
        if text.lower() == word:
            return default
        expected = (
            f'{word}, or JSON such as {{"orders": {{"0": 23, "1": {default}}}}} where {default} is {word}'
        )
        return _by_partition(text, expected, also=default)

    def times(text: str) -> dict[TopicPartition, int]:
        return _by_partition(text, 'JSON such as {"orders": {"0": 1700000000000}}, in milliseconds')

    in_order_of_precedence: dict[str, Callable[[str], int | dict[TopicPartition, int]]] = {
        f"{side}Timestamp": _whole_number(0),
        f"{side}OffsetsByTimestamp": times,
        f"{side}Offsets": offsets,
    }
    for name, parse in in_order_of_precedence.items():
        if (values := given.get(name, parse)) is not None:
            return Bound(name, values, is_time=parse is not offsets)
    return Bound(f"{side}Offsets", default)


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(" or ".join(choices))
        return text.lower()

    return parse


def _whole_number(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (re.fullmatch(r"[0-9]{1,19}", text) and _is_count(int(text)) and int(text) >= minimum):
            raise ValueError(f"a whole number, {minimum} or more")
        return int(text)

    return parse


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
    if not all(numbers and all(map(_is_count, numbers)) for numbers in topics.values()):
        raise ValueError(expected)
    return topics


def _by_partition(text: str, expected: str, also: int | None = None) -> dict[TopicPartition, int]:
    values = {}
    for topic, partitions in _by_topic(text, dict, expected).items():
        for number, value in partitions.items():
            if not number.isdecimal() or not (_is_count(value) or (type(value) is int and value == also)):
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


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63
