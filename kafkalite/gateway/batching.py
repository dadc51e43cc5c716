"""A request's records, as batches for each partition. The same request always gives the same batches."""

import time
from collections.abc import Sequence
from typing import Any

from kafkalite.api.errors import RecordTooLargeError, UnknownTopicError
from kafkalite.api.metadata import TopicMetadata
from kafkalite.records.builder import BatchBuilder
from kafkalite.records.partitioner import partition_for_key

_MAX_BATCHES = 5  # a leader knows a retry of no more


def batches_of(
    records: Sequence[Any], topic: TopicMetadata, spread: int, unkeyed: int
) -> tuple[list[int], dict[int, list[BatchBuilder]]]:
    """Each record's partition, and each partition's batches. Keys go to the first `spread` partitions."""
    now_ms, max_bytes = time.time_ns() // 1_000_000, topic.max_message_bytes
    partitions: list[int] = []
    batches: dict[int, list[BatchBuilder]] = {}
    for record in records:  # the hot loop: each touch of a field costs about as much as the append
        has = record.HasField
        if not (key := record.key) and not has("key"):
            key = None
        if not (value := record.value) and not has("value"):
            value = None
        if has("partition"):
            partition = record.partition
        else:
            partition = unkeyed if key is None else partition_for_key(key, spread)
        timestamp_ms = record.timestamp_ms if has("timestamp_ms") else now_ms
        if headers := record.headers or None:
            headers = [(each.key, each.value if each.HasField("value") else None) for each in headers]
        builders = batches.get(partition)
        if builders is None or not builders[-1].append(timestamp_ms, key, value, headers):
            builders = batches.setdefault(partition, [])
            builders.append(BatchBuilder(max_bytes))
            builders[-1].append(timestamp_ms, key, value, headers)
            _check_new_batch(topic, partition, builders, len(partitions))
        partitions.append(partition)
    return partitions, batches


def _check_new_batch(topic: TopicMetadata, partition: int, builders: list[BatchBuilder], index: int) -> None:
    if not 0 <= partition < len(topic.partitions):
        raise UnknownTopicError(
            f"Record {index} is for partition {partition}, "
            f"but {topic.name!r} has partitions 0 to {len(topic.partitions) - 1}"
        )
    limit = f"max.message.bytes of {topic.name!r} ({topic.max_message_bytes})"
    if builders[-1].size_bytes > topic.max_message_bytes:
        raise RecordTooLargeError(f"Record {index} takes {builders[-1].size_bytes} bytes, past the {limit}")
    if len(builders) > _MAX_BATCHES:
        raise RecordTooLargeError(
            f"The records for partition {partition} fill more than {_MAX_BATCHES} batches of the {limit}: "
            "send fewer in a request"
        )
