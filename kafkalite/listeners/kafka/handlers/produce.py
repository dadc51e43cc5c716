"""Produce."""

from collections.abc import Callable
from itertools import filterfalse, repeat
from typing import Any

from kafkalite.api import data
from kafkalite.api.errors import ErrorCode, InvalidRecordError, KafkaliteError, error_for
from kafkalite.api.ids import TopicPartition
from kafkalite.faults.kinds import InjectedError
from kafkalite.listeners.kafka.handlers.call import Call, message_of, or_unset, unknown_topic_id, without_name
from kafkalite.listeners.kafka.handlers.leader_hints import leader_hint
from kafkalite.listeners.kafka.handlers.transactions import is_not_added
from kafkalite.records.batch import COMPRESSION_MASK, HEADER, read_header
from kafkalite.records.compression import Compression
from kafkalite.wire.kafka.messages import produce as wire

_STORAGE_ERROR_SINCE = 4
_ZSTD_SINCE = 7
_HINTS_SINCE = 10
_ABORTABLE_SINCE = 11
_TRANSACTIONS_V2_SINCE = 12
_IDS_SINCE = 13
_MAX_EARLY_BATCHES = 1000  # for one connection
_MAX_RECORD_ERRORS = 50_000  # in one response: a small compressed request can hold millions of records


async def produce(call: Call, request: wire.ProduceRequest) -> wire.ProduceResponse | None:
    version = call.version
    are_all_known = version < _IDS_SINCE or _name_topics(call, request)
    batches = tuple(
        [
            data.ProduceBatch(TopicPartition(topic.name, each.index), each.records or b"")
            for topic in request.topic_data
            for each in topic.partition_data
        ]
    )
    try:
        if not are_all_known:
            results = await _refusing(call, request, batches, _has_no_topic, unknown_topic_id())
        elif version < _ZSTD_SINCE and any(map(_is_zstd, batches)):
            call.caller.log_unsupported(cause := f"zstd needs Produce v{_ZSTD_SINCE} or later")
            refusal = error_for(ErrorCode.UNSUPPORTED_COMPRESSION_TYPE, cause)
            results = await _refusing(call, request, batches, _is_zstd, refusal)
        else:
            results = (await call.handle(_asking(call, request, batches))).batches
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
    response = wire.ProduceResponse(responses=[])
    for topic in request.topic_data:
        answers = []
        for each, outcome in zip(topic.partition_data, appended, strict=False):
            answers.append(answer := _partition(each.index, outcome, version, most_listed))
            if outcome.error and version >= _HINTS_SINCE:
                if version >= _IDS_SINCE and outcome.error.code == ErrorCode.TOPIC_AUTHORIZATION_FAILED:
                    answer.error_message = message_of(without_name(outcome.error))
                if version >= _ABORTABLE_SINCE and request.transactional_id and is_not_added(outcome.error):
                    answer.error_code = ErrorCode.TRANSACTION_ABORTABLE
                partition = TopicPartition(topic.name, each.index)
                answer.current_leader = leader_hint(call, partition, outcome.error, response.node_endpoints)
        response.responses.append(
            wire.TopicProduceResponse(name=topic.name, topic_id=topic.topic_id, partition_responses=answers)
        )
    return response


def _name_topics(call: Call, request: wire.ProduceRequest) -> bool:
    """Fills in the name for each id, and tells whether all are known.

    A producer hears of a new topic before its leader does, and sends batches 0 and 1. The leader refuses 0,
    and then hears of the topic. It must be told of that refusal, or it would let batch 1 overtake.
    """
    early, are_all_known = call.caller.early_batches, True
    for topic in request.topic_data:
        topic.name = call.topic_name(topic.topic_id) or ""
        if not topic.name:
            are_all_known = False
            for each in topic.partition_data:
                early.setdefault((topic.topic_id, each.index), bytes((each.records or b"")[: HEADER.size]))
        elif early:
            for each in topic.partition_data:
                if header := early.pop((topic.topic_id, each.index), None):
                    call.broker.writes.on_refusal(
                        data.ProduceBatch(TopicPartition(topic.name, each.index), header)
                    )
    if len(early) > _MAX_EARLY_BATCHES:
        call.caller.early_batches = dict(list(early.items())[-_MAX_EARLY_BATCHES:])
    return are_all_known


def _asking(
    call: Call, request: wire.ProduceRequest, batches: tuple[data.ProduceBatch, ...]
) -> data.ProduceRequest:
    own_epoch = call.version >= _TRANSACTIONS_V2_SINCE
    return data.ProduceRequest(batches, request.acks, request.timeout_ms, request.transactional_id, own_epoch)


def _has_no_topic(batch: data.ProduceBatch) -> bool:
    return not batch.partition.topic


def _is_zstd(batch: data.ProduceBatch) -> bool:
    records = batch.records
    return (
        len(records) >= HEADER.size and read_header(records).attributes & COMPRESSION_MASK == Compression.ZSTD
    )


async def _refusing(
    call: Call,
    request: wire.ProduceRequest,
    batches: tuple[data.ProduceBatch, ...],
    is_refused: Callable[[data.ProduceBatch], bool],
    error: KafkaliteError,
) -> tuple[data.Appended, ...]:
    others = iter(
        (await call.handle(_asking(call, request, tuple(filterfalse(is_refused, batches))))).batches
    )
    return tuple(data.Appended(error=error) if is_refused(batch) else next(others) for batch in batches)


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
            response.error_code = ErrorCode.INVALID_PRODUCER_EPOCH  # it timed out, which Kafka tells so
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
