"""Decodes batches to the objects that a consumer returns."""

from enum import IntEnum
from typing import Any, TypeAlias

import cython

from kafkalite.api.ids import Records
from kafkalite.records.builder import Headers
from kafkalite.records.cursor import Allowance, Cursor

if not cython.compiled:
    from kafkalite.records.raw import bytes_at, text_at

OBJECT_BYTES = 64  # about what a record or a header costs beside its content
_OBJECT_BYTES = cython.declare(cython.Py_ssize_t, OBJECT_BYTES)

Topic: TypeAlias = str  # a bare `str` would make compiled code refuse its subclasses, such as a StrEnum

_FIELDS = ("topic", "partition", "offset", "timestamp", "key", "value", "headers", "timestamp_type")


class TimestampType(IntEnum):
    CREATE_TIME = 0
    LOG_APPEND_TIME = 1


@cython.no_gc  # the collector's passes over a poll's records would cost more than making them
@cython.cclass
class Record:
    """A consumed record. `timestamp` is in milliseconds. `key` and `value` may be replaced.

    Records are not tracked by the cycle collector, so a value must not refer back to its record.
    """

    def __init__(
        self,
        topic: Topic,
        partition: int,
        offset: int,
        timestamp: int,
        key: Any = None,
        value: Any = None,
        headers: Headers = (),
        timestamp_type: TimestampType = TimestampType.CREATE_TIME,
    ) -> None:
        self.topic = topic
        self.partition = partition
        self.offset = offset
        self.timestamp = timestamp
        self.key = key
        self.value = value
        self._headers: list[Any] | None = list(headers) or None
        self._has_log_append_time = timestamp_type == TimestampType.LOG_APPEND_TIME

    @property
    def headers(self) -> list[tuple[str, bytes | None]]:
        if self._headers is None:
            self._headers = []
        return self._headers

    @property
    def timestamp_type(self) -> TimestampType:
        return TimestampType.LOG_APPEND_TIME if self._has_log_append_time else TimestampType.CREATE_TIME

    def __reduce__(self) -> tuple[Any, ...]:
        return Record, tuple([getattr(self, name) for name in _FIELDS])

    def __eq__(self, other: object) -> Any:
        return self.__reduce__() == other.__reduce__() if isinstance(other, Record) else NotImplemented

    def __repr__(self) -> str:
        shown = ", ".join([f"{name}={getattr(self, name)!r}" for name in _FIELDS[:-1]])
        return f"Record({shown}, timestamp_type={self.timestamp_type.name})"


def read_records(
    records: Records,
    topic: Topic,
    partition: cython.int,
    start_offset: cython.longlong,
    end_offset: int | None = None,
    allowance: Allowance | None = None,
) -> list[Record]:
    """The records from `start_offset` up to, but not including, `end_offset`."""
    end: cython.longlong = 2**63 - 1 if end_offset is None else end_offset
    cursor: Cursor = Cursor(records)
    cursor.allowance = allowance
    found: list[Record] = []
    while cursor.next_batch_in(start_offset, end):
        while cursor.next_record():
            if start_offset <= cursor.offset < end:
                record: Record = Record.__new__(Record)
                record.topic = topic
                record.partition = partition
                record.offset = cursor.offset
                record.timestamp = cursor.timestamp
                record._has_log_append_time = cursor.has_log_append_time
                record.key = _nullable(cursor, cursor.key_start, cursor.key_size)
                record.value = _nullable(cursor, cursor.value_start, cursor.value_size)
                record._headers = _read_headers(cursor) if cursor.header_count else None
                found.append(record)
                if allowance is not None:
                    allowance.left_bytes -= _OBJECT_BYTES * (1 + cursor.header_count)
    return found


@cython.cfunc
@cython.inline
def _nullable(cursor: Cursor, start: cython.Py_ssize_t, size: cython.Py_ssize_t) -> bytes | None:
    return None if size < 0 else bytes_at(cursor.data, start, size)


@cython.cfunc
def _read_headers(cursor: Cursor) -> list[tuple[str, bytes | None]]:
    headers = []
    cursor.rewind_headers()
    for _ in range(cursor.header_count):
        cursor.next_header()
        key = text_at(cursor.data, cursor.header_key_start, cursor.header_key_size)
        headers.append((key, _nullable(cursor, cursor.header_value_start, cursor.header_value_size)))
    return headers
