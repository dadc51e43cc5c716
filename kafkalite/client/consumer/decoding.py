"""Turns completed fetches into what a poll returns. It moves no position: it says how far it got."""

import bisect
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from kafkalite.api.errors import InvalidRecordError
from kafkalite.client.consumer.config import ConsumerConfig
from kafkalite.client.consumer.inbox import CompletedFetch
from kafkalite.records.batch import HEADER, BatchHeader, read_header
from kafkalite.records.cursor import Allowance
from kafkalite.records.reader import OBJECT_BYTES, Record, read_records

if TYPE_CHECKING:
    import pyarrow as pa

    from kafkalite.records.to_columns import Fetched

# A poll stops at the fetch that passes these. Objects are made fastest while they fit the CPU's cache.
_RECORDS_BYTES = 1 << 20
_TABLE_BYTES = 8 << 20
# And at the batch that passes these once it is decompressed.
_DECODED_RECORDS_BYTES = 16 << 20
_DECODED_TABLE_BYTES = 32 << 20

_OFFSET = operator.attrgetter("offset")


class Step(NamedTuple):
    completed: CompletedFetch
    offset: int  # the position once this is returned
    decoded: list[Record] | None = None


def take_records(
    completed_fetches: Iterable[CompletedFetch],
    max_records: int | None,
    config: ConsumerConfig,
    max_bytes: int | None = None,
) -> tuple[list[Record], list[Step]]:
    """It stops at the batch that passes `max_bytes` once decompressed."""
    taken: list[Record] = []
    steps, allowance = [], Allowance(max_bytes or _DECODED_RECORDS_BYTES)
    for completed in _first(completed_fetches, _RECORDS_BYTES):
        # Deserializing changes records in place, so an interrupted poll must not leave them for the next.
        if kept := completed.decoded:
            allowance = Allowance(allowance.left_bytes - completed.decoded_bytes)
        decoded, completed.decoded = kept or _decode(completed, allowance), None
        start = bisect.bisect_left(decoded, completed.offset, key=_OFFSET)
        stop = len(decoded) if max_records is None else min(len(decoded), start + max_records - len(taken))
        part = decoded if stop - start == len(decoded) else decoded[start:stop]
        if config.key_deserializer or config.value_deserializer:
            stop = start + _deserialize(part, completed, config)
            part = decoded[start:stop]
        if taken:
            taken += part
        else:
            taken = part  # a copy would touch every record again
        if stop < len(decoded) and decoded[stop].offset < completed.next_offset:
            steps.append(Step(completed, decoded[stop - 1].offset + 1, decoded))
            break
        steps.append(Step(completed, min(completed.decoded_end, completed.next_offset)))
        is_whole = completed.decoded_end >= completed.next_offset
        if not is_whole or len(taken) == max_records or completed.error or allowance.left_bytes <= 0:
            break
    return taken, steps


def take_batches(completed_fetches: Iterable[CompletedFetch]) -> tuple[list["Fetched"], list[Step]]:
    chosen = _first(completed_fetches, _TABLE_BYTES)
    return _as_fetched(chosen), [Step(completed, completed.next_offset) for completed in chosen]


def take_table(
    completed_fetches: Iterable[CompletedFetch], timestamp_type: bool
) -> tuple["pa.Table", list[Step]]:
    from kafkalite.records.arrow import decode_table

    chosen, allowance = _first(completed_fetches, _TABLE_BYTES), Allowance(_DECODED_TABLE_BYTES)
    try:
        table = decode_table(_as_fetched(chosen), timestamp_type=timestamp_type, allowance=allowance)
    except InvalidRecordError:
        if not any(_cut_at_damage(completed) for completed in chosen):
            raise
        return take_table(chosen, timestamp_type)
    steps = [Step(completed, completed.next_offset) for completed in chosen[: allowance.whole_fetches]]
    if allowance.stop_offset is not None:
        steps.append(Step(chosen[len(steps)], allowance.stop_offset))
    return table, steps


def _as_fetched(chosen: list[CompletedFetch]) -> list["Fetched"]:
    return [(*each.scan.partition, each.records, each.offset, each.next_offset) for each in chosen]


def _first(completed_fetches: Iterable[CompletedFetch], size_bytes: int) -> list[CompletedFetch]:
    """None past an error, which must be raised in its turn."""
    chosen = []
    for completed in completed_fetches:
        if completed.offset >= completed.next_offset:
            break
        chosen.append(completed)
        size_bytes -= len(completed.records)
        if size_bytes <= 0 or completed.error:
            break
    return chosen


def _decode(completed: CompletedFetch, allowance: Allowance) -> list[Record]:
    """As many of its records as the allowance lets it. `decoded_end` then says how far that was."""
    left_bytes = allowance.left_bytes
    try:
        decoded = read_records(
            completed.records, *completed.scan.partition, completed.offset, completed.next_offset, allowance
        )
    except InvalidRecordError:
        if not _cut_at_damage(completed):
            raise
        return _decode(completed, allowance)
    completed.decoded_bytes = left_bytes - allowance.left_bytes
    completed.decoded_end = completed.next_offset if allowance.stop_offset is None else allowance.stop_offset
    return decoded


def size_of(record: Record) -> int:
    """Of one that is not deserialized. No less than it takes as a protobuf message."""
    size = OBJECT_BYTES + len(record.key or b"") + len(record.value or b"")
    for name, value in record.headers:
        size += OBJECT_BYTES + len(name.encode()) + len(value or b"")
    return size


def _batch_at(records: memoryview, position: int) -> tuple[BatchHeader | None, int]:
    """Its header and size, which moves on even where the batch is damaged."""
    header = read_header(records, position) if len(records) - position >= HEADER.size else None
    return header, max(HEADER.size, header.size_bytes if header else 0)


def _cut_at_damage(completed: CompletedFetch) -> bool:
    """Ends the fetch before its first bad batch, if it has one, so that the good ones are returned."""
    records = memoryview(completed.records)
    position, offset = 0, completed.offset
    while position < len(records):
        header, size = _batch_at(records, position)
        try:
            read_records(records[position : position + size], "", 0, completed.offset, completed.next_offset)
        except InvalidRecordError as damage:
            where = f"Cannot read {completed.scan.partition} at offset {offset}"
            completed.error = InvalidRecordError(f"{where}: {damage}", damage.code)
            completed.records, completed.next_offset = records[:position], offset
            return True
        assert header
        position, offset = position + size, min(max(offset, header.end_offset), completed.next_offset)
    return False


def _deserialize(records: list[Record], completed: CompletedFetch, config: ConsumerConfig) -> int:
    """Gives how many went well. The fetch ends at the first that did not."""
    read_key, read_value = config.key_deserializer, config.value_deserializer
    for count, record in enumerate(records):
        try:
            if read_key and record.key is not None:
                record.key = read_key(record.key)
            if read_value and record.value is not None:
                record.value = read_value(record.value)
        except Exception as cause:
            error = InvalidRecordError(
                f"Cannot deserialize {completed.scan.partition} at offset {record.offset}: {cause!r}. "
                f"To skip the record, seek to {record.offset + 1}"
            )
            error.__cause__ = cause
            completed.error, completed.next_offset = error, record.offset
            return count
    return len(records)
