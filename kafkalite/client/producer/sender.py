"""The I/O thread's side: turns waiting batches into requests, and answers into outcomes."""

import asyncio
import contextlib
import functools
import math
import time
from collections import defaultdict
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from kafkalite.api.data import (
    ACKS_ALL,
    Appended,
    InitProducerIdRequest,
    ProduceBatch,
    ProducerId,
)
from kafkalite.api.errors import (
    ErrorCode,
    FencedError,
    InvalidRequestError,
    KafkaliteError,
    TimedOutError,
    TransactionAbortedError,
    UnavailableError,
    UnknownTopicError,
)
from kafkalite.api.metadata import MetadataRequest
from kafkalite.api.transactions import Transaction
from kafkalite.client.producer.accumulator import Accumulator, PartitionQueue
from kafkalite.client.producer.batch import Batch
from kafkalite.client.producer.ledger import Ledger
from kafkalite.client.producer.pipeline import MAX_IN_FLIGHT, Pipeline
from kafkalite.client.producer.routing import PRODUCE_LANE, produce_request
from kafkalite.client.producer.settings import Settings
from kafkalite.client.producer.topics import ProducerMetadata
from kafkalite.client.router import Router, no_leader
from kafkalite.wire.grpc.connection import Connection
from kafkalite.wire.grpc.retry import retry

_REQUEST_BYTES = 2_000_000  # a request takes no more batches once it holds this much
_MAX_REQUESTS = MAX_IN_FLIGHT + 1  # to a broker, so that one stalled partition cannot take them all
_MAX_PARTIAL = 2  # with so many of a partition's batches in flight, the next grows until one is answered
_SLOW_S = 0.2  # an answer that takes longer hints that the leader has changed
_TICK_S = 0.05  # between looks at batches that are slow


@dataclass(slots=True, eq=False)
class _Lane:
    queue: PartitionQueue
    pipeline: Pipeline
    progress_at: float = 0.0


@dataclass(slots=True, eq=False)
class _Request:
    sent_at: float
    batches: list[tuple[_Lane, Batch]] = field(default_factory=list)
    size_bytes: int = 0


@dataclass(slots=True)
class _Link:
    connection: Connection | None = None
    is_connecting: bool = False
    requests: list[_Request] = field(default_factory=list)  # in flight, oldest first


class Sender:
    """Sends a producer's batches to their leaders on the I/O thread, and retries them in order."""

    def __init__(self, settings: Settings, router: Router, loop: asyncio.AbstractEventLoop) -> None:
        self._settings = settings
        self._router = router
        self._loop = loop
        self.accumulator = Accumulator(settings, functools.partial(loop.call_soon_threadsafe, self.pump))
        self.ledger = Ledger(self.accumulator, loop)
        self.topics = ProducerMetadata(
            settings, router, self.accumulator, self._on_metadata, self._has_batches
        )
        self.transaction: Transaction | None = None  # set while there are no batches
        self._lanes: dict[PartitionQueue, _Lane] = {}
        self._busy: dict[_Lane, None] = {}  # those with batches, the longest unserved first
        self._links: defaultdict[int, _Link] = defaultdict(_Link)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._producer: ProducerId | None = None
        self._is_fetching_id = False
        self._hurried_at = -math.inf
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = self._tick_at = math.inf
        # Until a batch has waited this long, a look at it would find nothing to do.
        self._patience_s = min(_SLOW_S, router.request_timeout_s, settings.delivery_timeout_ms / 1000)

    def hurry(self) -> None:
        """Someone waits for the batches that are open now, so they linger no longer."""
        self._hurried_at = time.monotonic()
        self.pump()

    def end_transaction(self) -> bool:
        """Fails what is left of it, and tells whether it had records. Answers that come later are ignored."""
        self._fail_all(TransactionAbortedError("The transaction was aborted"))
        had_records = bool(self._lanes)
        self.transaction, self._lanes, self._busy = None, {}, {}
        return had_records

    async def see_off(self) -> None:
        """Closing a stream drops what its broker has not read, and with acks=0 only an answer shows that."""
        for broker, link in list(self._links.items()):
            if self._settings.acks == 0 and link.connection and link.connection.is_open:
                with contextlib.suppress(UnavailableError):
                    await self._router.ask(broker, MetadataRequest(), lane=PRODUCE_LANE)

    async def close(self) -> None:
        self.accumulator.close(only_if_empty=False)
        self._fail_all(InvalidRequestError("The producer was closed first"))
        self.ledger.close()
        self.topics.close()
        for task in self._tasks:
            task.cancel()
        await self._router.close()

    def pump(self) -> None:
        """Sends each broker a request, if there is one to send. Every event ends here."""
        now = time.monotonic()
        self._admit_stirred(now)
        if now >= self._tick_at:
            self._tick(now)
        if self.transaction and (cause := self.ledger.failure):
            self._doom(cause)
        requests: dict[int, _Request] = {}
        for lane in list(self._busy):
            if lane.pipeline.window or lane.queue.batches:
                self._load(lane, requests, now)
            else:
                del self._busy[lane]
        for leader, request in requests.items():
            if request.batches:
                self._send(self._links[leader], request)
        if any(request.size_bytes >= _REQUEST_BYTES for request in requests.values()):
            self._loop.call_soon(self.pump)  # the wire gets these before the next are encoded
        if self._busy:
            self._tick_at = min(self._tick_at, now + self._patience_s)
            self._pump_at(self._tick_at, now)

    def _admit_stirred(self, now: float) -> None:
        for queue in self.accumulator.take_stirred():
            if queue not in self._lanes:
                self._lanes[queue] = _Lane(queue, self._new_pipeline())
            lane = self._lanes[queue]
            if lane not in self._busy:
                self._busy[lane] = None
                lane.progress_at = now
            self.topics.on_use(queue.partition.topic, now)

    def _new_pipeline(self) -> Pipeline:
        settings, transaction = self._settings, self.transaction
        pipeline = Pipeline(
            settings.compression, idempotent=settings.acks == ACKS_ALL, transactional=transaction is not None
        )
        pipeline.producer = transaction.producer if transaction else None
        return pipeline

    def _doom(self, cause: KafkaliteError) -> None:
        """One record has failed, so there is no use in sending the transaction's others."""
        message = f"The transaction cannot commit, since a record failed: {cause}"
        self.accumulator.refuse(lambda: TransactionAbortedError(message))
        self._fail_all(TransactionAbortedError(message))

    def _load(self, lane: _Lane, requests: dict[int, _Request], now: float) -> None:
        pipeline, partition = lane.pipeline, lane.queue.partition
        leader = self._router.leader(partition)
        pipeline.follow(
            (leader, self._router.topics[partition.topic].id) if leader is not None else None, now
        )
        if leader is None and now >= pipeline.retry_at:
            pipeline.hold_back(no_leader(partition), now)
        if pipeline.problem:
            self.topics.doubt(partition.topic, pipeline.failing_since)
        if leader is None or now < pipeline.retry_at:
            self._pump_at(pipeline.retry_at, now)
            return
        has_room = self._has_room(leader)
        if (pipeline.needs_producer_id and not self._give_producer_id(pipeline)) or not has_room:
            return
        request = requests.get(leader) or requests.setdefault(leader, _Request(now))
        take = functools.partial(self._take, lane, now)
        while request.size_bytes < _REQUEST_BYTES and (batch := pipeline.next_batch(request, take, now)):
            request.batches.append((lane, batch))
            request.size_bytes += batch.builder.size_bytes
            self._busy[lane] = self._busy.pop(lane)

    def _take(self, lane: _Lane, now: float) -> Batch | None:
        if lane.pipeline.in_flight >= _MAX_PARTIAL:
            return self.accumulator.take(lane.queue, -math.inf)
        linger_s = self._settings.linger_ms / 1000
        batch = self.accumulator.take(
            lane.queue, max(now - linger_s, self._hurried_at) if linger_s else math.inf
        )
        if batch is None and lane.queue.batches:
            self._pump_at(lane.queue.batches[0].opened_at + linger_s, now)
        return batch

    def _send(self, link: _Link, request: _Request) -> None:
        assert link.connection
        batches = (
            ProduceBatch(lane.queue.partition, batch.encode(self._settings.compression))
            for lane, batch in request.batches
        )
        settings = self._settings
        message = produce_request(
            batches,
            settings.acks,
            self._router.request_timeout_s,
            settings.transactional_id,
            self.transaction is not None,
        )
        answer: asyncio.Future[Any] = (
            link.connection.ask(message)
            if message.acks
            else self._loop.create_task(link.connection.tell(message))
        )
        link.requests.append(request)
        answer.add_done_callback(functools.partial(self._on_answer, link, request))

    def _on_answer(self, link: _Link, request: _Request, answer: asyncio.Future[Any]) -> None:
        now = time.monotonic()
        link.requests.remove(request)
        try:
            response, outcome = answer.result(), Appended()
        except KafkaliteError as error:
            response, outcome = None, Appended(error=error)
        outcomes = response.batches if response else [outcome] * len(request.batches)
        for (lane, batch), outcome in zip(request.batches, outcomes, strict=True):
            if self.transaction and isinstance(outcome.error, FencedError):
                # A partition cannot tell a timeout from a newer producer. The answer to the abort will.
                cause = f"The transaction has timed out, or its producer was replaced: {outcome.error}"
                outcome = Appended(error=TransactionAbortedError(cause))
            lane.pipeline.on_answer(batch, request, outcome, now)
            if outcome.error is None:
                lane.progress_at = now
            elif outcome.error.code == ErrorCode.MESSAGE_TOO_LARGE:
                self.topics.doubt(lane.queue.partition.topic, now)
            self._settle(lane)
        self.pump()

    def _settle(self, lane: _Lane) -> None:
        max_bytes = self.accumulator.topics[lane.queue.partition.topic].max_bytes
        for batch, outcome in lane.pipeline.settle(max_bytes):
            self.ledger.settle(batch, outcome)

    def _tick(self, now: float) -> None:
        self._tick_at = math.inf
        for link in self._links.values():
            if (
                link.connection
                and link.requests
                and now - max(link.requests[0].sent_at, link.connection.throttled_until_s)
                > self._router.request_timeout_s
            ):
                link.connection.close()
        timeout_s = self._settings.delivery_timeout_ms / 1000
        for lane in self._busy:
            batches = lane.pipeline.window or lane.queue.batches
            if not batches:
                continue
            partition = lane.queue.partition
            waiting_since = max(lane.progress_at, batches[0].opened_at + self._settings.linger_ms / 1000)
            self._tick_at = min(self._tick_at, max(now + _TICK_S, waiting_since + self._patience_s))
            if now - waiting_since > _SLOW_S:
                self.topics.doubt(partition.topic, waiting_since)
            if batches[0].opened_at <= now - timeout_s:
                cause = lane.pipeline.problem or self._cause_of_silence(now)
                error = TimedOutError(f"Gave up on {partition} after {timeout_s:g} s: {cause}")
                self._fail(lane, error, opened_by=now - timeout_s)

    def _cause_of_silence(self, now: float) -> str:
        connections = (link.connection for link in self._links.values() if link.connection)
        is_throttled = any(each.throttled_until_s > now - 1 for each in connections)
        return "this client is over its quota" if is_throttled else "no answer came"

    def _pump_at(self, moment: float, now: float) -> None:
        if moment < self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at = moment
            self._alarm = self._loop.call_later(max(moment - now, 0.001), self._on_alarm)

    def _on_alarm(self) -> None:
        self._alarm, self._alarm_at = None, math.inf
        self.pump()

    def _has_batches(self, topic: str) -> bool:
        return any(lane.queue.partition.topic == topic for lane in self._busy)

    def _on_metadata(self, failed: dict[str, KafkaliteError]) -> None:
        self._admit_stirred(time.monotonic())
        for lane in self._busy:
            name, index = lane.queue.partition
            if name in failed:
                self._fail(lane, failed[name])
            elif self.accumulator.topics[name].partition_count <= index:
                self._fail(lane, UnknownTopicError(f"Topic {name} was made again, without partition {index}"))
        self.pump()

    def _fail(self, lane: _Lane, error: KafkaliteError, *, opened_by: float = math.inf) -> None:
        def take() -> Batch | None:
            is_late = lane.queue.batches and lane.queue.batches[0].opened_at <= opened_by
            return self.accumulator.take(lane.queue, math.inf) if is_late else None

        lane.pipeline.give_up(opened_by, error, take)
        self._settle(lane)

    def _fail_all(self, error: KafkaliteError) -> None:
        self._admit_stirred(time.monotonic())
        for lane in self._busy:
            self._fail(lane, error)

    def _has_room(self, leader: int) -> bool:
        """Whether a request can go to the broker now. Connects if need be."""
        link = self._links[leader]
        if link.connection and link.connection.is_open:
            return len(link.requests) < _MAX_REQUESTS
        if not link.is_connecting and not link.requests:  # those of a broken connection are about to fail
            link.is_connecting = True
            self._spawn(self._connect(leader, link))
        return False

    async def _connect(self, leader: int, link: _Link) -> None:
        try:
            link.connection = await self._router.connection(leader, PRODUCE_LANE)
        except UnavailableError as error:
            for lane in self._busy:
                if self._router.leader(lane.queue.partition) == leader:
                    lane.pipeline.hold_back(error, time.monotonic())
        except KafkaliteError as error:  # such as a password that is no longer good
            self._fail_all(error)
        finally:
            link.is_connecting = False

    def _give_producer_id(self, pipeline: Pipeline) -> bool:
        if self._producer and self._producer.id != pipeline.spent_producer_id:
            pipeline.producer = self._producer
        elif not self._is_fetching_id:
            self._is_fetching_id = True
            self._spawn(self._fetch_producer_id())
        return pipeline.producer is not None

    async def _fetch_producer_id(self) -> None:
        try:
            self._producer = await retry(
                lambda: self._router.ask_any(InitProducerIdRequest()),
                self._settings.delivery_timeout_ms / 1000,
                "asking for a producer id",
            )
        except TimedOutError:
            pass  # the batches that waited for it expire by themselves, and newer ones ask again
        except KafkaliteError as error:
            self._fail_all(error)
        finally:
            self._is_fetching_id = False

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self.pump())
