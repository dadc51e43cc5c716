"""How a command finds a running `kafkalite up`: by a private folder, with a file locked while it lives."""

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kafkalite.api.errors import ConfigError

if TYPE_CHECKING:
    from kafkalite.cluster.control.client import Endpoint

_PREFIX = "kafkalite-up-"
_ADVICE = "Give --servers, or set KAFKALITE_SERVERS"


class Up(NamedTuple):
    servers: str
    folder: Path  # that only its user can enter
    schema_registry_url: str = ""
    control: "Endpoint | None" = None


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    _running()  # for its sweep
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextlib.contextmanager
def announced(up: Up) -> Iterator[None]:
    if up.control:
        (up.folder / "control").touch(0o600)
        (up.folder / "control").write_text(" ".join(up.control))
    with (up.folder / "servers").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(up.servers, up.schema_registry_url, file=file, flush=True)
        yield


@contextlib.contextmanager
def announced_broker(servers: str) -> Iterator[None]:
    """For a lone broker. Commands find its address, but it has none of the controls of `up`."""
    with private_folder() as folder, announced(Up(servers, folder)):
        yield


def find_up(servers: str | None) -> Up | None:
    """The one that has any of `servers`, or without them the only one."""
    found = [up for up in _running() if up.control]
    if servers:
        wanted = {address.strip().replace("localhost:", "127.0.0.1:") for address in servers.split(",")}
        found = [up for up in found if wanted.intersection(up.servers.split(","))]
    if len(found) > 1:
        choices = " or ".join(up.servers for up in found)
        raise ConfigError(f"More than one kafkalite up is running. {_ADVICE}, to {choices}")
    return found[0] if found else None


def find_servers() -> str:
    if up := find_up(None) or next(iter(_running()), None):
        return up.servers
    raise ConfigError(f"No kafkalite up is running. {_ADVICE}, to the brokers' gRPC addresses")


def _running() -> list[Up]:
    """Of this user's clusters. It removes the folders of those that were killed."""
    found = []
    for folder in sorted(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*")):
        with contextlib.suppress(FileNotFoundError):  # that cluster is starting, or has just stopped
            status = folder.lstat()
            if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
                continue
            with (folder / "servers").open() as file:
                servers, _, registry_url = file.read().strip().partition(" ")
                if not servers:  # it is about to be locked
                    continue
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    shutil.rmtree(folder, ignore_errors=True)
                except BlockingIOError:
                    from kafkalite.cluster.control.client import Endpoint  # only now, since it loads HTTP

                    control = folder / "control"
                    endpoint = Endpoint(*control.read_text().split()) if control.exists() else None
                    found.append(Up(servers, folder, registry_url, endpoint))
    return found
