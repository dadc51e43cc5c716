"""InitProducerId, the calls that make up a transaction, and WriteTxnMarkers."""

from collections.abc import Callable
from typing import Any

from kafkalite.api import transactions as model
from kafkalite.api.data import InitProducerIdRequest as InitIdempotenceRequest
from kafkalite.api.data import ProducerId
from kafkalite.api.errors import ErrorCode, InvalidRequestError, KafkaliteError, UnavailableError
from kafkalite.api.ids import TopicPartition
from kafkalite.api.request_spec import AclOperation
from kafkalite.faults.kinds import InjectedError
from kafkalite.listeners.kafka.handlers.call import Call, code_of, errors_of
from kafkalite.listeners.kafka.handlers.offsets import commit_outcomes, member_of, offsets_of
from kafkalite.wire.kafka.messages import transactions as wire
from kafkalite.wire.kafka.messages.offsets import OffsetCommitResponsePartition
from kafkalite.wire.kafka.messages.produce import (
    INIT_PRODUCER_ID,
    InitProducerIdRequest,
    InitProducerIdResponse,
)

_V2_SINCE = 5  # the version of EndTxn and TxnOffsetCommit that only a client of transactions v2 sends


def _code(outcome: object, *, knows_fenced: bool) -> int:
    """The producer of a transaction that timed out is called fenced, as by Kafka."""
    code = code_of(outcome)
    has_timed_out = code == ErrorCode.TRANSACTION_ABORTABLE and not isinstance(outcome, InjectedError)
    if code == ErrorCode.PRODUCER_FENCED or has_timed_out:
        return ErrorCode.PRODUCER_FENCED if knows_fenced else ErrorCode.INVALID_PRODUCER_EPOCH
    return code


def is_not_added(outcome: object) -> bool:
    """Of a write: no open transaction has its partition. Newer versions call that abortable."""
    return code_of(outcome) == ErrorCode.INVALID_TXN_STATE and not isinstance(outcome, InjectedError)


def _transaction(request: Any, *, own_epoch: bool = False) -> model.Transaction:
    producer = ProducerId(request.producer_id, request.producer_epoch)
    return model.Transaction(request.transactional_id, producer, own_epoch)


async def init_producer_id(call: Call, request: InitProducerIdRequest) -> InitProducerIdResponse:
    producer: ProducerId | KafkaliteError
    current = None if request.producer_id == -1 else ProducerId(request.producer_id, request.producer_epoch)
    if (request.producer_id == -1) != (request.producer_epoch == -1):
        producer = InvalidRequestError("Give both a producer id and its epoch, or neither")
    elif request.transactional_id is None:
        producer = await call.ask(InitIdempotenceRequest())
    else:
        producer = await call.ask(
            model.InitTransactionsRequest(
                request.transactional_id, request.transaction_timeout_ms, current, call.caller.number
            )
        )
    if isinstance(producer, KafkaliteError):
        return InitProducerIdResponse(
            error_code=_code(producer, knows_fenced=call.version >= 4), producer_epoch=-1
        )
    return InitProducerIdResponse(producer_id=producer.id, producer_epoch=producer.epoch)


async def add_partitions(
    call: Call, request: wire.AddPartitionsToTxnRequest
) -> wire.AddPartitionsToTxnResponse:
    if call.version >= 4:
        results = [await _add_as_broker(call, each) for each in request.transactions]
        if not call.may_on_cluster(AclOperation.CLUSTER_ACTION):  # nor may it learn which topics exist
            return wire.AddPartitionsToTxnResponse(error_code=ErrorCode.CLUSTER_AUTHORIZATION_FAILED)
        return wire.AddPartitionsToTxnResponse(results_by_transaction=results)
    producer = ProducerId(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch)
    transaction = model.Transaction(request.v3_and_below_transactional_id, producer)
    topics = request.v3_and_below_topics
    asked = model.AddPartitionsToTransactionRequest(transaction, _partitions(topics), call.caller.number)
    error_of = errors_of(await call.ask(asked))
    return wire.AddPartitionsToTxnResponse(
        results_by_topic_v3_and_below=_added(
            topics, lambda topic, index: _code(error_of(topic, index), knows_fenced=call.version >= 2)
        )
    )


async def _add_as_broker(
    call: Call, asked: wire.AddPartitionsToTxnTransaction
) -> wire.AddPartitionsToTxnResult:
    """What a leader asks before a transaction's first write. @platformatic/kafka sends these versions too."""
    transaction, partitions = _transaction(asked, own_epoch=not asked.verify_only), _partitions(asked.topics)
    topics, connection = call.broker.metadata_cache.topics, None if asked.verify_only else call.caller.number
    codes: dict[TopicPartition, int] = {
        each: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
        for each in partitions
        if each.topic not in topics or not 0 <= each.partition < len(topics[each.topic].partitions)
    }
    questions = [(each,) for each in partitions] if asked.verify_only else [partitions]
    for some in () if codes else questions:
        outcome = await call.ask(model.ConfirmTransactionRequest(transaction, some, connection))
        code = ErrorCode.TRANSACTION_ABORTABLE if is_not_added(outcome) else _code(outcome, knows_fenced=True)
        codes |= dict.fromkeys(some, code)
    return wire.AddPartitionsToTxnResult(
        transactional_id=asked.transactional_id,
        topic_results=_added(
            asked.topics, lambda *each: codes.get(TopicPartition(*each), ErrorCode.OPERATION_NOT_ATTEMPTED)
        ),
    )


def _partitions(topics: list[wire.AddPartitionsToTxnTopic]) -> tuple[TopicPartition, ...]:
    return tuple(TopicPartition(topic.name, index) for topic in topics for index in topic.partitions)


def _added(
    topics: list[wire.AddPartitionsToTxnTopic], code: Callable[[str, int], int]
) -> list[wire.AddPartitionsToTxnTopicResult]:
    return [
        wire.AddPartitionsToTxnTopicResult(
            name=topic.name,
            results_by_partition=[
                wire.AddPartitionsToTxnPartitionResult(
                    partition_index=index, partition_error_code=code(topic.name, index)
                )
                for index in topic.partitions
            ],
        )
        for topic in topics
    ]


async def add_offsets(call: Call, request: wire.AddOffsetsToTxnRequest) -> wire.AddOffsetsToTxnResponse:
    outcome = await call.ask(
        model.AddOffsetsToTransactionRequest(_transaction(request), request.group_id, call.caller.number)
    )
    return wire.AddOffsetsToTxnResponse(error_code=_code(outcome, knows_fenced=call.version >= 2))


async def end(call: Call, request: wire.EndTxnRequest) -> wire.EndTxnResponse:
    own_epoch = call.version >= _V2_SINCE
    outcome = await call.ask(
        model.EndTransactionRequest(
            _transaction(request, own_epoch=own_epoch), request.committed, call.caller.number
        )
    )
    if isinstance(outcome, ProducerId):
        return wire.EndTxnResponse(producer_id=outcome.id, producer_epoch=outcome.epoch)
    if isinstance(outcome, UnavailableError) and outcome.code == ErrorCode.NETWORK_EXCEPTION:
        raise outcome  # a client that still listens on a replaced connection then asks again on a new one
    if (
        own_epoch
        and code_of(outcome) == ErrorCode.TRANSACTION_ABORTABLE
        and not isinstance(outcome, InjectedError)
    ):
        return wire.EndTxnResponse(error_code=ErrorCode.INVALID_TXN_STATE)  # a commit of what is aborted
    return wire.EndTxnResponse(error_code=_code(outcome, knows_fenced=call.version >= 2))


async def commit_offsets(call: Call, request: wire.TxnOffsetCommitRequest) -> wire.TxnOffsetCommitResponse:
    member = member_of(request.member_id, request.generation_id, request.group_instance_id)
    transaction = _transaction(request, own_epoch=call.version >= _V2_SINCE)
    by_id = call.version >= 6
    offsets = offsets_of(call, request, by_id=by_id)
    outcome = await call.ask(
        model.CommitTransactionOffsetsRequest(transaction, request.group_id, member, offsets, by_id)
    )

    def code(error: object) -> int:
        if call.version >= 4 and is_not_added(error):
            return ErrorCode.TRANSACTION_ABORTABLE
        return _code(error, knows_fenced=isinstance(error, InjectedError))

    topics = commit_outcomes(request, outcome, code, by_id=by_id)
    return wire.TxnOffsetCommitResponse(
        topics=[wire.TxnOffsetCommitResponseTopic(**vars(topic)) for topic in topics]
    )


async def write_markers(call: Call, request: wire.WriteTxnMarkersRequest) -> wire.WriteTxnMarkersResponse:
    async def write(marker: wire.WritableTxnMarker) -> wire.WritableTxnMarkerResult:
        asked = model.ForceMarkersRequest(
            ProducerId(marker.producer_id, marker.producer_epoch),
            marker.transaction_result,
            marker.coordinator_epoch,
            tuple(
                TopicPartition(each.name, index) for each in marker.topics for index in each.partition_indexes
            ),
            own_epoch=marker.transaction_version >= 2,
        )
        error_of = errors_of(await call.ask(asked))
        topics = [
            wire.WritableTxnMarkerTopicResult(
                name=topic.name,
                partitions=[
                    OffsetCommitResponsePartition(
                        partition_index=index, error_code=code_of(error_of(topic.name, index))
                    )
                    for index in topic.partition_indexes
                ],
            )
            for topic in marker.topics
        ]
        return wire.WritableTxnMarkerResult(producer_id=marker.producer_id, topics=topics)

    return wire.WriteTxnMarkersResponse(markers=[await write(each) for each in request.markers])


HANDLERS: dict[Any, Any] = {
    INIT_PRODUCER_ID: init_producer_id,
    wire.ADD_PARTITIONS_TO_TXN: add_partitions,
    wire.ADD_OFFSETS_TO_TXN: add_offsets,
    wire.END_TXN: end,
    wire.TXN_OFFSET_COMMIT: commit_offsets,
    wire.WRITE_TXN_MARKERS: write_markers,
}
