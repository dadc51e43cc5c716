"""Writes records into a batch."""

import struct
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import cython

from kafkalite.api.errors import InvalidRecordError, RecordTooLargeError
from kafkalite.records.batch import HEADER, LENGTH_END, MAGIC, TRANSACTIONAL, write_crc
from kafkalite.records.buffer import Buffer
from kafkalite.records.compression import MAX_UNCOMPRESSED_BYTES, Compression, compress

if not cython.compiled:
    from kafkalite.records.raw import address, bytes_at, copy, int64, uint64

Payload: TypeAlias = bytes | bytearray | memoryview | None
Headers: TypeAlias = Sequence[tuple[str, Payload]]

_PRODUCER = struct.Struct(">qhi")
_PRODUCER_START = 43
_FLAGS = 22  # the low byte of the attributes
_HEADER_BYTES = cython.declare(cython.Py_ssize_t, HEADER.size)
_MAX_BYTES = cython.declare(cython.Py_ssize_t, MAX_UNCOMPRESSED_BYTES)


class BatchBuilder:
    """One batch of at most `max_bytes` before compression, unless its first record alone is larger."""

    def __init__(self, max_bytes: cython.Py_ssize_t) -> None:
        self.buffer = Buffer()
        self.max_bytes: int = min(max_bytes, _MAX_BYTES)
        self.count = 0
        self.size_bytes: int = _HEADER_BYTES
        self.base_timestamp = self.max_timestamp = -1
        self.finished = False

    def append(
        self, timestamp_ms: cython.longlong, key: Payload, value: Payload, headers: Headers | None
    ) -> cython.bint:
        """False when the batch is full or finished. Then, as after an error, it is unchanged."""
        if timestamp_ms < -1:
            raise InvalidRecordError(f"a record's timestamp cannot be before 1970, as {timestamp_ms} ms is")
        key_bytes: bytes = _as_bytes(key, "key")
        value_bytes: bytes = _as_bytes(value, "value")
        headers_bytes: bytes = _encode_headers(headers) if headers is not None and headers else b""
        return self.put(
            timestamp_ms,
            address(key_bytes),
            0,
            -1 if key is None else len(key_bytes),
            address(value_bytes),
            0,
            -1 if value is None else len(value_bytes),
            address(headers_bytes),
            len(headers_bytes),
        )

    def put(
        self,
        timestamp_ms: cython.longlong,
        key: cython.p_uchar,
        key_start: cython.Py_ssize_t,
        key_size: cython.Py_ssize_t,
        value: cython.p_uchar,
        value_start: cython.Py_ssize_t,
        value_size: cython.Py_ssize_t,
        headers: cython.p_uchar,
        headers_size: cython.Py_ssize_t,
    ) -> cython.bint:
        """`append` without objects. A null's size is -1. `headers` is encoded with its count, or is empty."""
        delta: cython.longlong = int64(timestamp_ms - self.base_timestamp) if self.count else 0
        length: cython.Py_ssize_t = _record_length(delta, self.count, key_size, value_size, headers_size)
        end: cython.Py_ssize_t = self.size_bytes + varint_size(length) + length
        if self.finished or (end > self.max_bytes and self.count > 0):
            return False
        if end > _MAX_BYTES:
            with cython.gil:
                raise RecordTooLargeError(f"a record of {length} bytes passes the limit of {_MAX_BYTES}")
        if end > self.buffer.capacity:
            self.buffer.grow(end - self.buffer.size)
        data: cython.p_uchar = self.buffer.data
        at: cython.Py_ssize_t = _put_varint(data, self.size_bytes, length)
        data[at] = 0
        at = _put_varint(data, at + 1, delta)
        at = _put_varint(data, at, self.count)
        at = _put_sized(data, at, key, key_start, key_size)
        at = _put_sized(data, at, value, value_start, value_size)
        if headers_size:
            copy(data, at, headers, 0, headers_size)
        else:
            data[at] = 0
        if self.count == 0:
            self.base_timestamp = timestamp_ms
        self.max_timestamp = max(self.max_timestamp, timestamp_ms)
        self.buffer.size = self.size_bytes = end
        self.count += 1
        return True

    def finish(self, compression: Compression = Compression.NONE, *, crc: bool = True) -> bytearray:
        """The batch, once. Pass `crc=False` when `stamp_producer` will follow, since that writes the CRC."""
        if self.finished or self.count == 0:
            raise InvalidRecordError("a batch needs a record, and can be finished only once")
        self.finished = True
        batch = self.buffer.take()
        if compression:
            body = compress(compression, memoryview(batch)[_HEADER_BYTES:])
            batch = bytearray(_HEADER_BYTES) + body
        prefix = (0, len(batch) - LENGTH_END, -1, MAGIC, 0, compression, self.count - 1)
        HEADER.pack_into(batch, 0, *prefix, self.base_timestamp, self.max_timestamp, -1, -1, -1, self.count)
        if crc:
            write_crc(batch)
        return batch


def stamp_producer(
    batch: bytearray, producer_id: int, producer_epoch: int, base_sequence: int, transactional: bool = False
) -> None:
    """Writes the fields that make a retry idempotent, and the CRC that covers them."""
    batch[_FLAGS] = batch[_FLAGS] & ~TRANSACTIONAL | (TRANSACTIONAL if transactional else 0)
    _PRODUCER.pack_into(batch, _PRODUCER_START, producer_id, producer_epoch, base_sequence)
    write_crc(batch)


def build_batch(records: Iterable[tuple[bytes | None, bytes | None]], timestamp_ms: int) -> bytearray:
    """One uncompressed batch of (key, value) pairs, with no producer id."""
    builder: BatchBuilder = BatchBuilder(_MAX_BYTES)
    for key, value in records:
        if not builder.append(timestamp_ms, key, value, None):
            raise RecordTooLargeError(f"the records pass the limit of {_MAX_BYTES} bytes for one batch")
    return builder.finish()


def lone_batch_size(
    key_size: cython.Py_ssize_t, value_size: cython.Py_ssize_t, headers_size: cython.Py_ssize_t
) -> cython.Py_ssize_t:
    """The size of a batch that holds only this record."""
    length: cython.Py_ssize_t = _record_length(0, 0, key_size, value_size, headers_size)
    return _HEADER_BYTES + varint_size(length) + length


def write_varint(buffer: Buffer, number: cython.longlong) -> cython.int:
    if buffer.size + 10 > buffer.capacity:
        buffer.grow(10)
    buffer.size = _put_varint(buffer.data, buffer.size, number)
    return 0


def write_sized(
    buffer: Buffer, source: cython.p_uchar, start: cython.Py_ssize_t, size: cython.Py_ssize_t
) -> cython.int:
    write_varint(buffer, size)
    return buffer.write(source, start, size)


@cython.cfunc
@cython.inline
def _as_bytes(field: Any, name: str) -> bytes:
    if type(field) is bytes:
        return field
    if field is None:
        return b""
    try:
        return bytes(memoryview(field))
    except TypeError:
        raise InvalidRecordError(
            f"a record's {name} must be bytes or None, not {type(field).__name__}"
        ) from None


@cython.cfunc
def _encode_headers(headers: Any) -> bytes:
    pairs = tuple(headers)
    buffer: Buffer = Buffer()
    write_varint(buffer, len(pairs))
    for pair in pairs:
        if not isinstance(pair, (tuple, list)) or len(pair) != 2 or not isinstance(pair[0], str):
            raise InvalidRecordError(f"a header must be a pair of a str and bytes or None, not {pair!r:.100}")
        key: bytes = pair[0].encode()
        value: bytes = _as_bytes(pair[1], "header value")
        write_sized(buffer, address(key), 0, len(key))
        write_sized(buffer, address(value), 0, -1 if pair[1] is None else len(value))
    return bytes_at(buffer.data, 0, buffer.size)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _record_length(
    timestamp_delta: cython.longlong,
    offset_delta: cython.longlong,
    key_size: cython.Py_ssize_t,
    value_size: cython.Py_ssize_t,
    headers_size: cython.Py_ssize_t,
) -> cython.Py_ssize_t:
    deltas: cython.Py_ssize_t = varint_size(timestamp_delta) + varint_size(offset_delta)
    sizes: cython.Py_ssize_t = varint_size(key_size) + varint_size(value_size)
    return 1 + deltas + sizes + max(key_size, 0) + max(value_size, 0) + max(headers_size, 1)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _zigzag(number: cython.longlong) -> cython.ulonglong:
    return uint64(uint64(number) << 1) ^ uint64(number >> 63)


def varint_size(number: cython.longlong) -> cython.Py_ssize_t:
    rest: cython.ulonglong = _zigzag(number)
    size: cython.Py_ssize_t = 1
    while rest >= 0x80:
        rest >>= 7
        size += 1
    return size


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _put_varint(data: cython.p_uchar, at: cython.Py_ssize_t, number: cython.longlong) -> cython.Py_ssize_t:
    rest: cython.ulonglong = _zigzag(number)
    while rest >= 0x80:
        data[at] = rest & 0x7F | 0x80
        rest >>= 7
        at += 1
    data[at] = rest
    return at + 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _put_sized(
    data: cython.p_uchar,
    at: cython.Py_ssize_t,
    source: cython.p_uchar,
    start: cython.Py_ssize_t,
    size: cython.Py_ssize_t,
) -> cython.Py_ssize_t:
    at = _put_varint(data, at, size)
    if size <= 0:
        return at
    copy(data, at, source, start, size)
    return at + size
