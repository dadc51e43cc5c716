"""Requests that change a log that this broker leads."""

import asyncio
from collections.abc import Callable

from kafkalite.broker.partition import Partition
from kafkalite.broker.replicas import Replicas
from kafkalite.broker.tasks import wall_ms
from kafkalite.model.data import (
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
)
from kafkalite.model.errors import (
    ErrorCode,
    KafkaliteError,
    OffsetOutOfRangeError,
    UnavailableError,
    UnknownTopicError,
    error_for,
)
from kafkalite.model.ids import INTERNAL_TOPICS
from kafkalite.records.admission import admit
from kafkalite.records.batch import HEADER, read_header
from kafkalite.rules.first_batches import RefusedBatches


class Writes:
    def __init__(self, replicas: Replicas) -> None:
        self._replicas = replicas
        self._refused = RefusedBatches()

    async def produce(self, request: ProduceRequest) -> ProduceResponse:
        """Everything is appended before the first `await`, so requests that start in order append in order."""
        writes = [self._append(batch, request.acks) for batch in request.batches]
        if waiting := [write for write in writes if not write.done()]:
            timer = asyncio.get_running_loop().call_later(request.timeout_ms / 1000, _time_out, waiting)
            try:
                for write in waiting:
                    await write
            finally:
                timer.cancel()
        return ProduceResponse(tuple([write.result() for write in writes]))

    async def delete_records(self, request: DeleteRecordsRequest) -> FoundOffsets:
        deletions = (self._delete_before(each, request.timeout_ms) for each in request.partitions)
        return FoundOffsets(tuple(await asyncio.gather(*deletions)))

    def _append(self, batch: ProduceBatch, acks: int) -> asyncio.Future[Appended]:
        try:
            if acks not in (0, 1, ACKS_ALL):
                raise error_for(ErrorCode.INVALID_REQUIRED_ACKS, f"acks must be 0, 1 or all, not {acks}")
            _refuse_internal(batch.partition.topic)
            partition, _ = self._replicas.leading(batch.partition)
            header, records = admit(batch.records, partition.log.config, wall_ms())
            self._refused.admit(batch.partition, header, known=header.producer_id in partition.log.producers)
            return partition.append(records, header, acks)
        except KafkaliteError as error:
            if isinstance(error, UnavailableError | UnknownTopicError) and len(batch.records) >= HEADER.size:
                self._refused.on_refusal(batch.partition, read_header(batch.records))
            refused: asyncio.Future[Appended] = asyncio.get_running_loop().create_future()
            refused.set_result(Appended(error=error.with_traceback(None)))
            return refused

    async def _delete_before(self, target: PartitionOffset, timeout_ms: int) -> FoundOffset:
        """Answers once the whole ISR has deleted, so that a failover cannot bring the records back."""
        try:
            _refuse_internal(target.partition.topic)
            partition, leader = self._replicas.leading(target.partition)
            if not partition.log.config.deletes:
                raise error_for(
                    ErrorCode.POLICY_VIOLATION, f"The cleanup.policy of {partition.id} lacks 'delete'"
                )
            await _until(partition, lambda: leader.knows_watermark, timeout_ms)
            offset = partition.high_watermark if target.offset == LATEST else target.offset
            if not 0 <= offset <= partition.high_watermark:
                raise OffsetOutOfRangeError(
                    f"{partition.id} ends at {partition.high_watermark}, so has no offset {offset}"
                )
            partition.advance_start(offset)
            followers = leader.followers
            await _until(
                partition,
                lambda: all(
                    followers[id].start_offset >= offset for id in followers.keys() & leader.state.isr.keys()
                ),
                timeout_ms,
            )
            return FoundOffset(partition.log.start_offset)
        except KafkaliteError as error:
            return FoundOffset(error=error)


async def _until(partition: Partition, condition: Callable[[], bool], timeout_ms: int) -> None:
    leader, changed = partition.leader, asyncio.Event()
    partition.on_commit.add(changed.set)
    try:
        async with asyncio.timeout(timeout_ms / 1000):
            while partition.leader is leader and not condition():
                await changed.wait()
                changed.clear()
    except TimeoutError:
        raise error_for(
            ErrorCode.REQUEST_TIMED_OUT, f"The followers of {partition.id} did not answer in time"
        ) from None
    finally:
        partition.on_commit.discard(changed.set)
    if partition.leader is not leader:
        raise error_for(ErrorCode.NOT_LEADER_OR_FOLLOWER, f"This broker no longer leads {partition.id}")


def _refuse_internal(topic: str) -> None:
    if topic in INTERNAL_TOPICS:
        raise error_for(ErrorCode.INVALID_TOPIC_EXCEPTION, f"Only brokers write to {topic}")


def _time_out(writes: list[asyncio.Future[Appended]]) -> None:
    error = error_for(ErrorCode.REQUEST_TIMED_OUT, "The in-sync replicas did not store the batch in time")
    for write in writes:
        if not write.done():
            write.set_result(Appended(error=error))
