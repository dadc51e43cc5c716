"""Who may call a gRPC listener. A call is checked before it is read, and ends when its login does."""

import asyncio
import base64
import hmac
import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import grpc

from kafkalite.api.errors import AuthenticationError, ErrorCode, KafkaliteError, UnavailableError
from kafkalite.api.metadata import Endpoint
from kafkalite.api.request import ANONYMOUS, BROKER_PRINCIPAL
from kafkalite.api.users import Reauthenticated
from kafkalite.broker.broker import Broker
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.gateway.entry import HEALTH_PREFIX
from kafkalite.listeners.auth.identity import host_of
from kafkalite.listeners.auth.logins import EXPIRED, Login, Logins, Session, refusing_slowly
from kafkalite.listeners.auth.users import cause_for_log
from kafkalite.wire.certificates import certificate_principal
from kafkalite.wire.grpc.security import broker_secret, check_pem_files, read_file
from kafkalite.wire.grpc.stream import PEER_CONTROL
from kafkalite.world.tasks import Tasks

logger = logging.getLogger(__name__)

_PEER_PREFIX = PEER_CONTROL.rpartition("/")[0] + "/"


def server_credentials(config: BrokerConfig) -> grpc.ServerCredentials:
    is_mutual = config.ssl_client_auth == "required"
    check_pem_files(ssl.PROTOCOL_TLS_SERVER, config.ssl_truststore_location, config.ssl_keystore_location)
    key_and_chain = read_file(config.ssl_keystore_location)
    return grpc.ssl_server_credentials(
        [(key_and_chain, key_and_chain)],
        read_file(config.ssl_truststore_location) if is_mutual else None,
        require_client_auth=is_mutual,
    )


class _Authorization(NamedTuple):
    """A call's `authorization` metadata."""

    scheme: str  # in lower case
    proof: str

    @classmethod
    def of(cls, text: str) -> "_Authorization":
        scheme, _, proof = text.partition(" ")
        return cls(scheme.lower(), proof.strip())

    def decoded(self) -> bytes:
        try:
            return base64.b64decode(self.proof)
        except ValueError:
            return b""


class Guard(grpc.aio.ServerInterceptor):
    """A certificate, where one is demanded, has been checked by then."""

    def __init__(self, broker: Broker, endpoint: Endpoint, tasks: Tasks) -> None:
        config, self._ready = broker.config, broker.ready
        self._logins = Logins(config, broker.metadata_cache.entities, tasks) if endpoint.uses_sasl else None
        self._secret = broker_secret(config.inter_broker_secret_file).encode()
        self._sessions: dict[Any, Session] = {}  # by gRPC's context of the call

    def principal_of(self, call: Any) -> str:
        """Of a call that has been let in. As in Kafka, a login counts before a certificate."""
        if session := self._sessions.get(call):
            return session.login.principal
        if self._is_brokers(_authorization_in(call.invocation_metadata())):
            return BROKER_PRINCIPAL
        if not self._logins and (certificates := call.auth_context().get("x509_pem_cert")):
            return certificate_principal(ssl.PEM_cert_to_DER_cert(certificates[0].decode()))
        return ANONYMOUS  # a health check needs no login

    def lifetime_ms(self, call: Any) -> int | None:
        return session.login.lifetime_ms if (session := self._sessions.get(call)) else None

    async def renew(self, call: Any, authorization: str) -> Reauthenticated:
        """A refusal ends the call."""
        if not (self._logins and (session := self._sessions.get(call))):
            return Reauthenticated(None)
        try:
            async with refusing_slowly():
                session.renew(await self._log_in(self._logins, _Authorization.of(authorization), call.peer()))
        except AuthenticationError as error:
            session.end(str(error))
            raise
        return Reauthenticated(session.login.lifetime_ms)

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        method = handler_call_details.method
        authorization = _authorization_in(handler_call_details.invocation_metadata)
        is_for_peers = method.startswith(_PEER_PREFIX)
        if self._is_brokers(authorization) or not (self._logins or is_for_peers):
            return await continuation(handler_call_details)
        if method == f"{HEALTH_PREFIX}Check" and not authorization.scheme:
            return _for_the_whole_server(await continuation(handler_call_details))
        if is_for_peers or not self._logins:
            return grpc.stream_stream_rpc_method_handler(_refuse_as_no_broker)
        return self._behind_login(self._logins, authorization, await continuation(handler_call_details))

    def _behind_login(self, logins: Logins, authorization: _Authorization, handler: Any) -> Any:
        """Only a handler is told who calls. It takes a stream, so that the login comes before any read."""

        async def serve(requests: Any, context: Any) -> Any:
            async with _refusing(context):
                login = await self._log_in(logins, authorization, context.peer())
            if handler is None:
                await context.abort(grpc.StatusCode.UNIMPLEMENTED, "Method not found!")
            if handler.stream_stream:
                return await self._in_session(logins, login, handler.stream_stream)(requests, context)
            if (request := await context.read()) is grpc.aio.EOF:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "The call has no request")
            return await self._in_session(logins, login, handler.unary_unary)(request, context)

        if handler and handler.unary_unary:
            return grpc.stream_unary_rpc_method_handler(serve)
        return grpc.stream_stream_rpc_method_handler(serve)

    def _is_brokers(self, authorization: _Authorization) -> bool:
        return authorization.scheme == "bearer" and hmac.compare_digest(authorization.decoded(), self._secret)

    async def _log_in(self, logins: Logins, authorization: _Authorization, peer: str) -> Login:
        if authorization.scheme == "bearer":
            return await logins.by_token(authorization.proof)
        name, colon, password = authorization.decoded().partition(b":")
        if not (authorization.scheme == "basic" and colon):
            raise AuthenticationError(
                "A username and password are needed, as the metadata `authorization: Basic ...`, "
                "or a token, as `authorization: Bearer ...`"
            )
        if not self._ready.is_set():  # stored credentials come from the controller, and replace the file's
            raise UnavailableError("This broker has yet to hear from a controller")
        return await logins.by_password(name.decode(errors="replace"), password, host_of(peer), peer)

    def _in_session(self, logins: Logins, login: Login, serve: Any) -> Any:
        async def serve_while_logged_in(request: Any, context: Any) -> Any:
            try:
                logins.check_holds(login)  # a unary call's message may have been long in coming
            except AuthenticationError as error:
                await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
            limit, causes = asyncio.timeout(None), list[str]()

            def end(cause: str) -> None:
                if context in self._sessions and not causes:
                    causes.append(cause)
                    limit.reschedule(0)

            try:
                async with limit:
                    self._sessions[context] = Session(logins, login, end, lambda: end(EXPIRED))
                    try:
                        return await serve(request, context)
                    finally:
                        self._sessions.pop(context).close()
            except TimeoutError:
                if not limit.expired():
                    raise
            logger.warning("Ending a call from %s: %s", context.peer(), causes[0])
            # Not UNAUTHENTICATED: a client that has a new token need only call again.
            return await context.abort(grpc.StatusCode.UNAVAILABLE, f"The broker ended the call: {causes[0]}")

        return serve_while_logged_in


def _authorization_in(metadata: Any) -> _Authorization:
    return _Authorization.of(dict(metadata or ()).get("authorization", ""))


def _for_the_whole_server(check: Any) -> Any:
    """A probe has no credentials. It is answered, but its request, of whatever size, is not read."""

    async def answer(_: object, context: Any) -> Any:
        return await check.unary_unary(b"", context)

    return grpc.stream_unary_rpc_method_handler(answer)


@asynccontextmanager
async def _refusing(context: Any) -> AsyncIterator[None]:
    """Ends the call with the status that fits an error."""
    try:
        async with refusing_slowly():
            yield
    except UnavailableError as error:
        await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
    except KafkaliteError as error:
        logger.warning("Refusing a call from %s: %s", context.peer(), cause_for_log(error))
        is_forbidden = error.code == ErrorCode.CLUSTER_AUTHORIZATION_FAILED
        status = grpc.StatusCode.PERMISSION_DENIED if is_forbidden else grpc.StatusCode.UNAUTHENTICATED
        await context.abort(status, str(error))


async def _refuse_as_no_broker(_: object, context: Any) -> None:
    async with _refusing(context):
        raise AuthenticationError(
            "Only brokers may call this service, with the secret of inter.broker.secret.file",
            ErrorCode.CLUSTER_AUTHORIZATION_FAILED,
        )
