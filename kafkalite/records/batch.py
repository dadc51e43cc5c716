"""The 61-byte header of a v2 record batch. Everything that a broker needs after validation is in it."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from crc32c import crc32c

from kafkalite.api.ids import Records

HEADER = struct.Struct(">qiibIhiqqqhii")
MAGIC = 2
LENGTH_END = 12  # `length` counts the bytes after this position
CRC_START = 21  # the CRC-32C covers the bytes from here on, so offset and epoch can be stamped without it
ATTRIBUTES_END = 23  # the flags are in the byte before it

COMPRESSION_MASK = 0x07
LOG_APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20
DELETE_HORIZON = 0x40

_CRC = struct.Struct(">I")


class BatchHeader(NamedTuple):
    """The fields as they are stored, so -1 stands for none."""

    base_offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    base_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    record_count: int

    @property
    def size_bytes(self) -> int:
        return LENGTH_END + self.length

    @property
    def end_offset(self) -> int:
        """The offset after the batch's last."""
        return self.base_offset + self.last_offset_delta + 1


def read_header(records: Records, position: int = 0) -> BatchHeader:
    return tuple.__new__(BatchHeader, HEADER.unpack_from(records, position))


def batches(records: Records) -> Iterator[tuple[BatchHeader, memoryview]]:
    """Each batch of records that are known to be whole."""
    view = memoryview(records)
    while view:
        header = read_header(view)
        yield header, view[: header.size_bytes]
        view = view[header.size_bytes :]


def crc_matches(batch: Records, header: BatchHeader) -> bool:
    """Whether `batch` begins with the whole, undamaged batch that `header` was read from."""
    size = header.size_bytes
    return HEADER.size <= size <= len(batch) and crc32c(memoryview(batch)[CRC_START:size]) == header.crc


def write_crc(batch: bytearray) -> None:
    _CRC.pack_into(batch, CRC_START - _CRC.size, crc32c(memoryview(batch)[CRC_START:]))


def assemble(header: BatchHeader, body: Records) -> bytearray:
    """The batch of `header` and `body`, with its length and CRC made right."""
    batch = bytearray(HEADER.pack(*header._replace(length=HEADER.size - LENGTH_END + len(body))))
    batch += body
    write_crc(batch)
    return batch


def emptied(header: BatchHeader) -> bytearray:
    """The batch without its records. As in Kafka it names no codec: some clients would try to use it."""
    attributes = header.attributes & ~(COMPRESSION_MASK | DELETE_HORIZON)
    return assemble(header._replace(attributes=attributes, base_timestamp=-1, record_count=0), b"")
