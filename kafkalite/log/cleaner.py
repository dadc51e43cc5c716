"""Compaction: rewrite a log's older segments so that each key keeps only its last record."""

import copy
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kafkalite.log.files import OpenFiles, sync_path
from kafkalite.log.folder import CLEANED
from kafkalite.log.log import Log
from kafkalite.log.scan import MAX_RELATIVE_OFFSET, FlawError, checked_batches
from kafkalite.log.segment import Segment
from kafkalite.model.errors import KafkaliteError
from kafkalite.model.ids import Records
from kafkalite.model.topic_config import FOREVER_MS
from kafkalite.records.batch import DELETE_HORIZON, BatchHeader, read_header
from kafkalite.records.compaction import OffsetMap, retain

MAP_BYTES = 64 << 20  # about two million keys; a log with more takes several cleanings
_WRITE_BYTES = 1 << 20


def plan_cleaning(
    log: Log,
    *,
    high_watermark: int,
    replicated_offset: int,
    now_ms: int,
    force: bool = False,
    map_bytes: int = MAP_BYTES,
) -> "Cleaning | None":
    """The cleaning that is due, if any. Every assigned replica has passed `replicated_offset`.

    `force` overrides the dirty ratio only. Finish one cleaning of a log before planning the next.
    """
    config, state = log.config, log.state
    if not (config.compacts and log.size_bytes and log.is_writable):
        return None
    active = state.segments[-1]
    if active.size_bytes and now_ms - active.first_append_ms >= config.max_compaction_lag_ms:
        log.roll()
    sources: list[Segment] = []
    dirty_bytes, total_bytes, due = 0, 0, force
    for segment in state.segments[:-1]:
        age_ms = now_ms - max(segment.last_append_ms, segment.max_timestamp)
        dirty = segment.end_offset > state.cleaned_offset
        too_young = dirty and config.min_compaction_lag_ms and age_ms < config.min_compaction_lag_ms
        if segment.end_offset > high_watermark or too_young:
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
    return Cleaning(log, sources, _Policy(landmarks, replicated_offset, now_ms, map_bytes))


@dataclass(frozen=True, slots=True)
class _Policy:
    landmarks: set[int]  # the base offsets of the batches that stay even when empty
    replicated_offset: int
    now_ms: int
    map_bytes: int


class _CancelledError(Exception):
    pass


class _Output:
    """A cleaned segment being written. It ends where its last source ends, so that no gap opens."""

    def __init__(self, segment: Segment, first_append_ms: int) -> None:
        self.segment = segment
        self.closing_batch: Records | None = None  # needed only if no other source follows
        self._buffer = bytearray()
        segment.first_append_ms = first_append_ms

    def add(self, batch: Records, *, has_tombstone: bool = False) -> None:
        segment, header = self.segment, read_header(batch)
        segment.has_gaps |= header.base_offset > segment.end_offset
        if header.attributes & DELETE_HORIZON and has_tombstone and not segment.first_tombstone:
            segment.first_tombstone = header.base_timestamp, header.end_offset
        segment.note(header, header.end_offset)
        self._buffer += batch
        if len(self._buffer) >= _WRITE_BYTES:
            self._flush()

    def _flush(self) -> None:
        with open(self.segment.path, "ab") as file:
            file.write(self._buffer)
        self._buffer.clear()
        self.segment.flush_indexes()

    def seal(self, *, sync: bool) -> None:
        if self.closing_batch is not None:
            self.add(self.closing_batch)
        self._flush()
        for path in self.segment.paths if sync else ():
            sync_path(path)


class Cleaning:
    """`run` touches nothing that the log uses, so it may run in any thread. `finish` belongs on the log's."""

    def __init__(self, log: Log, sources: list[Segment], policy: _Policy) -> None:
        self._log = log
        self._config = log.config
        self._policy = policy
        self._revision = log.revision
        self._epochs = copy.deepcopy(log.state.epochs)
        self._sources = [copy.copy(segment) for segment in sources]  # a truncation may change the originals
        self._cleaned_offset = log.state.cleaned_offset
        self._suffix = f".{os.urandom(4).hex()}{CLEANED}"
        self._outputs: list[_Output] = []
        self._reading = 0  # which source
        self._complete = self._cancelled = False
        self._error: Exception | None = None

    def cancel(self) -> None:
        self._cancelled = True

    def run(self) -> None:
        """An error waits for `finish`, which alone can tell whether a change to the log caused it."""
        try:
            self._rewrite(self._map_keys())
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

    def _map_keys(self) -> OffsetMap:
        """Learn the keys of as much of the dirty range as fits, and give up the sources beyond it."""
        keys = OffsetMap(self._policy.map_bytes)
        for slot, source in enumerate(self._sources):
            if source.end_offset <= self._cleaned_offset:
                continue
            for header, batch in self._batches(slot):
                if header.end_offset > self._cleaned_offset:
                    if not keys.add(batch):
                        del self._sources[slot + 1 :]
                        return keys
                    self._cleaned_offset = header.end_offset
        return keys

    def _rewrite(self, keys: OffsetMap) -> None:
        folder, policy, files = self._log.folder, self._policy, OpenFiles()
        for slot, source in enumerate(self._sources):
            if not self._outputs or not self._can_merge(self._outputs[-1].segment, source):
                if self._outputs:
                    self._outputs[-1].seal(sync=folder.sync)
                segment = Segment(folder.path, source.base_offset, files, self._suffix)
                segment.index_interval_bytes = self._config.index_interval_bytes
                self._outputs.append(_Output(segment, source.first_append_ms))
                segment.create()
            output = self._outputs[-1]
            output.closing_batch = None
            output.segment.last_append_ms = max(output.segment.last_append_ms, source.last_append_ms)
            for header, batch in self._batches(slot):
                landmark, last = (
                    header.base_offset in policy.landmarks,
                    header.end_offset == source.end_offset,
                )
                kept = self._retain(header, batch, keys, keep_empty=landmark or last)
                if kept is not None and last and not landmark and not read_header(kept).record_count:
                    output.closing_batch = bytes(kept)
                elif kept is not None:
                    # A batch keeps its horizon after its tombstones have gone, as in Kafka.
                    output.add(kept, has_tombstone=not self._drops_tombstones(header))
        self._outputs[-1].seal(sync=folder.sync)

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

    def _retain(
        self, header: BatchHeader, batch: Records, keys: OffsetMap, *, keep_empty: bool
    ) -> Records | None:
        if header.end_offset > self._cleaned_offset:  # what it supersedes is not known yet
            return batch
        return retain(
            batch,
            keys,
            drop_tombstones=self._drops_tombstones(header),
            delete_horizon_ms=min(self._policy.now_ms + self._config.delete_retention_ms, FOREVER_MS),
            keep_empty=keep_empty,
        )

    def _drops_tombstones(self, header: BatchHeader) -> bool:
        expired = bool(header.attributes & DELETE_HORIZON) and header.base_timestamp <= self._policy.now_ms
        return expired and header.end_offset <= min(self._policy.replicated_offset, self._cleaned_offset)
