"""Fetch, ListOffsets and OffsetForLeaderEpoch."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

from kafkalite.api import data
from kafkalite.api.errors import ErrorCode, KafkaliteError
from kafkalite.api.ids import TopicPartition
from kafkalite.listeners.kafka.handlers.call import Call, code_of, optional, or_unset
from kafkalite.listeners.kafka.outbox import load
from kafkalite.log.log import LogSlice
from kafkalite.wire.kafka.messages import fetch as wire

_READ_COMMITTED = 1
_FULL_FETCH_EPOCHS = (0, -1)  # the first asks for a session, which session id 0 in the reply declines

# The version of each call that first knew a code, and the code that says the same to older ones.
_OLDER_FETCH_CODES: dict[int, tuple[int, int]] = {
    ErrorCode.KAFKA_STORAGE_ERROR: (6, ErrorCode.NOT_LEADER_OR_FOLLOWER),
    ErrorCode.OFFSET_NOT_AVAILABLE: (11, ErrorCode.NOT_LEADER_OR_FOLLOWER),
}
_OLDER_LIST_CODES: dict[int, tuple[int, int]] = {
    ErrorCode.OFFSET_NOT_AVAILABLE: (5, ErrorCode.LEADER_NOT_AVAILABLE)
}


def _code(error: KafkaliteError | None, version: int, older: dict[int, tuple[int, int]]) -> int:
    if error is None:
        return 0
    since, before = older.get(error.code, (0, 0))
    return error.code if version >= since else before


async def fetch(call: Call, request: wire.FetchRequest) -> wire.FetchResponse:
    if request.session_epoch not in _FULL_FETCH_EPOCHS:
        return wire.FetchResponse(error_code=ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
    positions = [
        data.FetchPosition(
            TopicPartition(topic.topic, each.partition),
            each.fetch_offset,
            each.partition_max_bytes,
            optional(each.current_leader_epoch),
        )
        for topic in request.topics
        for each in topic.partitions
    ]
    read_committed = request.isolation_level == _READ_COMMITTED
    asked = data.FetchRequest(
        tuple(positions),
        request.max_wait_ms,
        request.max_bytes,
        request.min_bytes,
        read_committed,
        request.rack_id,
    )
    fetched: Iterator[data.Fetched]
    try:
        loading = load if call.caller.may_send_files else LogSlice.read
        fetched = iter((await call.broker.fetch(call.context, asked, loading)).partitions)
    except KafkaliteError as error:
        fetched = repeat(data.Fetched(error=error))

    def partition(index: int, found: data.Fetched) -> wire.PartitionData:
        if found.error:
            code = _code(found.error, call.version, _OLDER_FETCH_CODES)
            return wire.PartitionData(
                partition_index=index,
                error_code=code,
                high_watermark=-1,
                aborted_transactions=[]
                if code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
                else None,  # as Kafka does
            )
        aborted = [
            wire.AbortedTransaction(producer_id=each.producer_id, first_offset=each.first_offset)
            for each in found.aborted
        ]
        return wire.PartitionData(
            partition_index=index,
            high_watermark=or_unset(found.high_watermark),
            last_stable_offset=or_unset(found.last_stable_offset),
            log_start_offset=or_unset(found.log_start_offset),
            aborted_transactions=aborted if read_committed else None,
            preferred_read_replica=or_unset(found.preferred_replica),
            records=found.records,
        )

    return wire.FetchResponse(
        responses=[
            wire.FetchableTopicResponse(
                topic=topic.topic,
                partitions=[partition(each.partition, next(fetched)) for each in topic.partitions],
            )
            for topic in request.topics
        ]
    )


def each_found(outcome: data.FoundOffsets | KafkaliteError) -> Iterator[data.FoundOffset]:
    if isinstance(outcome, KafkaliteError):
        return repeat(data.FoundOffset(error=outcome))
    return iter(outcome.partitions)


async def list_offsets(call: Call, request: wire.ListOffsetsRequest) -> wire.ListOffsetsResponse:
    queries = tuple(
        data.OffsetQuery(
            TopicPartition(topic.name, each.partition_index),
            each.timestamp,
            optional(each.current_leader_epoch),
        )
        for topic in request.topics
        for each in topic.partitions
    )
    results = each_found(
        await call.ask(data.ListOffsetsRequest(queries, request.isolation_level == _READ_COMMITTED))
    )
    lowest_known = data.MAX_TIMESTAMP if call.version >= 7 else data.EARLIEST

    def partition(asked: wire.ListOffsetsPartition) -> wire.ListOffsetsPartitionResponse:
        found, index = next(results), asked.partition_index
        if asked.timestamp < lowest_known:
            return wire.ListOffsetsPartitionResponse(
                partition_index=index, error_code=ErrorCode.UNSUPPORTED_VERSION
            )
        return wire.ListOffsetsPartitionResponse(
            partition_index=index,
            error_code=_code(found.error, call.version, _OLDER_LIST_CODES),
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
    wire.FETCH: fetch,
    wire.LIST_OFFSETS: list_offsets,
    wire.OFFSET_FOR_LEADER_EPOCH: offset_for_leader_epoch,
}
