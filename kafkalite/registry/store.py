"""Reads and writes the `_schemas` topic, through the public clients.

Any number of registries may share it. All write in transactions under one transactional id, so the cluster
itself keeps them apart. Registry A takes the id, reads to the end of the topic, and decides that the next id
is 7. If B takes the transactional id meanwhile and gives out 7, A's commit is fenced, and A starts again.
"""

import asyncio
import contextlib
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from kafkalite import aio
from kafkalite.api.errors import (
    ConfigError,
    FencedError,
    KafkaliteError,
    OffsetOutOfRangeError,
    RecordTooLargeError,
    TimedOutError,
    TopicExistsError,
    TransactionAbortedError,
    UnknownTopicError,
)
from kafkalite.api.ids import SCHEMAS_TOPIC as TOPIC
from kafkalite.registry.errors import Code, RegistryError
from kafkalite.registry.state import Record, State
from kafkalite.wire.grpc.security import Security

T = TypeVar("T")

CLIENT_ID = "kafkalite-schema-registry"  # also its transactional id
_PARTITION = (TOPIC, 0)
_TIMEOUT_S = 20  # for the cluster to answer, which outlasts a failover
_PATIENCE_S = 2  # for the cluster to confirm that the state is current, before a read makes do with it
_STALE_S = 1
_COMPACTED = {"cleanup.policy": "compact"}


class Store:
    def __init__(self, servers: str | list[str], security: Security | None) -> None:
        self.state = State()
        self._servers = servers
        self._security = security
        self._consumer: aio.Consumer | None = None  # while the topic is known to exist
        self._producer: aio.Producer | None = None  # while this registry believes that it holds the id
        self._position = 0  # of the next record to replay
        self._reading = asyncio.Lock()
        self._writing = asyncio.Lock()
        self._rounds: set[asyncio.Task[None]] = set()
        self._next_round: asyncio.Task[None] | None = None  # one that has not yet begun to read
        self._current_at: float | None = None  # when the state was last known to be current
        self._behind_since: float | None = None  # when the oldest round that has not succeeded began

    async def refresh(self) -> bool:
        """Before a read. False if the cluster is not answering, so the state may be behind."""
        if self._current_at is None:
            await self._catch_up()
            return True
        round = self._round()
        waited_s = time.monotonic() - (self._behind_since or time.monotonic())
        await asyncio.wait([round], timeout=max(0.05, _PATIENCE_S - waited_s))
        return round.done() and not round.cancelled() and not round.exception()

    def refresh_soon(self) -> None:
        """For a read that does not wait, so that another registry's deletion is still noticed."""
        if not self._rounds and time.monotonic() - (self._current_at or 0) > _STALE_S:
            self._round()

    async def write(self, decide: Callable[[], Awaitable[tuple[T, list[Record]]]]) -> T:
        """Stores the records that `decide` makes of the state, all or none. It may be called again."""
        deadline = time.monotonic() + _TIMEOUT_S
        async with self._writing:
            while time.monotonic() < deadline:
                await self._catch_up()
                result, records = await decide()
                try:
                    if records and not (self._producer and self._consumer):
                        await self._take_over()
                        continue
                    if records:
                        await self._commit(records)
                    return result
                except (FencedError, TransactionAbortedError) as error:
                    await self._let_go()
                    if isinstance(error.__cause__, RecordTooLargeError):
                        raise error.__cause__ from None
                    await asyncio.sleep(random.uniform(0, 0.05))  # so that two registries do not take turns
                except KafkaliteError:
                    await self._let_go()
                    raise
        raise RegistryError(f"Nothing could be written to {TOPIC} for {_TIMEOUT_S} s", Code.OPERATION_TIMEOUT)

    async def close(self) -> None:
        """Lets go of the cluster. A later call reads the topic anew."""
        async with self._writing:
            await self._let_go()
            for round in self._rounds:
                round.cancel()
            self._next_round = None
            async with self._reading:
                await self._close_consumer()
                self._current_at = self._behind_since = None

    async def _take_over(self) -> None:
        await self._let_go()
        if self._consumer is None:  # there is no topic: only a write creates it
            async with self._admin() as admin:
                with contextlib.suppress(TopicExistsError):
                    await admin.create_topic(TOPIC, partitions=1, config=_COMPACTED)
        self._producer = aio.Producer(
            self._servers,
            security=self._security,
            transactional_id=CLIENT_ID,
            transaction_timeout_ms=_TIMEOUT_S * 1000,
            max_block_ms=_TIMEOUT_S * 1000,
            delivery_timeout_ms=_TIMEOUT_S * 1000,
            request_timeout_ms=_TIMEOUT_S * 1000 // 4,
        )
        await self._producer.init_transactions()

    async def _commit(self, records: list[Record]) -> None:
        assert self._producer
        async with self._producer.transaction():
            sent = [await self._producer.send(TOPIC, value, key=key, partition=0) for key, value in records]
        offset, deadline = (await sent[-1]).offset or 0, time.monotonic() + _TIMEOUT_S
        await self._catch_up()
        while self._position <= offset:  # the transaction's marker follows its commit by a moment
            if time.monotonic() > deadline:
                raise TimedOutError(f"The change is stored, but could not be read back from {TOPIC}")
            await asyncio.sleep(0.002)
            await self._catch_up()

    async def _let_go(self) -> None:
        producer, self._producer = self._producer, None
        # Its failure has been reported, and the next to take the id ends whatever it leaves open.
        with contextlib.suppress(KafkaliteError, TimeoutError):
            if producer:
                await asyncio.wait_for(producer.close(), _PATIENCE_S)

    async def _catch_up(self) -> None:
        """Returns once the state holds all that was committed before the call."""
        await asyncio.shield(self._round())

    def _round(self) -> asyncio.Task[None]:
        if self._next_round is None:
            self._next_round = asyncio.create_task(self._read_round())
            self._rounds.add(self._next_round)
            self._next_round.add_done_callback(self._forget)
        return self._next_round

    def _forget(self, round: asyncio.Task[None]) -> None:
        self._rounds.discard(round)
        if not round.cancelled():
            round.exception()  # whoever waited for it has been told

    async def _read_round(self) -> None:
        async with self._reading:
            self._next_round = None
            began = time.monotonic()
            self._behind_since = self._behind_since or began
            try:
                if self._consumer:
                    await self._read(self._consumer, self.state)
            except (UnknownTopicError, OffsetOutOfRangeError):  # it was deleted, or has lost records
                await self._close_consumer()
            if self._consumer is None:
                await self._load()
            self._current_at, self._behind_since = began, None

    async def _load(self) -> None:
        try:
            await self._check_topic()
        except UnknownTopicError:
            self.state = State(self.state.highest_id)
            return
        consumer = aio.Consumer(
            self._servers, security=self._security, client_id=CLIENT_ID, retry_timeout_ms=_TIMEOUT_S * 1000
        )
        state = State(self.state.highest_id)
        try:
            await consumer.assign([_PARTITION])
            [self._position] = (await consumer.beginning_offsets([_PARTITION])).values()
            await consumer.seek(_PARTITION, self._position, end_offset=self._position)
            await self._read(consumer, state)
        except BaseException:
            await consumer.close()
            raise
        self._consumer, self.state = consumer, state

    async def _read(self, consumer: aio.Consumer, state: State) -> None:
        [end] = (await consumer.end_offsets([_PARTITION])).values()
        if end < self._position:
            raise OffsetOutOfRangeError(f"{TOPIC} now ends at {end}")
        if end > self._position:
            await consumer.seek(_PARTITION, self._position, end_offset=end)
        while self._position < end:
            for record in await consumer.poll():
                state.replay(record.key, record.value, record.offset)
            self._position = await consumer.position(_PARTITION)

    def _admin(self) -> aio.Admin:
        return aio.Admin(self._servers, security=self._security, timeout=_TIMEOUT_S)

    async def _check_topic(self) -> None:
        async with self._admin() as admin:
            partitions = (await admin.describe_topic(TOPIC)).partitions
            if len(partitions) != 1:
                raise ConfigError(f"The topic {TOPIC} must have one partition, and it has {len(partitions)}")
            # A client that named the topic first may have created it with retention, which loses schemas.
            if (await admin.topic_config(TOPIC))["cleanup.policy"] != "compact":
                await admin.alter_topic_config(TOPIC, _COMPACTED)

    async def _close_consumer(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer:
            await consumer.close()
