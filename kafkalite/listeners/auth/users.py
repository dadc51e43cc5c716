"""The users of a broker, for listeners of both kinds."""

import contextlib
import hashlib
import hmac
import logging
import os

import javaproperties

from kafkalite.api.errors import AuthenticationError, ConfigError
from kafkalite.wire.grpc.security import read_text

logger = logging.getLogger(__name__)

REFUSAL_DELAY_S = 0.1  # as in Kafka, so that a client that tries again at once does not spin


class WrongPassword(AuthenticationError):
    """Its text is for the client, who is not told whether the user exists. `detail` is for the log."""

    def __init__(self, detail: str) -> None:
        super().__init__("Authentication failed: invalid username or password")
        self.detail = detail


class Users:
    """The file is read again when it has changed, so users come and go without a restart."""

    def __init__(self, path: str) -> None:
        self._path = os.path.expanduser(path)
        self._stamp = self._stamp_now()
        self._passwords = _read(self._path)

    def password(self, name: str) -> str | None:
        if (stamp := self._stamp_now()) != self._stamp:
            self._stamp = stamp
            try:
                self._passwords = _read(self._path)
            except ConfigError as error:
                logger.error("%s. The users stay as they were", error)
        return self._passwords.get(name)

    def check(self, name: str, password: bytes) -> None:
        expected = self.password(name)
        digests = [hashlib.sha256(each).digest() for each in (password, (expected or "").encode())]
        if not hmac.compare_digest(*digests) or expected is None:
            raise self.refusal(name)

    def refusal(self, name: str) -> WrongPassword:
        """A name that is no user's is not logged: it may be a password in the wrong field."""
        return WrongPassword(f"wrong password for {name!r}" if name in self._passwords else "no such user")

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
