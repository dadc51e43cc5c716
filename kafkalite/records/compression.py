"""Kafka's four codecs, in the framings that its Java client reads and writes."""

import mmap
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any

import cramjam

from kafkalite.api.errors import ConfigError, ErrorCode, InvalidRecordError
from kafkalite.api.ids import Records
from kafkalite.config.topic_config import MAX_UNCOMPRESSED_BYTES as MAX_UNCOMPRESSED_BYTES
from kafkalite.records.buffer import allocate

"""The most that the records of one batch may take once they are decompressed."""

LIKELY_RATIO = 16  # few batches expand more than this

_GZIP_FRAMING = 31
_LIKELY_BYTES = 32 << 10  # a small batch may expand to this, whatever the ratio
_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER = _XERIAL_MAGIC + b"\x00\x00\x00\x01\x00\x00\x00\x01"
_XERIAL_BLOCK_BYTES = 32 << 10
_SNAPPY_MAX_RATIO = 22  # its densest element copies 64 bytes and takes 3


class UnlikelyRatioError(Exception):
    """A batch does not decompress within LIKELY_RATIO, and the caller has no time to find out why."""


class Compression(IntEnum):
    NONE = 0
    GZIP = 1
    SNAPPY = 2
    LZ4 = 3
    ZSTD = 4

    @classmethod
    def named(cls, name: str) -> "Compression":
        word = str(name).upper()
        codec = cls.NONE if word == "UNCOMPRESSED" else cls.__members__.get(word)
        if codec is None:
            raise ConfigError(f"{name!r} is not a compression type: use none, gzip, snappy, lz4 or zstd")
        return codec


def compress(codec: int, plain: Records) -> Records:
    match Compression(codec):
        case Compression.NONE:
            return plain
        case Compression.GZIP:
            from zlib_ng import zlib_ng  # it compresses nearly three times as fast as cramjam

            return zlib_ng.compress(plain, level=6, wbits=_GZIP_FRAMING)
        case Compression.SNAPPY:
            return _compress_xerial(memoryview(plain))
        case Compression.LZ4:
            # Java's reader refuses a frame whose blocks refer to each other.
            frame = cramjam.lz4.Compressor(level=0, content_checksum=False, block_linked=False)
            frame.compress(bytes(plain))
            packed = frame.finish()
        case Compression.ZSTD:
            packed = cramjam.zstd.compress(plain, level=3)
    return memoryview(packed)


def decompress(codec: int, packed: memoryview, is_hurried: bool = False) -> memoryview:
    try:
        match codec:
            case Compression.GZIP:
                return _decompress_stream(cramjam.gzip.decompress_into, packed, is_hurried)
            case Compression.SNAPPY:
                return _decompress_snappy(packed)
            case Compression.LZ4:
                return _decompress_stream(cramjam.lz4.decompress_into, packed, is_hurried)
            case Compression.ZSTD:
                return _decompress_stream(cramjam.zstd.decompress_into, packed, is_hurried)
    except cramjam.DecompressionError as error:
        raise InvalidRecordError(
            f"a batch's {Compression(codec).name.lower()} data is corrupt, "
            f"or expands past the limit of {MAX_UNCOMPRESSED_BYTES >> 20} MiB: {error}"
        ) from error
    raise InvalidRecordError(f"compression type {codec} is unknown", ErrorCode.UNSUPPORTED_COMPRESSION_TYPE)


def _decompress_stream(
    decompress_into: Callable[[Any, Any], int], packed: memoryview, is_hurried: bool
) -> memoryview:
    """These formats need not state their size, so the room given to them is what bounds them."""
    likely = allocate(min(LIKELY_RATIO * len(packed) + _LIKELY_BYTES, MAX_UNCOMPRESSED_BYTES))
    try:
        size = decompress_into(packed, likely)
    except cramjam.DecompressionError:
        del likely
    else:
        return memoryview(likely)[:size]
    if is_hurried:
        raise UnlikelyRatioError
    most = mmap.mmap(-1, MAX_UNCOMPRESSED_BYTES, access=mmap.ACCESS_COPY)  # only written pages cost memory
    size = decompress_into(packed, most)
    return memoryview(most)[:size]


def _compress_xerial(plain: memoryview) -> bytearray:
    packed = bytearray(_XERIAL_HEADER)
    for start in range(0, len(plain), _XERIAL_BLOCK_BYTES):
        block = memoryview(cramjam.snappy.compress_raw(plain[start : start + _XERIAL_BLOCK_BYTES]))
        packed += len(block).to_bytes(4)
        packed += block
    return packed


def _decompress_snappy(packed: memoryview) -> memoryview:
    size = sum(cramjam.snappy.decompress_raw_len(block) for block in _snappy_blocks(packed))
    if size > min(_SNAPPY_MAX_RATIO * len(packed), MAX_UNCOMPRESSED_BYTES):
        raise cramjam.DecompressionError(f"{len(packed)} bytes claim to hold {size}")
    plain = memoryview(allocate(size))
    position = 0
    for block in _snappy_blocks(packed):
        position += cramjam.snappy.decompress_raw_into(block, plain[position:])
    return plain[:position]


def _snappy_blocks(packed: memoryview) -> Iterator[memoryview]:
    """Java writes xerial's framing, and librdkafka one bare block."""
    if packed[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        yield packed
        return
    position = len(_XERIAL_HEADER)
    while position < len(packed):
        start = position + 4
        position = start + int.from_bytes(packed[position:start])
        if not start < position <= len(packed):
            raise cramjam.DecompressionError("a block is empty or cut short")
        yield packed[start:position]
