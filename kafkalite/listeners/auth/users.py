"""The users of a broker, for listeners of both kinds."""

import asyncio
import contextlib
import hashlib
import hmac
import logging
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import javaproperties

from kafkalite.api.errors import AuthenticationError, ConfigError
from kafkalite.api.users import SCRAM_HASHES, SaltedPassword
from kafkalite.metadata.rules.entity_configs import EntityConfigs
from kafkalite.metadata.rules.scram_credentials import ScramCredential, credentials_of, user_path
from kafkalite.wire.grpc.security import read_text

logger = logging.getLogger(__name__)

Source = Literal["file", "stored"]  # where a user's password or credential is kept

_MAX_PROVEN = 4096
# A thread of its own, so that a crowd of logins holds up neither the loop nor the disk's threads.
_hashing = ThreadPoolExecutor(1, thread_name_prefix="scram")


class WrongPassword(AuthenticationError):
    """Its text is for the client, who is not told whether the user exists. `detail` is for the log."""

    def __init__(self, detail: str) -> None:
        super().__init__("Authentication failed: invalid username or password")
        self.detail = detail


def cause_for_log(error: Exception) -> str:
    return error.detail if isinstance(error, WrongPassword) else str(error)


async def derive_credential(mechanism: str, password: bytes, salt: bytes, iterations: int) -> ScramCredential:
    salted = await asyncio.get_running_loop().run_in_executor(
        _hashing, hashlib.pbkdf2_hmac, SCRAM_HASHES[mechanism], password, salt, iterations
    )
    return ScramCredential.of(mechanism, SaltedPassword(iterations, salt, salted))


class Users:
    """Those of the file, which is read again when it changes, and those with stored credentials.

    A stored credential takes the place of the file's password, so that an old password stops working.
    """

    def __init__(self, path: str, entities: EntityConfigs) -> None:
        self._path = os.path.expanduser(path)
        self._entities = entities
        self._stamp = self._stamp_now()
        self._passwords = _read(self._path) if path else {}
        # A keyed digest of the password that last matched each credential: gRPC sends it with every call.
        self._proven: dict[ScramCredential, bytes] = {}
        self._digest_key = os.urandom(32)

    def listed(self) -> Mapping[str, str]:
        """The file's passwords, by name. It is the same object until the file changes."""
        if (stamp := self._stamp_now()) != self._stamp:
            self._stamp = stamp
            try:
                self._passwords = _read(self._path)
            except ConfigError as error:
                logger.error("%s. The users stay as they were", error)
        return self._passwords

    def secrets_of(self, name: str) -> tuple[dict[str, ScramCredential], str | None]:
        """Its stored credentials by mechanism. With none, not even a damaged one, the file's password."""
        stored = credentials_of(self._entities, name)
        return stored, None if self.has(name, "stored") else self.listed().get(name)

    def has(self, name: str, source: Source) -> bool:
        if source == "file":
            return name in self._passwords
        return not self._entities.get(user_path(name)).keys().isdisjoint(SCRAM_HASHES)

    async def check(self, name: str, password: bytes) -> Source:
        stored, expected = self.secrets_of(name)
        digest = self._digest(password)
        if hmac.compare_digest(digest, self._digest((expected or "").encode())) and expected is not None:
            return "file"
        if any(hmac.compare_digest(digest, self._proven.get(each, b"")) for each in stored.values()):
            return "stored"
        for mechanism, credential in stored.items():
            derived = await derive_credential(mechanism, password, credential.salt, credential.iterations)
            is_current = self.secrets_of(name)[0].get(mechanism) == credential
            if hmac.compare_digest(derived.stored_key, credential.stored_key) and is_current:
                self._proven[credential] = digest
                if len(self._proven) > _MAX_PROVEN:
                    del self._proven[next(iter(self._proven))]
                return "stored"
        raise self.refusal(name)

    def refusal(self, name: str) -> WrongPassword:
        """A name that is no user's is not logged: it may be a password in the wrong field."""
        exists = self.has(name, "file") or self.has(name, "stored")
        return WrongPassword(f"wrong password for {name!r}" if exists else "no such user")

    def _digest(self, password: bytes) -> bytes:
        return hmac.digest(self._digest_key, password, "sha256")

    def _stamp_now(self) -> tuple[int, ...]:
        with contextlib.suppress(OSError):
            status = os.stat(self._path)
            return status.st_ino, status.st_size, status.st_ctime_ns
        return ()


def _read(path: str) -> dict[str, str]:
    """No error quotes the file."""
    try:
        entries = javaproperties.loads(read_text(path), object_pairs_hook=list)
        for name, password in entries:
            (name + password).encode()
    except (javaproperties.InvalidUEscapeError, UnicodeEncodeError):
        raise ConfigError(f"{path} has a bad \\u escape: write a backslash as two") from None
    passwords: dict[str, str] = {}
    for number, (name, password) in enumerate(entries, 1):
        if not name or not password or ":" in name:
            raise ConfigError(f"Entry {number} of {path} must be name=password, with no colon in the name")
        if name in passwords:
            raise ConfigError(f"Entry {number} of {path} names a user for the second time")
        passwords[name] = password
    return passwords
