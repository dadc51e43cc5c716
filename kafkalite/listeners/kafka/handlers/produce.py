"""Produce."""

from itertools import filterfalse, repeat
from typing import Any

from kafkalite.api import data
from kafkalite.api.errors import ErrorCode, InvalidRecordError, KafkaliteError, error_for
from kafkalite.api.ids import TopicPartition
from kafkalite.faults.kinds import InjectedError
from kafkalite.listeners.kafka.handlers.call import Call, message_of, or_unset
from kafkalite.records.batch import COMPRESSION_MASK, HEADER, read_header
from kafkalite.records.compression import Compression
from kafkalite.wire.kafka.messages import produce as wire

_STORAGE_ERROR_SINCE = 4
_ZSTD_SINCE = 7
_MAX_RECORD_ERRORS = 50_000  # in one response: a small compressed request can hold millions of records


async def produce(call: Call, request: wire.ProduceRequest) -> wire.ProduceResponse | None:
    batches = tuple(
        [
            data.ProduceBatch(TopicPartition(topic.name, each.index), each.records or b"")
            for topic in request.topic_data
            for each in topic.partition_data
        ]
    )
    try:
        if call.version < _ZSTD_SINCE and any(map(_is_zstd, batches)):
            results = await _without_zstd(call, request, batches)
        else:
            asked = data.ProduceRequest(batches, request.acks, request.timeout_ms, request.transactional_id)
            results = (await call.handle(asked)).batches
    except KafkaliteError as error:
        results = (data.Appended(error=error),) * len(batches)
    if request.acks == 0:
        for result in results:
            if result.error:  # a closed connection is the only way to make this client look again
                raise KafkaliteError(f"A Produce with acks=0 failed: {result.error}")
        return None
    software = "" if call.is_strict else call.caller.software
    appended = map(call.caller.pipelining.answer, repeat(software), batches, results)
    most_listed = _MAX_RECORD_ERRORS // (len(results) or 1)
    return wire.ProduceResponse(
        responses=[
            wire.TopicProduceResponse(
                name=topic.name,
                partition_responses=[
                    _partition(each.index, next(appended), call.version, most_listed)
                    for each in topic.partition_data
                ],
            )
            for topic in request.topic_data
        ]
    )


def _is_zstd(batch: data.ProduceBatch) -> bool:
    records = batch.records
    return (
        len(records) >= HEADER.size and read_header(records).attributes & COMPRESSION_MASK == Compression.ZSTD
    )


async def _without_zstd(
    call: Call, request: wire.ProduceRequest, batches: tuple[data.ProduceBatch, ...]
) -> tuple[data.Appended, ...]:
    asked = data.ProduceRequest(
        tuple(filterfalse(_is_zstd, batches)), request.acks, request.timeout_ms, request.transactional_id
    )
    others = iter((await call.handle(asked)).batches)
    error = error_for(ErrorCode.UNSUPPORTED_COMPRESSION_TYPE, f"zstd needs Produce v{_ZSTD_SINCE} or later")
    return tuple(data.Appended(error=error) if _is_zstd(batch) else next(others) for batch in batches)


def _partition(
    index: int, appended: data.Appended, version: int, most_listed: int
) -> wire.PartitionProduceResponse:
    response = wire.PartitionProduceResponse(
        index=index,
        base_offset=or_unset(appended.offset),
        log_append_time_ms=or_unset(appended.log_append_time_ms),
        log_start_offset=or_unset(appended.log_start_offset),
    )
    if error := appended.error:
        response.error_code, response.error_message = error.code, message_of(error)
        if error.code == ErrorCode.KAFKA_STORAGE_ERROR and version < _STORAGE_ERROR_SINCE:
            response.error_code = ErrorCode.NOT_LEADER_OR_FOLLOWER
        elif error.code == ErrorCode.TRANSACTION_ABORTABLE and not isinstance(error, InjectedError):
            response.error_code = ErrorCode.INVALID_PRODUCER_EPOCH  # no version that is served knows it
        elif isinstance(error, InvalidRecordError):
            response.record_errors = _record_errors(error, most_listed)
    return response


def _record_errors(error: InvalidRecordError, most: int) -> list[wire.BatchIndexAndErrorMessage]:
    """KIP-467. All or none, and in order: a client takes a record that is not listed to be sound."""
    if sum(len(indexes) for _, indexes in error.records_at_fault) > most:
        return []
    faults = sorted((index, reason) for reason, indexes in error.records_at_fault for index in indexes)
    return [
        wire.BatchIndexAndErrorMessage(batch_index=index, batch_index_error_message=reason)
        for index, reason in faults
    ]


HANDLERS: dict[Any, Any] = {wire.PRODUCE: produce}
