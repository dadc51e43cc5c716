"""Decodes batches into buffers that are laid out as Arrow's are."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import cython

from kafkalite.api.ids import Records
from kafkalite.records.buffer import Buffer
from kafkalite.records.cursor import Allowance, Cursor

if not cython.compiled:
    from kafkalite.records.raw import address, copy, store32, store64, text_at

Fetched: TypeAlias = tuple[str, int, Records, int, int | None]
"""Topic, partition, whole batches, the first offset wanted, and the offset to stop before."""
Allocator: TypeAlias = Callable[[int], Any]

# A chunk ends at the record that takes it past this. That record is at most 256 MiB, and repairing a
# header key's UTF-8 at most triples it, so no column reaches the 2 GiB of Arrow's 32-bit offsets.
CHUNK_BYTES = 256 << 20

_SHORT_BATCH_BYTES = cython.declare(cython.Py_ssize_t, 32 << 10)  # not worth waiting to get the GIL back


@cython.final
@cython.cclass
class BinaryColumn:
    validity = cython.declare(Buffer, visibility="readonly")
    offsets = cython.declare(Buffer, visibility="readonly")
    content = cython.declare(Buffer, visibility="readonly")
    length = cython.declare(cython.Py_ssize_t, visibility="readonly")
    null_count = cython.declare(cython.Py_ssize_t, visibility="readonly")

    def __init__(self, allocator: Allocator) -> None:
        self.validity = Buffer(allocator)
        self.offsets = Buffer(allocator)
        self.content = Buffer(allocator)
        self.length = self.null_count = 0
        self.reserve(0)
        _push32(self.offsets, 0)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def reserve(self, rows: cython.Py_ssize_t) -> cython.int:
        _reserve(self.validity, rows // 8 + 1)
        return _reserve(self.offsets, 4 * rows + 4)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def push(self, source: cython.p_uchar, start: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.int:
        """Adds a row that was reserved. A null's size is -1."""
        row: cython.Py_ssize_t = self.length
        bits: cython.p_uchar = self.validity.data
        if row & 7 == 0:
            bits[row >> 3] = 0xFF
            self.validity.size += 1
        if size > 0:
            _reserve(self.content, size)
            copy(self.content.data, self.content.size, source, start, size)
            self.content.size += size
        elif size < 0:
            bits[row >> 3] ^= 1 << (row & 7)
            self.null_count += 1
        self.length = row + 1
        _push32(self.offsets, self.content.size)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def repeat(self, source: cython.p_uchar, size: cython.Py_ssize_t, rows: cython.Py_ssize_t) -> cython.int:
        """Adds equal rows that were reserved, to a column that never has a null and so needs no validity."""
        start: cython.Py_ssize_t = self.content.size
        end: cython.Py_ssize_t = start + size * rows
        _reserve(self.content, size * rows)
        self.content.write(source, 0, size if rows else 0)
        while self.content.size < end:
            self.content.write(
                self.content.data, start, min(self.content.size - start, end - self.content.size)
            )
        _push32_series(self.offsets, start + size, size, rows)
        self.length += rows
        return 0


@cython.final
@cython.cclass
class ColumnChunk:
    """The columns of consecutive records."""

    topics = cython.declare(BinaryColumn, visibility="readonly")
    keys = cython.declare(BinaryColumn, visibility="readonly")
    values = cython.declare(BinaryColumn, visibility="readonly")
    header_keys = cython.declare(BinaryColumn, visibility="readonly")
    header_values = cython.declare(BinaryColumn, visibility="readonly")
    header_offsets = cython.declare(Buffer, visibility="readonly")
    partitions = cython.declare(Buffer, visibility="readonly")
    offsets = cython.declare(Buffer, visibility="readonly")
    timestamps = cython.declare(Buffer, visibility="readonly")
    timestamp_types = cython.declare(Buffer, visibility="readonly")
    bytes_left: cython.Py_ssize_t

    def __init__(self, allocator: Allocator, rows: cython.Py_ssize_t, size_bytes: cython.Py_ssize_t) -> None:
        """Makes room for this much at once, which spares the copies of growing."""
        self.topics = BinaryColumn(allocator)
        self.keys = BinaryColumn(allocator)
        self.values = BinaryColumn(allocator)
        self.header_keys = BinaryColumn(allocator)
        self.header_values = BinaryColumn(allocator)
        self.header_offsets = Buffer(allocator)
        self.partitions = Buffer(allocator)
        self.offsets = Buffer(allocator)
        self.timestamps = Buffer(allocator)
        self.timestamp_types = Buffer(allocator)
        self.bytes_left = CHUNK_BYTES
        self.reserve(rows)
        _reserve(self.values.content, size_bytes)
        _push32(self.header_offsets, 0)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def reserve(self, rows: cython.Py_ssize_t) -> cython.int:
        self.topics.reserve(rows)
        self.keys.reserve(rows)
        self.values.reserve(rows)
        _reserve(self.header_offsets, 4 * rows + 4)
        _reserve(self.partitions, 4 * rows)
        _reserve(self.offsets, 8 * rows)
        _reserve(self.timestamps, 8 * rows)
        return _reserve(self.timestamp_types, 4 * rows)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def fill(self, cursor: Cursor, wanted: _Wanted) -> cython.bint:
        """Takes the rest of the open batch. False when the chunk became full first."""
        self.reserve(cursor.records_left)
        while self.bytes_left > 0 and cursor.next_record():
            if wanted.start_offset <= cursor.offset < wanted.end_offset:
                self.bytes_left -= cursor.record_end - cursor.record_start + wanted.topic_size
                self.keys.push(cursor.data, cursor.key_start, cursor.key_size)
                self.values.push(cursor.data, cursor.value_start, cursor.value_size)
                if cursor.header_count:
                    self._push_headers(cursor)
                _push32(self.header_offsets, self.header_keys.length)
                _push64(self.offsets, cursor.offset)
                _push64(self.timestamps, cursor.timestamp)
        rows: cython.Py_ssize_t = self.values.length - self.topics.length
        self.topics.repeat(wanted.topic_data, wanted.topic_size, rows)
        _push32_series(self.partitions, wanted.partition, 0, rows)
        _push32_series(self.timestamp_types, cursor.has_log_append_time, 0, rows)
        return self.bytes_left > 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def _push_headers(self, cursor: Cursor) -> cython.int:
        self.header_keys.reserve(cursor.header_count)
        self.header_values.reserve(cursor.header_count)
        cursor.rewind_headers()
        for _ in range(cursor.header_count):
            cursor.next_header()
            if _is_ascii(cursor.data, cursor.header_key_start, cursor.header_key_size):
                self.header_keys.push(cursor.data, cursor.header_key_start, cursor.header_key_size)
            else:
                with cython.gil:
                    self._push_repaired_key(cursor)
            self.header_values.push(cursor.data, cursor.header_value_start, cursor.header_value_size)
        return 0

    @cython.cfunc
    def _push_repaired_key(self, cursor: Cursor) -> cython.int:
        """Arrow's strings must be valid UTF-8, and Kafka lets a producer send any bytes."""
        key: bytes = text_at(cursor.data, cursor.header_key_start, cursor.header_key_size).encode()
        return self.header_keys.push(address(key), 0, len(key))


@cython.final
@cython.cclass
class _Wanted:
    topic: bytes
    topic_data: cython.p_uchar
    topic_size: cython.Py_ssize_t
    partition: cython.int
    start_offset: cython.longlong
    end_offset: cython.longlong

    def __init__(self, fetched: Fetched) -> None:
        topic, self.partition, _, self.start_offset, end_offset = fetched
        self.end_offset = 2**63 - 1 if end_offset is None else end_offset
        self.topic = topic.encode()
        self.topic_data = address(self.topic)
        self.topic_size = len(self.topic)


def decode_chunks(
    fetches: Sequence[Fetched], allocator: Allocator, allowance: Allowance | None = None
) -> Iterator[ColumnChunk]:
    """At least one chunk, which may be empty."""
    rows, size_bytes = _expected(fetches)
    chunk: ColumnChunk = ColumnChunk(allocator, rows, size_bytes)
    for fetched in fetches:
        wanted: _Wanted = _Wanted(fetched)
        cursor: Cursor = Cursor(fetched[2])
        cursor.allowance = allowance
        while cursor.next_batch_in(wanted.start_offset, wanted.end_offset):
            while not _fill(chunk, cursor, wanted):
                yield chunk
                chunk = ColumnChunk(allocator, 0, 0)
        if allowance is not None:
            if allowance.stop_offset is not None:
                break
            allowance.whole_fetches += 1
    yield chunk


@cython.cfunc
def _fill(chunk: ColumnChunk, cursor: Cursor, wanted: _Wanted) -> cython.bint:
    if cursor.body_end - cursor.body_start < _SHORT_BATCH_BYTES:
        return chunk.fill(cursor, wanted)
    with cython.nogil:
        finished: cython.bint = chunk.fill(cursor, wanted)
    return finished


@cython.cfunc
def _expected(fetches: Sequence[Fetched]) -> tuple[int, int]:
    """Rows and bytes, going by the headers. A count is believed only as far as the size bears it out."""
    rows: cython.Py_ssize_t = 0
    size_bytes: cython.Py_ssize_t = 0
    limit: cython.Py_ssize_t = CHUNK_BYTES
    for fetched in fetches:
        cursor: Cursor = Cursor(fetched[2])
        while size_bytes < limit and cursor.next_batch():
            size_bytes += cursor.batch_end - cursor.batch_start
            rows += min(max(cursor.record_count, 0), (cursor.batch_end - cursor.batch_start) // 7)
    return rows, size_bytes


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def _reserve(buffer: Buffer, size: cython.Py_ssize_t) -> cython.int:
    if buffer.size + size > buffer.capacity:
        buffer.grow(size)
    return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _push32(buffer: Buffer, number: cython.int) -> cython.void:
    store32(buffer.data, buffer.size, number)
    buffer.size += 4


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _push32_series(
    buffer: Buffer, first: cython.int, step: cython.int, count: cython.Py_ssize_t
) -> cython.void:
    data: cython.p_uchar = buffer.data
    start: cython.Py_ssize_t = buffer.size
    index: cython.Py_ssize_t
    for index in range(count):
        store32(data, start + 4 * index, first + step * index)
    buffer.size += 4 * count


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _push64(buffer: Buffer, number: cython.longlong) -> cython.void:
    store64(buffer.data, buffer.size, number)
    buffer.size += 8


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _is_ascii(data: cython.p_uchar, start: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.bint:
    bits: cython.uchar = 0
    at: cython.Py_ssize_t
    for at in range(start, start + size):
        bits |= data[at]
    return bits < 0x80
