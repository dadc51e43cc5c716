"""The control batches that end transactions (KIP-98), and the filter that hides aborted ones."""

import struct
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from kafkalite.api.data import AbortedRange
from kafkalite.api.errors import ErrorCode, InvalidRecordError
from kafkalite.api.ids import Records
from kafkalite.records.batch import (
    CONTROL,
    HEADER,
    LENGTH_END,
    MAGIC,
    TRANSACTIONAL,
    crc_matches,
    read_header,
    write_crc,
)

# A marker's one record begins with its length, an unused byte and two deltas. Compaction may lengthen that
# part, but not the rest: the key's size, version and type, the value's size, version and coordinator epoch,
# and a header count.
_RECORD_START = b"\x20\0\0\0"
_RECORD_END = struct.Struct(">BhhBhiB")
_KEY_SIZE, _VALUE_SIZE = 8, 12  # 4 and 6, as varints
_MARKER_BYTES = HEADER.size + len(_RECORD_START) + _RECORD_END.size


class Marker(NamedTuple):
    commit: bool
    coordinator_epoch: int


def build_marker(
    producer_id: int, producer_epoch: int, *, commit: bool, coordinator_epoch: int, timestamp_ms: int
) -> bytearray:
    prefix = (0, _MARKER_BYTES - LENGTH_END, -1, MAGIC, 0, TRANSACTIONAL | CONTROL, 0)
    batch = bytearray(HEADER.pack(*prefix, timestamp_ms, timestamp_ms, producer_id, producer_epoch, -1, 1))
    batch += _RECORD_START + _RECORD_END.pack(_KEY_SIZE, 0, commit, _VALUE_SIZE, 0, coordinator_epoch, 0)
    write_crc(batch)
    return batch


def read_marker(batch: Records) -> Marker | None:
    """What the control batch at the start of `batch` says. None if compaction has emptied it."""
    header = read_header(batch)
    if not header.record_count:
        return None
    if header.attributes & CONTROL and _MARKER_BYTES <= header.size_bytes <= len(batch):
        key_size, _, kind, value_size, _, coordinator_epoch, _ = _RECORD_END.unpack_from(
            batch, header.size_bytes - _RECORD_END.size
        )
        if (key_size, value_size) == (_KEY_SIZE, _VALUE_SIZE) and kind in (0, 1):
            return Marker(bool(kind), coordinator_epoch)
    raise InvalidRecordError(
        f"the batch at offset {header.base_offset} is not a transaction's marker", ErrorCode.CORRUPT_MESSAGE
    )


def drop_aborted(records: Records, aborted: Sequence[AbortedRange]) -> Records:
    """`records` without the aborted batches. Markers and damaged batches stay, for the decoder to judge."""
    if not aborted:
        return records
    ahead: dict[int, list[AbortedRange]] = {}  # each producer's next range is its last
    for each in sorted(aborted, key=attrgetter("marker_offset"), reverse=True):
        ahead.setdefault(each.producer_id, []).append(each)
    view, kept = memoryview(records), []
    kept_from = position = 0
    while position + HEADER.size <= len(view):
        header = read_header(view, position)
        end = position + max(LENGTH_END + header.length, HEADER.size)
        ranges = ahead.get(header.producer_id)
        if ranges and header.attributes & (TRANSACTIONAL | CONTROL) == TRANSACTIONAL:
            while ranges and ranges[-1].marker_offset < header.base_offset:
                ranges.pop()
            if (
                ranges
                and ranges[-1].first_offset <= header.base_offset
                and crc_matches(view[position:], header)
            ):
                kept.append(view[kept_from:position])
                kept_from = end
        position = end
    return b"".join([*kept, view[kept_from:]]) if kept else records
