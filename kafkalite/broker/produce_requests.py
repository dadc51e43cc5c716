"""Requests that change a log that this broker leads."""

import asyncio
from dataclasses import replace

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
from kafkalite.api.ids import INTERNAL_TOPICS, Records
from kafkalite.api.transactions import Transaction
from kafkalite.broker.produce_pacing import TURN_BYTES, ProducePacer
from kafkalite.config.topic_config import TopicConfig
from kafkalite.coordinator.transactions.participant import Participant
from kafkalite.records.admission import admit
from kafkalite.records.batch import HEADER, TRANSACTIONAL, BatchHeader, read_header
from kafkalite.records.compression import UnlikelyRatioError
from kafkalite.replication.acknowledgements import refused, settled, without_frames
from kafkalite.replication.local_replicas import LocalReplicas
from kafkalite.replication.partition import Partition
from kafkalite.replication.rules.first_batches import RefusedBatches
from kafkalite.world.tasks import Tasks

Admitted = tuple[BatchHeader, Records] | KafkaliteError


class Writes:
    """Answers Produce and DeleteRecords on the partitions that this broker leads."""

    def __init__(self, replicas: LocalReplicas, participant: Participant, tasks: Tasks) -> None:
        self._replicas = replicas
        self._participant = participant
        self._pacer = ProducePacer(replicas.partitions, tasks)
        self._thread_turn = asyncio.Lock()  # one huge batch is decompressed at a time
        self._refused = RefusedBatches()

    async def produce(self, request: ProduceRequest) -> ProduceResponse:
        """Requests that start in order append in order: at once, or else in their turn."""
        batches, acks = request.batches, request.acks
        if acks not in (0, 1, ACKS_ALL):
            error = error_for(ErrorCode.INVALID_REQUIRED_ACKS, f"acks must be 0, 1 or all, not {acks}")
            return ProduceResponse((Appended(error=error),) * len(batches))
        admitted = self._admit_quickly(request) if self._pacer.admits(batches) else None
        if admitted is None:
            writes = await self._pacer.defer(batches, lambda: self._append_in_slices(request))
        elif request.transactional_id is None:
            writes = [
                self._append(batch, checked, acks) for batch, checked in zip(batches, admitted, strict=True)
            ]
        else:
            writes = await self._pacer.defer(batches, lambda: self._append_admitted(request, admitted))
        outcomes = await settled(writes, request.timeout_ms)
        for outcome in outcomes:
            if outcome.error:
                self._replicas.counters.errors["Produce", outcome.error.code] += 1
        return ProduceResponse(outcomes)

    async def delete_records(self, request: DeleteRecordsRequest) -> FoundOffsets:
        async with asyncio.TaskGroup() as group:
            deletions = []
            for each in request.partitions:
                deletions.append(group.create_task(self._delete_before(each, request.timeout_ms)))
                await self._pacer.take_turn()  # each writes a checkpoint
        return FoundOffsets(tuple(each.result() for each in deletions))

    def on_refusal(self, batch: ProduceBatch) -> None:
        """Remembers a refused batch, so that later sequences are refused until its retry."""
        if len(batch.records) >= HEADER.size:
            self._expire_refusals()
            now_ms = self._replicas.world.steady_ms()
            self._refused.on_refusal(batch.partition, read_header(batch.records), now_ms)

    def _expire_refusals(self) -> None:
        replicas = self._replicas
        self._refused.expire(replicas.world.steady_ms() - replicas.config.producer_id_expiration_ms)

    def _admit_quickly(self, request: ProduceRequest) -> list[Admitted] | None:
        """None if a batch expands too far to be checked on the loop."""
        try:
            return [self._admit(batch) for batch in request.batches]
        except UnlikelyRatioError:
            return None

    def _admit(self, batch: ProduceBatch) -> Admitted:
        """Checks a batch on the loop, and changes nothing. It may raise UnlikelyRatioError."""
        try:
            _refuse_internal(batch.partition.topic)
            partition, _ = self._replicas.leading(batch.partition)
            return admit(batch.records, partition.log.config, partition.clock.latest_ms(), True)
        except KafkaliteError as error:
            return without_frames(error)

    async def _admit_in_thread(self, batch: ProduceBatch) -> Admitted:
        def check(config: TopicConfig, now_ms: int) -> Admitted:
            try:
                return admit(batch.records, config, now_ms)
            except KafkaliteError as error:
                return without_frames(error)

        async with self._thread_turn:
            try:
                _refuse_internal(batch.partition.topic)
                partition, _ = self._replicas.leading(batch.partition)
            except KafkaliteError as error:
                return error
            return await asyncio.to_thread(check, partition.log.config, partition.clock.latest_ms())

    async def _append_in_slices(self, request: ProduceRequest) -> list[asyncio.Future[Appended]]:
        writes = []
        for batches in self._pacer.slices(request.batches):
            await self._pacer.take_turn()
            part = replace(request, batches=tuple(batches))
            is_huge = len(batches) == 1 and self._pacer.cost_bytes(batches[0]) > TURN_BYTES
            admitted = None if is_huge else self._admit_quickly(part)
            if admitted is not None:
                writes += await self._append_admitted(part, admitted)
                continue
            for batch in batches:  # one at a time, since each may have been recompressed to a large size
                checked = await self._admit_in_thread(batch)
                writes += await self._append_admitted(replace(request, batches=(batch,)), [checked])
        return writes

    async def _append_admitted(
        self, request: ProduceRequest, admitted: list[Admitted]
    ) -> list[asyncio.Future[Appended]]:
        """In a transaction, it first has the coordinator confirm each partition that is new to it."""
        if (transactional_id := request.transactional_id) is None:
            return [self._append(*each, request.acks) for each in zip(request.batches, admitted, strict=True)]
        producer, partitions = self._yet_to_confirm(request)
        # For a partition that came to need confirming while this waited.
        refusal = error_for(ErrorCode.NOT_LEADER_OR_FOLLOWER, "The partition changed; send the batch again")
        if producer:
            try:
                await self._participant.confirm(
                    Transaction(transactional_id, producer, request.own_epoch), partitions
                )
            except KafkaliteError as error:
                refusal, partitions = _as_produce_error(error), []
        confirmed = {partition.id: producer for partition in partitions}
        return [
            self._append(batch, checked, request.acks, confirmed.get(batch.partition), refusal)
            for batch, checked in zip(request.batches, admitted, strict=True)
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
        admitted: Admitted,
        acks: int,
        confirmed: ProducerId | None = None,
        refusal: KafkaliteError | None = None,
    ) -> asyncio.Future[Appended]:
        """`refusal` is for a batch that would open a transaction of any producer but the confirmed one."""
        try:
            if isinstance(admitted, KafkaliteError):
                raise admitted
            header, records = admitted
            partition, _ = self._replicas.leading(batch.partition)
            producers = partition.log.producers
            if header.attributes & TRANSACTIONAL and refusal is None:
                raise error_for(ErrorCode.INVALID_TXN_STATE, "A transactional batch needs a transactional id")
            if (
                refusal
                and header.attributes & TRANSACTIONAL
                and confirmed != ProducerId(header.producer_id, header.producer_epoch)
                and not producers.has_open(header.producer_id, header.producer_epoch)
                and not producers.check(header)
            ):
                raise refusal
            if self._refused:
                self._expire_refusals()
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
