"""One partition's log."""

import logging
import os
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import NoReturn, TypeVar

from kafkalite.api.data import AbortedRange
from kafkalite.api.errors import ErrorCode, KafkaliteError
from kafkalite.api.ids import Records
from kafkalite.log.durable import CHECKPOINT_BYTES, DurableLog
from kafkalite.log.files import is_full
from kafkalite.log.scan import MAX_RELATIVE_OFFSET, FlawError, replicated_headers
from kafkalite.log.segment import LogSlice, Segment
from kafkalite.log.state import Renames
from kafkalite.records.batch import CONTROL, HEADER, LENGTH_END, BatchHeader, read_header

__all__ = ["Log", "LogDamagedError", "LogSlice"]

logger = logging.getLogger(__name__)

_BATCH_COST_BYTES = 1024  # scanning a batch takes as long as scanning this many more bytes
_STAMP = struct.Struct(">qii")
_base_offset = attrgetter("base_offset")
_Found = TypeVar("_Found")


class LogDamagedError(KafkaliteError):
    """Stored bytes are not what was written. Only another replica can repair them."""

    codes = (ErrorCode.KAFKA_STORAGE_ERROR,)


class Log(DurableLog):
    """Appends, reads and removes batches.

    Used from one thread. Failed I/O raises OSError, after which the log takes no more writes.

    An append that finds the disk full is the exception: it leaves the log as it was.
    """

    # Appending

    def append(self, batch: Records, header: BatchHeader, leader_epoch: int, now_ms: int) -> int:
        """Append a marker or a producer's validated batch, and return its base offset."""
        base_offset = self.end_offset
        end_offset = base_offset + header.last_offset_delta + 1
        size_bytes = LENGTH_END + header.length
        if leader_epoch != self.last_epoch and leader_epoch < (self.last_epoch or 0):
            raise ValueError(f"{self.folder.path} cannot take epoch {leader_epoch} after {self.last_epoch}")
        segment = self._segment_for(size_bytes, end_offset, now_ms)
        stamp = _STAMP.pack(base_offset, header.length, leader_epoch)
        self._write(segment, [stamp, memoryview(batch)[_STAMP.size :]], size_bytes, now_ms)
        self._note(segment, header, base_offset, leader_epoch, now_ms)
        if header.attributes & CONTROL:
            self.state.record_marker(segment, header, batch, base_offset, now_ms)
        return base_offset

    def append_replicated(self, records: Records, now_ms: int) -> None:
        """Append the leader's batches as they are. If one is bad, none is appended."""
        view = memoryview(records)
        offset = self.end_offset
        if not self.size_bytes and len(view) >= HEADER.size:
            # The leader's start offset, at which an empty follower begins, can lie inside a batch.
            header = read_header(view)
            offset = header.base_offset if 0 <= header.base_offset < offset < header.end_offset else offset
        pending = replicated_headers(view, offset, self.last_epoch or 0)
        if pending and pending[0].base_offset < self.end_offset:
            self._restart(pending[0].base_offset, self.start_offset)
        first = 0
        while first < len(pending):
            header = pending[first]
            if header.end_offset - self.end_offset > MAX_RELATIVE_OFFSET:
                self._leap(header.base_offset)
            segment = self._segment_for(header.size_bytes, header.end_offset, now_ms)
            last, size_bytes, offset, gaps = first, 0, self.end_offset, False
            while last < len(pending):
                header = pending[last]
                end_offset, grown = header.end_offset, size_bytes + LENGTH_END + header.length
                if last > first and not self._fits(segment, grown, end_offset):
                    break
                gaps |= header.base_offset > offset
                last, size_bytes, offset = last + 1, grown, end_offset
            if gaps and not segment.has_gaps:
                segment.has_gaps = True
                self._checkpoint()  # or recovery would take the gap for damage
            self._write(segment, [view[:size_bytes]], size_bytes, now_ms)
            origin = segment.size_bytes
            for header in pending[first:last]:
                self._note(segment, header, header.base_offset, header.leader_epoch, now_ms)
                if header.attributes & CONTROL:
                    batch = view[segment.last_position - origin :]
                    self.state.record_marker(segment, header, batch, header.base_offset, now_ms)
            first, view = last, view[size_bytes:]

    def _fits(self, segment: Segment, size_bytes: int, end_offset: int) -> bool:
        return (
            segment.size_bytes + size_bytes <= self.config.segment_bytes
            and end_offset - segment.base_offset <= MAX_RELATIVE_OFFSET
        )

    def _segment_for(self, size_bytes: int, end_offset: int, now_ms: int) -> Segment:
        segment = self._active
        if segment is None or (
            segment.size_bytes
            and (
                now_ms - segment.first_append_ms >= self.config.segment_ms
                or not self._fits(segment, size_bytes, end_offset)
            )
        ):
            segment = self.roll()
        if self._debt_bytes > CHECKPOINT_BYTES and not self.folder.sync:
            self._checkpoint()
        segment.index_interval_bytes = self.config.index_interval_bytes
        return segment

    def _write(self, segment: Segment, parts: list[Records], size_bytes: int, now_ms: int) -> None:
        if self.folder.failure:
            self.folder.check_usable()
        try:
            segment.write(parts, size_bytes, now_ms)
        except OSError as error:
            if not (is_full(error) and os.path.getsize(segment.path) == segment.size_bytes):
                self.folder.failure = error
            raise
        self.size_bytes += size_bytes
        self._debt_bytes += size_bytes

    def _note(self, segment: Segment, header: BatchHeader, base_offset: int, epoch: int, now_ms: int) -> None:
        self.end_offset = end_offset = base_offset + header.last_offset_delta + 1
        segment.note(header, end_offset)
        self._debt_bytes += _BATCH_COST_BYTES
        if epoch != self.last_epoch:
            self.state.epochs.record(epoch, base_offset)
            self.last_epoch = epoch
        if header.producer_id >= 0 and not header.attributes & CONTROL:
            self.producers.record(header, base_offset, now_ms)
        if end_offset - self.config.flush_messages >= max(self.flushed_offset, self.due_offset):
            self.due_offset = end_offset
        elif not self.folder.sync and self.due_offset <= self.flushed_offset:
            self.stored_offset = end_offset

    def roll(self) -> Segment:
        """Begin a new segment. Syncing the old one is left to the next sync job."""
        self._check_writable()
        segments, segment = self.state.segments, self.folder.segment(self.end_offset)
        with self.folder.changing(borrow=bool(segments)):
            if segments:
                segments[-1].flush_indexes()
                segments[-1].forget_recent()
            else:
                self.folder.create()
            segment.create()
        segments.append(segment)
        self._active = segment
        self._unlisted += 1
        # A checkpoint lists every segment, so writing one at each roll of a long log would be quadratic.
        if not self.folder.sync and self._unlisted * 16 >= len(segments):
            self._checkpoint()
        return segment

    def _leap(self, offset: int) -> None:
        """Cross a gap that is too wide for an index entry."""
        self._check_writable()
        self.folder.create()
        self.state.segments.append(self.folder.segment(offset))
        self.commit()

    def _check_writable(self) -> None:
        self.folder.check_usable()
        if self.damage:
            raise LogDamagedError(self.damage)

    # Reading

    def slice(self, offset: int, *, end_offset: int, max_bytes: int) -> LogSlice | None:
        """Whole batches of one segment, from the one that holds or follows `offset`.

        None of them reaches past `end_offset`. The first is included whatever `max_bytes` is.
        """
        if offset >= self.end_offset or offset >= end_offset:
            return None
        segment = self._active
        if segment is None or offset < segment.base_offset or not segment.size_bytes:
            segment = next(self.segments_from(offset), None)
            if segment is None:
                return None
        try:
            return segment.slice(offset, end_offset, max_bytes, self.state.epochs)
        except FlawError as flaw:
            self.report_damage(segment, flaw)

    def read(self, piece: LogSlice, load: Callable[[LogSlice], _Found]) -> _Found:
        """Calls `load(piece)`. A flaw that it meets is the log's damage."""
        try:
            return load(piece)
        except FlawError as flaw:
            self.report_damage(piece.segment, flaw)

    def segments_from(self, offset: int) -> Iterator[Segment]:
        if self.folder.closed:
            self.folder.check_usable()
        segments = self.state.segments
        for slot in range(max(0, bisect_right(segments, offset, key=_base_offset) - 1), len(segments)):
            if segments[slot].size_bytes and segments[slot].end_offset > offset:
                yield segments[slot]

    def search(self, segment: Segment, search: Callable[..., _Found], *arguments: object) -> _Found:
        """Calls `search(segment, *arguments, epochs)`. A flaw that it meets is the log's damage."""
        try:
            return search(segment, *arguments, self.state.epochs)
        except FlawError as flaw:
            self.report_damage(segment, flaw)

    def last_stable_offset(self, high_watermark: int) -> int:
        """Below it, every transaction has ended with a marker that is itself below the watermark."""
        offset, transactions = self.producers.first_open_offset, self.state.transactions
        if high_watermark <= transactions.last_marker_offset:
            ending = transactions.unstable_offset(high_watermark, self.segments_from(high_watermark))
            offset = offset if ending is None else ending
        if offset is None or offset > high_watermark:
            offset = high_watermark
        return offset if offset > self.start_offset else self.start_offset

    def aborted_between(self, start_offset: int, end_offset: int) -> tuple[AbortedRange, ...]:
        """The aborted ranges that overlap, counting their markers, in the order of those markers."""
        start_offset, transactions = max(start_offset, self.start_offset), self.state.transactions
        if start_offset > transactions.last_abort_offset or start_offset >= end_offset:
            return ()
        return tuple(transactions.aborted(start_offset, end_offset, self.segments_from(start_offset)))

    def end_of_epoch(self, epoch: int) -> tuple[int, int] | None:
        """The largest epoch up to `epoch` that wrote batches, and the offset at which it ends."""
        return self.state.epochs.end_of(epoch, self.end_offset)

    def epoch_at(self, offset: int) -> int | None:
        """The leader epoch that wrote an offset. The end offset counts as part of the last epoch."""
        return self.state.epochs.at(offset) if offset <= self.end_offset else None

    # Removing

    def truncate(self, offset: int, reason: str | None = None) -> None:
        """Durably drop every batch that reaches past `offset`. With a reason, they are set aside."""
        if offset >= self.end_offset:
            return
        self._check_writable()
        self.state.purged_offset = min(self.state.purged_offset, offset)
        count = bisect_right(self.state.segments, offset, key=_base_offset)
        if not count:
            self._restart(offset, offset, reason)
            return
        segment = self.state.segments[count - 1]
        with self.folder.changing():
            self.search(segment, Segment.truncate, offset)
            self.state.drop_after(segment)
        self._rewind()
        if reason:
            self.folder.set_aside(segment, reason)
        self.commit()

    def reset(self, offset: int, reason: str | None = None, producers: bytes = b"") -> None:
        """Like `truncate`, but of everything, epochs and producers too. The log continues from `offset`.

        `producers` is what another replica remembers of those that wrote below it.
        """
        self._check_writable()
        self.state.epochs.rewind(0)
        self.state.forget_producers(0)
        self.producers.adopt(producers)
        self.state.purged_offset = 0
        if self.state.segments or offset:
            self._restart(offset, offset, reason)

    def _restart(self, base_offset: int, start_offset: int, reason: str | None = None) -> None:
        self._check_writable()
        if not self.state.segments:
            self.folder.create()
        self.state.start_offset = base_offset
        self.state.drop_after(None)
        self._rewind()
        if reason:
            self.folder.set_aside(None, reason)
        self.state.segments.append(self.folder.segment(base_offset))
        self.state.start_offset = start_offset
        self.commit()

    def inherit_purge(self, purged_offset: int) -> None:
        """Notes that the leader has removed tombstones from the range that this follower is about to copy."""
        if purged_offset > max(self.state.purged_offset, self.end_offset):
            self.state.purged_offset = purged_offset
            if self.state.segments:
                self._checkpoint()

    def advance_start(self, offset: int) -> None:
        """Durably hide the records below `offset`, or all there are, and drop the segments that empties."""
        offset = min(offset, self.end_offset)
        if offset <= self.start_offset:
            return
        self._check_writable()
        segments = self.state.segments
        if segments[-1].size_bytes and offset == self.end_offset:
            self.roll()
        count = bisect_right(segments, offset, key=_base_offset) - 1
        self.state.start_offset = offset
        self.replace(segments[:count], [], [])

    def replace(self, old: list[Segment], new: list[Segment], renames: Renames) -> None:
        """Durably put `new`, whose files get their names by `renames`, in place of the first segments."""
        for segment in old:
            segment.retired = True
            segment.close()
        self.state.segments[: len(old)] = new
        self.commit(renames)

    # Damage

    def check_epochs(self, leader_epoch: int) -> None:
        """No leader has had an epoch past this one, so a batch that has is damaged."""
        epochs = self.state.epochs
        for offset in epochs.start_offsets[bisect_right(epochs.epochs, leader_epoch) :]:
            for segment in self.segments_from(offset):
                position, header = self.search(segment, Segment.locate, offset)
                cause = f"the batch has leader epoch {header.leader_epoch}, but the latest is {leader_epoch}"
                self.report_damage(segment, FlawError(position, cause))

    def report_damage(self, segment: Segment, flaw: FlawError) -> NoReturn:
        """End the log before the flaw, as a recovery would, and raise. The log files are untouched."""
        self.damage = f"{segment.path}, {flaw}"
        self._active = None
        self.revision += 1
        while True:
            try:
                segment.cut(flaw.position, self.state.epochs)
                break
            except FlawError as earlier:
                flaw, self.damage = earlier, f"{segment.path}, {earlier}"
        logger.error("The log is damaged: %s", self.damage)
        self.state.drop_after(segment)
        self._rewind()
        segment.close()  # if its file was removed or replaced, the refill must not go to the old one
        self.folder.suspect(segment)
        raise LogDamagedError(self.damage)

    def cut_damage(self) -> None:
        """Set aside all from the damage on, so that the log can be refilled."""
        if not self.damage:
            return
        self.folder.check_usable()
        if not self.state.segments:
            with self.folder.changing():
                self.folder.create()
            self.state.segments.append(self.folder.segment(self.end_offset))
        self.folder.set_aside(self.state.segments[-1], f"they follow damage in {self.damage}")
        logger.warning("Cut the log at offset %d, before its damage: %s", self.end_offset, self.damage)
        self.damage = None
        self.commit()
