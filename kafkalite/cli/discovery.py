"""How a client command finds a running `kafkalite up`: by a file that it keeps locked while it lives."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kafkalite.model.errors import ConfigError

_PREFIX, _SUFFIX = "kafkalite-up-", ".servers"


@contextlib.contextmanager
def announced(servers: str) -> Iterator[None]:
    _running()  # for its sweep
    with tempfile.NamedTemporaryFile("w", prefix=_PREFIX, suffix=_SUFFIX) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(servers, file=file, flush=True)
        yield


def find_servers() -> str:
    advice = "Give --servers, or set KAFKALITE_SERVERS"
    match _running():
        case [servers]:
            return servers
        case []:
            raise ConfigError(f"No kafkalite up is running. {advice}, to the brokers' gRPC addresses")
        case several:
            raise ConfigError(f"More than one kafkalite up is running. {advice}, to {' or '.join(several)}")


def _running() -> list[str]:
    """Of this user's clusters. It removes the files of those that were killed."""
    found = []
    for path in sorted(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*{_SUFFIX}")):
        with contextlib.suppress(FileNotFoundError):  # that cluster has just stopped
            if path.lstat().st_uid != os.getuid():
                continue
            with path.open() as file:
                if not (servers := file.read().strip()):  # it is about to be locked
                    continue
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    path.unlink()
                except BlockingIOError:
                    found.append(servers)
    return found
