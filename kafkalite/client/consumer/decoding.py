"""Turns fetched chunks into what a poll returns. It moves no position: it says how far it got."""

import bisect
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from kafkalite.client.consumer.config import ConsumerConfig
from kafkalite.client.consumer.inbox import Chunk
from kafkalite.model.errors import InvalidRecordError
from kafkalite.records.batch import COMPRESSION_MASK, HEADER, BatchHeader, read_header
from kafkalite.records.reader import Record, read_records

if TYPE_CHECKING:
    import pyarrow as pa

    from kafkalite.records.to_columns import Fetched

# A poll stops at the chunk that passes these. Objects are made fastest while they fit the CPU's cache.
_RECORDS_BYTES = 1 << 20
_TABLE_BYTES = 8 << 20
_OBJECT_BYTES = 64  # about what a record or a header costs beside its content

_OFFSET = operator.attrgetter("offset")


class Step(NamedTuple):
    chunk: Chunk
    offset: int  # the position once this is returned
    decoded: list[Record] | None = None


def take_records(
    chunks: Iterable[Chunk], max_records: int | None, config: ConsumerConfig, max_bytes: int | None = None
) -> tuple[list[Record], list[Step]]:
    """With `max_bytes`, it stops at the batch that passes that many once decompressed."""
    taken: list[Record] = []
    steps = []
    for chunk in _first(chunks, _RECORDS_BYTES):
        # Deserializing changes records in place, so an interrupted poll must not leave them for the next.
        decoded, chunk.decoded = chunk.decoded or _decode(chunk, max_bytes), None
        start = bisect.bisect_left(decoded, chunk.offset, key=_OFFSET)
        stop = len(decoded) if max_records is None else min(len(decoded), start + max_records - len(taken))
        part = decoded if stop - start == len(decoded) else decoded[start:stop]
        if config.key_deserializer or config.value_deserializer:
            stop = start + _deserialize(part, chunk, config)
            part = decoded[start:stop]
        if taken:
            taken += part
        else:
            taken = part  # a copy would touch every record again
        if stop < len(decoded) and decoded[stop].offset < chunk.next_offset:
            steps.append(Step(chunk, decoded[stop - 1].offset + 1, decoded))
            break
        if max_bytes is not None:
            max_bytes -= chunk.decoded_bytes
            if decoded and decoded[-1].offset + 1 < chunk.next_offset:  # the next piece may have more
                steps.append(Step(chunk, decoded[-1].offset + 1))
                break
        steps.append(Step(chunk, chunk.next_offset))
        if len(taken) == max_records or chunk.error or (max_bytes is not None and max_bytes <= 0):
            break
    return taken, steps


def take_batches(chunks: Iterable[Chunk]) -> tuple[list["Fetched"], list[Step]]:
    chosen = _first(chunks, _TABLE_BYTES)
    fetches: list[Fetched] = [(*c.feed.partition, c.records, c.offset, c.next_offset) for c in chosen]
    return fetches, [Step(chunk, chunk.next_offset) for chunk in chosen]


def take_table(chunks: Iterable[Chunk], timestamp_type: bool) -> tuple["pa.Table", list[Step]]:
    from kafkalite.records.arrow import decode_table

    chosen = _first(chunks, _TABLE_BYTES)
    fetches = [(*chunk.feed.partition, chunk.records, chunk.offset, chunk.next_offset) for chunk in chosen]
    try:
        table = decode_table(fetches, timestamp_type=timestamp_type)
    except InvalidRecordError:
        if not any(_cut_at_damage(chunk) for chunk in chosen):
            raise
        return take_table(chosen, timestamp_type)
    return table, [Step(chunk, chunk.next_offset) for chunk in chosen]


def _first(chunks: Iterable[Chunk], size_bytes: int) -> list[Chunk]:
    """None past an error, which must be raised in its turn."""
    chosen = []
    for chunk in chunks:
        if chunk.offset >= chunk.next_offset:
            break
        chosen.append(chunk)
        size_bytes -= len(chunk.records)
        if size_bytes <= 0 or chunk.error:
            break
    return chosen


def _decode(chunk: Chunk, max_bytes: int | None) -> list[Record]:
    try:
        if max_bytes is not None:
            return _decode_piece(chunk, max_bytes)
        return read_records(chunk.records, *chunk.feed.partition, chunk.offset, chunk.next_offset)
    except InvalidRecordError:
        if not _cut_at_damage(chunk):
            raise
        return _decode(chunk, max_bytes)


def _decode_piece(chunk: Chunk, max_bytes: int) -> list[Record]:
    """Empty only if the chunk has no more records."""
    records, position, chunk.decoded_bytes = memoryview(chunk.records), 0, 0
    piece: list[Record] = []
    while position < len(records) and chunk.decoded_bytes < max_bytes:
        header, size = _batch_at(records, position)
        batch = records[position : position + size]
        position += size
        if found := read_records(batch, *chunk.feed.partition, chunk.offset, chunk.next_offset):
            is_compressed = header and header.attributes & COMPRESSION_MASK
            chunk.decoded_bytes += sum(map(size_of, found)) if is_compressed else size
            piece += found
    return piece


def size_of(record: Record) -> int:
    """Of one that is not deserialized. No less than it takes as a protobuf message."""
    size = _OBJECT_BYTES + len(record.key or b"") + len(record.value or b"")
    for name, value in record.headers:
        size += _OBJECT_BYTES + len(name.encode()) + len(value or b"")
    return size


def _batch_at(records: memoryview, position: int) -> tuple[BatchHeader | None, int]:
    """Its header and size, which moves on even where the batch is damaged."""
    header = read_header(records, position) if len(records) - position >= HEADER.size else None
    return header, max(HEADER.size, header.size_bytes if header else 0)


def _cut_at_damage(chunk: Chunk) -> bool:
    """Ends the chunk before its first bad batch, if it has one, so that the good ones are still returned."""
    records = memoryview(chunk.records)
    position, offset = 0, chunk.offset
    while position < len(records):
        header, size = _batch_at(records, position)
        try:
            read_records(records[position : position + size], "", 0, chunk.offset, chunk.next_offset)
        except InvalidRecordError as damage:
            where = f"Cannot read {chunk.feed.partition} at offset {offset}"
            chunk.error = InvalidRecordError(f"{where}: {damage}", damage.code)
            chunk.records, chunk.next_offset = records[:position], offset
            return True
        assert header
        position, offset = position + size, min(max(offset, header.end_offset), chunk.next_offset)
    return False


def _deserialize(records: list[Record], chunk: Chunk, config: ConsumerConfig) -> int:
    """Gives how many went well. The chunk ends at the first that did not."""
    read_key, read_value = config.key_deserializer, config.value_deserializer
    for count, record in enumerate(records):
        try:
            if read_key and record.key is not None:
                record.key = read_key(record.key)
            if read_value and record.value is not None:
                record.value = read_value(record.value)
        except Exception as cause:
            error = InvalidRecordError(
                f"Cannot deserialize {chunk.feed.partition} at offset {record.offset}: {cause!r}. "
                f"To skip the record, seek to {record.offset + 1}"
            )
            error.__cause__ = cause
            chunk.error, chunk.next_offset = error, record.offset
            return count
    return len(records)
