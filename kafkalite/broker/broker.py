"""One broker, behind its listeners: it takes a request as a value, and knows who answers it."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator, Sized
from time import perf_counter
from typing import Any, TypeVar

from kafkalite.broker.controller import requests
from kafkalite.broker.coordinator.groups import GroupCoordinator
from kafkalite.broker.describing import Describing
from kafkalite.broker.faults import Faults
from kafkalite.broker.feed import Feed
from kafkalite.broker.membership import Membership
from kafkalite.broker.producer_ids import ProducerIds
from kafkalite.broker.reads import Reads
from kafkalite.broker.replicas import Replicas
from kafkalite.broker.reports import report_forever
from kafkalite.broker.request_faults import RequestFaults
from kafkalite.broker.tasks import Tasks
from kafkalite.broker.transactions.coordinator import TransactionCoordinator
from kafkalite.broker.transactions.participant import Participant
from kafkalite.broker.upkeep import Upkeep
from kafkalite.broker.view import View
from kafkalite.broker.world import World
from kafkalite.broker.writes import Writes
from kafkalite.log.directory import LogDirectory
from kafkalite.log.log import LogSlice
from kafkalite.model import admin, data
from kafkalite.model.broker_config import BrokerConfig
from kafkalite.model.control import ClockRequest, ClusterUpdate, HandOverRequest, ReplicaEndsRequest
from kafkalite.model.errors import (
    ErrorCode,
    InvalidRequestError,
    KafkaliteError,
    TimedOutError,
    UnavailableError,
    error_for,
)
from kafkalite.model.ids import Records
from kafkalite.model.metadata import MetadataRequest
from kafkalite.model.replication import ReplicaHello, ReplicaReply
from kafkalite.model.request import Done, Request
from kafkalite.model.transactions import (
    ConfirmTransactionRequest,
    DescribeProducersRequest,
    WriteMarkersRequest,
)
from kafkalite.rpc.retry import retry

R = TypeVar("R")
Handler = Callable[[Any], Awaitable[Any]]
logger = logging.getLogger(__name__)

_HAND_OVER_TIMEOUT_S = 8
_START_PATIENCE_S = 1


class Broker:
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
        self.membership = Membership(
            config, world, directory, self._tasks, self.faults, self.replicas.drop_roles
        )
        self._reads = Reads(self.replicas)
        self.upkeep = Upkeep(config, directory, self.replicas)
        self._producer_ids = ProducerIds(config.broker_id, self.membership.session)
        transactions = TransactionCoordinator(
            config, self.view, self.replicas, self._producer_ids, self.ask_broker
        )
        participant = Participant(self.replicas, self.ask_broker, transactions.coordinator_of)
        self.groups = GroupCoordinator(config, self.view, self.replicas, participant)
        writes = Writes(self.replicas, participant, self._tasks)
        self._request_faults = RequestFaults(self.faults, self.view, writes.on_refusal)
        describing = Describing(config, self.view, self.replicas, self.membership)
        self._for_clients: dict[type, Handler] = {
            data.ProduceRequest: writes.produce,
            data.DeleteRecordsRequest: writes.delete_records,
            data.FetchRequest: self._reads.fetch,
            data.ListOffsetsRequest: self._reads.list_offsets,
            data.EpochEndRequest: self._reads.epoch_ends,
            data.InitProducerIdRequest: self._producer_ids.take,
            MetadataRequest: describing.metadata,
            admin.DescribeConfigRequest: describing.config,
            admin.DescribeLogsRequest: describing.logs,
            DescribeProducersRequest: participant.describe_producers,
            **self.groups.handlers,
            **transactions.handlers,
            **dict.fromkeys(requests.FROM_CLIENTS, self.membership.ask_controller),
        }
        self._for_peers: dict[type, Handler] = {
            ClusterUpdate: self._take_update,
            ConfirmTransactionRequest: transactions.change,
            WriteMarkersRequest: participant.write_markers,
            data.ListOffsetsRequest: self._reads.list_offsets,
            ReplicaEndsRequest: self.replicas.ends,
            ClockRequest: self.replicas.clock.reading,
            **dict.fromkeys(requests.FROM_CLIENTS | requests.FROM_BROKERS, self._serve_as_controller),
        }

    def start(self) -> None:
        """Call it once the listeners are up: a registered broker whose port refuses is taken for dead."""
        self._tasks.start(self.membership.run())

    async def stop(self, *, hand_over: bool) -> None:
        if hand_over and self.config.controlled_shutdown_enable:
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

    async def handle(self, request: Request[R], handler: Handler | None = None) -> R:
        """A client's request. Those that start in order take effect in order.

        Once it is ready, a Produce or a Fetch may run outside any task, where `asyncio.timeout` fails.
        """
        if not self.ready.is_set():
            await self._await_start()
        kind, faults, start_s = type(request), self.faults, perf_counter()
        handler = handler or _handler_of(request, self._for_clients)
        answer: R
        try:
            if faults.armed:
                await faults.passing(kind.__name__)
                answer = await self._request_faults.serve(request, handler)
            else:
                answer = await handler(request)
                if faults.armed:  # since the request came
                    answer = await self._request_faults.reply(request, answer)
            if faults.armed:
                await faults.passing(f"{kind.__name__}.reply")
        except KafkaliteError as error:
            self.counters.errors[kind, error.code] += 1
            raise
        finally:
            self.counters.requests[kind].add(perf_counter() - start_s)
        return answer

    def fetch(
        self,
        request: data.FetchRequest,
        load: Callable[[LogSlice], Records] = LogSlice.read,
        await_room: Callable[[], Awaitable[bool]] | None = None,
    ) -> Awaitable[data.FetchResponse]:
        """For a listener that has its own way, or its own time, to take the records from a file."""
        return self.handle(request, lambda _: self._reads.fetch(request, load, await_room))

    async def await_failover(self) -> None:
        """Waits, for a moment at most, while the view still shows a broker that has just been lost.

        A stock client asks where to go the instant that its broker dies. If it is sent back to the dead
        one, it backs off for much longer than the failover takes.
        """
        while any(map(self.membership.is_just_lost, self.view.brokers.values())):
            await asyncio.sleep(0.005)

    async def handle_launcher(self, request: Request[R]) -> R:
        """A client's request that no fault touches."""
        answer: R = await self._for_clients[type(request)](request)
        return answer

    async def handle_peer(self, request: Request[R]) -> R:
        handler = _handler_of(request, self._for_peers)
        await self.faults.passing(type(request).__name__)
        answer: R = await handler(request)
        await self.faults.passing(f"{type(request).__name__}.reply")
        return answer

    @contextlib.contextmanager
    def feeding(self, follower: ReplicaHello, send: Callable[[ReplicaReply], None]) -> Iterator[Feed]:
        feed = Feed(follower, self.replicas.partitions, send)
        self.replicas.feeds[feed] = None
        try:
            yield feed
        finally:
            del self.replicas.feeds[feed]
            feed.close()

    async def _await_start(self) -> None:
        try:
            await asyncio.wait_for(self.ready.wait(), _START_PATIENCE_S)
        except TimeoutError:
            raise UnavailableError(
                f"Broker {self.config.broker_id} has yet to hear from a controller"
            ) from None

    def ask_broker(self, broker_id: int, request: Request[R]) -> Awaitable[R]:
        is_me = broker_id == self.config.broker_id
        return self.handle_peer(request) if is_me else self.membership.peers.ask(broker_id, request)

    async def _serve_as_controller(self, request: Request[R]) -> R:
        return await requests.serve(self.membership.elected(), request)

    async def _hand_over(self) -> None:
        if self.replicas.broker_epoch is not None:
            await self.membership.ask_controller(HandOverRequest(self.replicas.broker_epoch))

    async def _take_update(self, update: ClusterUpdate) -> Done:
        await self.membership.settled()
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
        gone = self.view.apply(update)
        self.replicas.broker_epoch = epoch
        self.replicas.apply(update, gone)
        if gone:
            self.groups.on_topics_gone()
        if not self.ready.is_set():
            self._tasks.start(report_forever(self.replicas, self.membership))
            self._tasks.start(self._producer_ids.reserve_forever())
            self.upkeep.start(self._tasks)
            wait_ms = self.config.clock_jump_wait_ms
            self._tasks.start(
                self.replicas.clock.settle_jumps(wait_ms, self.view.broker_epochs, self.ask_broker)
            )
            self.ready.set()
        return Done()


def _handler_of(request: Request[Any], handlers: dict[type, Handler]) -> Handler:
    if (handler := handlers.get(type(request))) is None:
        raise InvalidRequestError(f"{type(request).__name__} is not a request that this service takes")
    return handler
