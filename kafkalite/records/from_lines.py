"""Turns lines into each partition's batches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cython

from kafkalite.api.errors import InvalidRecordError, RecordTooLargeError, UnknownTopicError
from kafkalite.records.builder import BatchBuilder

if not cython.compiled:
    from kafkalite.records.builder import lone_batch_size
    from kafkalite.records.partitioner import partition_at
    from kafkalite.records.raw import address, borrow, bytes_at

    def find_byte(data: Any, byte: int, start: int, end: int) -> int:
        """Its position, or `end`. from_lines.pxd has the same for compiled code."""
        found: int = data.find(byte, start, end)
        return end if found < 0 else found


BATCH_BYTES = 1_000_000

_TAB = cython.declare(cython.int, 9)
_LF = cython.declare(cython.int, 10)
_CR = cython.declare(cython.int, 13)
_SPACE = cython.declare(cython.int, 32)


@cython.final
@cython.cclass
class LineEncoder:
    """Encodes one input, a block of lines at a time. A line ends with LF or CRLF.

    Its key is what comes before `separator`, or what `key_of` gives for it. It goes to `partition`, or else
    by its key, or else round robin.
    """

    line_number = cython.declare(cython.longlong, visibility="readonly")  # of the last line that was begun
    record_count = cython.declare(cython.longlong, visibility="readonly")
    blank_count = cython.declare(cython.longlong, visibility="readonly")  # of those that were skipped
    separator: bytes
    separator_data: cython.p_uchar
    separator_size: cython.Py_ssize_t
    key_of: Callable[[bytes], bytes | None] | None
    has_key_of: cython.bint
    keeps_blanks: cython.bint
    has_tombstones: cython.bint
    partition: cython.int
    turn: cython.int
    partition_count: cython.int
    max_bytes: cython.Py_ssize_t
    room_bytes: cython.Py_ssize_t
    now_ms: cython.longlong
    data: cython.p_uchar
    builders: list[BatchBuilder]
    full: list[tuple[int, BatchBuilder]]

    def __init__(
        self,
        *,
        separator: bytes = b"",
        key_of: Any = None,
        partition: Any = None,
        first_turn: int = 0,
        keep_blanks: bool = False,
        tombstones: bool = False,
    ) -> None:
        self.line_number = self.record_count = self.blank_count = 0
        self.separator = separator
        self.separator_data = address(separator)
        self.separator_size = len(separator)
        self.key_of = key_of
        self.has_key_of = key_of is not None
        self.keeps_blanks = keep_blanks
        self.has_tombstones = tombstones
        self.partition = -1 if partition is None else partition
        self.turn = first_turn
        self.builders = []
        self.full = []

    def encode(self, block: Any, partition_count: int, max_bytes: int, now_ms: int) -> None:
        """After an error, `take` still gives the lines before the bad one."""
        if self.partition >= partition_count:
            raise UnknownTopicError(
                f"there is no partition {self.partition}: the topic has 0 to {partition_count - 1}"
            )
        size: cython.Py_ssize_t = len(block)
        share = size if self.partition >= 0 else size // partition_count
        self.room_bytes = share + share // 4
        self.partition_count = partition_count
        self.max_bytes = max_bytes
        self.now_ms = now_ms
        self.turn %= partition_count
        self.data = address(block)
        self.builders = [self._new_builder(partition) for partition in range(partition_count)]
        if self.has_key_of:
            self._encode_lines(size)
        else:
            with cython.nogil:
                self._encode_lines(size)

    def take(self) -> list[tuple[int, BatchBuilder]]:
        """(partition, unfinished batch), in order for each partition."""
        taken = self.full + [each for each in enumerate(self.builders) if each[1].count]
        self.full, self.builders = [], []
        return taken

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def _encode_lines(self, size: cython.Py_ssize_t) -> cython.int:
        start: cython.Py_ssize_t = 0
        while start < size:
            newline: cython.Py_ssize_t = find_byte(self.data, _LF, start, size)
            end: cython.Py_ssize_t = newline
            if end > start and self.data[end - 1] == _CR:
                end -= 1
            self.line_number += 1
            if not self.keeps_blanks and self._is_blank(start, end):
                self.blank_count += 1
            elif self.has_key_of:
                with cython.gil:
                    self._put_by_key_of(start, end)
            elif self.separator_size:
                self._put_separated(start, end)
            else:
                self._put(self.data, 0, -1, start, end - start)
            start = newline + 1
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def _is_blank(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.bint:
        while start < end and (self.data[start] == _SPACE or self.data[start] == _TAB):
            start += 1
        return start == end

    @cython.cfunc
    def _put_by_key_of(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.int:
        assert self.key_of is not None
        key: bytes | None = self.key_of(bytes_at(self.data, start, end - start))
        if key is None:
            return self._put(self.data, 0, -1, start, end - start)
        return self._put(address(key), 0, len(key), start, end - start)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def _put_separated(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.int:
        at: cython.Py_ssize_t = start
        while True:
            at = find_byte(self.data, self.separator_data[0], at, end)
            if end - at < self.separator_size:
                with cython.gil:
                    raise InvalidRecordError(f"it has no {self.separator.decode(errors='replace')!r}")
            matched: cython.Py_ssize_t = 1
            while matched < self.separator_size and self.data[at + matched] == self.separator_data[matched]:
                matched += 1
            if matched == self.separator_size:
                break
            at += 1
        value_start: cython.Py_ssize_t = at + self.separator_size
        value_size: cython.Py_ssize_t = (
            -1 if self.has_tombstones and value_start == end else end - value_start
        )
        return self._put(self.data, start, at - start if at > start else -1, value_start, value_size)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def _put(
        self,
        key: cython.p_uchar,
        key_start: cython.Py_ssize_t,
        key_size: cython.Py_ssize_t,
        value_start: cython.Py_ssize_t,
        value_size: cython.Py_ssize_t,
    ) -> cython.int:
        size: cython.Py_ssize_t = lone_batch_size(key_size, value_size, 0)
        if size > self.max_bytes:
            with cython.gil:
                raise RecordTooLargeError(f"it takes {size} bytes, over the limit of {self.max_bytes}")
        partition: cython.int = self.partition
        if partition < 0 and key_size >= 0:
            partition = partition_at(key, key_start, key_size, self.partition_count)
        elif partition < 0:
            partition = self.turn
            self.turn = partition + 1 if partition + 1 < self.partition_count else 0
        while not cython.cast(BatchBuilder, borrow(self.builders, partition)).put(
            self.now_ms, key, key_start, key_size, self.data, value_start, value_size, self.data, 0
        ):
            with cython.gil:
                self.full.append((partition, self.builders[partition]))
                self.builders[partition] = self._new_builder(partition)
        self.record_count += 1
        return 0

    @cython.cfunc
    def _new_builder(self, partition: cython.int) -> BatchBuilder:
        """With room for the partition's share of the block, which spares the copies of growing."""
        builder: BatchBuilder = BatchBuilder(min(BATCH_BYTES, self.max_bytes))
        if self.partition < 0 or self.partition == partition:
            builder.buffer.resize(min(self.room_bytes, builder.max_bytes))
        return builder
