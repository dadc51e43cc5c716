"""The gRPC listener. Its messages are the broker's own values, so it only carries them."""

import asyncio
import dataclasses
import functools
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from kafkalite.api.errors import InvalidRequestError, KafkaliteError, UnavailableError
from kafkalite.api.metadata import Endpoint, Hello
from kafkalite.api.request import ANONYMOUS, BROKER_PRINCIPAL, FROM_PEER, RequestContext
from kafkalite.broker.broker import Broker
from kafkalite.config.broker_config import INT32
from kafkalite.gateway.entry import Gateway
from kafkalite.listeners.auth.identity import GrpcCaller, caller_of
from kafkalite.listeners.grpc.places import Places
from kafkalite.listeners.grpc.replication_streams import serve_replicate, serve_report
from kafkalite.listeners.grpc.stream_server import DroppedError, StreamServer
from kafkalite.wire.grpc.stream import (
    CLIENT_EXCHANGE,
    OPTIONS,
    PEER_CONTROL,
    PEER_REPLICATE,
    PEER_REPORT,
    Stream,
)
from kafkalite.world.tasks import Tasks

logger = logging.getLogger(__name__)

_Converse = Callable[[Stream, GrpcCaller], Awaitable[None]]

_SERVER_OPTIONS = [
    *OPTIONS,
    ("grpc.so_reuseport", 0),  # or two brokers would share a port in silence
    ("grpc.max_concurrent_streams", 1024),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.http2.max_ping_strikes", 0),
    # A client's process may stand still for a while, in a debugger or a long pause, without being dropped.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.ping_timeout_ms", 60_000),
]


class GrpcListener:
    """One gRPC endpoint, which serves native clients, other brokers and the gateway."""

    def __init__(self, broker: Broker, endpoint: Endpoint) -> None:
        self._broker = broker
        self._endpoint = endpoint
        self._conversations: set[asyncio.Future[None]] = set()
        self._is_stopping = False
        self.gateway = Gateway(broker, lambda call: self._caller_of(call).identity)
        config, options = broker.config, dict(_SERVER_OPTIONS)
        self._guard = None
        self._tasks = Tasks()
        self._places = Places(broker, endpoint.listener, self.gateway)
        broker.connections[endpoint.listener] = self._places.streams
        limit = self._places.limit
        # Sockets have room to spare: for other brokers, and so that a client can be told why it is refused.
        options["grpc.max_allowed_incoming_connections"] = min(limit + max(32, limit // 8), INT32)
        if config.inter_broker_secret_file:  # which every listener that authenticates needs
            from kafkalite.listeners.auth.grpc_guard import Guard

            self._guard = Guard(broker, endpoint, self._tasks)
        # Only a call takes a place, or authenticates, so a socket with none must not stay.
        options["grpc.server_handshake_timeout_ms"] = config.connection_authentication_timeout_ms
        options["grpc.max_connection_idle_ms"] = config.connection_authentication_timeout_ms
        if endpoint.uses_sasl:
            options["grpc.max_metadata_size"] = 24 << 10  # room for as long a token as a Kafka listener takes
        self._server = grpc.aio.server(
            options=list(options.items()), interceptors=[self._guard] if self._guard else []
        )

    async def start(self) -> None:
        broker = self._broker
        methods: dict[str, _Converse] = {CLIENT_EXCHANGE: self._answer_client}
        if self._endpoint.listener == broker.config.inter_broker_listener_name:
            methods[PEER_CONTROL] = self._answer_peer
            methods[PEER_REPLICATE] = lambda stream, _: serve_replicate(broker, stream)
            methods[PEER_REPORT] = lambda stream, _: serve_report(broker, stream)
        for path, converse in methods.items():
            _, service, method = path.split("/")
            handler: Any = grpc.stream_stream_rpc_method_handler(
                self._serving(converse, path == CLIENT_EXCHANGE)
            )
            self._server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(service, {method: handler})]
            )
        self._server.add_generic_rpc_handlers([self._places])
        if self._endpoint.uses_tls:
            from kafkalite.listeners.auth.grpc_guard import server_credentials

            self._server.add_secure_port(self._endpoint.address, server_credentials(broker.config))
        else:
            self._server.add_insecure_port(self._endpoint.address)
        await self._server.start()

    async def stop(self) -> None:
        """Streams are ended first: if gRPC cancelled them, each client's library would complain."""
        await self.gateway.stop()
        for conversation in self._conversations:
            conversation.cancel()
        self._is_stopping = True
        self._tasks.cancel()
        await self._server.stop(grace=1)

    def _caller_of(self, call: Any) -> GrpcCaller:
        if self._guard:
            principal = self._guard.principal_of(call)
            caller = caller_of(call, principal, is_broker=principal == BROKER_PRINCIPAL)
            return caller._replace(renew=functools.partial(self._guard.renew, call))
        # With no secret nobody is authenticated, and whoever reaches the brokers' listener passes for one.
        is_for_brokers = self._endpoint.listener == self._broker.config.inter_broker_listener_name
        return caller_of(call, ANONYMOUS, is_broker=is_for_brokers)

    def _answer_client(self, stream: Stream, caller: GrpcCaller) -> Awaitable[None]:
        context = RequestContext(caller.identity)
        return StreamServer(self._broker, stream, context, caller.gateway_id, caller.renew).run()

    def _answer_peer(self, stream: Stream, _: GrpcCaller) -> Awaitable[None]:
        return StreamServer(self._broker, stream, FROM_PEER).run()

    def _serving(self, converse: _Converse, is_client: bool) -> Any:
        hello = Hello(
            self._broker.config.broker_id, self._broker.lifecycle.incarnation, self._endpoint.listener
        )

        async def serve(_: object, context: Any) -> None:
            if self._is_stopping:
                return
            try:
                caller = self._caller_of(context)
            except KafkaliteError as error:
                logger.warning("Refusing a call from %s: %s", context.peer(), error)
                await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error))
            stream = Stream(context, context.peer(), takes_requests=is_client)
            if is_client:
                await self._places.refuse_if_full(context)
                self._places.streams.add(stream)
            lifetime_ms = self._guard.lifetime_ms(context) if self._guard else None
            principal = caller.identity.principal
            stream.send(0, dataclasses.replace(hello, principal=principal, session_lifetime_ms=lifetime_ms))
            conversation = asyncio.ensure_future(converse(stream, caller))
            self._conversations.add(conversation)
            try:
                with stream.sending():
                    await conversation
            except InvalidRequestError as error:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
            except DroppedError as error:
                await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
            except UnavailableError:
                pass  # the other end has gone
            except asyncio.CancelledError:
                if not self._is_stopping:
                    raise
            finally:
                self._conversations.discard(conversation)
                self._places.streams.discard(stream)

        return serve
