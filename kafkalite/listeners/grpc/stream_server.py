"""Answers the requests that arrive on one gRPC stream, and holds back a client that sends too many."""

import asyncio
import itertools
import logging
from typing import Any

from kafkalite.access.client_quotas import RECHECK_MS
from kafkalite.api.data import FetchRequest, ProduceRequest
from kafkalite.api.errors import ErrorCode, KafkaliteError, UnavailableError
from kafkalite.api.quotas import Throttled
from kafkalite.api.request import Origin, RequestContext
from kafkalite.api.users import ReauthenticateRequest
from kafkalite.broker.broker import Broker
from kafkalite.broker.client_budget import Account, Stall
from kafkalite.faults.kinds import ReplyLost
from kafkalite.listeners.auth.identity import Renew
from kafkalite.wire.grpc.connection import HANDSHAKE_TIMEOUT_S
from kafkalite.wire.grpc.stream import MAX_UNSENT_BYTES, Stream
from kafkalite.world.tasks import Tasks

logger = logging.getLogger(__name__)

# Past either, a stream is not read until it has been answered, which holds its client back.
_MAX_IN_FLIGHT = 1024
_MAX_IN_FLIGHT_BYTES = 64 << 20
_SMALL_BYTES = 64 << 10  # a stream that holds less is read even while the clients' budget is spent
# Of one frame, or others would wait for thousands of small requests with large answers.
_REQUESTS_PER_TURN = 16
_CHARGED_APIS: dict[type, str] = {ProduceRequest: "Produce", FetchRequest: "Fetch"}


class DroppedError(Exception):
    """The stream is ended because its client has stalled or is idle."""


class StreamServer:
    """Requests start in the order in which they arrive, and are answered as they finish."""

    def __init__(
        self,
        broker: Broker,
        stream: Stream,
        context: RequestContext,
        gateway_id: int | None = None,
        renew: Renew | None = None,
    ) -> None:
        """`gateway_id` is the broker at the other end, if that is a gateway, which a cut link keeps out."""
        self._broker, self._stream = broker, stream
        self._context = context._replace(turns={}) if context.origin is Origin.CLIENT else context
        self._peer_id = None if gateway_id == broker.config.broker_id else gateway_id
        self._renew = renew
        self._tasks = Tasks()
        self._has_room = asyncio.Event()
        self._in_flight = self._in_flight_bytes = 0
        self._account: Account | None = None  # while a client's stream is served; brokers have no budget
        self._dropped_for: str | None = None

    async def run(self) -> None:
        task = asyncio.current_task()
        assert task

        def drop(cause: str) -> None:
            level = logging.DEBUG if self._stall() is Stall.IDLE else logging.WARNING
            logger.log(level, "Ending the stream from %s: %s", self._stream.peer, cause)
            self._dropped_for = cause
            self._close_account()
            task.cancel()

        if self._context.origin is Origin.CLIENT:
            self._account = self._broker.client_budget.open(self._stall, drop)
            self._stream.on_sent = self._on_progress
        try:
            await self._read_forever()
        except asyncio.CancelledError:
            if self._dropped_for:
                raise DroppedError(f"The broker ended the stream: {self._dropped_for}") from None
            raise
        finally:
            self._close_account()
            # Each task takes its first step before this runs, so a write just before a close is stored.
            asyncio.get_running_loop().call_soon(self._tasks.cancel)

    async def _read_forever(self) -> None:
        stream = self._stream
        while True:
            started = itertools.count(1)
            for call_id, request in await stream.receive():
                if type(request) is not ProduceRequest and not next(started) % _REQUESTS_PER_TURN:
                    await asyncio.sleep(0)
                if stream.unsent_bytes > MAX_UNSENT_BYTES:
                    await stream.await_room()
                if self._broker.quotas.is_on:
                    await self._await_turn(request)
                size_bytes = 0
                if type(request) is ProduceRequest:
                    size_bytes = sum([len(batch.records) for batch in request.batches])
                self._in_flight += 1
                self._in_flight_bytes += size_bytes
                self._on_progress()
                self._tasks.start(self._answer(call_id, request, size_bytes))
                while self._is_full():
                    self._has_room.clear()
                    await self._has_room.wait()
            request = None  # it may be all that keeps a large frame in memory

    async def _await_turn(self, request: object) -> None:
        """Waits while a quota holds the request back. The client is told, so that it does not give up."""
        who, _, _, turns = self._context
        api = _CHARGED_APIS.get(type(request), "")
        while turns is not None and (delay_ms := self._broker.quotas.delay_ms(turns, who, api)):
            delay_ms = min(delay_ms, RECHECK_MS)
            self._stream.send(0, Throttled(delay_ms))
            await asyncio.sleep(delay_ms / 1000)

    def _is_full(self) -> bool:
        return (
            self._in_flight >= _MAX_IN_FLIGHT
            or self._in_flight_bytes >= _MAX_IN_FLIGHT_BYTES
            or (self._in_flight_bytes > _SMALL_BYTES and self._broker.client_budget.is_spent)
        )

    async def _answer(self, call_id: int, request: Any, size_bytes: int) -> None:
        broker, stream = self._broker, self._stream
        try:
            if self._peer_id is not None:
                await _cross(broker, self._peer_id)
            if type(request) is FetchRequest:
                # Many may be waiting for the same records, on behalf of a client that does not read.
                body: object = await broker.fetch(self._context, request, await_room=stream.await_room)
            elif type(request) is ReauthenticateRequest and (renew := self._renew):
                body = await broker.handle(self._context, request, lambda *_: renew(request.authorization))
            else:
                body = await broker.handle(self._context, request)
            if self._peer_id is not None:
                await _cross(broker, self._peer_id)
        except KafkaliteError as error:
            body = error
        except ReplyLost as lost:  # what a broken stream gives its client: the outcome is unknown
            body = UnavailableError(str(lost), ErrorCode.NETWORK_EXCEPTION)
        self._in_flight -= 1
        self._in_flight_bytes -= size_bytes
        self._has_room.set()
        if call_id:
            stream.send(call_id, body)
        self._on_progress()

    def _on_progress(self) -> None:
        if account := self._account:
            account.progress += 1
            account.hold(self._in_flight_bytes + self._stream.unsent_bytes)

    def _stall(self) -> Stall | None:
        if self._stream.unsent_bytes:
            return Stall.READING
        return None if self._in_flight else Stall.IDLE

    def _close_account(self) -> None:
        if account := self._account:
            self._account = self._stream.on_sent = None
            account.close()


async def _cross(broker: Broker, peer_id: int) -> None:
    """What meets a cut link is lost, and its sender hears nothing until the cut heals or it would give up."""
    if cut := broker.faults.cut_to(peer_id):
        await asyncio.wait([cut.lifted], timeout=HANDSHAKE_TIMEOUT_S)
        raise UnavailableError(
            f"Broker {broker.config.broker_id} does not answer", ErrorCode.NETWORK_EXCEPTION
        )
