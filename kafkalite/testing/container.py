"""A whole cluster in one container, for testcontainers."""

import json
from collections.abc import Mapping
from typing import Any, Self

from docker.errors import APIError
from testcontainers.core.container import DockerContainer

from kafkalite.api.errors import (
    ConfigError,
    InvalidRequestError,
    KafkaliteError,
    StartError,
    UnavailableError,
)
from kafkalite.cluster.awaited import Awaited
from kafkalite.cluster.cluster import HOST, MAX_BROKERS
from kafkalite.cluster.contents import Contents
from kafkalite.cluster.control.client import result_of
from kafkalite.cluster.waiting import insist
from kafkalite.config import container_ports as ports
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.settings import to_text
from kafkalite.testing.container_controls import ClusterControls, ContainerBroker, ContainerProcess
from kafkalite.testing.container_image import build_image
from kafkalite.wire.grpc.security import Security


class KafkaliteContainer(DockerContainer, ClusterControls, Contents):
    """ZooKeeper and `brokers` brokers, with the controls and faults of Cluster.

    Without `image`, one is built from the installed package. `config` has broker settings. A `durable`
    cluster syncs, as one with a data_dir does. Ports are published on the engine's address `publish_on`.
    Other arguments are DockerContainer's.
    """

    def __init__(
        self,
        image: str | None = None,
        *,
        brokers: int = 3,
        config: Mapping[str, object] | None = None,
        durable: bool = False,
        publish_on: str = HOST,
        docker_client_kw: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(image, str | None):
            raise ConfigError(f"image must be a name, not {image!r}. For a number of brokers, use brokers=")
        command = _command(brokers, config or {}, durable)
        DockerContainer.__init__(self, image or "kafkalite", docker_client_kw, **options)
        ClusterControls.__init__(self, self._call)
        self.with_command(command)
        self.brokers: list[ContainerBroker] = []
        self.local_zookeeper = ContainerProcess(self._call, "zookeeper")
        self._ids, self._publish_on = range(brokers), publish_on
        self._builds_image, self._docker_client_kw = image is None, docker_client_kw
        own = [first + id for id in self._ids for first in (ports.KAFKA_FOR_HOST, ports.GRPC_FOR_HOST)]
        for port in (*own, ports.SCHEMA_REGISTRY):
            # Docker's client takes an address here, although testcontainers has no call that gives one.
            self.ports[str(port)] = (publish_on, None)  # type: ignore[assignment]

    def start(self, timeout: float = 120) -> Self:
        """Returns when every broker serves. `timeout` does not count the building of the image."""
        self._check_is_reachable()
        if self._builds_image:
            self.image = build_image(self._docker_client_kw)
        # DockerContainer.start would run this while the brokers still wait for their addresses.
        strategy, self._wait_strategy = self._wait_strategy, None
        try:
            super().start()
        finally:
            self._wait_strategy = strategy
        try:
            self._hand_over_addresses()
            insist(self._check_is_ready, timeout, "the brokers to serve")
        except (KafkaliteError, OSError) as error:  # testcontainers raises TimeoutError and ConnectionError
            log = b"".join(self.get_logs()).decode(errors="replace").splitlines()
            raise StartError("\n".join([f"The container did not start: {error}", *log[-20:]])) from error
        if strategy:
            strategy.wait_until_ready(self)
        return self

    def get_bootstrap_server(self) -> str:
        """For Kafka clients on the host. It names every broker, so it holds while one is down."""
        return ",".join(broker.kafka_address for broker in self._started_brokers())

    def get_grpc_servers(self) -> str:
        """For Producer, Consumer, Admin, Spark and other gRPC clients on the host."""
        return ",".join(broker.grpc_address for broker in self._started_brokers())

    bootstrap_servers = property(get_bootstrap_server)
    grpc_servers = property(get_grpc_servers)

    @property
    def schema_registry_url(self) -> str:
        """For Confluent's serializers on the host."""
        host = self._started_brokers()[0].kafka_address.rpartition(":")[0]
        return f"http://{host}:{self.get_exposed_port(ports.SCHEMA_REGISTRY)}"

    @property
    def aio(self) -> Awaited:
        """The same container, with methods that are awaited."""
        return Awaited(self)

    def broker(self, id: int) -> ContainerBroker:
        if id not in self._ids:
            raise InvalidRequestError(f"There is no broker {id!r}: the ids are 0 to {self._ids[-1]}")
        return self._started_brokers()[id]

    def _started_brokers(self) -> list[ContainerBroker]:
        if not self.brokers:
            raise UnavailableError("The container is not started: use it in a with, or call start()")
        return self.brokers

    def _check_is_reachable(self) -> None:
        client = self.get_docker_client()
        if self._publish_on != HOST or not client.get_connection_mode().use_mapped_port:
            return
        if client.get_connection_mode().name != "docker_host" or client.host() not in ("localhost", HOST):
            raise ConfigError(
                "Ports on the engine's loopback cannot be reached from here. publish_on='0.0.0.0' opens "
                "them, with no authentication, to all who can reach the engine's machine"
            )

    def _hand_over_addresses(self) -> None:
        host = self.get_container_host_ip()
        host = HOST if host == "localhost" else host  # or clients try ::1 first, where nothing is published
        kafka, grpc = (
            [f"{host}:{self.get_exposed_port(first + id)}" for id in self._ids]
            for first in (ports.KAFKA_FOR_HOST, ports.GRPC_FOR_HOST)
        )
        self.brokers = [ContainerBroker(self._call, id, kafka[id], grpc[id]) for id in self._ids]
        self._run("advertise", ",".join(kafka), ",".join(grpc))

    def _check_is_ready(self) -> None:
        self.reload()
        if self.status != "running":
            raise StartError(f"it has {self.status}")
        self.controller()

    def _client_settings(self) -> dict[str, Any]:
        return {"servers": self.grpc_servers, "security": Security()}

    def _call(self, name: str, arguments: Mapping[str, object]) -> Any:
        """The control API listens on the container's loopback, so a command in there passes the call on."""
        self._started_brokers()
        return result_of(json.loads(self._run("call", name, json.dumps(arguments, default=str))))

    def _run(self, *arguments: str) -> str:
        """Gives the command's standard output, apart from any warnings."""
        command = ["kafkalite", "container", *arguments]
        try:
            code, streams = self.get_wrapped_container().exec_run(command, demux=True)
        except APIError as error:
            raise UnavailableError(f"The container cannot be reached: {error.explanation}") from error
        output, warnings = (bytes(each or b"").decode(errors="replace").strip() for each in streams)
        if code:
            raise UnavailableError(
                f"kafkalite container {arguments[0]} exited with code {code}: {warnings or output}"
            )
        return output


def _command(brokers: int, config: Mapping[str, object], durable: bool) -> list[str]:
    """Checks what it can at once, since the image may take minutes to build."""
    if not isinstance(brokers, int) or not 1 <= brokers <= MAX_BROKERS:
        raise ConfigError(f"brokers must be from 1 to {MAX_BROKERS}, not {brokers!r}")
    settings = {"allow.unauthenticated.network": "true"} | {name: to_text(config[name]) for name in config}
    BrokerConfig.parse(settings | {"broker.id": "0", "log.dirs": ".", "zookeeper.connect": HOST})
    return [
        *("container", "cluster", f"--brokers={brokers}", "--host=0.0.0.0", "--await-addresses"),
        *(["--data-dir=cluster"] if durable else []),
        *(f"--set={name}={value}" for name, value in settings.items()),
    ]
