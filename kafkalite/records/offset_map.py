# cython: cdivision=True
"""The latest offset of each key, in bounded memory, for the log cleaner."""

import os

import cython

from kafkalite.model.ids import Records
from kafkalite.records.cursor import Cursor

if not cython.compiled:
    from kafkalite.records.raw import address, copy, int64, load64, store64, uint64

# A slot is a key's 128-bit hash, then its offset plus one. Zero there marks a free slot.
_SLOT_BYTES = cython.declare(cython.Py_ssize_t, 24)
_OFFSET = cython.declare(cython.Py_ssize_t, 16)
_FIRST_SLOTS = 1024


class KeyHash:
    """SipHash-2-4 with 128 bits of output. A producer that lacks the secret cannot make two keys collide."""

    def __init__(self, secret: bytes) -> None:
        self.secret0 = int.from_bytes(secret[:8], "little")
        self.secret1 = int.from_bytes(secret[8:], "little")

    def of(self, key: bytes) -> bytes:
        self.digest(address(key), 0, len(key))
        return b"".join([half.to_bytes(8, "little", signed=True) for half in [self.low, self.high]])

    def digest(self, data: cython.p_uchar, start: cython.Py_ssize_t, size: cython.Py_ssize_t) -> None:
        """Leaves the hash in `low` and `high`."""
        self.v0 = self.secret0 ^ uint64(0x736F6D6570736575)
        self.v1 = self.secret1 ^ uint64(0x646F72616E646F6D) ^ 0xEE
        self.v2 = self.secret0 ^ uint64(0x6C7967656E657261)
        self.v3 = self.secret1 ^ uint64(0x7465646279746573)
        word: cython.ulonglong = 0
        index: cython.Py_ssize_t
        for index in range(size):
            word |= uint64(data[start + index]) << 8 * (index & 7)
            if index & 7 == 7:
                self._absorb(word)
                word = 0
        self._absorb(word | uint64(size & 0xFF) << 56)
        self.v2 ^= 0xEE
        self._mix(4)
        self.low = int64(self.v0 ^ self.v1 ^ self.v2 ^ self.v3)
        self.v1 ^= 0xDD
        self._mix(4)
        self.high = int64(self.v0 ^ self.v1 ^ self.v2 ^ self.v3)

    def _absorb(self, word: cython.ulonglong) -> None:
        self.v3 ^= word
        self._mix(2)
        self.v0 ^= word

    def _mix(self, rounds: cython.int) -> None:
        for _ in range(rounds):
            self.v0 = uint64(self.v0 + self.v1)
            self.v2 = uint64(self.v2 + self.v3)
            self.v1 = _rotate(self.v1, 13) ^ self.v0
            self.v3 = _rotate(self.v3, 16) ^ self.v2
            self.v0 = uint64(_rotate(self.v0, 32) + self.v3)
            self.v2 = uint64(self.v2 + self.v1)
            self.v1 = _rotate(self.v1, 17) ^ self.v2
            self.v3 = _rotate(self.v3, 21) ^ self.v0
            self.v2 = _rotate(self.v2, 32)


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


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _capacity(slot_count: cython.Py_ssize_t) -> cython.Py_ssize_t:
    return slot_count * 4 // 5


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _rotate(word: cython.ulonglong, bits: cython.int) -> cython.ulonglong:
    return uint64(word << bits) | word >> 64 - bits
