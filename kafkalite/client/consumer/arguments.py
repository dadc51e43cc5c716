"""Checks what a consumer's caller passes, before anything changes."""

import operator
import re
from collections.abc import Iterable
from typing import Any, TypeAlias

from kafkalite.api.errors import InvalidRequestError
from kafkalite.api.ids import TopicPartition, check_topic_name
from kafkalite.client.consumer.member import Interest

Partition: TypeAlias = tuple[str, int]


def as_partition(value: Any) -> TopicPartition:
    match value:
        case (str() as topic, number):
            check_topic_name(topic)
            return TopicPartition(topic, as_count(number, "A partition number"))
    raise InvalidRequestError(f"A partition is a (topic, number) pair, not {value!r}")


def as_partitions(values: Iterable[Partition]) -> list[TopicPartition]:
    if not isinstance(values, Iterable):
        raise InvalidRequestError(f"Expected a list of (topic, number) pairs, not {values!r}")
    return list(dict.fromkeys(map(as_partition, values)))


def as_count(value: Any, what: str, minimum: int = 0) -> int:
    if not hasattr(value, "__index__") or not minimum <= value < 2**63:
        raise InvalidRequestError(f"{what} must be a whole number, at least {minimum}, not {value!r}")
    return operator.index(value)


def as_seconds(timeout: Any) -> float:
    if timeout is None:
        return float("inf")
    if not isinstance(timeout, int | float) or not timeout >= 0:
        raise InvalidRequestError(f"timeout must be seconds, or None to wait for records, not {timeout!r}")
    return timeout


def as_interest(topics: str | Iterable[str] | None, pattern: str | re.Pattern[str] | None) -> Interest:
    names = frozenset([topics] if isinstance(topics, str) else topics or ())
    if bool(names) == (pattern is not None):
        raise InvalidRequestError("subscribe takes either some topics or a pattern")
    for name in names:
        if not isinstance(name, str):
            raise InvalidRequestError(f"subscribe takes topic names, not {name!r}: partitions go to assign")
        check_topic_name(name)
    try:
        return Interest(names, None if pattern is None else re.compile(pattern))
    except (re.error, TypeError) as error:
        raise InvalidRequestError(f"{pattern!r} is not a regular expression: {error}") from None
