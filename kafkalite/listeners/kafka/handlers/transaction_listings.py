"""DescribeProducers, DescribeTransactions and ListTransactions."""

import asyncio
from typing import Any

from kafkalite.api import transactions as model
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.ids import TopicPartition
from kafkalite.api.patterns import STEPS_PER_TURN, compile_pattern
from kafkalite.listeners.kafka.handlers.call import Call, by_topic, code_of, message_of, or_unset
from kafkalite.wire.kafka.messages import transactions as wire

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
    states, producer_ids = set(request.state_filters), set(request.producer_id_filters)
    try:
        listed = await call.handle(model.ListTransactionsRequest())
        if listed.error:
            raise listed.error
        now_ms = call.broker.world.wall_ms()
        wanted = [
            each
            for each in listed.transactions
            if (not states or each.state in states)
            and (not producer_ids or each.producer.id in producer_ids)
            and (request.duration_filter < 0 or now_ms - or_unset(each.started_ms) > request.duration_filter)
        ]
        if request.transactional_id_pattern:
            wanted = await _matching(request.transactional_id_pattern, wanted)
    except KafkaliteError as error:
        return wire.ListTransactionsResponse(error_code=error.code)
    return wire.ListTransactionsResponse(
        unknown_state_filters=sorted(states - _STATES),
        transaction_states=[
            wire.ListedTransactionState(
                transactional_id=each.transactional_id,
                producer_id=each.producer.id,
                transaction_state=each.state,
            )
            for each in wanted
        ],
    )


async def _matching(text: str, listed: list[model.DescribedTransaction]) -> list[model.DescribedTransaction]:
    """It takes turns with the broker's other work."""
    pattern, matching, steps = compile_pattern(text), [], 0
    for each in listed:
        if pattern.fullmatch(each.transactional_id):
            matching.append(each)
        if (steps := steps + pattern.programsize * len(each.transactional_id)) > STEPS_PER_TURN:
            steps = 0
            await asyncio.sleep(0)
    return matching


HANDLERS: dict[Any, Any] = {
    wire.DESCRIBE_PRODUCERS: describe_producers,
    wire.DESCRIBE_TRANSACTIONS: describe_transactions,
    wire.LIST_TRANSACTIONS: list_transactions,
}
