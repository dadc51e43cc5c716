"""The dialling side: a stream to one broker, and requests matched to their answers on it."""

import asyncio
import functools
import itertools
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar

import grpc

from kafkalite.api.errors import (
    AuthenticationError,
    ConfigError,
    ErrorCode,
    KafkaliteError,
    UnavailableError,
    error_for,
)
from kafkalite.api.metadata import Hello
from kafkalite.api.quotas import Throttled
from kafkalite.api.request import Request
from kafkalite.api.users import ReauthenticateRequest
from kafkalite.wire.grpc.forking import start_grpc
from kafkalite.wire.grpc.identity import Metadata
from kafkalite.wire.grpc.stream import CLIENT_EXCHANGE, OPTIONS, Stream

if TYPE_CHECKING:
    from kafkalite.config.broker_config import BrokerConfig
    from kafkalite.wire.grpc.security import Security

R = TypeVar("R")
Dial = Callable[[str, str, "Security | None"], AbstractAsyncContextManager[tuple[Stream, Hello]]]
logger = logging.getLogger(__name__)

HANDSHAKE_TIMEOUT_S = 5.0
_REPORT_INTERVAL_S = 30
_MIN_RENEWAL_PAUSE_S = 0.02
_CHANNEL_OPTIONS = [
    *OPTIONS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    # Each stream has a channel and a socket of its own, so it never sits out gRPC's reconnect back-off.
    ("grpc.use_local_subchannel_pool", 1),
]


def peer_security(config: "BrokerConfig") -> "Security | None":
    """What a broker dials the others with."""
    if not config.inter_broker_listener.uses_tls and not config.inter_broker_secret_file:
        return None
    from kafkalite.wire.grpc.security import BrokerSecurity

    return BrokerSecurity.of(config)


@asynccontextmanager
async def dial(
    address: str, method: str, security: "Security | None" = None, metadata: Metadata = ()
) -> AsyncIterator[tuple[Stream, Hello]]:
    """Opens a stream to a broker.

    A client is told of a refusal. To a broker, a peer that refuses it is one more that is unavailable.
    """
    async with AsyncExitStack() as stack:
        try:
            channel = await stack.enter_async_context(_channel(address, security))
            call: Any = channel.stream_stream(method)(
                metadata=metadata + (security.metadata() if security else ())
            )
            stream = Stream(call, address, sends_requests=method == CLIENT_EXCHANGE)
            hello = await _greeting(stream, security)
        except (AuthenticationError, ConfigError) as error:
            if method == CLIENT_EXCHANGE:
                raise
            _report(str(error), time.monotonic() // _REPORT_INTERVAL_S)
            raise UnavailableError(str(error), ErrorCode.NETWORK_EXCEPTION) from None
        with stream.sending():
            yield stream, hello


def _channel(address: str, security: "Security | None") -> grpc.aio.Channel:
    start_grpc()
    if security and (credentials := security.channel_credentials()):
        return grpc.aio.secure_channel(address, credentials, options=_CHANNEL_OPTIONS)
    return grpc.aio.insecure_channel(address, options=_CHANNEL_OPTIONS)


async def _greeting(stream: Stream, security: "Security | None") -> Hello:
    try:
        async with asyncio.timeout(HANDSHAKE_TIMEOUT_S):
            return await _first_message(stream)
    except TimeoutError:
        raise UnavailableError(f"{stream.peer} does not answer", ErrorCode.NETWORK_EXCEPTION) from None
    except UnavailableError as error:
        if security and security.uses_tls and "Connection refused" not in str(error):
            from kafkalite.wire.grpc.diagnosis import refuse_tls_mismatch

            await refuse_tls_mismatch(stream.peer, security)
        raise


async def _first_message(stream: Stream) -> Hello:
    """gRPC's first read swallows a cancellation that comes just as the call fails, so this raises it."""
    task = asyncio.current_task()
    assert task
    cancellations = task.cancelling()
    try:
        greetings: list[tuple[int, Hello]] = await stream.receive()
    except KafkaliteError:
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError from None
        raise
    return greetings[0][1]


@functools.lru_cache(256)
def _report(refusal: str, interval: float) -> None:
    """Logs a refusal. The cache keeps that to once in an interval."""
    logger.error("Cannot authenticate with another broker: %s", refusal)


class Connection:
    """Good until it breaks, when every request in flight fails with UnavailableError."""

    hello: Hello

    def __init__(
        self, address: str, method: str, security: "Security | None" = None, dial: Dial = dial
    ) -> None:
        self.address = address
        # By `time.monotonic`. A quota has held requests back until then, so their timeouts count from there.
        self.throttled_until_s = -math.inf
        self._security = security
        self._loop = asyncio.get_running_loop()
        self._stream: Stream | None = None
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._failure = (ErrorCode.NETWORK_EXCEPTION, f"The connection to {address} was closed")
        self._settled = asyncio.Event()
        self._task = asyncio.create_task(self._run(dial, method))
        self._task.add_done_callback(self._fail_waiting)

    @property
    def is_open(self) -> bool:
        return self._stream is not None

    @property
    def is_broken(self) -> bool:
        return self._task.done()

    async def opened(self) -> Self:
        await self._settled.wait()
        if self._stream is None:
            raise self._error()
        return self

    async def broken(self) -> None:
        await asyncio.wait([self._task])

    def close(self) -> None:
        self._task.cancel()

    def ask(self, request: Request[R]) -> asyncio.Future[R]:
        """Sends at once, so requests reach the broker in the order of these calls."""
        answer: asyncio.Future[R] = self._loop.create_future()
        if self._stream is None:
            answer.set_exception(self._error())
        else:
            call_id = next(self._ids)
            self._stream.send(call_id, request)
            self._waiting[call_id] = answer
        return answer

    async def tell(self, request: Request[object]) -> None:
        """Asks for no answer, and returns when the request has left."""
        if self._stream is None:
            raise self._error()
        self._stream.send(0, request)
        await self._stream.drained()

    async def _run(self, dial: Dial, method: str) -> None:
        renewing = None
        try:
            async with dial(self.address, method, self._security) as (stream, self.hello):
                self._stream = stream
                if self._security and (lifetime_ms := self.hello.session_lifetime_ms):
                    renewing = asyncio.create_task(self._renew_forever(self._security, lifetime_ms))
                self._settled.set()
                while True:
                    self._deliver(await stream.receive())
        except (UnavailableError, AuthenticationError, ConfigError) as error:
            self._failure = (error.code, str(error))
        except asyncio.CancelledError:
            pass  # the task would keep its traceback, and so the socket, until a cycle is collected
        finally:
            self._stream = None
            if renewing:
                renewing.cancel()

    async def _renew_forever(self, security: "Security", lifetime_ms: int) -> None:
        """Logs in again halfway to the session's end, with the token or password that its file then holds."""
        expires_s = self._loop.time() + lifetime_ms / 1000
        while True:
            await asyncio.sleep(max(_MIN_RENEWAL_PAUSE_S, (expires_s - self._loop.time()) / 2))
            try:
                renewed = await self.ask(ReauthenticateRequest(dict(security.metadata())["authorization"]))
                expires_s = self._loop.time() + (renewed.session_lifetime_ms or 0) / 1000
            except KafkaliteError as error:  # if it lasts the stream ends, and the next dial raises the cause
                logger.debug("Could not log in to %s again: %s", self.address, error)

    def _deliver(self, answers: list[tuple[int, Any]]) -> None:
        for call_id, body in answers:
            if type(body) is Throttled:
                self.throttled_until_s = time.monotonic() + body.duration_ms / 1000
                continue
            answer = self._waiting.pop(call_id)
            if answer.done():  # its caller has given up
                continue
            if isinstance(body, KafkaliteError):
                answer.set_exception(body)
            else:
                answer.set_result(body)

    def _fail_waiting(self, _: object) -> None:
        self._settled.set()
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_exception(self._error())
        self._waiting.clear()

    def _error(self) -> KafkaliteError:
        return error_for(*self._failure)
