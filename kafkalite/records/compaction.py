"""Rewrites a batch without the records that later ones have superseded."""

import cython

from kafkalite.model.ids import Records
from kafkalite.records.batch import COMPRESSION_MASK, DELETE_HORIZON, assemble, read_header
from kafkalite.records.buffer import Buffer
from kafkalite.records.compression import MAX_UNCOMPRESSED_BYTES, compress
from kafkalite.records.cursor import Cursor
from kafkalite.records.offset_map import OffsetMap

if not cython.compiled:
    from kafkalite.records.builder import varint_size, write_varint
    from kafkalite.records.raw import int64

__all__ = ["OffsetMap", "retain"]


def retain(
    batch: Records,
    offset_map: OffsetMap,
    *,
    drop_tombstones: cython.bint,
    delete_horizon_ms: int | None,
    keep_empty: cython.bint,
) -> Records | None:
    """What remains of one batch: `batch` itself if that is all of it, and None if it is nothing.

    With `keep_empty`, nothing is a bare header, which keeps its producer's place in the log.
    """
    cursor: Cursor = Cursor(batch)
    if not cursor.next_batch() or cursor.is_control:
        return batch
    cursor.check_crc()  # or the new CRC would vouch for damaged records
    cursor.open()
    header = read_header(batch)
    kept: Buffer = Buffer()
    count: cython.Py_ssize_t = 0
    max_timestamp: cython.longlong = -1
    has_tombstone: cython.bint = False
    with cython.nogil:
        while cursor.next_record():
            if _survives(cursor, offset_map, drop_tombstones):
                kept.write(cursor.data, cursor.record_start, cursor.record_end - cursor.record_start)
                count += 1
                max_timestamp = max(max_timestamp, cursor.timestamp)
                has_tombstone |= cursor.value_size < 0

    if count == 0:
        if not keep_empty:
            return None
        if cursor.record_count == 0:
            return batch
        # As in Kafka, an empty batch names no codec: some clients would try to decompress its nothing.
        attributes = header.attributes & ~(COMPRESSION_MASK | DELETE_HORIZON)
        return assemble(header._replace(attributes=attributes, base_timestamp=-1, record_count=0), b"")

    if has_tombstone and delete_horizon_ms is not None and not header.attributes & DELETE_HORIZON:
        rebased: Buffer = _rebase(cursor, offset_map, delete_horizon_ms)
        # Longer deltas must not make the batch unreadable. Without a horizon its tombstones simply stay.
        if rebased.size <= MAX_UNCOMPRESSED_BYTES:
            kept = rebased
            header = header._replace(
                attributes=header.attributes | DELETE_HORIZON, base_timestamp=delete_horizon_ms
            )
    if count == cursor.record_count and header == read_header(batch):
        return batch
    header = header._replace(record_count=count, max_timestamp=max_timestamp)
    return assemble(header, compress(cursor.codec, kept.take()))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _survives(cursor: Cursor, offset_map: OffsetMap, drop_tombstones: cython.bint) -> cython.bint:
    if cursor.key_size < 0 or (drop_tombstones and cursor.value_size < 0):
        return False
    return cursor.offset >= offset_map.latest_offset(cursor)


@cython.cfunc
def _rebase(cursor: Cursor, offset_map: OffsetMap, base_timestamp: cython.longlong) -> Buffer:
    """The survivors, with timestamps counted from a new base: KIP-534 stores the horizon in its place."""
    body: Buffer = Buffer()
    cursor.rewind()
    with cython.nogil:
        while cursor.next_record():
            if _survives(cursor, offset_map, False):
                delta: cython.longlong = int64(cursor.create_time - base_timestamp)
                rest: cython.Py_ssize_t = cursor.record_end - cursor.after_timestamp
                write_varint(body, 1 + varint_size(delta) + rest)
                write_varint(body, 0)  # the unused byte
                write_varint(body, delta)
                body.write(cursor.data, cursor.after_timestamp, rest)
    return body
