"""SASL's two requests, for a connection's first login and for its later ones (KIP-368)."""

import logging
import time

from kafkalite.api.errors import AuthenticationError, ErrorCode, KafkaliteError, UnavailableError
from kafkalite.api.request import ListenerRequest, RequestContext
from kafkalite.broker.broker import Broker
from kafkalite.faults.kinds import ReplyLost
from kafkalite.listeners.auth.logins import EXPIRED, Login, Logins, Session, refusing_slowly
from kafkalite.listeners.auth.sasl import Mechanism, start_mechanism
from kafkalite.listeners.auth.users import cause_for_log
from kafkalite.listeners.kafka.connection import KafkaConnection
from kafkalite.listeners.kafka.handlers import answer
from kafkalite.listeners.kafka.handlers.call import Caller
from kafkalite.wire.grpc.security import broker_secret
from kafkalite.wire.kafka.codec.api import RequestHeader
from kafkalite.wire.kafka.codec.writer import Buffers
from kafkalite.wire.kafka.messages import cluster as wire
from kafkalite.wire.kafka.messages.fetch import FETCH

logger = logging.getLogger(__name__)

MAX_FRAME_BYTES = 16 << 10


class Refused(Exception):
    """The connection must close, once it has been sent `reply`."""

    def __init__(self, cause: KafkaliteError, reply: Buffers) -> None:
        super().__init__(cause_for_log(cause))
        self.reply = reply


class SaslExchange:
    """One login: a handshake, and then tokens until `login` is set."""

    _mechanism: Mechanism

    def __init__(
        self, broker: Broker, logins: Logins, caller: Caller, session: Session | None = None
    ) -> None:
        """With a `session`, the login renews that."""
        self.login: Login | None = None
        self.mechanism_name = ""
        self._broker, self._logins, self._caller, self._session = broker, logins, caller, session

    async def handshake(self, header: RequestHeader, body: memoryview, offered: list[str]) -> Buffers:
        api, version, id = wire.SASL_HANDSHAKE, header.request_api_version, header.correlation_id
        name, self._client_id = api.read_request(version, body).mechanism, header.client_id
        try:
            await self._announce("SaslHandshake")
            if name not in offered:
                raise AuthenticationError(
                    f"it asks for a mechanism other than {', '.join(offered)}",
                    ErrorCode.UNSUPPORTED_SASL_MECHANISM,
                )
        except KafkaliteError as error:
            refusal = wire.SaslHandshakeResponse(error_code=error.code, mechanisms=offered)
            raise Refused(error, api.write_response(version, id, refusal)) from None
        salt_key = broker_secret(self._broker.config.inter_broker_secret_file).encode()
        self.mechanism_name = name
        self._mechanism = start_mechanism(name, self._logins, salt_key, self._caller.host)
        return api.write_response(version, id, wire.SaslHandshakeResponse(mechanisms=offered))

    async def authenticate(self, header: RequestHeader, body: memoryview) -> Buffers:
        api, version, id = wire.SASL_AUTHENTICATE, header.request_api_version, header.correlation_id
        if header.request_api_key != api.key or len(body) > MAX_FRAME_BYTES:
            raise AuthenticationError("it did not finish its SASL exchange")
        try:
            token = await self.step(bytes(api.read_request(version, body).auth_bytes))
        except KafkaliteError as error:
            refusal = wire.SaslAuthenticateResponse(error_code=error.code, error_message=str(error))
            raise Refused(error, api.write_response(version, id, refusal)) from None
        lifetime_ms = (self.login.lifetime_ms or 0) if self.login and version else 0
        response = wire.SaslAuthenticateResponse(auth_bytes=token, session_lifetime_ms=lifetime_ms)
        return api.write_response(version, id, response)

    async def step(self, token: bytes) -> bytes:
        """From a token of the client's to the broker's."""
        async with refusing_slowly():
            try:
                reply = await self._mechanism.step(token)
            except UnavailableError as error:  # Java gives up on any error in a reply, but retries after none
                raise ReplyLost(str(error)) from None
            if login := self._mechanism.login:
                if self._session:
                    self._session.renew(login)
                self._caller.principal = login.principal
            await self._announce("SaslAuthenticate")
        self.login = login
        return reply

    async def _announce(self, api: str) -> None:
        context = RequestContext(self._caller.identity(self._client_id))
        await self._broker.handle(context, ListenerRequest(api))


class KafkaSession:
    """Keeps a connection only for as long as its login holds.

    Once that has expired, any request but a new login closes it. Java logs in again only when it has a
    request to send, so a quiet connection is given connection.authentication.timeout.ms more.
    """

    def __init__(
        self, broker: Broker, logins: Logins, connection: KafkaConnection, login: Login, mechanism_name: str
    ) -> None:
        self._logins, self._connection, self._mechanism_name = logins, connection, mechanism_name
        self._grace_s = broker.config.connection_authentication_timeout_ms / 1000
        self._session = Session(logins, login, self._end, self._expire)
        self._exchange: SaslExchange | None = None  # while it logs in again
        self._working = 0  # its requests in flight, but for fetches
        self._active_s = 0.0  # when the last of those ended
        self.close = self._session.close
        if login.lifetime_ms is not None:
            connection.answer = self._answer

    async def _answer(
        self, broker: Broker, caller: Caller, header: RequestHeader, body: memoryview
    ) -> Buffers:
        key = header.request_api_key
        if self._exchange or key == wire.SASL_HANDSHAKE.key:
            return await self._log_in_again(broker, caller, header, body)
        if time.monotonic() >= self._session.login.expires_s:
            raise AuthenticationError(EXPIRED)
        if key == FETCH.key:  # it can wait for weeks, and then give out records, so it holds nothing open
            return await answer(broker, caller, header, body)
        self._working += 1
        try:
            return await answer(broker, caller, header, body)
        finally:
            self._working -= 1
            self._active_s = time.monotonic()

    async def _log_in_again(
        self, broker: Broker, caller: Caller, header: RequestHeader, body: memoryview
    ) -> Buffers:
        try:
            if self._exchange is None:
                self._exchange = SaslExchange(broker, self._logins, caller, self._session)
                return await self._exchange.handshake(header, body, [self._mechanism_name])
            reply = await self._exchange.authenticate(header, body)
        except Refused as refused:
            self._connection.refuse(AuthenticationError(str(refused)))
            return refused.reply
        if self._exchange.login:
            self._exchange = None
        return reply

    def _expire(self) -> None:
        left_s = max(self._session.login.expires_s, self._active_s) + self._grace_s - time.monotonic()
        if self._working or left_s > 0:  # a JoinGroup may rightly take minutes
            self._session.expire_in(self._grace_s if self._working else left_s)
        else:
            self._end(EXPIRED)

    def _end(self, cause: str) -> None:
        logger.warning("Closing a connection from %s: %s", self._connection.caller.host, cause)
        self._connection.close()
