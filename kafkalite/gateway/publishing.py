"""CreateToken, Publish and PublishStream."""

import contextlib
import dataclasses
import functools
import itertools
import zlib
from collections.abc import Iterator
from typing import Any

from grpc import StatusCode

from kafkalite.api.data import ProducerId
from kafkalite.api.errors import (
    ErrorCode,
    InvalidRequestError,
    KafkaliteError,
    RecordTooLargeError,
    UnknownTopicError,
    error_for,
)
from kafkalite.api.metadata import TopicMetadata
from kafkalite.gateway.batch_producer import BatchProducer
from kafkalite.gateway.batching import batches_of
from kafkalite.gateway.call import GatewayCall
from kafkalite.gateway.clients import CallerClients
from kafkalite.gateway.schema import message
from kafkalite.gateway.status import Refusal
from kafkalite.gateway.tokens import WINDOW, Token, producer_for
from kafkalite.gateway.topics import writable
from kafkalite.metadata.metadata_cache import MetadataCache
from kafkalite.random_id import random_id
from kafkalite.records.builder import BatchBuilder, stamp_producer

_Created = message("CreateTokenResponse")
_Published = message("PublishResponse")

_MAX_HELD_BYTES = 64 << 20
_FIRST_SEQUENCES = 2**31 - 2**20  # leaves room for a request's records, so that no sequence wraps

_Placed = tuple[list[int], dict[int, list[BatchBuilder]]]


class Publishing:
    """What the publishing calls of all callers share: a bound on their memory, and spare producer ids."""

    def __init__(self, view: MetadataCache) -> None:
        self._view = view
        self._held_bytes = 0
        self._unkeyed_turns = itertools.count()
        # For requests without a token, so that this broker's own retries are safe. One for each that runs.
        self._idle_producers: list[Iterator[ProducerId]] = []

    async def create_token(self, clients: CallerClients, request: Any) -> Any:
        topic = await clients.producer.describe(writable(request.topic), create=True)
        return _Created(token=str(Token(topic.id, len(topic.partitions))))

    async def stream(self, clients: CallerClients, call: GatewayCall) -> None:
        while (request := await call.receive()) is not None:
            response = await call.admit(request, functools.partial(self.publish, clients, request))
            del request  # or a stream that is idle, or is not read, would keep it
            await call.send(response)

    async def publish(self, clients: CallerClients, request: Any) -> Any:
        token = _checked_token(request)
        with self._holding(request.ByteSize()), self._producer(token, request.sequence) as producer:
            topic, (partitions, batches) = await self._place(clients.producer, request, token)
            first_sequence = zlib.crc32(request.SerializeToString()) % _FIRST_SEQUENCES if token else 0
            try:
                offsets = await self._store(clients.producer, topic, batches, producer, first_sequence)
            except KafkaliteError as error:
                raise _explained(error, request.sequence) from None
        response = _Published(
            partitions=partitions,
            offsets=map(next, map(offsets.__getitem__, partitions)),
            sequence=request.sequence,
        )
        if token and token.partition_count < len(topic.partitions):
            response.next_token = str(dataclasses.replace(token, partition_count=len(topic.partitions)))
        return response

    async def _place(
        self, client: BatchProducer, request: Any, token: Token | None
    ) -> tuple[TopicMetadata, _Placed]:
        """Asks again before it refuses, since this broker may be late to hear of a change."""
        if (topic := client.known(request.topic)) and self._is_current(topic):
            with contextlib.suppress(UnknownTopicError, RecordTooLargeError):
                return topic, self._place_in(topic, request, token)
        topic = await client.describe(request.topic, create=token is None)
        return topic, self._place_in(topic, request, token)

    def _is_current(self, known: TopicMetadata) -> bool:
        topic = self._view.topics.get(known.name)
        return (
            topic is not None
            and (topic.id, len(topic.partitions)) == (known.id, len(known.partitions))
            and self._view.configs[known.name].max_message_bytes == known.max_message_bytes
        )

    def _place_in(self, topic: TopicMetadata, request: Any, token: Token | None) -> _Placed:
        if token is None:
            spread, turn = len(topic.partitions), next(self._unkeyed_turns)
        elif token.topic_id == topic.id:
            spread, turn = token.partition_count, zlib.crc32(token.name.encode()) + request.sequence
        else:
            raise UnknownTopicError(
                f"The token is not for {topic.name!r}, or that topic was deleted and made again: get another",
                ErrorCode.INCONSISTENT_TOPIC_ID,
            )
        return batches_of(request.records, topic, spread, turn % spread)

    async def _store(
        self,
        client: BatchProducer,
        topic: TopicMetadata,
        batches: dict[int, list[BatchBuilder]],
        producer: ProducerId,
        first_sequence: int,
    ) -> dict[int, Iterator[int]]:
        """Gives each partition's offsets. A batch waits for the one before it, which keeps them in order."""
        offsets: dict[int, list[int]] = {partition: [] for partition in batches}
        for number in range(max(map(len, batches.values()), default=0)):
            due = {p: builders[number] for p, builders in batches.items() if number < len(builders)}
            encoded = {partition: builder.finish(crc=False) for partition, builder in due.items()}
            for partition, batch in encoded.items():
                stamp_producer(batch, producer.id, producer.epoch, first_sequence + len(offsets[partition]))
            for partition, first in (await client.store(topic, encoded)).items():
                offsets[partition] += range(first, first + due[partition].count)
        return {partition: iter(each) for partition, each in offsets.items()}

    @contextlib.contextmanager
    def _holding(self, size_bytes: int) -> Iterator[None]:
        if self._held_bytes + size_bytes > _MAX_HELD_BYTES:
            raise Refusal(
                StatusCode.RESOURCE_EXHAUSTED,
                f"This broker holds {self._held_bytes} bytes that are yet to be stored: try again later",
            )
        self._held_bytes += size_bytes
        try:
            yield
        finally:
            self._held_bytes -= size_bytes

    @contextlib.contextmanager
    def _producer(self, token: Token | None, sequence: int) -> Iterator[ProducerId]:
        if token:
            yield token.producer(sequence)
            return
        if self._idle_producers:
            turns = self._idle_producers.pop()
        else:
            turns = map(producer_for, itertools.repeat(random_id()), itertools.count())
        try:
            yield next(turns)
        finally:
            self._idle_producers.append(turns)


def _checked_token(request: Any) -> Token | None:
    writable(request.topic)
    if bool(request.token) != bool(request.sequence):
        raise InvalidRequestError("A token and a sequence go together, and sequences count from 1")
    return Token.parse(request.token) if request.token else None


def _explained(error: KafkaliteError, sequence: int) -> KafkaliteError:
    """A leader speaks of producers and epochs, which the caller has never seen."""
    if error.code == ErrorCode.INVALID_PRODUCER_EPOCH:
        cause = f"this token has already stored one that is {WINDOW} or more later"
    elif error.code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER:
        cause = "this token has already stored other records under that number"
    else:
        return error
    return error_for(error.code, f"Cannot take sequence {sequence}: {cause}")
