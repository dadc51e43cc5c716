"""Starts a ZooKeeper and some brokers as processes on loopback."""

import contextlib
import fcntl
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any, Self

from kafkalite.cluster.channel import Channel
from kafkalite.cluster.processes import START_TIMEOUT_S, LocalBroker, LocalZooKeeper, wait_for
from kafkalite.model.broker_config import BrokerConfig, ensemble
from kafkalite.model.errors import (
    ConfigError,
    InvalidRequestError,
    StartError,
    TimedOutError,
    UnavailableError,
    UnknownTopicError,
)
from kafkalite.model.ids import TopicPartition
from kafkalite.model.settings import parse_value, to_text
from kafkalite_zk.local import NotInstalled, server_command

HOST = "127.0.0.1"
MAX_BROKERS = 64

# On one machine nothing is far away, and nobody wants to wait minutes to see a rule act.
LOCAL_DEFAULTS = {
    "zookeeper.session.timeout.ms": "4000",
    "replica.lag.time.max.ms": "5000",
    "leader.imbalance.check.interval.seconds": "10",
    "log.retention.check.interval.ms": "1000",
    "log.cleaner.backoff.ms": "1000",
}
_CHOSEN_BY_THE_CLUSTER = {"broker.id", "node.id", "log.dirs", "log.dir", "zookeeper.connect", "listeners"}


class Cluster:
    """A running cluster. It is ready when the constructor returns, and no process of it outlives this one.

    Without `data_dir` it is deleted when it closes, and so does not sync. `config` has broker settings.
    With `kafka_port` or `grpc_port`, broker N listens on that port plus N; otherwise on free ones.
    """

    def __init__(
        self,
        brokers: int = 3,
        *,
        data_dir: str | os.PathLike[str] | None = None,
        zookeeper: str | None = None,
        config: Mapping[str, object] | None = None,
        kafka_port: int | None = None,
        grpc_port: int | None = None,
    ) -> None:
        if not isinstance(brokers, int) or not 1 <= brokers <= MAX_BROKERS:
            raise ConfigError(f"brokers must be from 1 to {MAX_BROKERS}, not {brokers!r}")
        self.brokers: list[LocalBroker] = []
        self.local_zookeeper: LocalZooKeeper | None = None
        self._is_temporary = data_dir is None
        self._properties = _shared_properties(brokers, config or {}, sync=not self._is_temporary)
        self._resources = contextlib.ExitStack()
        try:
            self.data_dir = self._claim_directory(data_dir, brokers)
            self._start_supervisor()
            self.zookeeper = self._join_zookeeper(zookeeper) if zookeeper else self._start_zookeeper()
            for id in range(brokers):
                self._add_broker(id, kafka_port and kafka_port + id, grpc_port and grpc_port + id)
            self._start_brokers()
        except BaseException:
            self._resources.close()
            raise

    @property
    def bootstrap_servers(self) -> str:
        """For Kafka clients."""
        return ",".join(broker.kafka_address for broker in self.brokers)

    @property
    def grpc_servers(self) -> str:
        """For Producer, Consumer, Admin, Spark and other gRPC clients."""
        return ",".join(broker.grpc_address for broker in self.brokers)

    def broker(self, id: int) -> LocalBroker:
        if id not in range(len(self.brokers)):
            raise InvalidRequestError(f"There is no broker {id!r}: the ids are 0 to {len(self.brokers) - 1}")
        return self.brokers[id]

    def controller(self, timeout: float = 30) -> int:
        """Waits for a live one."""

        def find() -> int | None:
            epochs = {
                id: epoch for id, epoch in self._ask_each("controller_epoch").items() if epoch is not None
            }
            return max(epochs, key=epochs.__getitem__, default=None)

        return wait_for(find, timeout, "a live controller")

    def leader(self, topic: str, partition: int, timeout: float = 30) -> int:
        """Waits for a live one."""

        def find() -> int | None:
            answers = self._ask_each("leader_epoch", TopicPartition(topic, partition))
            latest = max(answers, key=answers.__getitem__, default=None)
            return latest if latest is not None and answers[latest][1] else None

        return wait_for(find, timeout, f"a live leader of {topic}-{partition}")

    def pids(self) -> list[int]:
        """Every process of the cluster that is running."""
        processes = [each for each in (self.local_zookeeper, *self.brokers) if each and each.is_running]
        return [self._supervisor_pid, *(each.pid for each in processes)]

    def close(self) -> None:
        with self._resources:
            if not self._is_temporary:
                with contextlib.suppress(UnavailableError):
                    self._stop_brokers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _claim_directory(self, data_dir: str | os.PathLike[str] | None, brokers: int) -> Path:
        if data_dir is None:
            directory = Path(tempfile.mkdtemp(prefix="kafkalite-"))
            self._resources.callback(shutil.rmtree, directory, ignore_errors=True)
        else:
            directory = Path(data_dir).expanduser().absolute()
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = self._resources.enter_context((directory / ".lock").open("a"))
        except OSError as error:
            raise StartError(f"Cannot use {directory} as data_dir: {error.strerror}") from error

        def lock() -> bool | None:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            return None

        try:
            wait_for(lock, 2, "the lock")  # a cluster whose launcher was killed takes a moment to go
        except TimedOutError:
            raise StartError(f"{directory} is in use by another cluster") from None
        if (directory / f"broker-{brokers}").exists():
            raise ConfigError(f"{directory} holds a cluster of more than {brokers} brokers")
        return directory

    def _start_supervisor(self) -> None:
        ours, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "kafkalite.cluster.supervisor", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), self._lock.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is for the launcher, which then stops the rest in order
            )
        self._supervisor, self._supervisor_pid = Channel(ours, "The cluster"), process.pid

        def end() -> None:
            with ours, contextlib.suppress(UnavailableError):
                self._supervisor.call("close", timeout_s=START_TIMEOUT_S)
            process.wait()

        self._resources.callback(end)

    def _start_zookeeper(self) -> str:
        directory, port = self.data_dir / "zookeeper", self._reserve_port(None)
        try:
            command = server_command(directory, port, sync=not self._is_temporary)
        except NotInstalled as error:
            raise StartError(str(error)) from None
        self.local_zookeeper = LocalZooKeeper(self._supervisor, command, directory)
        self.local_zookeeper.start()
        if self._is_temporary:
            self._supervisor.call("delete_at_exit", self.data_dir, None)
        return f"{HOST}:{port}"

    def _join_zookeeper(self, connect: str) -> str:
        from kafkalite.cluster.ensemble import check_is_vacant

        connect = parse_value("zookeeper", ensemble, connect)
        if not any(self.data_dir.glob("broker-*")):
            check_is_vacant(connect)
        if self._is_temporary:
            self._supervisor.call("delete_at_exit", self.data_dir, connect)
        return connect

    def _reserve_port(self, port: int | None) -> int:
        """A bound socket that never listens keeps the port from others, even while its broker is dead."""
        holder = self._resources.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind((HOST if sys.platform == "linux" else "", port or 0))  # BSD shares only the wildcard
        except (OSError, OverflowError) as error:
            raise StartError(f"Cannot listen on {HOST}:{port}: {error.args[-1]}") from None
        return int(holder.getsockname()[1])

    def _add_broker(self, id: int, kafka_port: int | None, grpc_port: int | None) -> None:
        kafka, grpc = (f"{HOST}:{self._reserve_port(port)}" for port in (kafka_port, grpc_port))
        properties = self._properties | {
            "broker.id": str(id),
            "log.dirs": str(self.data_dir / f"broker-{id}"),
            "zookeeper.connect": self.zookeeper,
            "listeners": f"PLAINTEXT://{kafka},GRPC://{grpc}",
        }
        self.brokers.append(LocalBroker(self._supervisor, properties, kafka, grpc))
        self._resources.callback(self.brokers[-1].close)

    def _start_brokers(self) -> None:
        for broker in self.brokers:
            broker.launch()
        starting = set(self.brokers)

        def all_serve() -> bool | None:
            if self.local_zookeeper:
                self.local_zookeeper.check_is_running()
            starting.difference_update([broker for broker in starting if broker.poll_started()])
            return None if starting else True

        wait_for(all_serve, START_TIMEOUT_S, "the brokers to start")
        incarnations = {broker.call("incarnation") for broker in self.brokers}
        wait_for(
            lambda: all(broker.call("knows", incarnations) for broker in self.brokers) or None,
            START_TIMEOUT_S,
            "the brokers to learn of each other",
        )

    def _stop_brokers(self) -> None:
        """All at once and with no handing over, since none will be left to take anything."""
        for broker in self.brokers:
            broker.resume()
        for id in self._ask_each("stop", False):
            self.brokers[id].await_exit()

    def _ask_each(self, method: str, *arguments: object) -> dict[int, Any]:
        """The answers of the brokers that give one. An error is raised only if none does."""
        answers, refusal = {}, None
        for broker in self.brokers:
            if not broker.is_paused:
                try:
                    answers[broker.id] = broker.call(method, *arguments, timeout_s=1)
                except (UnavailableError, TimedOutError):
                    continue
                except UnknownTopicError as error:
                    refusal = error
        if refusal and not answers:
            raise refusal
        return answers


def _shared_properties(brokers: int, config: Mapping[str, object], *, sync: bool) -> dict[str, str]:
    for name in config.keys() & _CHOSEN_BY_THE_CLUSTER:
        raise ConfigError(f"A local cluster chooses {name} itself")
    properties = (
        LOCAL_DEFAULTS
        | {"cluster.size": str(brokers), "log.flush.before.ack": to_text(sync)}
        | {name: to_text(value) for name, value in config.items()}
    )
    BrokerConfig.parse(properties | {"broker.id": "0", "log.dirs": ".", "zookeeper.connect": HOST})
    return properties
