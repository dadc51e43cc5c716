"""Walking the batches of a file, and telling a sound batch from a flawed one."""

import mmap
import os
import re
from collections.abc import Iterator

from crc32c import crc32c

from kafkalite.log.epochs import Epochs
from kafkalite.model.errors import ErrorCode, InvalidRecordError
from kafkalite.model.ids import Records
from kafkalite.records.batch import (
    CRC_START,
    HEADER,
    LENGTH_END,
    MAGIC,
    BatchHeader,
    crc_matches,
    read_header,
)

INCOMPLETE = "the batch is incomplete"
MAX_RELATIVE_OFFSET = 2**31 - 1
_CHUNK_BYTES = 1 << 20


class FlawError(Exception):
    """The bytes at `position` are not the batch that belongs there."""

    def __init__(self, position: int, cause: str) -> None:
        super().__init__(f"position {position}: {cause}")
        self.position = position
        self.cause = cause


def flaw_of(header: BatchHeader, rest: Records, offset: int, epoch: int, *, gaps: bool) -> str | None:
    """What is wrong with the batch that begins `rest`, if it is to follow `offset` and `epoch`."""
    size_bytes = LENGTH_END + header.length
    if size_bytes > len(rest):
        return INCOMPLETE
    if size_bytes < HEADER.size:
        return f"a batch cannot have length {header.length}"
    if header.magic != MAGIC:
        return f"the batch has magic {header.magic}, not {MAGIC}"
    if not crc_matches(rest, header):
        return "the batch's CRC does not match"
    # The CRC covers neither the offset nor the epoch.
    if (
        header.last_offset_delta < 0
        or header.base_offset < offset
        or (header.base_offset > offset and not gaps)
    ):
        return f"the batch has offsets {header.base_offset} to {header.end_offset - 1} where {offset} is next"
    if header.leader_epoch < epoch:
        return f"the batch has leader epoch {header.leader_epoch}, after epoch {epoch}"
    return None


def checked_batches(
    descriptor: int,
    position: int,
    limit: int,
    offset: int,
    *,
    gaps: bool,
    epochs: Epochs | None = None,
    end_offset: int = 2**63,
) -> Iterator[tuple[BatchHeader, memoryview]]:
    """The batches from `position`, where `offset` is next, to `limit`. Raises FlawError at a bad one."""
    rest = memoryview(b"")
    epoch, previous = 0, position
    while position < limit:
        if len(rest) < HEADER.size:
            rest = memoryview(os.pread(descriptor, min(_CHUNK_BYTES, limit - position), position))
            if len(rest) < HEADER.size:
                raise FlawError(position, INCOMPLETE)
        header = read_header(rest)
        size_bytes = LENGTH_END + header.length
        if len(rest) < size_bytes <= limit - position:
            wanted = min(max(_CHUNK_BYTES, size_bytes), limit - position)
            rest = memoryview(os.pread(descriptor, wanted, position))
        if cause := flaw_of(header, rest, offset, epoch, gaps=gaps):
            # Where gaps are allowed, a raised offset shows only at the next batch.
            overtaken = gaps and header.base_offset < offset and crc_matches(rest, header)
            raise FlawError(previous if overtaken else position, cause)
        if header.end_offset > end_offset:
            raise FlawError(position, f"the batch reaches past offset {end_offset}")
        offset, epoch = header.end_offset, header.leader_epoch
        if epochs and (known := epochs.at(header.base_offset)) not in (epoch, None):
            raise FlawError(position, f"the batch has leader epoch {epoch}, but was written in epoch {known}")
        yield header, rest[:size_bytes]
        rest = rest[size_bytes:]
        previous, position = position, position + size_bytes


def replicated_headers(rest: memoryview, offset: int, epoch: int) -> list[BatchHeader]:
    """The headers of a leader's batches, which must all be sound and follow `offset` and `epoch`."""
    found = []
    while rest:
        cause: str | None = INCOMPLETE
        if len(rest) >= HEADER.size:
            header = read_header(rest)
            cause = flaw_of(header, rest, offset, epoch, gaps=True)
        if cause:
            message = f"cannot take the leader's batch at offset {offset}: {cause}"
            raise InvalidRecordError(message, ErrorCode.CORRUPT_MESSAGE)
        found.append(header)
        offset, epoch, rest = header.end_offset, header.leader_epoch, rest[LENGTH_END + header.length :]
    return found


def headers(descriptor: int, position: int, limit: int) -> Iterator[tuple[int, BatchHeader]]:
    """The position and header of each batch in a range that is known to be sound."""
    chunk, start = b"", position
    while position < limit:
        if position - start + HEADER.size > len(chunk):
            chunk, start = os.pread(descriptor, 4096 + HEADER.size, position), position
            if len(chunk) < HEADER.size:
                raise FlawError(position, INCOMPLETE)
        header = read_header(chunk, position - start)
        if not HEADER.size <= LENGTH_END + header.length <= limit - position:
            raise FlawError(position, f"a batch here cannot have length {header.length}")
        yield position, header
        position += LENGTH_END + header.length


def is_torn(descriptor: int, flaw: FlawError, offset: int, *, rebooted: bool) -> bool:
    """Whether an interrupted write explains the flaw and all that follows it in the file."""
    start = flaw.position
    if os.fstat(descriptor).st_size - start < HEADER.size:
        return True
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as content:
        if not re.compile(rb"[^\0]").search(content, start):
            return True
        if _batch_follows(content, start + 1, offset):
            return False
        if rebooted:
            return True
        # A whole last batch whose length was raised looks incomplete, but its CRC still matches.
        crc = read_header(content[start : start + HEADER.size]).crc
        return flaw.cause == INCOMPLETE and crc32c(content[start + CRC_START :]) != crc


def _batch_follows(content: mmap.mmap, start: int, offset: int) -> bool:
    for match in re.compile(rb"\0(?=.{15}\x02.{44})", re.DOTALL).finditer(content, start):
        position = match.start()
        header = read_header(content[position : position + HEADER.size])
        if (
            0 < header.base_offset - offset <= MAX_RELATIVE_OFFSET
            and HEADER.size <= header.size_bytes <= len(content) - position
            and 0 <= header.record_count <= header.last_offset_delta + 1
            and crc_matches(content[position : position + header.size_bytes], header)
        ):
            return True
    return False
