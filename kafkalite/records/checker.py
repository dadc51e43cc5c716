"""Tells whether stored batches are still the ones that were written. Every read of a log goes through it."""

from bisect import bisect_right
from collections.abc import Sequence

import cython

from kafkalite.api.errors import InvalidRecordError
from kafkalite.api.ids import Records
from kafkalite.records import batch
from kafkalite.records.cursor import Cursor

INCOMPLETE = "the batch is incomplete"
_HEADER_BYTES = cython.declare(cython.Py_ssize_t, batch.HEADER.size)
_LENGTH_END = cython.declare(cython.Py_ssize_t, batch.LENGTH_END)
_NO_LIMIT = cython.declare(cython.longlong, 2**63 - 1)


class BatchChecker:
    """Follows consecutive batches, which may be given to it in several pieces.

    A batch's CRC covers neither its offset nor its leader epoch. So each must begin where the last one
    ended (or later, with `gaps`), and have the epoch in which the log says that its offset was written.
    """

    def __init__(
        self,
        offset: cython.longlong,
        gaps: cython.bint,
        end_offset: int | None = None,
        epochs: Sequence[int] = (),
        epoch_offsets: Sequence[int] = (),
        epoch: cython.longlong = 0,
        crcs: cython.bint = True,
    ) -> None:
        self.offset = offset  # where the last sound batch ended
        self.flaw: str | None = None  # what is wrong with the batch at which `check` stopped
        self.needed_bytes = 0  # the size of that batch, if it is incomplete
        self.blamed_bytes = 0  # the size of the batch before it, if that one may be the flawed one
        self.gaps, self.crcs = gaps, crcs
        self.epoch = epoch
        self.end_offset = _NO_LIMIT if end_offset is None else end_offset
        self.epochs, self.epoch_offsets = epochs, epoch_offsets
        self.written_epoch = -1
        self.next_epoch_offset = self.last_batch_bytes = 0

    def check(self, records: Records) -> int:
        """How many bytes at the start of `records` are sound batches."""
        cursor: Cursor = Cursor(records)
        position: cython.Py_ssize_t = 0
        self.flaw = None
        try:
            while position < cursor.source_size:
                self.flaw = self._flaw_of_next(cursor)
                if self.flaw is not None:
                    break
                self.last_batch_bytes = cursor.batch_end - position
                position = cursor.batch_end
        except InvalidRecordError as error:
            self.flaw = str(error)
        return position

    def _flaw_of_next(self, cursor: Cursor) -> str | None:
        cursor.batch_start = cursor.batch_end
        left: cython.Py_ssize_t = cursor.source_size - cursor.batch_start
        self.needed_bytes = _HEADER_BYTES if left < _HEADER_BYTES else _LENGTH_END + cursor.header_field(8, 4)
        if self.needed_bytes > left:
            return INCOMPLETE
        cursor.next_batch()
        if self.crcs:
            cursor.check_crc()
        base: cython.longlong = cursor.base_offset
        delta: cython.longlong = cursor.last_offset_delta
        if delta < 0 or base < self.offset or (base > self.offset and not self.gaps):
            if self.gaps and base < self.offset:  # a raised offset shows only at the next batch
                self.blamed_bytes = self.last_batch_bytes
            return f"the batch begins at offset {base}, where {self.offset} is next"
        if delta >= self.end_offset - base:
            return f"the batch reaches past offset {self.end_offset}"
        epoch: cython.longlong = cursor.header_field(12, 4)
        if epoch < self.epoch:
            return f"the batch has leader epoch {epoch}, after epoch {self.epoch}"
        if base >= self.next_epoch_offset:
            self._find_written_epoch(base)
        if self.written_epoch >= 0 and epoch != self.written_epoch:
            return f"the batch has leader epoch {epoch}, but was written in epoch {self.written_epoch}"
        self.offset, self.epoch = base + delta + 1, epoch
        return None

    def _find_written_epoch(self, offset: cython.longlong) -> cython.int:
        count: cython.Py_ssize_t = bisect_right(self.epoch_offsets, offset)
        self.written_epoch = self.epochs[count - 1] if count else -1
        self.next_epoch_offset = self.epoch_offsets[count] if count < len(self.epoch_offsets) else _NO_LIMIT
        return 0
