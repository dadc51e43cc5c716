# cython: cdivision=True
"""Routes the rows of buffers that are laid out as Arrow's are into each partition's batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import cython

from kafkalite.api.errors import InvalidRecordError, InvalidRequestError, RecordTooLargeError
from kafkalite.records.buffer import Buffer
from kafkalite.records.builder import BatchBuilder

if not cython.compiled:
    from kafkalite.records.builder import lone_batch_size, write_sized, write_varint
    from kafkalite.records.partitioner import partition_at
    from kafkalite.records.raw import address, borrow, load32, load64

MAX_OPEN_BYTES = 32 << 20
"""When the batches being filled hold this much between them, all are given out, full or not."""


@cython.final
@cython.cclass
class Column:
    """Integers, or the offsets of byte strings in `content`, each `width` bytes wide. With no numbers, nulls.

    With `indices`, this column is a dictionary and a row is looked up there first.
    """

    buffers: object
    validity: cython.p_uchar
    numbers: cython.p_uchar
    content: cython.p_uchar
    content_size: cython.Py_ssize_t
    first: cython.Py_ssize_t
    length: cython.Py_ssize_t
    width: cython.Py_ssize_t
    has_nulls: cython.bint
    is_absent: cython.bint
    indices: Column
    is_dictionary: cython.bint
    start: cython.Py_ssize_t

    def __init__(
        self, buffers: Any = (), first: int = 0, length: int = 0, width: int = 8, indices: Any = None
    ) -> None:
        self.buffers = [memoryview(buffer or b"").cast("B") for buffer in [*buffers, None, None, None][:3]]
        validity, numbers, content = self.buffers
        self.validity = address(validity)
        self.numbers = address(numbers)
        self.content = address(content)
        self.content_size = len(content)
        self.first = first
        self.length = length
        self.width = width
        self.has_nulls = len(validity) > 0
        self.is_absent = not buffers or length == 0
        self.indices = indices
        self.is_dictionary = indices is not None
        end = first + length
        offsets_end = end + 1 if len(buffers) == 3 else end
        if not self.is_absent and (len(numbers) < offsets_end * width or 0 < len(validity) * 8 < end):
            _refuse_malformed()

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_null(self, row: cython.Py_ssize_t) -> cython.bint:
        at: cython.Py_ssize_t = self.first + row
        return self.is_absent or (self.has_nulls and self.validity[at >> 3] >> (at & 7) & 1 == 0)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def number(self, row: cython.Py_ssize_t) -> cython.longlong:
        at: cython.Py_ssize_t = (self.first + row) * self.width
        return load32(self.numbers, at) if self.width == 4 else load64(self.numbers, at)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-2, check=False)
    def find(self, row: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """The size of a row's bytes, or -1 for null. Leaves their position in `start`."""
        self.start = 0
        if self.is_absent or (self.is_dictionary and self.indices.is_null(row)):
            return -1
        if self.is_dictionary:
            row = self.indices.number(row)
        if not 0 <= row < self.length:
            _refuse_malformed()
        if self.is_null(row):
            return -1
        self.start = self.number(row)
        end: cython.longlong = self.number(row + 1)
        if not 0 <= self.start <= end <= self.content_size:
            _refuse_malformed()
        return end - self.start


@cython.final
@cython.cclass
class Rows:
    """A slice of a table. Each column has `count` rows, but those of headers, which have one per header."""

    count: cython.Py_ssize_t
    keys: Column
    values: Column
    partitions: Column
    timestamps: Column
    ticks_per_ms: cython.longlong
    header_counts: Column
    header_keys: Column
    header_values: Column
    next_header: cython.Py_ssize_t
    headers: Buffer

    def __init__(self, count: int, columns: dict[str, Column], ticks_per_ms: int) -> None:
        absent = Column()
        self.count = count
        self.keys = columns.get("key", absent)
        self.values = columns["value"]
        self.partitions = columns.get("partition", absent)
        self.timestamps = columns.get("timestamp", absent)
        self.ticks_per_ms = ticks_per_ms
        self.header_counts = columns.get("header_count", absent)
        self.header_keys = columns.get("header_key", absent)
        self.header_values = columns.get("header_value", absent)
        self.next_header = 0
        self.headers = Buffer()

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_headers(self, row: cython.Py_ssize_t) -> cython.bint:
        """Leaves them in `headers`. Called once for each row, in order. False if a header has no key."""
        self.headers.size = 0
        if self.header_counts.is_null(row):
            return True
        count: cython.longlong = self.header_counts.number(row)
        write_varint(self.headers, count)
        for _ in range(count):
            size: cython.Py_ssize_t = self.header_keys.find(self.next_header)
            if size < 0:
                return False
            write_sized(self.headers, self.header_keys.content, self.header_keys.start, size)
            size = self.header_values.find(self.next_header)
            write_sized(self.headers, self.header_values.content, self.header_values.start, size)
            self.next_header += 1
        return True


@cython.final
@cython.cclass
class RowPartitioner:
    """Checks a whole table, and then encodes it."""

    partition_count: cython.int
    next_partition: cython.int
    batch_bytes: cython.Py_ssize_t
    max_record_bytes: cython.Py_ssize_t
    now_ms: cython.longlong
    checked_rows: cython.Py_ssize_t
    checked_bytes: cython.Py_ssize_t
    builders: list[BatchBuilder]
    open_bytes: cython.Py_ssize_t
    max_open_bytes: cython.Py_ssize_t
    ready: list[tuple[int, BatchBuilder, int]]
    ready_bytes: cython.Py_ssize_t

    def __init__(
        self,
        partition_count: cython.int,
        first_partition: cython.uint,
        batch_bytes: cython.Py_ssize_t,
        max_record_bytes: cython.Py_ssize_t,
        now_ms: cython.longlong,
    ) -> None:
        if partition_count < 1:
            raise InvalidRequestError(f"rows cannot be placed among {partition_count} partitions")
        self.partition_count = partition_count
        self.next_partition = first_partition % partition_count
        self.batch_bytes = min(batch_bytes, max_record_bytes)
        self.max_record_bytes = max_record_bytes
        self.now_ms = now_ms
        self.checked_rows = self.checked_bytes = self.open_bytes = self.ready_bytes = 0
        self.max_open_bytes = max(MAX_OPEN_BYTES, batch_bytes)
        self.ready = []

    def check(self, rows: Rows) -> None:
        row: cython.Py_ssize_t
        with cython.nogil:
            for row in range(rows.count):
                self._check_row(rows, row)
                self.checked_rows += 1

    def encode(self, slices: Iterable[Rows]) -> Iterator[tuple[int, BatchBuilder, int]]:
        self.builders = [self._new_builder() for _ in range(self.partition_count)]
        rows: Rows
        for rows in slices:
            row: cython.Py_ssize_t = 0
            while row < rows.count:
                with cython.nogil:
                    while (
                        row < rows.count and self.ready_bytes == 0 and self.open_bytes <= self.max_open_bytes
                    ):
                        self._route_row(rows, row)
                        row += 1
                yield from self._take_ready(self.open_bytes > self.max_open_bytes)
        yield from self._take_ready(True)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def _check_row(self, rows: Rows, row: cython.Py_ssize_t) -> cython.int:
        if not rows.encode_headers(row):
            with cython.gil:
                raise InvalidRecordError(f"row {self.checked_rows} has a header whose key is null")
        size: cython.Py_ssize_t = lone_batch_size(
            rows.keys.find(row), rows.values.find(row), rows.headers.size
        )
        if size > self.max_record_bytes:
            with cython.gil:
                raise RecordTooLargeError(
                    f"row {self.checked_rows} takes {size} bytes, over the limit of {self.max_record_bytes}"
                )
        self.checked_bytes += size - 56  # less a batch's header, but for a few bytes of longer deltas
        if not rows.partitions.is_null(row) and not 0 <= rows.partitions.number(row) < self.partition_count:
            with cython.gil:
                raise InvalidRequestError(
                    f"row {self.checked_rows} names partition {rows.partitions.number(row)}, "
                    f"and the topic has partitions 0 to {self.partition_count - 1}"
                )
        earliest: cython.longlong = -1 if rows.ticks_per_ms == 1 else 0  # -1 ms is Kafka's "no timestamp"
        if not rows.timestamps.is_null(row) and rows.timestamps.number(row) < earliest:
            with cython.gil:
                raise InvalidRecordError(f"row {self.checked_rows} has a timestamp before 1970")
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def _route_row(self, rows: Rows, row: cython.Py_ssize_t) -> cython.int:
        key_size: cython.Py_ssize_t = rows.keys.find(row)
        value_size: cython.Py_ssize_t = rows.values.find(row)
        rows.encode_headers(row)
        timestamp: cython.longlong = self.now_ms
        if not rows.timestamps.is_null(row):
            timestamp = rows.timestamps.number(row) // rows.ticks_per_ms
        partition: cython.int = self._partition_of(rows, row, key_size)
        while not self._put(
            cython.cast(BatchBuilder, borrow(self.builders, partition)), rows, timestamp, key_size, value_size
        ):
            with cython.gil:
                self._close(partition)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def _partition_of(self, rows: Rows, row: cython.Py_ssize_t, key_size: cython.Py_ssize_t) -> cython.int:
        if not rows.partitions.is_null(row):
            named: cython.longlong = rows.partitions.number(row)
            if not 0 <= named < self.partition_count:  # the table's memory changed after it was checked
                _refuse_malformed()
            return named
        if key_size >= 0:
            return partition_at(rows.keys.content, rows.keys.start, key_size, self.partition_count)
        turn: cython.int = self.next_partition
        self.next_partition = turn + 1 if turn + 1 < self.partition_count else 0
        return turn

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def _put(
        self,
        builder: BatchBuilder,
        rows: Rows,
        timestamp: cython.longlong,
        key_size: cython.Py_ssize_t,
        value_size: cython.Py_ssize_t,
    ) -> cython.bint:
        before: cython.Py_ssize_t = builder.buffer.size
        fitted: cython.bint = builder.put(
            timestamp,
            rows.keys.content,
            rows.keys.start,
            key_size,
            rows.values.content,
            rows.values.start,
            value_size,
            rows.headers.data,
            rows.headers.size,
        )
        self.open_bytes += builder.buffer.size - before
        return fitted

    @cython.cfunc
    def _close(self, partition: cython.int) -> cython.int:
        builder: BatchBuilder = self.builders[partition]
        if builder.count > 0:
            self.builders[partition] = self._new_builder()
            self.ready.append((partition, builder, builder.count))
            self.open_bytes -= builder.size_bytes
            self.ready_bytes += builder.size_bytes
        return 0

    @cython.cfunc
    def _take_ready(self, close_all: cython.bint) -> list[tuple[int, BatchBuilder, int]]:
        if close_all:
            for partition in range(self.partition_count):
                self._close(partition)
        ready, self.ready, self.ready_bytes = self.ready, [], 0
        return ready

    @cython.cfunc
    def _new_builder(self) -> BatchBuilder:
        """With room for a partition's even share, which spares the copies of growing."""
        builder: BatchBuilder = BatchBuilder(self.batch_bytes)
        share: cython.Py_ssize_t = min(self.checked_bytes, self.max_open_bytes) // self.partition_count
        builder.buffer.resize(min(share + share // 8, builder.max_bytes))
        return builder


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def _refuse_malformed() -> cython.int:
    with cython.gil:
        raise InvalidRequestError("the table is malformed: a column points outside its own buffers")
