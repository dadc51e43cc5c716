"""One broker, behind its listeners: it takes a request as a value, and knows who answers it."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Iterator, Sized
from time import perf_counter
from typing import Any, TypeVar

from kafkalite.broker.cluster_memory import ClusterMemory
from kafkalite.broker.coordinator.groups import GroupCoordinator
from kafkalite.broker.describing import Describing
from kafkalite.broker.feed import Feed
from kafkalite.broker.membership import Membership
from kafkalite.broker.producer_ids import ProducerIds
from kafkalite.broker.reads import Reads
from kafkalite.broker.replicas import Replicas
from kafkalite.broker.reports import report_forever
from kafkalite.broker.request_table import Handler, Row, row_for
from kafkalite.broker.scrubber import Scrubber
from kafkalite.broker.tasks import Tasks
from kafkalite.broker.transactions.coordinator import TransactionCoordinator
from kafkalite.broker.transactions.participant import Participant
from kafkalite.broker.upkeep import Upkeep
from kafkalite.broker.view import View
from kafkalite.broker.world import World
from kafkalite.broker.writes import Writes
from kafkalite.faults.armed import Faults
from kafkalite.faults.requests import RequestFaults
from kafkalite.log.directory import LogDirectory
from kafkalite.log.log import LogSlice
from kafkalite.model import data
from kafkalite.model.broker_config import BrokerConfig
from kafkalite.model.control import ClusterUpdate, EnvelopeRequest, HandOverRequest
from kafkalite.model.errors import (
    ErrorCode,
    InvalidRequestError,
    KafkaliteError,
    TimedOutError,
    UnavailableError,
    error_for,
)
from kafkalite.model.ids import Records
from kafkalite.model.replication import ReplicaHello, ReplicaReply
from kafkalite.model.request import (
    FROM_PEER,
    ApiCall,
    Done,
    Identity,
    ListenerRequest,
    Origin,
    Request,
    RequestContext,
)
from kafkalite.rpc.frames import encode_call, split_frame
from kafkalite.rpc.retry import retry

R = TypeVar("R")
logger = logging.getLogger(__name__)

_HAND_OVER_TIMEOUT_S = 8
_START_PATIENCE_S = 1


class Broker:
    """The subsystems of one broker, and the one door to them: `handle`, which follows the request table."""

    def __init__(
        self, config: BrokerConfig, world: World, directory: LogDirectory, faults: Faults | None = None
    ) -> None:
        self.world = world
        self.config = config
        self.faults = faults or Faults()
        self.view = View(config.topic_defaults, world)
        self.ready = asyncio.Event()  # the controller has given it its roles
        self._tasks = Tasks()
        self.replicas = Replicas(config, world, directory, self.view, self._tasks, self.faults)
        self.counters = self.replicas.counters
        self.connections: dict[str, Sized] = {}  # each listener keeps its clients' here
        self._memory = ClusterMemory(directory.path, directory.disk, sync=config.log_flush_before_ack)
        self.membership = Membership(
            config, world, directory, self._memory, self._tasks, self.faults, self.replicas.drop_roles
        )
        self.reads = Reads(self.replicas)
        self.upkeep = Upkeep(config, directory, self.replicas)
        self.scrubber = Scrubber(config, self.replicas)
        self.producer_ids = ProducerIds(config.broker_id, world, self.membership, self._memory)
        self.transactions = TransactionCoordinator(
            config, self.view, self.replicas, self.producer_ids, self.ask_broker
        )
        self.participant = Participant(self.replicas, self.ask_broker, self.transactions.coordinator_of)
        self.groups = GroupCoordinator(config, self.view, self.replicas, self.participant)
        self.writes = Writes(self.replicas, self.participant, self._tasks)
        self.describing = Describing(config, self.view, self.replicas)
        self._request_faults = RequestFaults(self.faults, self.view.topics, self.writes.on_refusal)

    def start(self) -> None:
        """Call it once the listeners are up: a registered broker whose port refuses is taken for dead."""
        self._tasks.start(self.membership.run())
        self._tasks.start(self._memory.retry_forever())

    async def stop(self, *, hand_over: bool) -> None:
        if hand_over and self.config.controlled_shutdown_enable and not self.membership.is_ahead:
            try:
                await retry(
                    self._hand_over, _HAND_OVER_TIMEOUT_S, "handing over leaderships", self.world.backoff_s
                )
            except TimedOutError as error:
                logger.warning("%s", error)
        self._tasks.cancel()
        self.replicas.drop_roles()
        if self.ready.is_set():
            await self.upkeep.save_high_watermarks()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.membership.session.close(), 1)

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
            context = RequestContext(context.identity, Origin.CLIENT, call := ApiCall(row.api))
            answer = await self.answering(
                call, context.identity, self._serve_client(context, call, row, request, handler)
            )
        elif context.origin is Origin.LOCAL:
            answer = await handler(self, context, request)
        else:
            await self.faults.passing(row.request)
            answer = await handler(self, context, request)
            await self.faults.passing(row.request, is_done=True)
        return answer

    async def answering(self, call: ApiCall, who: Identity, work: Awaitable[R]) -> R:
        """Spans one request on the wire, however many the `work` handles: it is timed and replied to once."""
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
    ) -> Awaitable[data.FetchResponse]:
        """For a listener that has its own way, or its own time, to take the records from a file."""
        return self.handle(context, request, lambda _, __, asked: self.reads.fetch(asked, load, await_room))

    async def forward(self, context: RequestContext, request: Request[R]) -> R:
        """One attempt to have the controller answer a client's request, as that client's."""
        envelope = EnvelopeRequest(context.identity, encode_call(0, request).call)
        answer: R = await self.membership.ask_controller(envelope)
        return answer

    async def open_envelope(self, envelope: EnvelopeRequest) -> Any:
        match split_frame(envelope.request):
            case [(_, request)]:
                return await self.handle(RequestContext(envelope.identity, Origin.FORWARDED), request)
        raise InvalidRequestError("An envelope must hold one request")

    async def await_failover(self) -> None:
        """Waits, for a moment at most, while the view still shows a broker that has just been lost.

        A stock client asks where to go the instant that its broker dies. If it is sent back to the dead
        one, it backs off for much longer than the failover takes.
        """
        while any(map(self.membership.is_just_lost, self.view.brokers.values())):
            await asyncio.sleep(0.005)

    @contextlib.contextmanager
    def feeding(self, follower: ReplicaHello, send: Callable[[ReplicaReply], None]) -> Iterator[Feed]:
        feed = Feed(follower, self.replicas.partitions, send)
        self.replicas.feeds[feed] = None
        try:
            yield feed
        finally:
            del self.replicas.feeds[feed]
            feed.close()

    async def _serve_client(
        self, context: RequestContext, call: ApiCall, row: Row, request: Any, handler: Handler
    ) -> Any:
        if not self.ready.is_set() and row.request is not ListenerRequest:
            await self._await_start()
        faults, who = self.faults, context.identity
        try:
            if faults.armed:
                await faults.passing(row.request)
                serve = functools.partial(handler, self, context)
                answer = await self._request_faults.serve(call, who, row, request, serve)
            else:
                answer = await handler(self, context, request)
                if faults.armed:  # since the request came
                    subjects = row.subjects(request, self.view.topics)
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
        return self.handle(FROM_PEER, request) if is_me else self.membership.peers.ask(broker_id, request)

    async def _hand_over(self) -> None:
        if self.replicas.broker_epoch is not None:
            await self.membership.ask_controller(HandOverRequest(self.replicas.broker_epoch))

    def _check_is_mine(self, update: ClusterUpdate) -> None:
        epoch = self.membership.broker_epoch
        is_mine = any(
            broker.id == self.config.broker_id and broker.epoch == epoch for broker in update.brokers
        )
        if (
            not is_mine
            or self._tasks.are_cancelled
            or (self.replicas.broker_epoch != epoch and not update.full)
        ):
            raise error_for(ErrorCode.STALE_BROKER_EPOCH, "The update is for another life of this broker")

    async def take_update(self, update: ClusterUpdate) -> Done:
        await self.membership.settled()
        self._check_is_mine(update)
        await self._memory.remember(update)
        self._check_is_mine(update)
        gone = self.view.apply(update)
        self.replicas.broker_epoch = self.membership.broker_epoch
        self.replicas.apply(update, gone)
        if gone:
            self.groups.on_topics_gone()
        if not self.ready.is_set():
            self._tasks.start(report_forever(self.replicas, self.membership))
            self._tasks.start(self.producer_ids.reserve_forever())
            self.upkeep.start(self._tasks)
            self._tasks.start(self.scrubber.scrub_forever())
            wait_ms = self.config.clock_jump_wait_ms
            self._tasks.start(
                self.replicas.clock.settle_jumps(wait_ms, self.view.broker_epochs, self.ask_broker)
            )
            self.ready.set()
        return Done()
