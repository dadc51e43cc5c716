"""Compaction: rewrite a log's older segments so that each key keeps only its last record."""

import copy
from collections.abc import Iterator
from pathlib import Path

from kafkalite.api.errors import KafkaliteError
from kafkalite.config.topic_config import FOREVER_MS
from kafkalite.log.compaction_filter import CompactionFilter, Kept, Policy
from kafkalite.log.files import Disk, OpenFiles
from kafkalite.log.folder import CLEANED
from kafkalite.log.log import Log
from kafkalite.log.markers import Ending, read_endings
from kafkalite.log.retention import newest_ms
from kafkalite.log.scan import MAX_RELATIVE_OFFSET, FlawError, checked_batches
from kafkalite.log.segment import Segment
from kafkalite.records.batch import CONTROL, DELETE_HORIZON, BatchHeader, read_header

MAP_BYTES = 64 << 20  # about two million keys; a log with more takes several cleanings
_WRITE_BYTES = 1 << 20


def plan_cleaning(
    log: Log,
    *,
    high_watermark: int,
    replicated_offset: int,
    now_ms: int,
    doubt_ms: int = 0,
    force: bool = False,
    map_bytes: int = MAP_BYTES,
) -> "Cleaning | None":
    """The cleaning that is due, if any. Every assigned replica has passed `replicated_offset`.

    `force` overrides the dirty ratio only. Finish one cleaning of a log before planning the next.
    The true time may be later than `now_ms` by `doubt_ms`.
    """
    config, state = log.config, log.state
    if not (config.compacts and log.size_bytes and log.is_writable):
        return None
    active = state.segments[-1]
    if active.size_bytes and now_ms - active.first_append_ms >= config.max_compaction_lag_ms:
        log.roll()
    stable_offset = min(high_watermark, log.last_stable_offset(high_watermark))
    sources: list[Segment] = []
    dirty_bytes, total_bytes, due = 0, 0, force
    for segment in state.segments[:-1]:
        age_ms = now_ms - newest_ms(segment, config)
        dirty = segment.end_offset > state.cleaned_offset
        too_young = dirty and config.min_compaction_lag_ms and age_ms < config.min_compaction_lag_ms
        if segment.end_offset > stable_offset or too_young:
            break
        sources.append(segment)
        total_bytes += segment.size_bytes
        if dirty:
            dirty_bytes += segment.size_bytes
            due |= now_ms - segment.first_append_ms >= config.max_compaction_lag_ms
        if segment.first_tombstone:
            horizon_ms, end_offset = segment.first_tombstone
            due |= horizon_ms <= now_ms and end_offset <= replicated_offset
    due |= dirty_bytes > 0 and dirty_bytes >= config.min_cleanable_dirty_ratio * total_bytes
    if not (due and total_bytes):
        return None
    # An epoch's first batch stays, or a new replica would learn too late an end for the epoch before it.
    landmarks = log.producers.last_offsets(high_watermark) | set(state.epochs.start_offsets)
    horizon_ms = min(now_ms + doubt_ms + config.delete_retention_ms, FOREVER_MS)
    return Cleaning(log, sources, Policy(landmarks, replicated_offset, now_ms, horizon_ms, map_bytes))


class _CancelledError(Exception):
    pass


class _Output:
    """A cleaned segment being written. It ends where its last source ends, so that no gap opens."""

    def __init__(self, segment: Segment, first_append_ms: int, disk: Disk) -> None:
        self._disk = disk
        self.segment = segment
        self.closing_batch: Kept | None = None  # needed only if no other source follows
        self._buffer = bytearray()
        segment.first_append_ms = first_append_ms

    def add(self, kept: Kept, ending: Ending | None = None) -> None:
        segment, header = self.segment, read_header(kept.batch)
        segment.has_gaps |= header.base_offset > segment.end_offset
        if header.attributes & DELETE_HORIZON and kept.may_expire and not segment.first_tombstone:
            segment.first_tombstone = header.base_timestamp, header.end_offset
        segment.note(header, header.end_offset)
        if ending and not kept.spent:
            segment.markers.append(ending)
        self._buffer += kept.batch
        if len(self._buffer) >= _WRITE_BYTES:
            self._flush()

    def _flush(self) -> None:
        with self._disk.open(self.segment.path, "ab") as file:
            file.write(self._buffer)
        self._buffer.clear()
        self.segment.flush_indexes()

    def seal(self, *, sync: bool) -> None:
        if self.closing_batch is not None:
            self.add(self.closing_batch)
        self._flush()
        for path in self.segment.paths if sync else ():
            self._disk.sync(path)


class Cleaning:
    """`run` touches nothing that the log uses, so it may run in any thread. `finish` belongs on the log's."""

    def __init__(self, log: Log, sources: list[Segment], policy: Policy) -> None:
        self._log = log
        self._config = log.config
        self._policy = policy
        self._revision = log.revision
        self._epochs = copy.deepcopy(log.state.epochs)
        self._sources = [copy.copy(segment) for segment in sources]  # a truncation may change the originals
        with log.folder.changing():
            for segment in sources:
                segment.markers.flush()
        self._marker_files = [(segment.markers.path, segment.markers.written_bytes) for segment in sources]
        end_offset = sources[-1].end_offset
        self._later_aborts = log.aborted_between(end_offset, end_offset + 1)
        self._cleaned_offset = log.state.cleaned_offset
        self._suffix = f".{log.folder.disk.random_id()}{CLEANED}"
        self._outputs: list[_Output] = []
        self._reading = 0  # which source
        self._complete = self._cancelled = False
        self._error: Exception | None = None

    def cancel(self) -> None:
        self._cancelled = True

    def run(self) -> None:
        """Writes the cleaned segments.

        An error waits for `finish`, which can tell if a change to the log caused it.
        """
        try:
            compaction = CompactionFilter(self._policy, self._cleaned_offset)
            self._learn_aborts(compaction)
            self._learn_keys(compaction)
            self._rewrite(compaction)
            self._cleaned_offset = compaction.cleaned_offset
            self._complete = True
        except (OSError, FlawError, KafkaliteError, _CancelledError) as error:
            self._error = error
            self._discard()

    def finish(self) -> bool:
        """Put the cleaned segments in place. False if the work was cancelled or overtaken."""
        log = self._log
        if self._cancelled or log.revision != self._revision or not log.is_writable:
            self._discard()
            return False
        if isinstance(self._error, FlawError):
            log.report_damage(log.state.segments[self._reading], self._error)
        if self._error:
            raise self._error
        if not self._complete:
            return False
        cleaned, renames = [], []
        for output in self._outputs:
            cleaned.append(segment := log.folder.segment(output.segment.base_offset))
            segment.restore(output.segment.summary(), inherited=False)
            names = zip(output.segment.paths, segment.paths, strict=True)
            renames += [(Path(source).name, Path(target).name) for source, target in names]
        self._outputs, self._complete = [], False
        log.state.cleaned_offset = self._cleaned_offset
        purged_offset = min(self._cleaned_offset, self._policy.replicated_offset)
        log.state.purged_offset = max(log.state.purged_offset, purged_offset)
        log.replace(log.state.segments[: len(self._sources)], cleaned, renames)
        return True

    def _discard(self) -> None:
        while self._outputs:
            for path in self._outputs.pop().segment.paths:
                Path(path).unlink(missing_ok=True)

    def _batches(self, slot: int) -> Iterator[tuple[BatchHeader, memoryview]]:
        self._reading, source = slot, self._sources[slot]
        with open(source.path, "rb", buffering=0) as file:
            for found in checked_batches(
                file.fileno(),
                0,
                source.size_bytes,
                source.base_offset,
                gaps=source.has_gaps,
                epochs=self._epochs,
                end_offset=source.end_offset,
            ):
                if self._cancelled:
                    raise _CancelledError
                yield found

    def _learn_aborts(self, compaction: CompactionFilter) -> None:
        for path, size_bytes in self._marker_files:
            for ending in read_endings(path, size_bytes):
                if ending.aborted:
                    compaction.learn_abort(ending.producer_id, ending.first_offset, ending.marker_offset)
        for later in self._later_aborts:
            compaction.learn_abort(later.producer_id, later.first_offset, later.marker_offset)

    def _learn_keys(self, compaction: CompactionFilter) -> None:
        """Learn the keys of as much of the dirty range as fits, and give up the sources beyond it."""
        for slot, source in enumerate(self._sources):
            if source.end_offset > compaction.cleaned_offset and not all(
                compaction.learn_keys(header, batch) for header, batch in self._batches(slot)
            ):
                del self._sources[slot + 1 :]
                return

    def _rewrite(self, compaction: CompactionFilter) -> None:
        folder, files = self._log.folder, OpenFiles(self._log.folder.disk)
        for slot, source in enumerate(self._sources):
            if not self._outputs or not self._can_merge(self._outputs[-1].segment, source):
                if self._outputs:
                    self._outputs[-1].seal(sync=folder.sync)
                segment = Segment(folder.path, source.base_offset, files, self._suffix)
                segment.index_interval_bytes = self._config.index_interval_bytes
                self._outputs.append(_Output(segment, source.first_append_ms, folder.disk))
                segment.create()
            output = self._outputs[-1]
            output.closing_batch = None
            output.segment.last_append_ms = max(output.segment.last_append_ms, source.last_append_ms)
            self._copy(slot, compaction, output)
        self._outputs[-1].seal(sync=folder.sync)

    def _copy(self, slot: int, compaction: CompactionFilter, output: _Output) -> None:
        landmarks, end_offset = self._policy.landmarks, self._sources[slot].end_offset
        endings = read_endings(*self._marker_files[slot])
        ahead = next(endings, None)
        for header, batch in self._batches(slot):
            ending = None
            if ahead and header.attributes & CONTROL and ahead.marker_offset == header.base_offset:
                ending, ahead = ahead, next(endings, None)
            landmark = header.base_offset in landmarks
            kept = compaction.sift(header, batch, keep_spent=landmark or header.end_offset == end_offset)
            if kept and kept.spent and not landmark:
                output.closing_batch = kept._replace(batch=bytes(kept.batch))
            elif kept:
                output.add(kept, ending)

    def _can_merge(self, cleaned: Segment, source: Segment) -> bool:
        config = self._config
        # Retention removes whole segments, so joining ever newer records would keep the old for ever.
        too_far_apart = config.deletes and source.last_append_ms - cleaned.first_append_ms > config.segment_ms
        return (
            source.size_bytes > 0
            and cleaned.size_bytes + source.size_bytes <= config.segment_bytes
            and source.end_offset - cleaned.base_offset <= MAX_RELATIVE_OFFSET
            and not too_far_apart
        )
