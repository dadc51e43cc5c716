"""Messages of the formats before Kafka 0.11, magic 0 and 1, which a broker sends as its log holds them.

A message is its offset, length, CRC-32, magic, attributes, a timestamp from magic 1 on, key and value. The
value of a compressed one is more messages, and its offset is that of their last.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from kafkalite.api.errors import ErrorCode, InvalidRecordError
from kafkalite.records.batch import (
    COMPRESSION_MASK,
    HEADER,
    LENGTH_END,
    LOG_APPEND_TIME,
    MAGIC,
    assemble,
    read_header,
)
from kafkalite.records.builder import BatchBuilder
from kafkalite.records.compression import MAX_UNCOMPRESSED_BYTES, decompress

_START = struct.Struct(">qiIBB")
_CRC_END = 16
_LZ4_HEADER = (
    b"\x04\x22\x4d\x18\x60\x40\x82"  # Kafka's. In magic 0 its last byte, a checksum, is wrong (KIP-57)
)
_ENOUGH_BYTES = 16 << 20  # once decompressed. The next fetch brings the rest again


class _Message(NamedTuple):
    offset: int
    magic: int
    attributes: int
    timestamp_ms: int  # -1 in magic 0
    key: memoryview | None
    value: memoryview | None

    @property
    def append_time_ms(self) -> int | None:
        return self.timestamp_ms if self.attributes & LOG_APPEND_TIME else None


def up_converted(records: memoryview) -> tuple[bytes, int | None]:
    """The whole old messages at the start as v2 batches, and the offset after them."""
    batches: list[bytearray] = []
    builder, first, size_bytes = BatchBuilder(MAX_UNCOMPRESSED_BYTES), None, 0
    for stored in _messages(records):
        for each in _unwrapped(stored):
            # A builder numbers its records in a row, and a batch has one time of appending.
            if not (
                first
                and (each.offset, each.append_time_ms) == (first.offset + builder.count, first.append_time_ms)
                and builder.append(max(each.timestamp_ms, -1), each.key, each.value, None)
            ):
                batches += [_finished(builder, first)] if first else []
                builder, first = BatchBuilder(MAX_UNCOMPRESSED_BYTES), each
                builder.append(max(each.timestamp_ms, -1), each.key, each.value, None)
            size_bytes += HEADER.size + len(each.key or b"") + len(each.value or b"")
        if size_bytes >= _ENOUGH_BYTES:
            break
    if first is None:
        return b"", None
    return b"".join([*batches, _finished(builder, first)]), first.offset + builder.count


def _finished(builder: BatchBuilder, first: _Message) -> bytearray:
    batch = builder.finish(crc=False)
    header = read_header(batch)._replace(
        base_offset=first.offset, attributes=first.attributes & LOG_APPEND_TIME
    )
    return assemble(header, memoryview(batch)[HEADER.size :])


def _unwrapped(wrapper: _Message) -> list[_Message]:
    if not (codec := wrapper.attributes & COMPRESSION_MASK):
        return [wrapper]
    packed = wrapper.value or memoryview(b"")
    if packed[: len(_LZ4_HEADER) - 1] == _LZ4_HEADER[:-1] and not wrapper.magic:
        packed = memoryview(_LZ4_HEADER + packed[len(_LZ4_HEADER) :])
    if not (inner := list(_messages(decompress(codec, packed)))):
        raise _corrupt(wrapper.offset, "is compressed, and holds none")
    shift = (
        wrapper.offset - inner[-1].offset if wrapper.magic else 0
    )  # magic 1 counts from the wrapper's start
    flag = wrapper.attributes & LOG_APPEND_TIME
    return [
        each._replace(
            offset=each.offset + shift, attributes=flag, timestamp_ms=(wrapper if flag else each).timestamp_ms
        )
        for each in inner
    ]


def _messages(rest: memoryview) -> Iterator[_Message]:
    while len(rest) >= _START.size:
        offset, length, crc, magic, attributes = _START.unpack_from(rest)
        if magic >= MAGIC or (end := LENGTH_END + length) > len(rest):
            return
        if end < _START.size or zlib.crc32(rest[_CRC_END:end]) != crc:
            raise _corrupt(offset, "does not match its CRC")
        fields, rest, timestamp_ms = rest[_START.size : end], rest[end:], -1
        if magic:
            timestamp_ms, fields = int.from_bytes(fields[:8], signed=True), fields[8:]
        key, fields = _sized(fields, offset)
        yield _Message(offset, magic, attributes, timestamp_ms, key, _sized(fields, offset)[0])


def _sized(fields: memoryview, offset: int) -> tuple[memoryview | None, memoryview]:
    """A key or value, and what follows it."""
    size = int.from_bytes(fields[:4], signed=True)
    if len(fields) < 4 + max(size, 0):
        raise _corrupt(offset, "is shorter than its fields")
    return (None, fields[4:]) if size < 0 else (fields[4 : 4 + size], fields[4 + size :])


def _corrupt(offset: int, what: str) -> InvalidRecordError:
    return InvalidRecordError(f"the message at offset {offset} {what}", ErrorCode.CORRUPT_MESSAGE)
