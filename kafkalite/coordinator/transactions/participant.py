"""A leader's part in transactions: it confirms one before its first write, and takes the marker that ends it.

A write that slipped in after its marker would open a transaction that no coordinator knows of, and hold the
last stable offset for ever (KIP-890).
"""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from kafkalite.api.admin import PartitionOutcome, PartitionOutcomes
from kafkalite.api.data import ACKS_ALL, Appended
from kafkalite.api.errors import ErrorCode, InvalidRequestError, KafkaliteError, TimedOutError, error_for
from kafkalite.api.ids import TRANSACTIONS_TOPIC, TopicPartition, check_topic_name
from kafkalite.api.request import Request
from kafkalite.api.transactions import (
    ActiveProducer,
    ActiveProducers,
    ConfirmTransactionRequest,
    DescribedTransaction,
    DescribeProducersRequest,
    ForceMarkersRequest,
    MarkerTarget,
    Transaction,
    WriteMarkersRequest,
)
from kafkalite.coordinator.runtime.rules.effects import Ended
from kafkalite.records.batch import read_header
from kafkalite.records.transactions import build_marker
from kafkalite.replication.acknowledgements import refused, settled
from kafkalite.replication.local_replicas import LocalReplicas
from kafkalite.replication.partition import Partition
from kafkalite.wire.grpc.retry import retry

logger = logging.getLogger(__name__)

R = TypeVar("R")
Append = Callable[[], asyncio.Future[Appended]]

_CONFIRM_TIMEOUT_S = 4
_MARKER_TIMEOUT_MS = 5000
_REMEMBERED_MARKERS = 100_000


class AskBroker(Protocol):
    def __call__(self, broker_id: int, request: Request[R]) -> Awaitable[R]: ...


class _Marker(NamedTuple):
    order: tuple[int, int]  # the coordinator's epoch and sequence
    leader_epoch: int


class Participant:
    """A leader's part in transactions: it confirms each with its coordinator, and appends its markers."""

    def __init__(self, replicas: LocalReplicas, ask: AskBroker, coordinator_of: Callable[[str], int]) -> None:
        # For an internal topic, whose coordinator must put the marker in order among its own writes.
        self.marker_writers: dict[str, Callable[[Partition, Ended, Append], asyncio.Future[Appended]]] = {}
        self._replicas = replicas
        self._world = replicas.world
        self._ask = ask
        self._coordinator_of = coordinator_of
        self._last_markers: dict[tuple[TopicPartition, int], _Marker] = {}  # by producer id, oldest first

    async def confirm(self, transaction: Transaction, partitions: Sequence[Partition]) -> None:
        """When this returns, the transaction may write to these partitions, until the caller next awaits."""
        producer, leaders = transaction.producer, [partition.leader for partition in partitions]
        request = ConfirmTransactionRequest(transaction, tuple(partition.id for partition in partitions))

        def markers() -> list[_Marker | None]:
            return [self._last_markers.get((partition.id, producer.id)) for partition in partitions]

        async def attempt() -> None:
            before = markers()
            confirmed = await self._ask(self._coordinator_of(transaction.transactional_id), request)
            # The last transaction's markers often arrive meanwhile, and they end nothing of this one.
            own = (confirmed.coordinator_epoch, confirmed.sequence)
            if any(
                now and now != old and now.order >= own for now, old in zip(markers(), before, strict=True)
            ):
                raise error_for(ErrorCode.CONCURRENT_TRANSACTIONS, "A marker has voided the confirmation")
            for partition in partitions:
                partition.log.producers.check_coordinator(producer.id, confirmed.coordinator_epoch)

        try:
            await retry(
                attempt,
                _CONFIRM_TIMEOUT_S,
                "confirming the transaction with its coordinator",
                self._world.backoff_s,
            )
        except TimedOutError as error:
            raise error_for(ErrorCode.COORDINATOR_NOT_AVAILABLE, str(error)) from None
        for partition, leader in zip(partitions, leaders, strict=True):
            if partition.leader is not leader:  # a marker may have come by way of another leader
                raise error_for(ErrorCode.NOT_LEADER_OR_FOLLOWER, f"The leader of {partition.id} has changed")

    async def write_markers(self, request: WriteMarkersRequest) -> PartitionOutcomes:
        results = await settled(
            [self._write_marker(request, each) for each in request.targets], _MARKER_TIMEOUT_MS
        )
        ids = [target.partition for target in request.targets]
        return PartitionOutcomes(tuple(map(PartitionOutcome, ids, [result.error for result in results])))

    async def force_markers(
        self, request: ForceMarkersRequest, find_live: Callable[[int], Awaitable[list[DescribedTransaction]]]
    ) -> PartitionOutcomes:
        """Only for a transaction that hangs. One partition's marker would split a live one."""
        producer_id = request.producer.id
        before = {id: self._last_seen(id, producer_id) for id in request.partitions}
        owners = {
            id: each.transactional_id for each in await find_live(producer_id) for id in each.partitions
        }
        results = await settled(
            [self._force_marker(request, id, owners.get(id), before[id]) for id in request.partitions],
            _MARKER_TIMEOUT_MS,
        )
        return PartitionOutcomes(
            tuple(map(PartitionOutcome, request.partitions, [each.error for each in results]))
        )

    async def describe_producers(self, request: DescribeProducersRequest) -> ActiveProducers:
        check_topic_name(request.partition.topic)
        partition, _ = self._replicas.leading(request.partition)
        return ActiveProducers(partition.log.producers.describe())

    def _write_marker(self, request: WriteMarkersRequest, target: MarkerTarget) -> asyncio.Future[Appended]:
        producer = request.producer
        marker = _Marker((request.coordinator_epoch, request.sequence), target.leader_epoch)
        try:
            partition, _ = self._replicas.leading(target.partition, target.leader_epoch)
            partition.log.producers.check_coordinator(producer.id, request.coordinator_epoch)
            last = self._last_markers.get((partition.id, producer.id))
            if last and last.leader_epoch == marker.leader_epoch and last.order >= marker.order:
                return partition.when_committed(partition.log.end_offset, Appended())
            written = self._append_marker(partition, request)
        except KafkaliteError as error:
            return refused(error)
        self._last_markers.pop((partition.id, producer.id), None)
        self._last_markers[partition.id, producer.id] = marker
        if len(self._last_markers) > _REMEMBERED_MARKERS:
            del self._last_markers[next(iter(self._last_markers))]
        return written

    def _last_seen(self, id: TopicPartition, producer_id: int) -> ActiveProducer | None:
        partition = self._replicas.partitions.get(id)
        producers = partition.log.producers.describe() if partition and partition.leader else ()
        return next((each for each in producers if each.producer.id == producer_id), None)

    def _force_marker(
        self,
        request: ForceMarkersRequest,
        id: TopicPartition,
        owner: str | None,
        before: ActiveProducer | None,
    ) -> asyncio.Future[Appended]:
        """`owner` is the id of the live transaction, if any. `before` is from before that was asked."""
        producer = request.producer
        try:
            if min(producer.id, producer.epoch) < 0 or id.topic == TRANSACTIONS_TOPIC:
                raise InvalidRequestError(f"Producer {producer.id} can have no transaction in {id!s:.300}")
            partition, _ = self._replicas.leading(id)
            partition.log.producers.check_coordinator(producer.id, request.coordinator_epoch)
            if request.own_epoch and partition.log.producers.has_open(producer.id, producer.epoch):
                raise error_for(
                    ErrorCode.INVALID_PRODUCER_EPOCH, "The marker must raise the producer's epoch"
                )
            if owner is not None:
                message = (
                    f"Producer {producer.id} is in the live transaction of {owner!r}, so nobody may end it "
                    f"in {id} alone: start a producer with that id, or wait for its timeout"
                )
                logger.warning("%s", message)  # Kafka's reply has no room for it
                raise error_for(ErrorCode.INVALID_TXN_STATE, message)
            if self._last_seen(id, producer.id) != before:
                raise error_for(ErrorCode.INVALID_TXN_STATE, f"Producer {producer.id} is writing to {id}")
            written = self._append_marker(partition, request)
        except KafkaliteError as error:
            return refused(error)
        verb = "commits" if request.commit else "aborts"
        logger.warning("A client %s the transaction of producer %d in %s", verb, producer.id, id)
        return written

    def _append_marker(
        self, partition: Partition, request: WriteMarkersRequest | ForceMarkersRequest
    ) -> asyncio.Future[Appended]:
        producer = request.producer
        batch = build_marker(
            producer.id,
            producer.epoch,
            commit=request.commit,
            coordinator_epoch=request.coordinator_epoch,
            timestamp_ms=partition.clock.latest_ms(),
        )
        append = functools.partial(partition.append, batch, read_header(batch), ACKS_ALL)
        writer = self.marker_writers.get(partition.id.topic)
        return writer(partition, Ended(producer.id, request.commit), append) if writer else append()
