"""A native client for batches that are already numbered, since the Producer numbers its own."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from kafkalite.client.operation import Awaiting
from kafkalite.model.data import ACKS_ALL, FetchPosition, FetchRequest, ProduceBatch, ProduceRequest
from kafkalite.model.errors import (
    ErrorCode,
    KafkaliteError,
    OffsetOutOfRangeError,
    UnavailableError,
    UnknownTopicError,
    error_for,
)
from kafkalite.model.ids import Records, TopicPartition
from kafkalite.model.metadata import TopicMetadata
from kafkalite.records.reader import read_records
from kafkalite.rpc.retry import retry

_TIMEOUT_S = 30.0
_REQUEST_TIMEOUT_MS = 10_000
_MAX_TOPICS = 10_000


class Storer(Awaiting):
    """Its caller is on the I/O loop already."""

    def __init__(self, servers: str, **arguments: Any) -> None:
        super().__init__(servers, request_timeout_ms=_REQUEST_TIMEOUT_MS, **arguments)

    def known(self, name: str) -> TopicMetadata | None:
        return self._router.topics.get(name)

    async def describe(self, name: str, *, create: bool) -> TopicMetadata:
        if len(self._router.topics) >= _MAX_TOPICS:
            self._router.topics.clear()
        [topic] = await retry(
            lambda: self._router.describe([name], create=create), _TIMEOUT_S, f"asking for topic {name!r}"
        )
        return topic

    async def store(self, topic: TopicMetadata, batches: Mapping[int, Records]) -> dict[int, int]:
        """Takes a batch for each of some partitions, and gives their first offsets."""
        offsets: dict[int, int] = {}
        is_retry = False

        async def attempt() -> None:
            nonlocal is_retry
            if is_retry:
                await self._check_still_there(topic)
            is_retry = True
            by_leader = defaultdict(list)
            for index in batches.keys() - offsets.keys():
                partition = TopicPartition(topic.name, index)
                by_leader[self._router.leader(partition)].append(ProduceBatch(partition, batches[index]))
            asks = [self._ask(leader, its_batches, offsets) for leader, its_batches in by_leader.items()]
            failures = [await asks[0]] if len(asks) == 1 else await asyncio.gather(*asks)
            for failure in sorted(
                filter(None, failures), key=lambda error: isinstance(error, UnavailableError)
            ):
                raise failure

        await retry(attempt, _TIMEOUT_S, f"publishing to {topic.name!r}, which may hold the records")
        return offsets

    async def _check_still_there(self, topic: TopicMetadata) -> None:
        [now] = await self._router.describe([topic.name])
        if now.id != topic.id:
            raise UnknownTopicError(
                f"The topic {topic.name!r} was deleted and made again", ErrorCode.INCONSISTENT_TOPIC_ID
            )

    async def _ask(
        self, leader: int | None, batches: list[ProduceBatch], offsets: dict[int, int]
    ) -> KafkaliteError | None:
        if leader is None:
            return UnavailableError(f"{batches[0].partition} has no leader", ErrorCode.LEADER_NOT_AVAILABLE)
        request = ProduceRequest(tuple(batches), ACKS_ALL, _REQUEST_TIMEOUT_MS * 9 // 10)
        try:
            response = await self._router.ask(leader, request, lane="produce")
            for batch, outcome in zip(batches, response.batches, strict=True):
                if outcome.is_repeat and outcome.offset is not None:
                    await self._check_is_stored(leader, batch, outcome.offset)
        except KafkaliteError as error:
            return error
        failure: KafkaliteError | None = None
        for batch, outcome in zip(batches, response.batches, strict=True):
            if outcome.error is None:
                assert outcome.offset is not None
                offsets[batch.partition.partition] = outcome.offset
            elif isinstance(outcome.error, UnknownTopicError):  # the leader may be late to learn of it
                failure = failure or UnavailableError(str(outcome.error), ErrorCode.LEADER_NOT_AVAILABLE)
            else:
                failure = outcome.error
        return failure

    async def _check_is_stored(self, leader: int, batch: ProduceBatch, offset: int) -> None:
        """A leader knows a retry by its numbers alone, which a publisher that restarts may use again."""
        request = FetchRequest((FetchPosition(batch.partition, offset, 1),), 0, 1)
        [fetched] = (await self._router.ask(leader, request, lane="produce")).partitions
        if isinstance(fetched.error, OffsetOutOfRangeError):  # retention has left nothing to compare
            return
        if fetched.error or (fetched.next_offset or 0) <= offset:
            raise UnavailableError(f"{batch.partition} cannot be read yet, to check a retry")
        sent = read_records(batch.records, *batch.partition, 0)
        for stored in read_records(fetched.records, *batch.partition, offset, offset + len(sent)):
            twin = sent[stored.offset - offset]  # compaction may have removed others
            if (twin.key, twin.value, twin.headers) != (stored.key, stored.value, stored.headers):
                raise error_for(
                    ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
                    f"{batch.partition} has another record at offset {stored.offset}",
                )
