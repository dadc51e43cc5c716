"""ListOffsets and OffsetForLeaderEpoch."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

from kafkalite.api import data
from kafkalite.api.errors import ErrorCode, KafkaliteError
from kafkalite.api.ids import TopicPartition
from kafkalite.listeners.kafka.handlers.call import READ_COMMITTED, Call, code_of, optional, or_unset
from kafkalite.wire.kafka.messages import fetch as wire

# Those of tiered storage. Every record is local, and none is tiered or waits to be.
_EARLIEST_LOCAL, _LATEST_TIERED, _EARLIEST_PENDING_UPLOAD = -4, -5, -6
_KNOWN_SINCE = {
    data.LATEST: 0,
    data.EARLIEST: 0,
    data.MAX_TIMESTAMP: 7,
    _EARLIEST_LOCAL: 8,
    _LATEST_TIERED: 9,
    _EARLIEST_PENDING_UPLOAD: 11,
}


def each_found(outcome: data.FoundOffsets | KafkaliteError) -> Iterator[data.FoundOffset]:
    if isinstance(outcome, KafkaliteError):
        return repeat(data.FoundOffset(error=outcome))
    return iter(outcome.partitions)


async def list_offsets(call: Call, request: wire.ListOffsetsRequest) -> wire.ListOffsetsResponse:
    queries = tuple(
        data.OffsetQuery(
            TopicPartition(topic.name, each.partition_index),
            data.EARLIEST if each.timestamp <= _EARLIEST_LOCAL else each.timestamp,
            optional(each.current_leader_epoch),
        )
        for topic in request.topics
        for each in topic.partitions
    )
    results = each_found(
        await call.ask(data.ListOffsetsRequest(queries, request.isolation_level == READ_COMMITTED))
    )

    def partition(asked: wire.ListOffsetsPartition) -> wire.ListOffsetsPartitionResponse:
        found, index = next(results), asked.partition_index
        if asked.timestamp < 0 and call.version < _KNOWN_SINCE.get(asked.timestamp, call.version + 1):
            call.caller.log_unsupported(f"ListOffsets v{call.version} has no timestamp {asked.timestamp}")
            return wire.ListOffsetsPartitionResponse(
                partition_index=index, error_code=ErrorCode.UNSUPPORTED_VERSION
            )
        if asked.timestamp in (_LATEST_TIERED, _EARLIEST_PENDING_UPLOAD):
            found = data.FoundOffset(error=found.error)
        is_too_new = code_of(found.error) == ErrorCode.OFFSET_NOT_AVAILABLE and call.version < 5
        return wire.ListOffsetsPartitionResponse(
            partition_index=index,
            error_code=ErrorCode.LEADER_NOT_AVAILABLE if is_too_new else code_of(found.error),
            timestamp=or_unset(found.timestamp_ms),
            offset=or_unset(found.offset),
            leader_epoch=or_unset(found.leader_epoch),
        )

    return wire.ListOffsetsResponse(
        topics=[
            wire.ListOffsetsTopicResponse(name=topic.name, partitions=list(map(partition, topic.partitions)))
            for topic in request.topics
        ]
    )


async def offset_for_leader_epoch(
    call: Call, request: wire.OffsetForLeaderEpochRequest
) -> wire.OffsetForLeaderEpochResponse:
    queries = tuple(
        data.EpochQuery(
            TopicPartition(topic.topic, each.partition),
            each.leader_epoch,
            optional(each.current_leader_epoch),
        )
        for topic in request.topics
        for each in topic.partitions
    )
    results = each_found(await call.ask(data.EpochEndRequest(queries)))
    return wire.OffsetForLeaderEpochResponse(
        topics=[
            wire.OffsetForLeaderTopicResult(
                topic=topic.topic,
                partitions=[
                    wire.EpochEndOffset(
                        error_code=code_of(found.error),
                        partition=each.partition,
                        leader_epoch=or_unset(found.leader_epoch),
                        end_offset=or_unset(found.offset),
                    )
                    for each, found in zip(topic.partitions, results, strict=False)
                ],
            )
            for topic in request.topics
        ]
    )


HANDLERS: dict[Any, Any] = {
    wire.LIST_OFFSETS: list_offsets,
    wire.OFFSET_FOR_LEADER_EPOCH: offset_for_leader_epoch,
}
