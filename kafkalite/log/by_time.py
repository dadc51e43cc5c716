"""Finding a log's records by timestamp, from its start up to `end_offset`."""

from bisect import bisect_left
from collections.abc import Iterator

from kafkalite.log.epochs import Epochs
from kafkalite.log.log import Log
from kafkalite.log.segment import Segment
from kafkalite.records.batch import BatchHeader, batches
from kafkalite.records.search import first_at_or_after

_READ_BYTES = 16 << 10


def offset_for_time(log: Log, timestamp_ms: int, end_offset: int) -> tuple[int, int] | None:
    """The offset and timestamp of the first record that is not older than the time."""
    for segment in log.segments_from(log.start_offset):
        if found := log.search(segment, _first_from, timestamp_ms, log.start_offset, end_offset):
            return found
    return None


def offset_of_max_timestamp(log: Log, end_offset: int) -> tuple[int, int] | None:
    """The offset and timestamp of the first record with the largest timestamp."""
    segments = log.segments_from(log.start_offset)
    peak = max((log.search(each, _peak, log.start_offset, end_offset) for each in segments), default=-1)
    return offset_for_time(log, peak, end_offset) if peak >= 0 else None


def _first_from(
    segment: Segment, timestamp_ms: int, start_offset: int, end_offset: int, epochs: Epochs
) -> tuple[int, int] | None:
    if segment.max_timestamp < timestamp_ms or segment.base_offset >= end_offset:
        return None
    offset = max(start_offset, segment.offset_before_time(timestamp_ms, epochs))
    for header, batch in _batches(segment, offset, end_offset, epochs):
        if header.max_timestamp >= timestamp_ms and (
            found := first_at_or_after(batch, timestamp_ms, start_offset)
        ):
            return found
    return None


def _peak(segment: Segment, start_offset: int, end_offset: int, epochs: Epochs) -> int:
    """The largest timestamp, or -1."""
    largest, offset = -1, start_offset
    if segment.base_offset >= start_offset and segment.offset_of_max < end_offset:
        return segment.max_timestamp
    timestamp, last_offset = segment.indexed_peak_below(end_offset, epochs)
    if segment.indexed_offset_below(last_offset, epochs) >= start_offset:  # the peak's batch is all visible
        largest, offset = timestamp, segment.indexed_offset_below(end_offset, epochs)
    for header, batch in _batches(segment, offset, end_offset, epochs):
        if header.record_count and header.max_timestamp > largest:
            whole = header.base_offset >= start_offset
            largest = max(
                largest, header.max_timestamp if whole else _visible_peak(header, batch, start_offset)
            )
    return largest


def _visible_peak(header: BatchHeader, batch: memoryview, start_offset: int) -> int:
    def is_past_all(timestamp_ms: int) -> bool:
        return first_at_or_after(batch, timestamp_ms + 1, start_offset) is None

    if first_at_or_after(batch, 0, start_offset) is None:
        return -1
    return bisect_left(range(header.max_timestamp), True, key=is_past_all)


def _batches(
    segment: Segment, offset: int, end_offset: int, epochs: Epochs
) -> Iterator[tuple[BatchHeader, memoryview]]:
    while offset < segment.end_offset and (found := segment.slice(offset, end_offset, _READ_BYTES, epochs)):
        yield from batches(found.read())
        offset = found.end_offset
