"""How `kafkalite broker` reaches the processes of a `kafkalite up`: by a Unix socket in its private folder.

No network listener takes these calls.
"""

import contextlib
import os
import socket
import threading
from collections import defaultdict
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kafkalite.api.errors import InvalidRequestError, TimedOutError, UnavailableError
from kafkalite.cluster.channel import Channel, answer

if TYPE_CHECKING:
    from kafkalite.cluster.cluster import Cluster
    from kafkalite.cluster.injection import InjectedFault
    from kafkalite.cluster.processes import LocalBroker

# Opened from within its folder, since a socket's whole path may have only about a hundred bytes.
_SOCKET = "control"
_SLACK_S = 90  # beyond a call's own wait: the cluster gives a broker a minute to start or stop


class ControlRequests:
    """What the socket serves."""

    def __init__(self, cluster: "Cluster") -> None:
        self._cluster = cluster
        self._locks = defaultdict[int, threading.Lock](threading.Lock)
        self._faults: dict[int, InjectedFault] = {}

    def brokers(self) -> list[dict[str, Any]]:
        try:
            controller = self._cluster.controller(0)
        except TimedOutError:
            controller = None
        return [_described(each) | {"controller": each.id == controller} for each in self._cluster.brokers]

    def act(self, action: str, id: int) -> dict[str, Any]:
        broker = self._cluster.broker(id)
        with self._locks[id]:
            if action in ("pause", "resume") and not broker.is_running:
                raise InvalidRequestError(f"Broker {id} is not running: kafkalite broker start {id}")
            getattr(broker, action)()
            return _described(broker)

    def controller(self, timeout_s: float) -> int:
        return self._cluster.controller(timeout_s)

    def leader(self, topic: str, partition: int, timeout_s: float) -> int:
        return self._cluster.leader(topic, partition, timeout_s)

    def use(self, kind: str, key: int, name: str, arguments: list[Any], options: dict[str, Any]) -> object:
        """Calls or reads a member of the cluster, a broker or a fault. A new fault is given as its key."""
        from kafkalite.cluster.injection import InjectedFault

        owner: object = self._cluster
        if kind == "broker":
            owner = self._cluster.broker(key)
        elif kind == "zookeeper":
            owner = self._cluster.local_zookeeper
        elif kind == "fault":
            owner = self._faults.get(key)
        if name.startswith("_") or not hasattr(owner, name):
            raise InvalidRequestError(f"The {kind} has no {name!r}: is the image of another version?")
        if callable(found := getattr(owner, name)):
            with self._locks[key] if kind == "broker" else contextlib.nullcontext():
                found = found(*arguments, **options)
        if isinstance(found, InjectedFault):
            self._faults[id(found)] = found
            return id(found)
        return found


@contextlib.contextmanager
def controlled(cluster: "Cluster", folder: Path) -> Iterator[None]:
    """Each caller has a thread, so that a wait for a leader does not hold up the start of one."""
    controls = ControlRequests(cluster)

    def converse(caller: socket.socket) -> None:
        with Connection(caller.detach()) as connection, contextlib.suppress(EOFError, OSError):
            answer(connection, controls)

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=converse, args=[listener.accept()[0]], daemon=True).start()

    with socket.socket(socket.AF_UNIX) as listener:
        with contextlib.chdir(folder):
            listener.bind(_SOCKET)
            os.chmod(_SOCKET, 0o600)
        listener.listen()
        threading.Thread(target=accept, name="kafkalite-control", daemon=True).start()
        yield


def call(folder: Path, method: str, *arguments: object, wait_s: float = 0) -> Any:
    """Calls a method of `ControlRequests`."""
    with socket.socket(socket.AF_UNIX) as caller:
        try:
            with contextlib.chdir(folder):
                caller.connect(_SOCKET)
        except OSError as error:
            raise UnavailableError(f"Cannot reach kafkalite up: {error.strerror}") from None
        with Connection(caller.detach()) as connection:
            return Channel(connection, "kafkalite up").call(method, *arguments, timeout_s=wait_s + _SLACK_S)


def _described(broker: "LocalBroker") -> dict[str, Any]:
    is_running = broker.is_running
    return {
        "id": broker.id,
        "state": "stopped" if not is_running else "paused" if broker.is_paused else "running",
        "pid": broker.pid if is_running else None,
        "kafka": broker.kafka_address,
        "grpc": broker.grpc_address,
        "log_dir": str(broker.log_dir),
        "log_file": str(broker.log_file),
    }
