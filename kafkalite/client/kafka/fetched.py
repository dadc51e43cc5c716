"""Puts what Kafka sent for a partition into the form in which kafkalite's brokers send it."""

import bisect
import struct
from typing import cast

from kafkalite.api.data import AbortedRange, Fetched
from kafkalite.api.errors import ErrorCode, InvalidRecordError
from kafkalite.api.ids import Records, TopicPartition
from kafkalite.client.kafka.old_messages import up_converted
from kafkalite.records.batch import CONTROL, HEADER, LENGTH_END, MAGIC, read_header
from kafkalite.wire.kafka.messages.fetch import PartitionData

# Offset, length, magic, attributes and last offset delta. The first three are there in every format.
_START = struct.Struct(">qi4xb4xhi")
_MAGIC_AT = 16
_NEVER = 2**63 - 1


def as_fetched(partition: TopicPartition, part: PartitionData) -> Fetched:
    markers: dict[int, list[int]] = {}
    try:
        records, next_offset = _whole_batches(cast(memoryview, part.records or memoryview(b"")), markers)
    except InvalidRecordError as damage:
        return Fetched(error=InvalidRecordError(f"Cannot read {partition}: {damage}", damage.code))
    aborted = []
    for each in part.aborted_transactions or ():
        if next_offset is None or each.first_offset >= next_offset:  # Kafka lists some that lie further on
            continue
        # Kafka says only where it begins. It ends at its producer's next marker, here or in a later fetch.
        ends = markers.get(each.producer_id, [])
        end = ends[at] if (at := bisect.bisect_left(ends, each.first_offset)) < len(ends) else _NEVER
        aborted.append(AbortedRange(each.producer_id, each.first_offset, end))
    return Fetched(
        records,
        next_offset,
        part.high_watermark,
        part.log_start_offset,
        last_stable_offset=part.last_stable_offset,
        aborted=tuple(aborted),
    )


def _whole_batches(records: memoryview, markers: dict[int, list[int]]) -> tuple[Records, int | None]:
    """Those of one format at the start, and the offset after them. Notes each producer's markers.

    Kafka cuts its answer at a count of bytes, so the last batch is seldom whole.
    """
    if len(records) > _MAGIC_AT and records[_MAGIC_AT] < MAGIC:
        return up_converted(records)
    position, next_offset, size, read_start = 0, None, len(records), _START.unpack_from
    while position + HEADER.size <= size:
        offset, length, magic, attributes, last_delta = read_start(records, position)
        if magic != MAGIC or length < HEADER.size - LENGTH_END:
            if position:  # the next fetch begins with it
                break
            raise InvalidRecordError(
                f"the batch at offset {offset} has magic {magic} and length {length}",
                ErrorCode.CORRUPT_MESSAGE,
            )
        if (end := position + LENGTH_END + length) > size:
            break
        if attributes & CONTROL:
            markers.setdefault(read_header(records, position).producer_id, []).append(offset)
        position, next_offset = end, offset + last_delta + 1
    return records[:position], next_offset
