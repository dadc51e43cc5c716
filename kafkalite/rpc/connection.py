"""The dialling side: a stream to one broker, and requests matched to their answers on it."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar

import grpc

from kafkalite.model.broker_config import GRPC, BrokerConfig
from kafkalite.model.errors import ErrorCode, KafkaliteError, UnavailableError
from kafkalite.model.metadata import Hello
from kafkalite.model.request import Request
from kafkalite.rpc.stream import OPTIONS, Stream

if TYPE_CHECKING:
    from kafkalite.rpc.security import Security

R = TypeVar("R")

HANDSHAKE_TIMEOUT_S = 5.0
_CHANNEL_OPTIONS = [
    *OPTIONS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    # Each stream has a channel and a socket of its own, so it never sits out gRPC's reconnect back-off.
    ("grpc.use_local_subchannel_pool", 1),
]


def peer_security(config: BrokerConfig) -> "Security | None":
    """What a broker dials the others with."""
    if config.inter_broker_listener.protocol == GRPC and not config.inter_broker_secret_file:
        return None
    from kafkalite.rpc.security import BrokerSecurity

    return BrokerSecurity.of(config)


@asynccontextmanager
async def dial(
    address: str, method: str, security: "Security | None" = None
) -> AsyncIterator[tuple[Stream, Hello]]:
    credentials, metadata = (security.channel_credentials(), security.metadata()) if security else (None, ())
    async with (
        grpc.aio.secure_channel(address, credentials, options=_CHANNEL_OPTIONS)
        if credentials
        else grpc.aio.insecure_channel(address, options=_CHANNEL_OPTIONS)
    ) as channel:
        stream = Stream(channel.stream_stream(method)(metadata=metadata), address)
        try:
            async with asyncio.timeout(HANDSHAKE_TIMEOUT_S):
                [(_, hello)] = await stream.receive()
        except TimeoutError:
            raise UnavailableError(f"{address} does not answer", ErrorCode.NETWORK_EXCEPTION) from None
        with stream.sending():
            yield stream, hello


class Connection:
    """Good until it breaks, when every request in flight fails with UnavailableError."""

    hello: Hello

    def __init__(self, address: str, method: str, security: "Security | None" = None) -> None:
        self.address = address
        self._security = security
        self._loop = asyncio.get_running_loop()
        self._stream: Stream | None = None
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._failure = f"The connection to {address} was closed"
        self._settled = asyncio.Event()
        self._task = asyncio.create_task(self._run(method))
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

    async def _run(self, method: str) -> None:
        try:
            async with dial(self.address, method, self._security) as (stream, self.hello):
                self._stream = stream
                self._settled.set()
                while True:
                    self._deliver(await stream.receive())
        except UnavailableError as error:
            self._failure = str(error)
        finally:
            self._stream = None

    def _deliver(self, answers: list[tuple[int, Any]]) -> None:
        for call_id, body in answers:
            answer = self._waiting.pop(call_id)
            if answer.cancelled():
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

    def _error(self) -> UnavailableError:
        return UnavailableError(self._failure, ErrorCode.NETWORK_EXCEPTION)
