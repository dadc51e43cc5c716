"""One file of batches with its indexes."""

import logging
import operator
import os
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kafkalite.api.ids import Records
from kafkalite.log.epochs import Epochs
from kafkalite.log.files import OpenFiles
from kafkalite.log.index import OFFSET_ENTRY, TIME_ENTRY, Index
from kafkalite.log.markers import MarkerIndex
from kafkalite.log.scan import MAX_RELATIVE_OFFSET, FlawError, checked_batches, flaw_at, headers, sound_chunks
from kafkalite.records.batch import LENGTH_END, BatchHeader
from kafkalite.records.checker import BatchChecker

logger = logging.getLogger(__name__)

_RECENT_BATCHES = 64
_PENDING_INDEX_BYTES = 512
_SUMMARY = (
    "end_offset",
    "size_bytes",
    "last_position",
    "max_timestamp",
    "offset_of_max",
    "first_append_ms",
    "last_append_ms",
    "has_gaps",
    "first_tombstone",
    "index_interval_bytes",
    "_indexed_position",
    "_indexed_timestamp",
)
_summarize = operator.attrgetter(*_SUMMARY)


@dataclass(slots=True)
class LogSlice:
    """Whole batches of one segment, valid until the log next changes.

    The disk may have changed them, so they reach nobody but through `read` or after `check`. Both raise
    FlawError, which `Log.read` turns into the log's damage.
    """

    segment: "Segment"
    position: int
    size_bytes: int
    start_offset: int  # where the first batch begins; in a segment with gaps, it may begin later
    end_offset: int  # where the next read starts
    epochs: Epochs

    def fileno(self) -> int:
        """Use it at once: opening another segment may close it."""
        return self.segment.fileno()

    def read(self, crcs: bool = True) -> bytes:
        return self.checked(os.pread(self.fileno(), self.size_bytes, self.position), crcs)

    def checked(self, records: bytes, crcs: bool = True) -> bytes:
        """For a reader that has its own way to the file."""
        checker = self._checker(crcs)
        if (size_bytes := checker.check(records)) < self.size_bytes:
            raise flaw_at(self.position + size_bytes, checker)
        self._check_end(checker)
        return records

    def check(self) -> None:
        """Checks the bytes without keeping them, for a reader that sends them straight from the file."""
        checker = self._checker(True)
        for _ in sound_chunks(self.fileno(), self.position, self.position + self.size_bytes, checker):
            pass
        self._check_end(checker)

    def _checker(self, crcs: bool) -> BatchChecker:
        epochs, gaps = self.epochs, self.segment.has_gaps
        return BatchChecker(
            self.start_offset, gaps, self.end_offset, epochs.epochs, epochs.start_offsets, 0, crcs
        )

    def _check_end(self, checker: BatchChecker) -> None:
        if checker.offset != self.end_offset:
            raise FlawError(
                self.position, f"the batches end at offset {checker.offset}, not {self.end_offset}"
            )


class Segment:
    """The entries of the offset index cut the file into spans: span 0 precedes the first entry."""

    def __init__(self, folder: Path, base_offset: int, files: OpenFiles, suffix: str = "") -> None:
        stem = f"{folder}/{base_offset:020d}"
        self.base_offset = base_offset
        self.path = f"{stem}.log{suffix}"
        self.offsets = Index(f"{stem}.index{suffix}", OFFSET_ENTRY, files)
        self.times = Index(f"{stem}.timeindex{suffix}", TIME_ENTRY, files)
        self.markers = MarkerIndex(f"{stem}.markers{suffix}", files)
        self._files = files
        self.first_append_ms = self.last_append_ms = 0
        self.has_gaps = False  # compaction, here or on the leader, has removed whole batches
        self.first_tombstone: tuple[int, int] | None = None  # its delete horizon, and its batch's end offset
        self.index_interval_bytes = 4096
        self.synced_bytes = 0
        self.retired = False  # its files are no longer the log's
        self._inherited = False  # the indexes come from an earlier process, and are yet to be checked
        self._empty()

    def _empty(self) -> None:
        self.end_offset = self.base_offset
        self.size_bytes = self.last_position = self._indexed_position = 0
        self.max_timestamp = self._indexed_timestamp = self.offset_of_max = -1
        self.forget_recent()

    def forget_recent(self) -> None:
        # The boundaries of the last batches, so that a reader at the tail needs no index.
        self._recent_offsets = array("q", [self.end_offset])
        self._recent_positions = array("q", [self.size_bytes])

    @property
    def paths(self) -> tuple[str, ...]:
        always = self.path, self.offsets.path, self.times.path
        return (*always, self.markers.path) if self.markers else always

    @property
    def indexes(self) -> tuple[Index, Index, Index]:
        return self.offsets, self.times, self.markers

    def fileno(self) -> int:
        return self._files.descriptor(self.path)

    def create(self) -> None:
        for path in reversed(self.paths):
            self._files.disk.open(path, "wb").close()

    def close(self) -> None:
        for path in (*self.paths, self.markers.path):
            self._files.forget(path)

    def flush_indexes(self) -> None:
        self.offsets.flush()
        self.times.flush()
        self.markers.flush()

    def summary(self) -> list[Any]:
        """All that `restore` needs to use the files without reading them."""
        self.flush_indexes()
        return [*((index.written_bytes, index.crc) for index in self.indexes), *_summarize(self)]

    def restore(self, summary: list[Any], *, inherited: bool) -> None:
        for index, written in zip(self.indexes, summary[:3], strict=True):
            index.written_bytes, index.crc = written
        for name, value in zip(_SUMMARY, summary[3:], strict=True):
            setattr(self, name, value)
        self.synced_bytes = self.size_bytes
        self._inherited = inherited and self.size_bytes > 0
        self.forget_recent()

    def clear(self) -> None:
        """Forget the batches, so that they can be noted again. The log file and the markers are untouched."""
        self.offsets.keep(0)
        self.times.keep(0)
        self._inherited = False
        self.synced_bytes = 0
        self._empty()

    def write(self, parts: list[Records], size_bytes: int, now_ms: int) -> None:
        """Add bytes to the file, all or none. They are invisible until their batches are noted."""
        if len(self.offsets.pending) >= _PENDING_INDEX_BYTES:
            self.flush_indexes()
        descriptor = self._files.descriptor(self.path)
        written = self._files.disk.writev(descriptor, parts)
        if written != size_bytes:
            rest = memoryview(b"".join(parts))[written:]
            try:
                while rest:
                    rest = rest[self._files.disk.writev(descriptor, [rest]) :]
            except OSError:
                os.ftruncate(descriptor, self.size_bytes)
                raise
        if not self.size_bytes:
            self.first_append_ms = now_ms
        self.last_append_ms = now_ms

    def note(self, header: BatchHeader, end_offset: int) -> None:
        """Take in the batch that lies at the segment's end."""
        position = self.last_position = self.size_bytes
        if header.max_timestamp > self.max_timestamp and header.record_count:
            self.max_timestamp, self.offset_of_max = header.max_timestamp, end_offset - 1
        if position - self._indexed_position > self.index_interval_bytes:
            self.offsets.add(end_offset - 1 - self.base_offset, position)
            self._indexed_position = position
            if self.max_timestamp > self._indexed_timestamp:
                self.times.add(self.max_timestamp, self.offset_of_max - self.base_offset)
                self._indexed_timestamp = self.max_timestamp
        self.end_offset = end_offset
        self.size_bytes = position = position + LENGTH_END + header.length
        self._recent_offsets.append(end_offset)
        self._recent_positions.append(position)
        if len(self._recent_offsets) > 2 * _RECENT_BATCHES:
            del self._recent_offsets[:_RECENT_BATCHES], self._recent_positions[:_RECENT_BATCHES]

    def scan(self, limit: int, epochs: Epochs | None = None) -> Iterator[tuple[BatchHeader, memoryview]]:
        """Check and note the file's batches from the segment's end to `limit`, each after it is yielded."""
        ceiling = self.base_offset + MAX_RELATIVE_OFFSET
        for header, batch in checked_batches(
            self.fileno(),
            self.size_bytes,
            limit,
            self.end_offset,
            gaps=self.has_gaps,
            epochs=epochs,
            end_offset=ceiling,
        ):
            yield header, batch
            self.note(header, header.end_offset)

    def truncate(self, offset: int, epochs: Epochs) -> None:
        """Forget the batches that reach past `offset`."""
        if offset < self.end_offset:
            self.cut(self.locate(offset, epochs)[0], epochs)

    def cut(self, position: int, epochs: Epochs) -> None:
        """Forget the batches from `position` on. The log file is untouched."""
        if position >= self.size_bytes:
            return
        self._prepare(epochs)
        span = self.offsets.count_up_to(position - 1, column=1)
        last, start = self.offsets[span - 1] if span else (-1, 0)
        kept = list(self._checked_headers(span, position, epochs))
        self.offsets.keep(span)
        self.times.keep(self.times.count_up_to(last, column=1))
        self._empty()
        if self.times:
            self.max_timestamp, relative = self.times[len(self.times) - 1]
            self._indexed_timestamp, self.offset_of_max = self.max_timestamp, self.base_offset + relative
        self.size_bytes = self._indexed_position = start
        for header in kept:
            self.note(header, header.end_offset)
        self.forget_recent()
        self.synced_bytes = min(self.synced_bytes, position)

    def slice(self, offset: int, end_offset: int, max_bytes: int, epochs: Epochs) -> LogSlice | None:
        """See `Log.slice`. `offset` is below the segment's end."""
        offsets = self._recent_offsets
        first = bisect_right(offsets, offset) - 1
        if first < 0:
            return self._slice_by_index(offset, end_offset, max_bytes, epochs)
        positions = self._recent_positions
        start = positions[first]
        last = bisect_right(offsets, end_offset, first) - 1
        if last <= first:
            return None
        if positions[last] - start > max_bytes:
            last = max(first + 1, bisect_right(positions, start + max_bytes, first) - 1)
        return LogSlice(self, start, positions[last] - start, offsets[first], offsets[last], epochs)

    def _slice_by_index(
        self, offset: int, end_offset: int, max_bytes: int, epochs: Epochs
    ) -> LogSlice | None:
        start, header = self.locate(offset, epochs)
        stop, start_offset, next_offset = start + header.size_bytes, header.base_offset, header.end_offset
        if next_offset > end_offset:
            self._check_span(self.offsets.count_up_to(start, column=1), stop, epochs)
            return None
        limit = min(start + max_bytes, self.size_bytes)
        if stop < limit:
            by_offset = self.offsets.count_up_to(end_offset - 1 - self.base_offset)
            by_size = self.offsets.count_up_to(limit, column=1)
            # The first batch of this span is sure to fit, so the walk can begin there.
            resume = max(stop, self._span_start(min(by_offset, by_size - 1)))
            for position, header in headers(
                self.fileno(), resume, self._span_start(min(by_offset, by_size) + 1)
            ):
                if position + header.size_bytes > limit or header.end_offset > end_offset:
                    break
                stop, next_offset = position + header.size_bytes, header.end_offset
        return LogSlice(self, start, stop - start, start_offset, next_offset, epochs)

    def locate(self, offset: int, epochs: Epochs) -> tuple[int, BatchHeader]:
        """The position and header of the batch that holds or follows `offset`, which is below the end."""
        self._prepare(epochs)
        span = self.offsets.count_up_to(offset - self.base_offset)
        start, limit = self._span_start(span), self._span_start(span + 2)
        # Headers alone will do while each batch follows on from the index's entry without a gap.
        next_offset, follow_on = self.base_offset, True
        for position, header in headers(self.fileno(), start, limit):
            if span and position == start:
                next_offset += self.offsets[span - 1][0] - header.last_offset_delta
            follow_on &= header.base_offset == next_offset
            if (next_offset := header.end_offset) > offset:
                if not follow_on:
                    self._check_span(span, position + header.size_bytes, epochs)
                return position, header
        self._check_span(span, limit, epochs)
        raise FlawError(start, f"offset {offset} is not where the index has it")

    def last_headers(self, span_count: int) -> Iterator[BatchHeader]:
        indexed = not self._inherited or self.offsets.is_intact()
        start = self._span_start(len(self.offsets) + 1 - span_count) if indexed else 0
        for header, _ in checked_batches(self.fileno(), start, self.size_bytes, self.base_offset, gaps=True):
            yield header

    def offset_before_time(self, timestamp_ms: int, epochs: Epochs) -> int:
        """An offset shortly before the first batch that reaches the timestamp."""
        self._prepare(epochs)
        slot = self.times.count_up_to(timestamp_ms - 1)
        offset = self.base_offset + self.times[slot][1] if slot < len(self.times) else self.end_offset
        return self.indexed_offset_below(offset, epochs)

    def indexed_offset_below(self, offset: int, epochs: Epochs) -> int:
        self._prepare(epochs)
        count = self.offsets.count_up_to(offset - 1 - self.base_offset)
        return self.base_offset + (self.offsets[count - 1][0] if count else 0)

    def indexed_peak_below(self, offset: int, epochs: Epochs) -> tuple[int, int]:
        """The last time entry below the offset. It covers all up to `indexed_offset_below(offset)`."""
        self._prepare(epochs)
        count = self.times.count_up_to(offset - 1 - self.base_offset, column=1)
        timestamp, relative = self.times[count - 1] if count else (-1, 0)
        return timestamp, self.base_offset + relative

    def _span_start(self, span: int) -> int:
        if span <= 0:
            return 0
        return self.offsets[span - 1][1] if span <= len(self.offsets) else self.size_bytes

    def _prepare(self, epochs: Epochs) -> None:
        """Before the first use of inherited indexes, check them."""
        if not self._inherited:
            return
        if self.offsets.is_intact() and self.times.is_intact():
            self._inherited = False
            return
        logger.warning("Rebuilding the damaged indexes of %s", self.path)
        size_bytes, synced_bytes = self.size_bytes, self.synced_bytes
        self.clear()
        self.synced_bytes = synced_bytes
        for _ in self.scan(size_bytes, epochs):
            pass
        self.forget_recent()
        self.flush_indexes()

    def _check_span(self, span: int, limit: int, epochs: Epochs) -> None:
        for _ in self._checked_headers(span, limit, epochs):
            pass

    def _checked_headers(self, span: int, limit: int, epochs: Epochs) -> Iterator[BatchHeader]:
        """From the start of the span to `limit`. The index vouches for the offsets at both ends."""
        descriptor, start, offset = self.fileno(), self._span_start(span), self.base_offset
        if span:
            first, _ = next(checked_batches(descriptor, start, self._span_start(span + 1), 0, gaps=True))
            offset += self.offsets[span - 1][0] - first.last_offset_delta
            if first.base_offset != offset:
                raise FlawError(start, f"the batch begins at offset {first.base_offset}, not {offset}")
        following = self.offsets.count_up_to(limit - 1, column=1)
        ceiling = (
            self.base_offset + self.offsets[following][0]
            if following < len(self.offsets)
            else self.end_offset
        )
        for header, _ in checked_batches(
            descriptor, start, limit, offset, gaps=self.has_gaps, epochs=epochs, end_offset=ceiling
        ):
            yield header
