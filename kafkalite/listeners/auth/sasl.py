"""SASL's mechanisms, as Kafka's clients speak them. Each takes the client's tokens until it is done."""

import asyncio
import hashlib
import hmac
from concurrent.futures import ThreadPoolExecutor

import scramp
from scramp.core import Nonce

from kafkalite.api.errors import AuthenticationError
from kafkalite.listeners.auth.users import Users

_ITERATIONS = 4096

# A thread of its own, so that a crowd of logins holds up neither the loop nor the disk's threads.
_hashing = ThreadPoolExecutor(1, thread_name_prefix="scram")


class Plain:
    def __init__(self, users: Users) -> None:
        self.is_done = False
        self.user: str | None = None  # only a claim, until it is done
        self._users = users

    async def step(self, token: bytes) -> bytes:
        if len(parts := token.split(b"\0")) != 3:
            raise AuthenticationError("Authentication failed: a PLAIN token has three parts")
        acting_as, name, password = parts
        self.user = name.decode(errors="replace")
        self._users.check(self.user, password)
        if acting_as not in (b"", name):
            raise AuthenticationError("Authentication failed: a user cannot act as another")
        self.is_done = True
        return b""


class Scram:
    """A user that does not exist gets a salt and takes as long as one that does, and fails at the end."""

    def __init__(self, name: str, users: Users, salt_key: bytes) -> None:
        self.is_done = False
        self.user: str | None = None  # only a claim, until it is done
        self._users = users
        self._salt_key = salt_key
        self._hash = name.removeprefix("SCRAM-").replace("-", "").lower()
        self._server = scramp.ScramMechanism(name).make_server(self._keys)

    async def step(self, token: bytes) -> bytes:
        try:
            if self.user is None:
                return (await self._first(token.decode())).encode()
            return self._final(token.decode()).encode()
        except (scramp.ScramException, ValueError):
            if self.user is None:
                raise AuthenticationError("Authentication failed: the SCRAM message is not valid") from None
            raise self._users.refusal(self.user) from None

    async def _first(self, message: str) -> str:
        # Kafka's clients do not normalize a name or a password, so the name is taken as it was sent.
        _, _, attribute, *_ = message.split(",")
        name = attribute.removeprefix("n=").replace("=2C", ",").replace("=3D", "=")
        password = self._users.password(name)
        self._salt = hmac.digest(self._salt_key, b"salt of " + name.encode(), "sha256")
        self._salted = await asyncio.get_running_loop().run_in_executor(
            _hashing,
            hashlib.pbkdf2_hmac,
            self._hash,
            self._salt_key if password is None else password.encode(),
            self._salt,
            _ITERATIONS,
        )
        self._server.set_client_first(message)
        self.user, self._exists = name, password is not None
        return str(self._server.get_server_first())

    def _final(self, message: str) -> str:
        _, attribute, *_ = message.split(",")
        # Before 2.6.1 librdkafka repeats its own nonce in front of the server's, which Kafka lets pass.
        if (nonce := attribute.removeprefix("r=")).endswith(str(self._server.nonce)):
            self._server.nonce = Nonce(nonce)
        self._server.set_client_final(message)
        if not self._exists:
            raise ValueError
        self.is_done = True
        return str(self._server.get_server_final())

    def _keys(self, _: str) -> tuple[bytes, bytes, bytes, int]:
        client_key = hmac.digest(self._salted, b"Client Key", self._hash)
        server_key = hmac.digest(self._salted, b"Server Key", self._hash)
        return self._salt, hashlib.new(self._hash, client_key).digest(), server_key, _ITERATIONS
