"""A keyed hash that can stand for a record's key."""

import cython

if not cython.compiled:
    from kafkalite.records.raw import address, int64, uint64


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


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _rotate(word: cython.ulonglong, bits: cython.int) -> cython.ulonglong:
    return uint64(word << bits) | word >> 64 - bits
