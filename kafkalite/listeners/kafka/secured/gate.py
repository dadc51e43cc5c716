"""What comes before a connection's first request: TLS's handshake, then SASL's, small and within a time."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import Callable
from typing import Any, TypeVar

from kafkalite.api.errors import AuthenticationError, KafkaliteError
from kafkalite.api.metadata import Endpoint
from kafkalite.broker.broker import Broker
from kafkalite.faults.kinds import ReplyLost
from kafkalite.listeners.auth.logins import Login, Logins
from kafkalite.listeners.auth.users import cause_for_log
from kafkalite.listeners.kafka.connection import KafkaConnection
from kafkalite.listeners.kafka.handlers import answer
from kafkalite.listeners.kafka.handlers.call import Caller
from kafkalite.listeners.kafka.secured.session import MAX_FRAME_BYTES, KafkaSession, Refused, SaslExchange
from kafkalite.listeners.kafka.secured.tls import TlsConnection, TlsSocket, server_context
from kafkalite.wire.certificates import certificate_principal
from kafkalite.wire.kafka.codec.api import RequestHeader, read_request_header
from kafkalite.wire.kafka.codec.writer import Buffers
from kafkalite.wire.kafka.messages import cluster as wire
from kafkalite.world.tasks import Tasks

R = TypeVar("R")
logger = logging.getLogger(__name__)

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
        entities = broker.metadata_cache.entities
        self._logins = Logins(broker.config, entities, tasks) if endpoint.uses_sasl else None
        self._sessions: dict[KafkaConnection, KafkaSession] = {}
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
        logins = self._logins
        try:
            async with asyncio.timeout(self._config.connection_authentication_timeout_ms / 1000):
                if self._context and (certificate := await stranger.start_tls(self._context)):
                    caller.principal = certificate_principal(certificate)
                if logins:
                    login, mechanism_name = await self._log_in(stranger, caller, logins)
                    logins.check_holds(login)
        except (ConnectionError, ssl.SSLEOFError, ReplyLost):
            return False  # such as a check that the port is open
        except (OSError, KafkaliteError, Refused) as error:
            logger.warning("Closing the connection from %s:%d: %s", *address, _cause(error))
            await stranger.see_off()
            return False
        peer: Any = stranger.socket
        kind, peer = (TlsConnection, TlsSocket(peer)) if self._context else (KafkaConnection, peer)
        connection = kind(self._broker, self._listener, peer, address, self._forget)
        connection.caller.software, connection.caller.principal = caller.software, caller.principal
        self._connections.add(connection)
        if logins:
            self._sessions[connection] = KafkaSession(self._broker, logins, connection, login, mechanism_name)
        return True

    def _forget(self, connection: KafkaConnection) -> None:
        self._connections.discard(connection)
        if session := self._sessions.pop(connection, None):
            session.close()

    async def _log_in(self, stranger: _Stranger, caller: Caller, logins: Logins) -> tuple[Login, str]:
        """Gives the name of the mechanism too."""
        exchange = SaslExchange(self._broker, logins, caller)
        header, body = await self._await_handshake(stranger, caller)
        offered = list(self._config.sasl_enabled_mechanisms)
        try:
            await stranger.send(await exchange.handshake(header, body, offered))
            while exchange.login is None:
                frame = await stranger.receive()
                if header.request_api_version:
                    await stranger.send(await exchange.authenticate(*read_request_header(frame)))
                else:  # after a handshake of version 0 a frame is just a token, and a refusal is just a close
                    token = await exchange.step(bytes(frame))
                    await stranger.send([len(token).to_bytes(4), token])
        except Refused as refused:
            await stranger.send(refused.reply)
            raise
        return exchange.login, exchange.mechanism_name

    async def _await_handshake(self, stranger: _Stranger, caller: Caller) -> tuple[RequestHeader, memoryview]:
        for _ in range(_MAX_REQUESTS_BEFORE_HANDSHAKE):
            header, body = read_request_header(await stranger.receive())
            if header.request_api_key == wire.SASL_HANDSHAKE.key:
                return header, body
            if header.request_api_key != wire.API_VERSIONS.key:
                break
            await stranger.send(await answer(self._broker, caller, header, body))
        raise AuthenticationError("it did not begin with a SASL handshake")


def _cause(error: Exception) -> str:
    match error:
        case TimeoutError():
            return "it did not authenticate within connection.authentication.timeout.ms"
        case ssl.SSLError():
            return f"TLS failed: {error}"
    return cause_for_log(error)
