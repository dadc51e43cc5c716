# cython: cdivision=True
"""The partition that a key belongs to, as Kafka's Java client chooses it."""

import cython

from kafkalite.api.errors import InvalidRequestError

if not cython.compiled:
    from kafkalite.records.raw import address, int32, uint32


def murmur2(key: bytes) -> int:
    """Signed, as in Java."""
    hashed: cython.int = _murmur2_at(address(key), 0, len(key))
    return int32(hashed)


def partition_for_key(key: bytes, partition_count: cython.int) -> int:
    if partition_count < 1:
        raise InvalidRequestError(f"a key cannot be placed among {partition_count} partitions")
    return int32(partition_at(address(key), 0, len(key), partition_count))


def partition_at(
    data: cython.p_uchar, start: cython.Py_ssize_t, size: cython.Py_ssize_t, partition_count: cython.int
) -> cython.int:
    return (_murmur2_at(data, start, size) & 0x7FFFFFFF) % partition_count


def _murmur2_at(data: cython.p_uchar, start: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.int:
    mixer: cython.uint = 0x5BD1E995
    hashed: cython.uint = uint32(-0x68B84D74 ^ size)  # Kafka's seed, 0x9747B28C
    at: cython.Py_ssize_t = start
    end: cython.Py_ssize_t = start + size
    while at + 4 <= end:
        word: cython.uint = data[at] | data[at + 1] << 8 | data[at + 2] << 16 | uint32(data[at + 3]) << 24
        word = uint32(word * mixer)
        hashed = uint32(hashed * mixer) ^ uint32((word ^ word >> 24) * mixer)
        at += 4
    if at < end:
        index: cython.Py_ssize_t
        for index in range(end - at):
            hashed ^= data[at + index] << 8 * index
        hashed = uint32(hashed * mixer)
    hashed = uint32((hashed ^ hashed >> 13) * mixer)
    return int32(hashed ^ hashed >> 15)
