"""An Apache Kafka cluster on loopback: the newest as combined KRaft nodes, or 2.8 on ZooKeeper."""

import json
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

import javaproperties
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from kafkalite_zk.local import server_command
from tests.apache.jars import KAFKA, OLDEST, QUICK_JVM, java_command, run_tool
from tests.support.ports import reserve_port

Found = TypeVar("Found")

HOST = "127.0.0.1"
WAIT_SECONDS = 120
# What kafka-run-class.sh passes, less its GC log and JMX agent.
JVM_FLAGS = (
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
)
# Kills the node's own process group when its stdin closes, as it does however this process ends.
TETHER = ("sh", "-c", 'exec 3<&0; (read _ <&3; kill -9 0) & exec "$@"', "sh")


class ApacheKafka:
    """Ready when entered, and gone with its data when left. Node ids count from 0."""

    def __init__(
        self,
        brokers: int = 3,
        config: Mapping[str, str] | None = None,
        heap: str = "1G",
        client_settings: Mapping[str, str] | None = None,
        *,
        listeners: Mapping[str, str] | None = None,
        is_oldest: bool = False,
        is_quick: bool = False,
    ) -> None:
        """`listeners` gives the protocol of each further one. A quick JVM starts cheaply, and runs slowly."""
        self.client_settings = dict(client_settings or {})
        self._nodes = range(brokers)
        self.config = dict(config or {})  # a node reads it at each start
        self.is_oldest = is_oldest
        self._listeners = {"CLIENT": "PLAINTEXT", **(listeners or {})}
        self._flags = (f"-Xms{heap}", f"-Xmx{heap}", *(QUICK_JVM if is_quick else JVM_FLAGS))
        self._running: dict[int, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="apache-kafka-")))
            stack.callback(self._kill_all)
            self._ports = {
                name: [reserve_port(stack) for _ in self._nodes] for name in (*self._listeners, "CONTROLLER")
            }
            self.bootstrap_servers = self.servers("CLIENT")
            self.client_settings["bootstrap.servers"] = self.bootstrap_servers
            if self.is_oldest:
                self._start_zookeeper(stack)
            else:
                self._format()
            for node in self._nodes:
                self._launch(node)
            for node in self._nodes:
                self._await_serving(node)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @cached_property
    def admin(self) -> AdminClient:
        backoff = {"reconnect.backoff.ms": 10, "reconnect.backoff.max.ms": 100}
        return AdminClient({**self.client_settings, "log_level": 0, **backoff})

    def servers(self, listener: str) -> str:
        return ",".join(f"{HOST}:{port}" for port in self._ports[listener])

    def pids(self) -> list[int]:
        return [process.pid for process in self._running.values()]

    def log_dir(self, node: int) -> Path:
        return self._root / f"data-{node}"

    def kill(self, node: int) -> None:
        """SIGKILL a node, and return when it is gone."""
        with self._running.pop(node) as process:
            process.kill()

    def pause(self, node: int) -> None:
        self._running[node].send_signal(signal.SIGSTOP)

    def heal(self, topic: str) -> None:
        """Start the nodes that are down, and return when all replicas of the topic are in sync."""
        for node in set(self._nodes) - set(self._running):
            self.start(node)

        def is_in_sync() -> bool | None:
            partitions = self.admin.list_topics(topic, timeout=2).topics[topic].partitions.values()
            return all(len(each.isrs) == len(each.replicas) for each in partitions) or None

        self._await(f"the replicas of {topic} to be in sync", is_in_sync)

    def stop(self, node: int) -> None:
        """SIGTERM a node, and return when it has shut down."""
        with self._running.pop(node) as process:
            process.terminate()
            process.wait(WAIT_SECONDS)

    def start(self, node: int) -> None:
        """Start a killed node on the same ports and data, and return when it serves."""
        self._launch(node)
        self._await_serving(node)

    def leader(self, topic: str, partition: int) -> int:
        """Wait for the partition to have a live leader."""

        def live_leader() -> int | None:
            found = self.admin.list_topics(topic, timeout=2).topics[topic].partitions.get(partition)
            return found.leader if found and found.leader in self._running else None

        return self._await(f"a leader of {topic}-{partition}", live_leader)

    def controller(self) -> int:
        """Wait for an active controller. Metadata names a random broker, so read the quorum's own state."""

        def live_controller() -> int | None:
            files = [self.log_dir(node) / "__cluster_metadata-0" / "quorum-state" for node in self._running]
            states = [json.loads(file.read_text()) for file in files]
            _, leader = max((state["leaderEpoch"], state["leaderId"]) for state in states)
            return leader if leader in self._running else None

        return self._await("an active controller", live_controller)

    def _properties(self, node: int) -> Path:
        replicas, protocols = min(3, len(self._nodes)), dict(self._listeners)
        quorum = [f"{HOST}:{port}" for port in self._ports["CONTROLLER"]]
        if self.is_oldest:
            own = {"broker.id": str(node), "zookeeper.connect": quorum[0]}
        else:
            protocols["CONTROLLER"] = "PLAINTEXT"
            own = {
                "node.id": str(node),
                "process.roles": "broker,controller",
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": ",".join(f"{voter}@{at}" for voter, at in enumerate(quorum)),
            }
        properties = own | {
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "inter.broker.listener.name": "CLIENT",
            "listeners": ",".join(f"{name}://{HOST}:{self._ports[name][node]}" for name in protocols),
            "log.dirs": str(self.log_dir(node)),
            "offsets.topic.replication.factor": str(replicas),
            "transaction.state.log.replication.factor": str(replicas),
            "transaction.state.log.min.isr": str(replicas // 2 + 1),
        }
        file = self._root / f"{node}.properties"
        file.write_text(javaproperties.dumps(properties | self.config))
        return file

    def _format(self) -> None:
        cluster_id = uuid.uuid4().hex[:21] + "A"

        def format_node(node: int) -> None:
            file = self._properties(node)
            run_tool("kafka.tools.StorageTool", "format", "--cluster-id", cluster_id, "--config", file)

        with ThreadPoolExecutor() as pool:
            list(pool.map(format_node, self._nodes))

    def _start_zookeeper(self, stack: ExitStack) -> None:
        folder = self._root / "zookeeper"
        command = server_command(folder, self._ports["CONTROLLER"][0], sync=False)
        stack.enter_context(self._tethered(command, "zookeeper", folder))

    def _launch(self, node: int) -> None:
        jars = OLDEST if self.is_oldest else KAFKA
        command = java_command("kafka.Kafka", self._properties(node), flags=self._flags, jars=jars)
        self._running[node] = self._tethered(command, str(node))

    def _tethered(self, command: list[str], name: str, folder: Path | None = None) -> subprocess.Popen[bytes]:
        with (self._root / f"{name}.log").open("ab") as log:
            return subprocess.Popen(
                [*TETHER, *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=folder,
                start_new_session=True,
            )

    def _await_serving(self, node: int) -> None:
        def listening() -> bool | None:
            with socket.socket() as probe:
                return probe.connect_ex((HOST, self._ports["CLIENT"][node])) == 0 or None

        self._await(f"node {node} to listen", listening)
        self._await(f"node {node} to join", lambda: self.admin.list_topics(timeout=2).brokers.get(node))

    def _await(self, what: str, look: Callable[[], Found | None]) -> Found:
        deadline = time.monotonic() + WAIT_SECONDS
        failure = None
        while time.monotonic() < deadline:
            for node, process in self._running.items():
                if process.poll() is not None:
                    log = (self._root / f"{node}.log").read_text()
                    raise RuntimeError(f"Kafka node {node} exited with {process.returncode}:\n{log[-4000:]}")
            try:
                if (found := look()) is not None:
                    return found
            except KafkaException as error:
                failure = error
            time.sleep(0.02)
        raise TimeoutError(f"Waited {WAIT_SECONDS} s for {what}") from failure

    def _kill_all(self) -> None:
        # A client left alive would keep dialling ports that others may be given next.
        vars(self).pop("admin", None)
        for node in list(self._running):
            self.kill(node)
