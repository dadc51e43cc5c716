"""What one cleaning keeps of each batch."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from kafkalite.api.ids import Records
from kafkalite.records.batch import (
    CONTROL,
    DELETE_HORIZON,
    TRANSACTIONAL,
    BatchHeader,
    emptied,
    read_header,
)
from kafkalite.records.compaction import OffsetMap, retain, with_horizon


@dataclass(frozen=True, slots=True)
class Policy:
    landmarks: set[int]  # the base offsets of the batches that stay even when they are spent
    replicated_offset: int
    now_ms: int
    delete_horizon_ms: int
    map_bytes: int


class Kept(NamedTuple):
    batch: Records
    spent: bool = False  # no reader needs it, so it stays only to mark a place
    may_expire: bool = False  # if it has a delete horizon, a later cleaning can remove more of it


class CompactionFilter:
    """Show it every aborted range, then the dirty batches, then all batches from the log's first on."""

    def __init__(self, policy: Policy, cleaned_offset: int) -> None:
        self.cleaned_offset = cleaned_offset  # what supersedes the records past it is not known yet
        self._policy = policy
        self._keys = OffsetMap(policy.map_bytes)
        # Each producer's first and marker offsets, by turns.
        self._aborted: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        self._has_data: dict[int, bool] = {}  # for each unended transaction with records: are any kept?

    def learn_abort(self, producer_id: int, first_offset: int, marker_offset: int) -> None:
        self._aborted[producer_id].extend((first_offset, marker_offset))

    def learn_keys(self, header: BatchHeader, batch: Records) -> bool:
        """False when there is no room for them."""
        if header.end_offset > self.cleaned_offset:
            if not self._is_aborted(header) and not self._keys.add(batch):
                return False
            self.cleaned_offset = header.end_offset
        return True

    def sift(self, header: BatchHeader, batch: Records, *, keep_spent: bool) -> Kept | None:
        if header.end_offset > self.cleaned_offset:
            return Kept(batch, may_expire=True)
        if header.attributes & CONTROL:
            marker = self._sift_marker(header, batch)
            return marker if keep_spent or not marker.spent else None
        expired = self._has_expired(header)
        if self._is_aborted(header):
            kept: Records | None = emptied(header) if keep_spent else None
        else:
            kept = retain(
                batch,
                self._keys,
                drop_tombstones=expired,
                delete_horizon_ms=self._policy.delete_horizon_ms,
                keep_empty=keep_spent,
            )
        spent = kept is None or (keep_spent and not read_header(kept).record_count)
        if header.attributes & TRANSACTIONAL and header.record_count:
            self._has_data[header.producer_id] = self._has_data.get(header.producer_id) or not spent
        # A batch keeps its horizon after its tombstones have gone, as in Kafka.
        return None if kept is None else Kept(kept, spent, may_expire=not expired)

    def _sift_marker(self, header: BatchHeader, batch: Records) -> Kept:
        """A marker is never emptied, so one that marks a place still carries its coordinator's epoch."""
        has_data = self._has_data.pop(header.producer_id, None)
        if has_data:
            return Kept(batch)
        # A horizon may come from a leader that had no data left when this replica did. Someone may have
        # just copied that data from here, so the marker outlasts it by at least one cleaning.
        if not header.record_count or (has_data is None and self._has_expired(header)):
            return Kept(batch, spent=True)
        if not header.attributes & DELETE_HORIZON:
            batch = with_horizon(batch, self._policy.delete_horizon_ms)
        return Kept(batch, may_expire=True)

    def _is_aborted(self, header: BatchHeader) -> bool:
        bounds = self._aborted.get(header.producer_id) if header.attributes & TRANSACTIONAL else None
        return bounds is not None and bisect_left(bounds, header.base_offset + 1) % 2 == 1

    def _has_expired(self, header: BatchHeader) -> bool:
        policy = self._policy
        due = bool(header.attributes & DELETE_HORIZON) and header.base_timestamp <= policy.now_ms
        return due and header.end_offset <= policy.replicated_offset
