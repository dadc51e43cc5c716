"""Where a run starts and ends: the places that a user may name, and the offsets that they stand for."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kafkalite import ConfigError, TopicPartition
from pyspark_kafkalite.option_values import is_count
from pyspark_kafkalite.options import EARLIEST, LATEST, ReadOptions
from pyspark_kafkalite.planning import consumer_of
from pyspark_kafkalite.ranges import OffsetRange
from pyspark_kafkalite.reader import read_range

Place: TypeAlias = str | int | date | Mapping[str, Mapping[Any, int]]
"""`earliest`, `latest`, an offset, -N for N before the end, a time, or offsets by topic and partition."""

Bound: TypeAlias = str | int | datetime | dict[TopicPartition, int]
"""A place that has been checked. A time has a zone."""

# 20300131, or seconds or less since 1970. Taken for an offset, such an end would let everything land.
_LIKE_A_TIME = re.compile(r"20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])|\d{10,}")
# A record stamped this long after both the present and a bound has a wrong time, and so marks no place.
_MAX_AHEAD_MS = 24 * 3600 * 1000


class End(NamedTuple):
    offset: int  # within its log
    is_reached: bool  # if not, records that are still to come may be before the end


def parse_bound(place: Place, side: str) -> Bound:
    """`side` is "start" or "end"."""
    try:
        match place:
            case str("earliest" | "latest") | int() if not isinstance(place, bool):
                return place
            case str() | date():
                return _with_zone(datetime.fromisoformat(str(place)), side)
            case Mapping():
                return dict(_offset_of(t, *each) for t, offsets in place.items() for each in offsets.items())
    except ConfigError:
        raise
    except (ValueError, TypeError, AttributeError, OverflowError):
        pass
    raise ConfigError(
        f"The {side} must be earliest, latest, an offset, a time such as 2030-01-31T09:00Z, or offsets such "
        f'as {{"orders": {{"0": 23, "1": 5}}}}, not {place!r:.200}'
    )


def _with_zone(moment: datetime, side: str) -> datetime:
    if moment.tzinfo is None and (local := moment.astimezone()).utcoffset():
        raise ConfigError(
            f"The {side} has no time zone, and this machine is not on UTC as the dates of folders are. "
            f"Give {moment.isoformat()}Z or {local.isoformat()}"
        )
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _offset_of(topic: str, number: Any, offset: int) -> tuple[TopicPartition, int]:
    if not (is_count(offset) or offset in (EARLIEST, LATEST)):  # as Spark's options name the ends
        raise ValueError(offset)
    return TopicPartition(topic, int(number)), offset


def start_offsets(start: Bound, logs: list[OffsetRange], options: ReadOptions) -> dict[TopicPartition, int]:
    """One may be before its log's start, if it was asked for by its number."""
    if not isinstance(start, datetime):
        offsets = {log.partition: _offset_in(log, start, "start") for log in logs}
        for log in logs:
            if (wanted := offsets[log.partition]) > log.end:
                raise ConfigError(f"{log.partition} ends at offset {log.end}, so it cannot start at {wanted}")
        return offsets
    found = _places_at(start, logs, logs, options)
    pairs = list(zip(logs, found, strict=True))
    if any(place == End(log.end, False) for log, place in pairs) and not has_passed(start, time.time()):
        raise ConfigError(f"The start, {start.isoformat()}, is in the future: run when it has come")
    return {log.partition: place.offset for log, place in pairs}


def find_ends(
    end: Bound, rest: list[OffsetRange], logs: list[OffsetRange], options: ReadOptions
) -> list[End]:
    """`rest` has the part of each of the `logs` that has not landed."""
    if not isinstance(end, datetime):
        if (
            isinstance(end, int)
            and _LIKE_A_TIME.fullmatch(str(end))
            and all(end > 2 * log.end for log in logs)
        ):
            raise ConfigError(
                f"The end is offset {end}, which is far beyond every log. If that is a time, write it as "
                "2030-01-31T09:00Z"
            )
        return [_end_at(_offset_in(log, end, "end"), log) for log in logs]
    return _places_at(end, rest, logs, options)


def has_passed(end: Bound, at_s: float) -> bool:
    return isinstance(end, datetime) and end.timestamp() <= at_s


def check_partitions(bound: Bound, side: str, logs: list[OffsetRange]) -> None:
    if isinstance(bound, dict) and (extra := bound.keys() - {log.partition for log in logs}):
        raise ConfigError(f"The {side} names {min(extra)}, which is not among the partitions that are read")


def check_order(start: Bound | None, end: Bound | None) -> None:
    if isinstance(start, datetime) and isinstance(end, datetime) and end < start:
        raise ConfigError(f"The end, {end.isoformat()}, is before the start, {start.isoformat()}")
    if isinstance(start, int) and isinstance(end, int) and end < start and (start < 0) == (end < 0):
        raise ConfigError(f"The end, {end}, is before the start, {start}")


def _end_at(offset: int | None, log: OffsetRange) -> End:
    return End(log.end, False) if offset is None or offset > log.end else End(offset, True)


def _offset_in(log: OffsetRange, bound: str | int | dict[TopicPartition, int], side: str) -> int:
    if isinstance(bound, dict):
        if (offset := bound.get(log.partition)) is None:
            raise ConfigError(f"The {side} must name every partition, and lacks {log.partition}")
        return {EARLIEST: log.start, LATEST: log.end}.get(offset, offset)
    if isinstance(bound, str):
        return log.start if bound == "earliest" else log.end
    return bound if bound >= 0 else max(log.start, log.end + bound)


def _milliseconds(moment: datetime) -> int:
    return max(0, round(moment.timestamp() * 1000))


def _places_at(
    moment: datetime, rest: list[OffsetRange], logs: list[OffsetRange], options: ReadOptions
) -> list[End]:
    """The brokers know only a log's first record at or after `moment`, which may be from a wrong clock."""
    with consumer_of(options, [log.topic_id for log in logs]) as consumer:
        found = consumer.offsets_for_times({log.partition: _milliseconds(moment) for log in logs})
    return [
        _end_at(first, log)
        if (first := found[log.partition]) is None or first >= each.end
        else _search(replace(each, start=max(first, each.start)), _milliseconds(moment), options)
        for each, log in zip(rest, logs, strict=True)
    ]


def _search(rest: OffsetRange, moment_ms: int, options: ReadOptions) -> End:
    """Reads as far as the first record at or after the moment whose time can be true.

    Records with a wrong time count as before the moment only if a record that is before it follows them.
    """
    horizon_ms = max(moment_ms, round(time.time() * 1000)) + _MAX_AHEAD_MS
    place = None  # the record after the last one that is before the moment, once it has been read
    # What is lost meanwhile is for the tasks to report.
    for records in read_range(replace(options, fail_on_data_loss=False), rest):
        times_ms = records["timestamp"].cast("int64").fill_null(-1).to_numpy()
        late = np.flatnonzero((times_ms >= moment_ms) & (times_ms <= horizon_ms))
        early = np.flatnonzero(times_ms[: late[0] if len(late) else None] < moment_ms)
        if len(early) or place is None:
            after = int(early[-1]) + 1 if len(early) else 0
            place = records["offset"][after].as_py() if after < len(records) else None
        if len(late):
            assert place is not None
            return End(place, True)
    return End(rest.end if place is None else place, False)
