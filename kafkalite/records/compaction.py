# cython: cdivision=True
"""For the log cleaner: each key's latest offset, and batches without the records that it supersedes."""

import os

import cython

from kafkalite.api.ids import Records
from kafkalite.records.batch import DELETE_HORIZON, assemble, emptied, read_header
from kafkalite.records.buffer import Buffer
from kafkalite.records.compression import MAX_UNCOMPRESSED_BYTES, compress
from kafkalite.records.cursor import Cursor
from kafkalite.records.key_hash import KeyHash

if not cython.compiled:
    from kafkalite.records.builder import varint_size, write_varint
    from kafkalite.records.raw import address, copy, int64, load64, store64, uint64

# A slot is a key's 128-bit hash, then its offset plus one. Zero there marks a free slot.
_SLOT_BYTES = cython.declare(cython.Py_ssize_t, 24)
_OFFSET = cython.declare(cython.Py_ssize_t, 16)
_FIRST_SLOTS = 1024


class OffsetMap:
    """An open-addressed table, at 30 bytes a key when full. One thread uses it at a time.

    It doubles up to `max_bytes`, and holds the old half too while it does. Only the first batch
    may take it further, so that the cleaner always makes progress.
    """

    def __init__(self, max_bytes: int) -> None:
        self.hash = KeyHash(os.urandom(16))
        slot_count = max(max_bytes // _SLOT_BYTES, 2)
        doublings = (slot_count // _FIRST_SLOTS).bit_length()
        self.max_slots = slot_count >> doublings << doublings
        self.key_count = self.slot_count = 0
        self.table = bytearray()
        self.slots = address(self.table)
        self._resize(slot_count >> doublings)

    def __len__(self) -> int:
        return self.key_count

    def add(self, batch: Records) -> bool:
        """Remembers the keys of one batch. False, with nothing changed, when they may not all fit."""
        cursor: Cursor = Cursor(batch)
        if not cursor.next_batch() or cursor.is_control:
            return True
        cursor.check_crc()
        cursor.open()
        room: cython.Py_ssize_t = max(_capacity(self.max_slots) - self.key_count, 0)
        if self.key_count > 0 and cursor.record_count > room:
            with cython.nogil:
                while room >= 0 and cursor.next_record():
                    if cursor.key_size >= 0 and self.latest_offset(cursor) < 0:
                        room -= 1
            if room < 0:
                return False
            cursor.rewind()
        with cython.nogil:
            while cursor.next_record():
                if cursor.key_size >= 0:
                    self._remember(cursor)
        return True

    def latest_offset(self, cursor: Cursor) -> cython.longlong:
        """That of the key which the cursor is on, or -1."""
        return load64(self.slots, self._slot_of_key(cursor) + _OFFSET) - 1

    def _remember(self, cursor: Cursor) -> cython.int:
        at: cython.Py_ssize_t = self._slot_of_key(cursor)
        stored: cython.longlong = load64(self.slots, at + _OFFSET)
        if int64(cursor.offset + 1) <= stored:
            return 0
        if stored == 0:
            if self.key_count >= _capacity(self.slot_count):
                with cython.gil:
                    self._resize(2 * self.slot_count)
                at = self._slot_of(self.hash.low, self.hash.high)
            self.key_count += 1
            store64(self.slots, at, self.hash.low)
            store64(self.slots, at + 8, self.hash.high)
        store64(self.slots, at + _OFFSET, cursor.offset + 1)
        return 0

    def _slot_of_key(self, cursor: Cursor) -> cython.Py_ssize_t:
        self.hash.digest(cursor.data, cursor.key_start, cursor.key_size)
        return self._slot_of(self.hash.low, self.hash.high)

    def _slot_of(self, low: cython.longlong, high: cython.longlong) -> cython.Py_ssize_t:
        """The position of this hash's slot, or of the free one where it belongs. One is always free."""
        at: cython.Py_ssize_t = uint64(low) % uint64(self.slot_count) * _SLOT_BYTES
        while load64(self.slots, at + _OFFSET) != 0:
            if load64(self.slots, at) == low and load64(self.slots, at + 8) == high:
                break
            at += _SLOT_BYTES
            if at == self.slot_count * _SLOT_BYTES:
                at = 0
        return at

    def _resize(self, slot_count: cython.Py_ssize_t) -> cython.int:
        old_table = self.table
        old: cython.p_uchar = address(old_table)
        self.table = bytearray(slot_count * _SLOT_BYTES)
        self.slots = address(self.table)
        at: cython.Py_ssize_t = len(old_table)
        self.slot_count = slot_count
        with cython.nogil:
            while at > 0:
                at -= _SLOT_BYTES
                if load64(old, at + _OFFSET) != 0:
                    copy(
                        self.slots, self._slot_of(load64(old, at), load64(old, at + 8)), old, at, _SLOT_BYTES
                    )
        return 0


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
        return batch if cursor.record_count == 0 else emptied(header)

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


def with_horizon(marker: Records, delete_horizon_ms: int) -> Records:
    """A control batch that records when it may go."""
    cursor: Cursor = Cursor(marker)
    cursor.next_batch()
    cursor.check_crc()
    cursor.open()
    header = read_header(marker)
    header = header._replace(attributes=header.attributes | DELETE_HORIZON, base_timestamp=delete_horizon_ms)
    return assemble(header, _rebase(cursor, OffsetMap(0), delete_horizon_ms).take())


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


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _capacity(slot_count: cython.Py_ssize_t) -> cython.Py_ssize_t:
    return slot_count * 4 // 5
