"""Requests that change a log that this broker leads."""

import asyncio
from weakref import WeakValueDictionary

from kafkalite.api.data import (
    ACKS_ALL,
    LATEST,
    Appended,
    DeleteRecordsRequest,
    FoundOffset,
    FoundOffsets,
    PartitionOffset,
    ProduceBatch,
    ProduceRequest,
    ProduceResponse,
    ProducerId,
)
from kafkalite.api.errors import (
    ErrorCode,
    KafkaliteError,
    OffsetOutOfRangeError,
    UnavailableError,
    UnknownTopicError,
    error_for,
)
from kafkalite.api.ids import INTERNAL_TOPICS
from kafkalite.api.transactions import Transaction
from kafkalite.coordinator.transactions.participant import Participant
from kafkalite.records.admission import admit
from kafkalite.records.batch import HEADER, TRANSACTIONAL, read_header
from kafkalite.replication.acknowledgements import refused, settled
from kafkalite.replication.local_replicas import LocalReplicas
from kafkalite.replication.partition import Partition
from kafkalite.replication.rules.first_batches import RefusedBatches
from kafkalite.world.tasks import Tasks


class Writes:
    """Answers Produce and DeleteRecords on the partitions that this broker leads."""

    def __init__(self, replicas: LocalReplicas, participant: Participant, tasks: Tasks) -> None:
        self._replicas = replicas
        self._participant = participant
        self._tasks = tasks
        self._refused = RefusedBatches()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by transactional id

    async def produce(self, request: ProduceRequest) -> ProduceResponse:
        """Requests that start in order append in order: at once, or in a transaction in their turn."""
        if request.transactional_id is None:
            writes = [self._append(batch, request.acks) for batch in request.batches]
        else:
            writes = await asyncio.shield(
                self._tasks.start(self._append_confirmed(request, request.transactional_id))
            )
        outcomes = await settled(writes, request.timeout_ms)
        for outcome in outcomes:
            if outcome.error:
                self._replicas.counters.errors["Produce", outcome.error.code] += 1
        return ProduceResponse(outcomes)

    async def delete_records(self, request: DeleteRecordsRequest) -> FoundOffsets:
        deletions = (self._delete_before(each, request.timeout_ms) for each in request.partitions)
        return FoundOffsets(tuple(await asyncio.gather(*deletions)))

    def on_refusal(self, batch: ProduceBatch) -> None:
        """Remembers a refused batch, so that later sequences are refused until its retry."""
        if len(batch.records) >= HEADER.size:
            self._refused.on_refusal(batch.partition, read_header(batch.records))

    async def _append_confirmed(
        self, request: ProduceRequest, transactional_id: str
    ) -> list[asyncio.Future[Appended]]:
        async with self._turns.setdefault(transactional_id, asyncio.Lock()):
            producer, partitions = self._yet_to_confirm(request)
            # For a partition that came to need confirming while this waited.
            refusal = error_for(
                ErrorCode.NOT_LEADER_OR_FOLLOWER, "The partition changed; send the batch again"
            )
            if producer:
                try:
                    await self._participant.confirm(
                        Transaction(transactional_id, producer, request.own_epoch), partitions
                    )
                except KafkaliteError as error:
                    refusal, partitions = _as_produce_error(error), []
            confirmed = {partition.id: producer for partition in partitions}
            return [
                self._append(each, request.acks, confirmed.get(each.partition), refusal)
                for each in request.batches
            ]

    def _yet_to_confirm(self, request: ProduceRequest) -> tuple[ProducerId | None, list[Partition]]:
        producer, partitions = None, []
        for batch in request.batches:
            partition = self._replicas.partitions.get(batch.partition)
            if (
                partition
                and partition.leader
                and len(batch.records) >= HEADER.size
                and partition.id.topic not in INTERNAL_TOPICS
            ):
                header = read_header(batch.records)
                writer = ProducerId(header.producer_id, header.producer_epoch)
                if header.attributes & TRANSACTIONAL and not partition.log.producers.has_open(
                    writer.id, writer.epoch
                ):
                    producer = producer or writer
                    partitions += [partition] if writer == producer else []
        return producer, partitions

    def _append(
        self,
        batch: ProduceBatch,
        acks: int,
        confirmed: ProducerId | None = None,
        refusal: KafkaliteError | None = None,
    ) -> asyncio.Future[Appended]:
        """`refusal` is for a batch that would open a transaction of any producer but the confirmed one."""
        try:
            if acks not in (0, 1, ACKS_ALL):
                raise error_for(ErrorCode.INVALID_REQUIRED_ACKS, f"acks must be 0, 1 or all, not {acks}")
            _refuse_internal(batch.partition.topic)
            partition, _ = self._replicas.leading(batch.partition)
            header, records = admit(batch.records, partition.log.config, partition.clock.latest_ms())
            producers = partition.log.producers
            if (
                header.attributes & TRANSACTIONAL
                and confirmed != ProducerId(header.producer_id, header.producer_epoch)
                and not producers.has_open(header.producer_id, header.producer_epoch)
                and not producers.check(header)
            ):
                raise refusal or error_for(
                    ErrorCode.INVALID_TXN_STATE, "A transactional batch needs a transactional id"
                )
            self._refused.admit(batch.partition, header, known=header.producer_id in producers)
            return partition.append(records, header, acks)
        except KafkaliteError as error:
            if isinstance(error, UnavailableError | UnknownTopicError):
                self.on_refusal(batch)
            return refused(error)

    async def _delete_before(self, target: PartitionOffset, timeout_ms: int) -> FoundOffset:
        """Answers once the whole ISR has deleted, so that a failover cannot bring the records back."""
        try:
            _refuse_internal(target.partition.topic)
            partition, _ = self._replicas.leading(target.partition)
            if not partition.log.config.deletes:
                raise error_for(
                    ErrorCode.POLICY_VIOLATION, f"The cleanup.policy of {partition.id} lacks 'delete'"
                )
            await partition.await_followers(lambda leader: leader.knows_watermark, timeout_ms)
            offset = partition.high_watermark if target.offset == LATEST else target.offset
            if not 0 <= offset <= partition.high_watermark:
                raise OffsetOutOfRangeError(
                    f"{partition.id} ends at {partition.high_watermark}, so has no offset {offset}"
                )
            partition.advance_start(offset)
            await partition.await_deletion(offset, timeout_ms)
            return FoundOffset(partition.log.start_offset)
        except KafkaliteError as error:
            return FoundOffset(error=error)


def _as_produce_error(error: KafkaliteError) -> KafkaliteError:
    """Turns a coordinator's error into one that a producer expects from a leader."""
    if error.code == ErrorCode.PRODUCER_FENCED:
        return error_for(ErrorCode.INVALID_PRODUCER_EPOCH, str(error))
    if isinstance(error, UnavailableError) and error.code != ErrorCode.NOT_LEADER_OR_FOLLOWER:
        return error_for(ErrorCode.NOT_ENOUGH_REPLICAS, str(error))
    return error


def _refuse_internal(topic: str) -> None:
    if topic in INTERNAL_TOPICS:
        raise error_for(ErrorCode.INVALID_TOPIC_EXCEPTION, f"Only brokers write to {topic}")
