"""Walking the batches of a file, and telling a sound batch from a flawed one."""

import mmap
import os
import re
from collections.abc import Iterator

from crc32c import crc32c

from kafkalite.api.errors import ErrorCode, InvalidRecordError
from kafkalite.log.epochs import Epochs
from kafkalite.records.batch import (
    CRC_START,
    HEADER,
    LENGTH_END,
    BatchHeader,
    batches,
    crc_matches,
    read_header,
)
from kafkalite.records.checker import INCOMPLETE, BatchChecker

MAX_RELATIVE_OFFSET = 2**31 - 1
_CHUNK_BYTES = 2 << 20


class FlawError(Exception):
    """The bytes at `position` are not the batch that belongs there."""

    def __init__(self, position: int, cause: str) -> None:
        super().__init__(f"position {position}: {cause}")
        self.position = position
        self.cause = cause


def sound_chunks(descriptor: int, position: int, limit: int, checker: BatchChecker) -> Iterator[memoryview]:
    """The file from `position` to `limit`, in runs of whole batches. Raises FlawError at a bad one."""
    needed_bytes = 0
    while position < limit:
        wanted = min(max(_CHUNK_BYTES, needed_bytes), limit - position)
        chunk = memoryview(os.pread(descriptor, wanted, position))
        if size_bytes := checker.check(chunk):
            yield chunk[:size_bytes]
        position += size_bytes
        needed_bytes = checker.needed_bytes if checker.flaw == INCOMPLETE else 0
        has_more = needed_bytes and needed_bytes <= limit - position
        if len(chunk) < wanted or (checker.flaw and not has_more):
            raise flaw_at(position, checker)


def flaw_at(position: int, checker: BatchChecker) -> FlawError:
    """The error for a checker that has stopped short at `position`."""
    return FlawError(position - checker.blamed_bytes, checker.flaw or INCOMPLETE)


def checked_batches(
    descriptor: int,
    position: int,
    limit: int,
    offset: int,
    *,
    gaps: bool,
    epochs: Epochs | None = None,
    end_offset: int | None = None,
) -> Iterator[tuple[BatchHeader, memoryview]]:
    """The batches from `position`, where `offset` is next, to `limit`. Raises FlawError at a bad one."""
    epochs = epochs or Epochs()
    checker = BatchChecker(offset, gaps, end_offset, epochs.epochs, epochs.start_offsets)
    for chunk in sound_chunks(descriptor, position, limit, checker):
        yield from batches(chunk)


def replicated_headers(records: memoryview, offset: int, epoch: int) -> list[BatchHeader]:
    """The headers of a leader's batches, which must all be sound and follow `offset` and `epoch`."""
    checker = BatchChecker(offset, True, epoch=epoch)
    if checker.check(records) < len(records):
        message = f"cannot take the leader's batch at offset {checker.offset}: {checker.flaw}"
        raise InvalidRecordError(message, ErrorCode.CORRUPT_MESSAGE)
    found, position = [], 0
    while position < len(records):
        found.append(header := read_header(records, position))
        position += LENGTH_END + header.length
    return found


def headers(descriptor: int, position: int, limit: int) -> Iterator[tuple[int, BatchHeader]]:
    """The position and header of each batch in a range. Only their lengths are checked."""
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
