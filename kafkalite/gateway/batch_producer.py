"""A native client for batches that are already numbered, since the Producer numbers its own."""

import functools
from collections.abc import Mapping

from kafkalite.api.data import ACKS_ALL, ProduceBatch
from kafkalite.api.errors import (
    ErrorCode,
    UnavailableError,
    UnknownTopicError,
)
from kafkalite.api.ids import Records, TopicPartition
from kafkalite.api.metadata import TopicMetadata
from kafkalite.client.producer.routing import PRODUCE_LANE, is_retriable, produce_request
from kafkalite.client.router import Router
from kafkalite.wire.grpc.retry import retry
from kafkalite.wire.grpc.security import Security

_TIMEOUT_S = 30.0
_REQUEST_TIMEOUT_S = 10.0
_MAX_TOPICS = 10_000


class BatchProducer:
    """It must be used on the clients' I/O loop."""

    def __init__(self, servers: str, security: Security, client_id: str) -> None:
        self._router = Router(servers, _REQUEST_TIMEOUT_S, security, client_id)

    async def close(self) -> None:
        await self._router.close()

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
            left = [ProduceBatch(TopicPartition(topic.name, i), batches[i]) for i in batches.keys() - offsets]
            await self._router.ask_each_leader(left, functools.partial(self._send, offsets))

        await retry(attempt, _TIMEOUT_S, f"publishing to {topic.name!r}, which may hold the records")
        return offsets

    async def _check_still_there(self, topic: TopicMetadata) -> None:
        [now] = await self._router.describe([topic.name])
        if now.id != topic.id:
            raise UnknownTopicError(
                f"The topic {topic.name!r} was deleted and made again", ErrorCode.INCONSISTENT_TOPIC_ID
            )

    async def _send(self, offsets: dict[int, int], leader: int, batches: list[ProduceBatch]) -> None:
        """Adds those that are stored to `offsets`."""
        request = produce_request(batches, ACKS_ALL, _REQUEST_TIMEOUT_S)
        response = await self._router.ask(leader, request, lane=PRODUCE_LANE)
        errors = [outcome.error for outcome in response.batches if outcome.error]
        for batch, outcome in zip(batches, response.batches, strict=True):
            if outcome.error is None:
                assert outcome.offset is not None
                offsets[batch.partition.partition] = outcome.offset
        if errors:
            error = min(errors, key=is_retriable)
            raise UnavailableError(str(error), error.code) if is_retriable(error) else error
