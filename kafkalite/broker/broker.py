"""One broker, behind its listeners: it takes a request as a value, and knows who answers it."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sized
from time import perf_counter
from typing import Any, TypeVar

from kafkalite.access.authorizer import Authorizer
from kafkalite.access.client_quotas import ClientQuotas
from kafkalite.access.enforcement import serve_allowed
from kafkalite.access.replication_throttle import ReplicationThrottle
from kafkalite.api import data
from kafkalite.api.control import ClusterUpdate, EnvelopeRequest, HandOverRequest, Topic, UpdateTaken
from kafkalite.api.errors import (
    ErrorCode,
    InvalidRequestError,
    KafkaliteError,
    TimedOutError,
    UnavailableError,
    error_for,
)
from kafkalite.api.ids import Records
from kafkalite.api.replication import ReplicaHello, ReplicaReply
from kafkalite.api.request import (
    FROM_PEER,
    ApiCall,
    ListenerRequest,
    Origin,
    Request,
    RequestContext,
    Turns,
)
from kafkalite.broker.client_budget import ClientBudget
from kafkalite.broker.fetch_requests import Reads
from kafkalite.broker.isr_reporter import report_forever
from kafkalite.broker.lifecycle import Lifecycle
from kafkalite.broker.metadata_requests import MetadataRequests
from kafkalite.broker.produce_requests import Writes
from kafkalite.broker.producer_ids import ProducerIds
from kafkalite.broker.request_table import Handler, Row, row_for
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.coordinator.groups.coordinator import GroupCoordinator
from kafkalite.coordinator.transactions.coordinator import TransactionCoordinator
from kafkalite.coordinator.transactions.participant import Participant
from kafkalite.faults.armed import Faults
from kafkalite.faults.requests import RequestFaults
from kafkalite.log.directory import LogDirectory
from kafkalite.log.log import LogSlice
from kafkalite.metadata.cluster_memory import ClusterMemory
from kafkalite.metadata.metadata_cache import MetadataCache
from kafkalite.replication.local_replicas import LocalReplicas
from kafkalite.replication.log_maintenance import LogMaintenance
from kafkalite.replication.replica_sender import ReplicaSender
from kafkalite.replication.scrubber import Scrubber
from kafkalite.wire.grpc.frames import encode_call, split_frame
from kafkalite.wire.grpc.retry import retry
from kafkalite.world.tasks import Tasks
from kafkalite.world.world import World

R = TypeVar("R")
logger = logging.getLogger(__name__)

_HAND_OVER_TIMEOUT_S = 8
_START_PATIENCE_S = 1
_SMALL_FETCH_BYTES = 64 << 10


class Broker:
    """The subsystems of one broker, and the one door to them: `handle`, which follows the request table."""

    def __init__(
        self, config: BrokerConfig, world: World, directory: LogDirectory, faults: Faults | None = None
    ) -> None:
        self.world = world
        self.faults = faults or Faults()
        self.metadata_cache = MetadataCache(config, world)
        self.authorizer = Authorizer(config, self.metadata_cache.entities, world.steady_ms)
        self.quotas = ClientQuotas(self.metadata_cache.entities, world.steady_ms)
        self._replication_throttle = ReplicationThrottle(self.metadata_cache, world.steady_ms)
        self.ready = asyncio.Event()  # the controller has given it its roles
        self._tasks = Tasks()
        self.replicas = LocalReplicas(config, world, directory, self.metadata_cache, self._tasks, self.faults)
        self.counters = self.replicas.counters
        self.client_budget = ClientBudget(config)
        self.connections: dict[str, Sized] = {}  # each listener keeps its clients' here
        self._memory = ClusterMemory(directory.path, directory.disk, sync=config.log_flush_before_ack)
        self.lifecycle = Lifecycle(
            config, world, directory, self._memory, self._tasks, self.faults, self.replicas.drop_roles
        )
        self.reads = Reads(self.replicas, self.metadata_cache)
        self.log_maintenance = LogMaintenance(directory, self.replicas)
        self.scrubber = Scrubber(self.replicas)
        self.producer_ids = ProducerIds(config.broker_id, world, self.lifecycle, self._memory)
        self.transactions = TransactionCoordinator(
            config, self.metadata_cache, self.replicas, self.producer_ids.take, self.ask_broker
        )
        self.participant = Participant(self.replicas, self.ask_broker, self.transactions.coordinator_of)
        self.groups = GroupCoordinator(config, self.metadata_cache, self.replicas, self.participant)
        self.writes = Writes(self.replicas, self.participant, self._tasks)
        self.metadata_requests = MetadataRequests(self.metadata_cache, self.replicas)
        self._request_faults = RequestFaults(self.faults, self.metadata_cache.topics, self.writes.on_refusal)

    @property
    def config(self) -> BrokerConfig:
        """The settings in force. Read a dynamic one from here each time."""
        return self.metadata_cache.config

    def start(self) -> None:
        """Call it once the listeners are up: a registered broker whose port refuses is taken for dead."""
        self._tasks.start(self.lifecycle.run())
        self._tasks.start(self._memory.retry_forever())

    async def stop(self, *, hand_over: bool) -> None:
        if hand_over and self.config.controlled_shutdown_enable and not self.lifecycle.is_ahead:
            try:
                await retry(
                    self._hand_over, _HAND_OVER_TIMEOUT_S, "handing over leaderships", self.world.backoff_s
                )
            except TimedOutError as error:
                logger.warning("%s", error)
        self._tasks.cancel()
        self.replicas.drop_roles()
        if self.ready.is_set():
            await self.log_maintenance.save_high_watermarks()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.lifecycle.session.close(), 1)

    async def handle(self, context: RequestContext, request: Request[R], handler: Handler | None = None) -> R:
        """Answers any request. Those that start in order take effect in order.

        A listener that has its own way to do the work gives a `handler`, in place of the table's.
        """
        row = row_for(context.origin, request)
        handler = handler or row.handler
        answer: R
        if context.call:
            answer = await self._serve_client(context, context.call, row, request, handler)
        elif context.origin is Origin.CLIENT:
            context = RequestContext(context.identity, Origin.CLIENT, call := ApiCall(row.api), context.turns)
            answer = await self.answering(context, self._serve_client(context, call, row, request, handler))
        elif context.origin is Origin.LOCAL:
            answer = await handler(self, context, request)
        else:
            await self.faults.passing(row.request)
            if context.origin is Origin.FORWARDED and self.authorizer.is_on:
                # The first broker may be behind, and does not check a topic that it creates in passing.
                handler = self._guarded(row, handler, self.lifecycle.elected().store.topics)
            answer = await handler(self, context, request)
            await self.faults.passing(row.request, is_done=True)
        return answer

    def _guarded(self, row: Row, handler: Handler, topics: Mapping[str, Topic]) -> Handler:
        """The same handler, behind the ACLs."""
        return lambda _, context, request: serve_allowed(
            self.authorizer, context.identity, row, topics, functools.partial(handler, self, context), request
        )

    def _charged(self, handler: Handler, turns: Turns) -> Handler:
        """The same handler, with its bytes charged to the caller's quotas."""
        return lambda _, context, request: self.quotas.serve_charged(
            turns, context.identity, functools.partial(handler, self, context), request
        )

    async def answering(self, context: RequestContext, work: Awaitable[R]) -> R:
        """Spans one request on the wire, however many the `work` handles: it is timed and replied to once."""
        who, _, call, turns = context
        assert call
        if self.quotas.is_on and turns is not None:
            work = self.quotas.timed(turns, who, work)
        start_s = perf_counter()
        try:
            answer = await work
            if self.faults.armed:
                await self._request_faults.before_reply(call, who)
        finally:
            self.counters.requests[call.api].add(perf_counter() - start_s)
        return answer

    def fetch(
        self,
        context: RequestContext,
        request: data.FetchRequest,
        load: Callable[[LogSlice], Records] = LogSlice.read,
        await_room: Callable[[], Awaitable[bool]] | None = None,
        hurried: asyncio.Future[None] | None = None,
    ) -> Awaitable[data.FetchResponse]:
        """For a listener that has its own way, or its own time, to take the records from a file."""
        if self.client_budget.is_spent:
            request = dataclasses.replace(request, max_bytes=min(request.max_bytes, _SMALL_FETCH_BYTES))
        return self.handle(
            context, request, lambda _, __, asked: self.reads.fetch(asked, load, await_room, hurried)
        )

    async def forward(self, context: RequestContext, request: Request[R]) -> R:
        """One attempt to have the controller answer a client's request, as that client's."""
        envelope = EnvelopeRequest(context.identity, encode_call(0, request).call)
        answer: R = await self.lifecycle.ask_controller(envelope)
        return answer

    async def open_envelope(self, envelope: EnvelopeRequest) -> Any:
        match split_frame(envelope.request):
            case [(_, request)]:
                return await self.handle(RequestContext(envelope.identity, Origin.FORWARDED), request)
        raise InvalidRequestError("An envelope must hold one request")

    async def await_failover(self) -> None:
        """Waits, for a moment at most, while the metadata cache still shows a broker that has just been lost.

        A stock client asks where to go the instant that its broker dies. If it is sent back to the dead
        one, it backs off for much longer than the failover takes.
        """
        if self.config.strict_answers_enable:
            return
        while any(map(self.lifecycle.is_just_lost, self.metadata_cache.brokers.values())):
            await asyncio.sleep(0.005)

    @contextlib.contextmanager
    def sending_to(
        self, follower: ReplicaHello, send: Callable[[ReplicaReply], None]
    ) -> Iterator[ReplicaSender]:
        sender = ReplicaSender(follower, self.replicas.partitions, self._replication_throttle, send)
        self.replicas.senders[sender] = None
        try:
            yield sender
        finally:
            del self.replicas.senders[sender]
            sender.close()

    async def _serve_client(
        self, context: RequestContext, call: ApiCall, row: Row, request: Any, handler: Handler
    ) -> Any:
        if not self.ready.is_set() and row.request is not ListenerRequest:
            await self._await_start()
        faults, who = self.faults, context.identity
        if self.authorizer.is_on:
            handler = self._guarded(row, handler, self.metadata_cache.topics)
        if self.quotas.is_on and context.turns is not None:
            handler = self._charged(handler, context.turns)
        try:
            if faults.armed:
                await faults.passing(row.request)
                serve = functools.partial(handler, self, context)
                answer = await self._request_faults.serve(call, who, row, request, serve)
            else:
                answer = await handler(self, context, request)
                if faults.armed:  # since the request came
                    subjects = row.subjects(request, self.metadata_cache.topics)
                    answer = self._request_faults.on_served(call, who, subjects, answer)
            if faults.armed:
                await faults.passing(row.request, is_done=True)
        except KafkaliteError as error:
            self.counters.errors[call.api, error.code] += 1
            raise
        return answer

    async def _await_start(self) -> None:
        try:
            await asyncio.wait_for(self.ready.wait(), _START_PATIENCE_S)
        except TimeoutError:
            raise UnavailableError(
                f"Broker {self.config.broker_id} has yet to hear from a controller"
            ) from None

    def ask_broker(self, broker_id: int, request: Request[R]) -> Awaitable[R]:
        is_me = broker_id == self.config.broker_id
        return self.handle(FROM_PEER, request) if is_me else self.lifecycle.peers.ask(broker_id, request)

    async def _hand_over(self) -> None:
        if self.replicas.broker_epoch is not None:
            await self.lifecycle.ask_controller(HandOverRequest(self.replicas.broker_epoch))

    def _check_is_mine(self, update: ClusterUpdate) -> None:
        epoch = self.lifecycle.broker_epoch
        is_mine = any(
            broker.id == self.config.broker_id and broker.epoch == epoch for broker in update.brokers
        )
        if (
            not is_mine
            or self._tasks.are_cancelled
            or (self.replicas.broker_epoch != epoch and not update.full)
        ):
            raise error_for(ErrorCode.STALE_BROKER_EPOCH, "The update is for another life of this broker")

    async def take_update(self, update: ClusterUpdate) -> UpdateTaken:
        await self.lifecycle.settled()
        self._check_is_mine(update)
        await self._memory.remember(update)
        self._check_is_mine(update)
        gone = self.metadata_cache.apply(update)
        self._replication_throttle.on_update()
        self.replicas.broker_epoch = self.lifecycle.broker_epoch
        self.replicas.apply(update, gone)
        if gone:
            self.groups.on_topics_gone()
        await self.replicas.take_roles()
        if not self.ready.is_set():
            self._tasks.start(report_forever(self.replicas, self.lifecycle))
            self._tasks.start(self.producer_ids.reserve_forever())
            self.log_maintenance.start(self._tasks)
            self._tasks.start(self.scrubber.scrub_forever())
            wait_ms = self.config.clock_jump_wait_ms
            self._tasks.start(
                self.replicas.clock.settle_jumps(wait_ms, self.metadata_cache.broker_epochs, self.ask_broker)
            )
            self.ready.set()
        return UpdateTaken(tuple(sorted(self.replicas.undeleted_topic_ids)))
