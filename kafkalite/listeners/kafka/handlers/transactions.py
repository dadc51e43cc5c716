"""InitProducerId, the calls that make up a transaction, and those that describe them."""

from typing import Any

from kafkalite.api import transactions as model
from kafkalite.api.data import InitProducerIdRequest as InitIdempotenceRequest
from kafkalite.api.data import ProducerId
from kafkalite.api.errors import ErrorCode, InvalidRequestError, KafkaliteError, UnavailableError
from kafkalite.api.ids import TopicPartition
from kafkalite.faults.kinds import InjectedError
from kafkalite.listeners.kafka.handlers.call import Call, by_topic, code_of, errors_of, message_of, or_unset
from kafkalite.listeners.kafka.handlers.offsets import commit_outcomes, member_of, offsets_of
from kafkalite.wire.kafka.messages import transactions as wire
from kafkalite.wire.kafka.messages.produce import (
    INIT_PRODUCER_ID,
    InitProducerIdRequest,
    InitProducerIdResponse,
)

_STATES = {
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
}


def _code(outcome: object, *, knows_fenced: bool) -> int:
    """These versions have no word for a transaction that timed out: Kafka too calls its producer fenced."""
    code = code_of(outcome)
    has_timed_out = code == ErrorCode.TRANSACTION_ABORTABLE and not isinstance(outcome, InjectedError)
    if code == ErrorCode.PRODUCER_FENCED or has_timed_out:
        return ErrorCode.PRODUCER_FENCED if knows_fenced else ErrorCode.INVALID_PRODUCER_EPOCH
    return code


def _transaction(request: Any) -> model.Transaction:
    return model.Transaction(
        request.transactional_id, ProducerId(request.producer_id, request.producer_epoch)
    )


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
    producer = ProducerId(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch)
    transaction, topics = (
        model.Transaction(request.v3_and_below_transactional_id, producer),
        request.v3_and_below_topics,
    )
    partitions = tuple(TopicPartition(topic.name, index) for topic in topics for index in topic.partitions)
    error_of = errors_of(
        await call.ask(model.AddPartitionsToTransactionRequest(transaction, partitions, call.caller.number))
    )

    def result(topic: str, index: int) -> wire.AddPartitionsToTxnPartitionResult:
        code = _code(error_of(topic, index), knows_fenced=call.version >= 2)
        return wire.AddPartitionsToTxnPartitionResult(partition_index=index, partition_error_code=code)

    return wire.AddPartitionsToTxnResponse(
        results_by_topic_v3_and_below=[
            wire.AddPartitionsToTxnTopicResult(
                name=topic.name,
                results_by_partition=[result(topic.name, index) for index in topic.partitions],
            )
            for topic in topics
        ]
    )


async def add_offsets(call: Call, request: wire.AddOffsetsToTxnRequest) -> wire.AddOffsetsToTxnResponse:
    outcome = await call.ask(
        model.AddOffsetsToTransactionRequest(_transaction(request), request.group_id, call.caller.number)
    )
    return wire.AddOffsetsToTxnResponse(error_code=_code(outcome, knows_fenced=call.version >= 2))


async def end(call: Call, request: wire.EndTxnRequest) -> wire.EndTxnResponse:
    outcome = await call.ask(
        model.EndTransactionRequest(_transaction(request), request.committed, call.caller.number)
    )
    if isinstance(outcome, UnavailableError) and outcome.code == ErrorCode.NETWORK_EXCEPTION:
        raise outcome  # a client that still listens on a replaced connection then asks again on a new one
    return wire.EndTxnResponse(error_code=_code(outcome, knows_fenced=call.version >= 2))


async def commit_offsets(call: Call, request: wire.TxnOffsetCommitRequest) -> wire.TxnOffsetCommitResponse:
    member = member_of(request.member_id, request.generation_id, request.group_instance_id)
    outcome = await call.ask(
        model.CommitTransactionOffsetsRequest(
            _transaction(request), request.group_id, member, offsets_of(request)
        )
    )
    topics = commit_outcomes(
        request, outcome, lambda error: _code(error, knows_fenced=isinstance(error, InjectedError))
    )
    return wire.TxnOffsetCommitResponse(topics=topics)


async def describe_producers(
    call: Call, request: wire.DescribeProducersRequest
) -> wire.DescribeProducersResponse:
    async def partition(topic: str, index: int) -> wire.PartitionResponse:
        found = await call.ask(model.DescribeProducersRequest(TopicPartition(topic, index)))
        producers = [
            wire.ProducerState(
                producer_id=each.producer.id,
                producer_epoch=each.producer.epoch,
                last_sequence=or_unset(each.last_sequence),
                last_timestamp=each.last_timestamp_ms,
                coordinator_epoch=or_unset(each.coordinator_epoch),
                current_txn_start_offset=or_unset(each.transaction_start_offset),
            )
            for each in (() if isinstance(found, KafkaliteError) else found.producers)
        ]
        return wire.PartitionResponse(
            partition_index=index,
            error_code=code_of(found),
            error_message=message_of(found),
            active_producers=producers,
        )

    return wire.DescribeProducersResponse(
        topics=[
            wire.TopicResponse(
                name=topic.name, partitions=[await partition(topic.name, i) for i in topic.partition_indexes]
            )
            for topic in request.topics
        ]
    )


async def describe_transactions(
    call: Call, request: wire.DescribeTransactionsRequest
) -> wire.DescribeTransactionsResponse:
    async def describe(name: str) -> wire.DescribedTransactionState:
        found = await call.ask(model.DescribeTransactionRequest(name))
        if isinstance(found, KafkaliteError):
            return wire.DescribedTransactionState(error_code=found.code, transactional_id=name)
        return wire.DescribedTransactionState(
            transactional_id=name,
            transaction_state=found.state,
            transaction_timeout_ms=found.timeout_ms,
            transaction_start_time_ms=or_unset(found.started_ms),
            producer_id=found.producer.id,
            producer_epoch=found.producer.epoch,
            topics=[
                wire.TopicData(topic=topic, partitions=[each.partition for each in partitions])
                for topic, partitions in by_topic(found.partitions, lambda each: each).items()
            ],
        )

    return wire.DescribeTransactionsResponse(
        transaction_states=[await describe(name) for name in request.transactional_ids]
    )


async def list_transactions(
    call: Call, request: wire.ListTransactionsRequest
) -> wire.ListTransactionsResponse:
    listed = await call.ask(model.ListTransactionsRequest())
    if isinstance(listed, KafkaliteError):
        return wire.ListTransactionsResponse(error_code=listed.code)
    if listed.error:
        return wire.ListTransactionsResponse(error_code=listed.error.code)
    states, producer_ids = set(request.state_filters), set(request.producer_id_filters)
    return wire.ListTransactionsResponse(
        unknown_state_filters=sorted(states - _STATES),
        transaction_states=[
            wire.ListedTransactionState(
                transactional_id=each.transactional_id,
                producer_id=each.producer.id,
                transaction_state=each.state,
            )
            for each in listed.transactions
            if (not states or each.state in states) and (not producer_ids or each.producer.id in producer_ids)
        ],
    )


HANDLERS: dict[Any, Any] = {
    INIT_PRODUCER_ID: init_producer_id,
    wire.ADD_PARTITIONS_TO_TXN: add_partitions,
    wire.ADD_OFFSETS_TO_TXN: add_offsets,
    wire.END_TXN: end,
    wire.TXN_OFFSET_COMMIT: commit_offsets,
    wire.DESCRIBE_PRODUCERS: describe_producers,
    wire.DESCRIBE_TRANSACTIONS: describe_transactions,
    wire.LIST_TRANSACTIONS: list_transactions,
}
