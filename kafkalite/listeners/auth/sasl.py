"""SASL's mechanisms, as Kafka's clients speak them. Each takes the client's tokens until it has a login."""

import hmac
import re
from dataclasses import astuple

import scramp
from scramp.core import Nonce

from kafkalite.api.errors import AuthenticationError
from kafkalite.api.users import MIN_ITERATIONS
from kafkalite.config.listener_config import OAUTHBEARER
from kafkalite.listeners.auth.logins import Login, Logins
from kafkalite.listeners.auth.users import Source, derive_credential

# RFC 7628: whom the client acts as, if it says, and then key=value pairs that each end with \x01.
_BEARER_MESSAGE = re.compile(r"[ny],(?:a=([^,]*))?,(\x01.*\x01)\x01", re.DOTALL)
_BEARER_PAIR = re.compile(r"\x01auth=(?i:bearer) +([^\x01]+)")


class Plain:
    def __init__(self, logins: Logins, host: str) -> None:
        self.login: Login | None = None
        self._logins, self._host = logins, host

    async def step(self, token: bytes) -> bytes:
        if len(parts := token.split(b"\0")) != 3:
            raise AuthenticationError("Authentication failed: a PLAIN token has three parts")
        acting_as, name, password = parts
        login = await self._logins.by_password(name.decode(errors="replace"), password, self._host)
        self.login = _as_itself(login, acting_as.decode(errors="replace"))
        return b""


class OAuthBearer:
    def __init__(self, logins: Logins) -> None:
        self.login: Login | None = None
        self._logins = logins

    async def step(self, token: bytes) -> bytes:
        message = _BEARER_MESSAGE.fullmatch(token.decode(errors="replace"))
        if not message or not (pair := _BEARER_PAIR.search(message[2])):
            raise AuthenticationError("Authentication failed: the OAUTHBEARER message is not valid")
        login = await self._logins.by_token(pair[1])
        self.login = _as_itself(login, _unescaped(message[1] or ""))
        return b""


class Scram:
    """A user that does not exist gets a salt and takes as long as one that does, and fails at the end."""

    def __init__(self, name: str, logins: Logins, salt_key: bytes, host: str) -> None:
        self.login: Login | None = None
        self._name, self._logins, self._salt_key, self._host = name, logins, salt_key, host
        self._user: str | None = None  # only a claim
        self._server = scramp.ScramMechanism(name).make_server(lambda _: astuple(self._credential))

    async def step(self, token: bytes) -> bytes:
        try:
            if self._user is None:
                return (await self._first(token.decode())).encode()
            async with self._logins.brake.checking(self._user, self._host):
                return self._final(self._user, token.decode()).encode()
        except (scramp.ScramException, ValueError):
            if self._user is None:
                raise AuthenticationError("Authentication failed: the SCRAM message is not valid") from None
            raise self._logins.users.refusal(self._user) from None

    async def _first(self, message: str) -> str:
        # Kafka's clients do not normalize a name or a password, so the name is taken as it was sent.
        _, _, attribute, *_ = message.split(",")
        user, users = _unescaped(attribute.removeprefix("n=")), self._logins.users
        self._held = stored, password = users.secrets_of(user)
        salt = hmac.digest(self._salt_key, b"salt of " + user.encode(), "sha256")
        derived = await derive_credential(
            self._name, self._salt_key if password is None else password.encode(), salt, MIN_ITERATIONS
        )
        self._credential = stored.get(self._name, derived)
        self._server.set_client_first(message)
        self._user = user
        return str(self._server.get_server_first())

    def _final(self, user: str, message: str) -> str:
        _, attribute, *_ = message.split(",")
        # Before 2.6.1 librdkafka repeats its own nonce in front of the server's, which Kafka lets pass.
        if (nonce := attribute.removeprefix("r=")).endswith(str(self._server.nonce)):
            self._server.nonce = Nonce(nonce)
        self._server.set_client_final(message)
        stored, password = self._held
        if (self._name not in stored and password is None) or self._logins.users.secrets_of(
            user
        ) != self._held:
            raise ValueError
        source: Source = "stored" if stored else "file"
        self.login = self._logins.admit(user, source)
        return str(self._server.get_server_final())


Mechanism = Plain | OAuthBearer | Scram


def start_mechanism(name: str, logins: Logins, salt_key: bytes, host: str) -> Mechanism:
    if name == "PLAIN":
        return Plain(logins, host)
    return OAuthBearer(logins) if name == OAUTHBEARER else Scram(name, logins, salt_key, host)


def _as_itself(login: Login, acting_as: str) -> Login:
    if acting_as not in ("", login.user):
        raise AuthenticationError("Authentication failed: a user cannot act as another")
    return login


def _unescaped(name: str) -> str:
    return name.replace("=2C", ",").replace("=3D", "=")
