"""What comes before a connection's first request: TLS's handshake, then SASL's, small and within a time."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from kafkalite.api.errors import AuthenticationError, ErrorCode, KafkaliteError
from kafkalite.api.metadata import Endpoint
from kafkalite.api.request import ListenerRequest, RequestContext
from kafkalite.broker.broker import Broker
from kafkalite.faults.kinds import ReplyLost
from kafkalite.listeners.auth.sasl import Plain, Scram
from kafkalite.listeners.auth.users import REFUSAL_DELAY_S, Users, WrongPassword
from kafkalite.listeners.kafka.connection import KafkaConnection
from kafkalite.listeners.kafka.handlers import answer
from kafkalite.listeners.kafka.handlers.call import Caller
from kafkalite.listeners.kafka.secured.tls import TlsConnection, TlsSocket, server_context
from kafkalite.wire.certificates import certificate_principal
from kafkalite.wire.grpc.security import broker_secret
from kafkalite.wire.kafka.codec.api import RequestHeader, read_request_header
from kafkalite.wire.kafka.codec.writer import Buffers
from kafkalite.wire.kafka.messages import cluster as wire
from kafkalite.world.tasks import Tasks

R = TypeVar("R")
_Step = Callable[[bytes], Awaitable[bytes]]  # from a client's SASL token to the broker's
logger = logging.getLogger(__name__)

MAX_FRAME_BYTES = 16 << 10
_MAX_REQUESTS_BEFORE_HANDSHAKE = 4  # a client asks for the versions again if its first try was too new


class _Stranger:
    """A socket that is read for just the bytes that are due, so that the rest are left for its connection."""

    def __init__(self, peer: socket.socket) -> None:
        self.socket = peer

    async def start_tls(self, context: ssl.SSLContext) -> bytes | None:
        """Gives the client's certificate, if one is demanded."""
        secured = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.socket = secured
        await self._when_ready(secured.do_handshake)
        return secured.getpeercert(binary_form=True)

    async def receive(self) -> memoryview:
        size = int.from_bytes(await self._exactly(4))
        if size > MAX_FRAME_BYTES:
            raise AuthenticationError(f"a frame is over the {MAX_FRAME_BYTES} bytes allowed before SASL")
        return memoryview(await self._exactly(size))

    async def send(self, buffers: Buffers) -> None:
        rest = b"".join(buffers)
        while rest:
            rest = rest[await self._when_ready(self.socket.send, rest, is_write=True) :]

    async def see_off(self) -> None:
        """To close with bytes unread resets the connection, and the client might never read the reason."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)  # it leaves TLS too
            async with asyncio.timeout(1):
                for _ in range(8):
                    if not await self._when_ready(self.socket.recv, MAX_FRAME_BYTES):
                        break

    async def _exactly(self, size: int) -> bytearray:
        received = bytearray()
        while len(received) < size:
            if not (more := await self._when_ready(self.socket.recv, size - len(received))):
                raise ConnectionResetError
            received += more
        return received

    async def _when_ready(self, attempt: Callable[..., R], *arguments: object, is_write: bool = False) -> R:
        loop, descriptor = asyncio.get_running_loop(), self.socket.fileno()
        while True:
            try:
                return attempt(*arguments)
            except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError) as blocked:
                writes = (
                    is_write if type(blocked) is BlockingIOError else type(blocked) is ssl.SSLWantWriteError
                )
            ready = asyncio.Event()
            (loop.add_writer if writes else loop.add_reader)(descriptor, ready.set)
            try:
                await ready.wait()
            finally:
                (loop.remove_writer if writes else loop.remove_reader)(descriptor)


class Gate:
    """`connections` is the listener's, and takes each one that has passed."""

    def __init__(
        self, broker: Broker, endpoint: Endpoint, tasks: Tasks, connections: set[KafkaConnection]
    ) -> None:
        self._broker = broker
        self._config = broker.config
        self._listener = endpoint.listener
        self._tasks = tasks
        self._connections = connections
        self._context = server_context(broker.config) if endpoint.uses_tls else None
        self._users = Users(broker.config.sasl_users_file) if endpoint.uses_sasl else None
        self._waiting: dict[asyncio.Task[bool], None] = {}  # the oldest first

    def admit(self, peer: socket.socket, address: tuple[str, int], room: int) -> None:
        """When `room` is used up the oldest gives way, so that those who never log in keep nobody out."""
        while len(self._waiting) >= room:
            oldest = next(iter(self._waiting))
            del self._waiting[oldest]
            oldest.cancel()
        stranger = _Stranger(peer)

        def end(task: asyncio.Task[bool]) -> None:  # a task that is cancelled early runs no `finally`
            self._waiting.pop(task, None)
            if task.cancelled() or task.exception() or not task.result():
                stranger.socket.close()

        task = self._tasks.start(self._pass(stranger, address))
        self._waiting[task] = None
        task.add_done_callback(end)

    async def _pass(self, stranger: _Stranger, address: tuple[str, int]) -> bool:
        caller = Caller(self._listener, address[0], 0)
        try:
            async with asyncio.timeout(self._config.connection_authentication_timeout_ms / 1000):
                if self._context and (certificate := await stranger.start_tls(self._context)):
                    caller.principal = certificate_principal(certificate)
                if self._users:
                    await self._log_in(stranger, caller, self._users)
        except (ConnectionError, ssl.SSLEOFError, ReplyLost):
            return False  # such as a check that the port is open
        except (OSError, KafkaliteError) as error:
            logger.warning("Closing the connection from %s:%d: %s", *address, _cause(error))
            await stranger.see_off()
            return False
        peer: Any = stranger.socket
        kind, peer = (TlsConnection, TlsSocket(peer)) if self._context else (KafkaConnection, peer)
        connection = kind(self._broker, self._listener, peer, address, self._connections.discard)
        connection.caller.software, connection.caller.principal = caller.software, caller.principal
        self._connections.add(connection)
        return True

    async def _log_in(self, stranger: _Stranger, caller: Caller, users: Users) -> None:
        name, handshake = await self._handshake(stranger, caller)
        salt_key = broker_secret(self._config.inter_broker_secret_file).encode()
        mechanism = Plain(users) if name == "PLAIN" else Scram(name, users, salt_key)

        async def step(token: bytes) -> bytes:
            reply = await mechanism.step(token)
            caller.principal = f"User:{mechanism.user}"  # a connection that fails a later step is closed
            await self._announce("SaslAuthenticate", caller, handshake)
            return reply

        while not mechanism.is_done:
            await (_step_in_request if handshake.request_api_version else _step_bare)(stranger, step)

    async def _announce(self, api: str, caller: Caller, header: RequestHeader) -> None:
        await self._broker.handle(RequestContext(caller.identity(header.client_id)), ListenerRequest(api))

    async def _handshake(self, stranger: _Stranger, caller: Caller) -> tuple[str, RequestHeader]:
        """The mechanism, and the header of the request that chose it."""
        for _ in range(_MAX_REQUESTS_BEFORE_HANDSHAKE):
            header, body = read_request_header(await stranger.receive())
            key, version, id = header.request_api_key, header.request_api_version, header.correlation_id
            if key == wire.API_VERSIONS.key:
                await stranger.send(await answer(self._broker, caller, header, body))
                continue
            if key != wire.SASL_HANDSHAKE.key:
                break
            name = wire.SASL_HANDSHAKE.read_request(version, body).mechanism
            offered = list(self._config.sasl_enabled_mechanisms)
            try:
                await self._announce("SaslHandshake", caller, header)
                if name not in offered:
                    raise AuthenticationError(
                        f"it asks for a mechanism other than {', '.join(offered)}",
                        ErrorCode.UNSUPPORTED_SASL_MECHANISM,
                    )
            except KafkaliteError as error:
                refusal = wire.SaslHandshakeResponse(error_code=error.code, mechanisms=offered)
                await stranger.send(wire.SASL_HANDSHAKE.write_response(version, id, refusal))
                raise
            response = wire.SaslHandshakeResponse(mechanisms=offered)
            await stranger.send(wire.SASL_HANDSHAKE.write_response(version, id, response))
            return name, header
        raise AuthenticationError("it did not begin with a SASL handshake")


async def _step_in_request(stranger: _Stranger, step: _Step) -> None:
    api = wire.SASL_AUTHENTICATE
    header, body = read_request_header(await stranger.receive())
    if header.request_api_key != api.key:
        raise AuthenticationError("it did not finish its SASL exchange")
    version, id = header.request_api_version, header.correlation_id
    try:
        token = await step(bytes(api.read_request(version, body).auth_bytes))
    except KafkaliteError as error:
        await asyncio.sleep(REFUSAL_DELAY_S)
        refusal = wire.SaslAuthenticateResponse(error_code=error.code, error_message=str(error))
        await stranger.send(api.write_response(version, id, refusal))
        raise
    await stranger.send(api.write_response(version, id, wire.SaslAuthenticateResponse(auth_bytes=token)))


async def _step_bare(stranger: _Stranger, step: _Step) -> None:
    """After a handshake of version 0 a frame is just a token, and a refusal is just a close."""
    try:
        token = await step(bytes(await stranger.receive()))
    except AuthenticationError:
        await asyncio.sleep(REFUSAL_DELAY_S)
        raise
    await stranger.send([len(token).to_bytes(4), token])


def _cause(error: Exception) -> str:
    match error:
        case WrongPassword():
            return error.detail
        case TimeoutError():
            return "it did not authenticate within connection.authentication.timeout.ms"
        case ssl.SSLError():
            return f"TLS failed: {error}"
    return str(error)
