"""Opens channels and logs in on them, with PLAIN, SCRAM or OAUTHBEARER."""

import asyncio
import math
import time

from kafkalite.api.errors import AuthenticationError, ErrorCode
from kafkalite.client.kafka.channel import Channel
from kafkalite.client.kafka.security import OAUTHBEARER, PASSWORD_MECHANISMS, KafkaSecurity
from kafkalite.wire.kafka.messages import cluster as wire

_USED_SHARE = 0.8  # of a session. A broker closes the connection on which a request comes after its end


class _RefusedError(AuthenticationError):
    """Another mechanism may get in."""


class Dialer:
    """One client's. Kafka keeps a user's password for each mechanism apart, so it learns which gets in."""

    def __init__(self, security: KafkaSecurity, client_id: str) -> None:
        self._security = security
        self._client_id = client_id
        named = security.mechanism or (None if security.username else OAUTHBEARER)
        self._mechanisms = [named] if named else list(PASSWORD_MECHANISMS)

    async def dial(self, address: str) -> tuple[Channel, float]:
        """A channel, and the `time.monotonic` up to which it may be used."""
        untried = self._mechanisms.copy()
        while True:
            channel = await Channel(address, self._client_id).open(self._security.tls_context())
            if not self._security.logs_in:
                return channel, math.inf
            began_s, mechanism = time.monotonic(), untried.pop(0)
            try:
                offered = await _handshake(channel, mechanism)
                untried = [each for each in untried if each in offered]
                if mechanism in offered:
                    lifetime_ms = await self._log_in(channel, mechanism)
                    self._mechanisms = [mechanism]
                    return channel, began_s + (_USED_SHARE * lifetime_ms / 1000 or math.inf)
                raise _RefusedError(
                    f"{address} does not take {' or '.join(self._mechanisms)}: it has {', '.join(offered)}",
                    ErrorCode.UNSUPPORTED_SASL_MECHANISM,
                )
            except _RefusedError as error:
                channel.close()
                if not untried:
                    raise AuthenticationError(str(error), error.code) from None
            except BaseException:
                channel.close()
                raise

    async def _log_in(self, channel: Channel, mechanism: str) -> int:
        """Gives the session's lifetime in milliseconds, or 0 if it has no end."""
        security = self._security
        if mechanism == OAUTHBEARER:
            pairs = [
                ("auth", f"Bearer {await asyncio.to_thread(security.bearer_token)}"),
                *security.extensions,
            ]
            message = "n,,\x01" + "".join(f"{name}={value}\x01" for name, value in pairs) + "\x01"
            if why := (answer := await _step(channel, message)).auth_bytes:  # RFC 7628's refusal
                raise _RefusedError(f"{channel.address} refused the token: {why.decode(errors='replace')}")
        elif mechanism == "PLAIN":
            answer = await _step(channel, f"\0{security.username}\0{security.read_password()}")
        else:
            answer = await _scram(channel, mechanism, security.username or "", security.read_password())
        return answer.session_lifetime_ms


async def _handshake(channel: Channel, mechanism: str) -> list[str]:
    """Gives the broker's mechanisms."""
    answer = await channel.call(wire.SASL_HANDSHAKE, wire.SaslHandshakeRequest(mechanism=mechanism))
    if answer.error_code not in (ErrorCode.NONE, ErrorCode.UNSUPPORTED_SASL_MECHANISM):
        raise AuthenticationError(
            f"{channel.address} does not use SASL: give this client no password or token",
            ErrorCode.ILLEGAL_SASL_STATE,
        )
    return answer.mechanisms


async def _step(channel: Channel, message: str) -> wire.SaslAuthenticateResponse:
    request = wire.SaslAuthenticateRequest(auth_bytes=message.encode(errors="surrogateescape"))
    answer = await channel.call(wire.SASL_AUTHENTICATE, request)
    if answer.error_code:
        raise _RefusedError(f"{channel.address} refused the login: {answer.error_message}")
    return answer


async def _scram(channel: Channel, mechanism: str, name: str, password: str) -> wire.SaslAuthenticateResponse:
    import scramp

    try:
        client = scramp.ScramClient([mechanism], name, "")
        client.password = password.encode(errors="surrogateescape")  # Kafka does not normalize it
        client.set_server_first((await _step(channel, client.get_client_first())).auth_bytes.decode())
        answer = await _step(channel, client.get_client_final())
        client.set_server_final(answer.auth_bytes.decode())
    except (scramp.ScramException, UnicodeDecodeError) as error:
        raise AuthenticationError(f"{mechanism} with {channel.address} failed: {error}") from None
    return answer
