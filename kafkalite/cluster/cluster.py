"""Starts a ZooKeeper and some brokers as processes on loopback."""

import contextlib
import functools
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

from kafkalite.api.errors import (
    ConfigError,
    UnavailableError,
)
from kafkalite.api.ids import SCHEMAS_TOPIC
from kafkalite.api.metadata import MetadataRequest
from kafkalite.cluster.contents import Contents
from kafkalite.cluster.control.controls import Controls
from kafkalite.cluster.credentials import Credentials
from kafkalite.cluster.disruptions import Disruptions
from kafkalite.cluster.injection import Injector
from kafkalite.cluster.launching import lock_data_dir, start_supervisor, start_zookeeper
from kafkalite.cluster.ports import reserve_port
from kafkalite.cluster.processes import START_TIMEOUT_S, LocalBroker, LocalZooKeeper
from kafkalite.cluster.properties import refuse_chosen, shared_properties
from kafkalite.cluster.waiting import insist, wait_for
from kafkalite.config.broker_config import BrokerConfig, ensemble
from kafkalite.config.settings import parse_value, to_text
from kafkalite.faults.kinds import LinkCut
from kafkalite.faults.tally import Tally
from kafkalite_zk.local import NotInstalled, class_archive

if TYPE_CHECKING:
    from kafkalite.cluster.awaited import Awaited
    from kafkalite.cluster.chaos.run import Chaos
    from kafkalite.registry.server import RegistryServer

HOST = "127.0.0.1"
MAX_BROKERS = 64


class Cluster(Disruptions, Credentials, Contents):
    """A running cluster. It is ready when the constructor returns, and no process of it outlives this one.

    Without `data_dir` it is deleted when it closes, and so does not sync. `config` has broker settings.
    With `kafka_port`, `grpc_port` or `metrics_port`, broker N listens on that plus N; otherwise on free ones.
    `broker_config` gives the settings of the broker with an id, such as its `advertised.listeners`. Its
    `listeners` are added to the two on `host`. The schema registry listens on `registry_port`, or a free one.
    `kafka_defaults` gives Kafka's own defaults and answers, so that a suite fails where production would.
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
        metrics_port: int | None = None,
        registry_port: int | None = None,
        host: str = HOST,
        broker_config: Callable[[int], Mapping[str, object]] = lambda id: {},
        security: str | None = None,
        users: Mapping[str, str] | None = None,
        kafka_defaults: bool = False,
    ) -> None:
        if not isinstance(brokers, int) or not 1 <= brokers <= MAX_BROKERS:
            raise ConfigError(f"brokers must be from 1 to {MAX_BROKERS}, not {brokers!r}")
        self.brokers: list[LocalBroker] = []
        self.local_zookeeper: LocalZooKeeper | None = None
        self.is_closed = False
        self.controls = Controls(self)
        self._chaos_runs: list[Chaos] = []
        self._is_temporary = data_dir is None
        self._host, self._broker_config = host, broker_config
        self._first_ports = kafka_port, grpc_port, metrics_port
        self._registry: RegistryServer | None = None
        self._registry_port, self._registry_lock = registry_port, threading.Lock()
        self._properties = shared_properties(
            brokers, config or {}, sync=not self._is_temporary, as_kafka=kafka_defaults
        )
        self._resources = contextlib.ExitStack()
        try:
            self.data_dir = self._claim_directory(data_dir, brokers)
            if security is not None or users is not None:
                self._make_secrets(security or "SASL_SSL", users)
            elif self._properties.get("authorizer.class.name"):
                self._make_brokers_secret()
            self._start_supervisor()
            self.zookeeper = self._join_zookeeper(zookeeper) if zookeeper else self._start_zookeeper()
            self._start_brokers([self._add_broker() for _ in range(brokers)])
            self._await_introductions(self.brokers, *self.brokers)
            self._await_elections(START_TIMEOUT_S)
        except BaseException:
            self._resources.close()
            raise

    @property
    def schema_registry_url(self) -> str:
        """For Confluent's serializers. The registry starts when this is first read."""
        return self._started_registry().url

    def start_schema_registry(self, port: int) -> None:
        """Now, unless it runs already, and on this port in place of `registry_port`. 0 takes a free one."""
        self._registry_port = port
        self._started_registry()

    @property
    def aio(self) -> "Awaited":
        """The same cluster, with methods that are awaited."""
        from kafkalite.cluster.awaited import Awaited

        return Awaited(self)

    def chaos(self, seed: int | None = None, faults: Iterable[str] | None = None) -> "Chaos":
        """For a `with` block, in which come faults at which a correct client loses nothing."""
        from kafkalite.cluster.chaos.run import Chaos

        self._chaos_runs.append(Chaos(self, seed, faults))
        return self._chaos_runs[-1]

    def add_broker(self) -> LocalBroker:
        """Returns when it serves. It holds nothing until a new topic or a reassignment names it."""
        if len(self.brokers) == MAX_BROKERS:
            raise ConfigError(f"A local cluster has at most {MAX_BROKERS} brokers")
        broker = self._add_broker()
        broker.start()
        if not any(
            isinstance(fault, LinkCut) for fault in self._injector.everywhere()
        ):  # or some may never hear
            self._await_introductions([each for each in self._answering() if each.is_running], broker)
        return broker

    def heal(self, timeout: float = 60) -> None:
        """Ends chaos, lifts every fault, resumes and starts every process, and waits for full ISRs."""
        if self.is_closed:
            raise UnavailableError("The cluster is closed")
        self._end_chaos()
        for fault in self.faults:
            fault.lift()
        if self.local_zookeeper:
            self.local_zookeeper.resume()
            self.local_zookeeper.start()
        for broker in self.brokers:
            broker.resume()
            broker.tell("cancel_crash")
        self._start_brokers([broker for broker in self.brokers if not broker.is_running])
        self.wait_for_full_isr(timeout=timeout)

    def pids(self) -> list[int]:
        """Every process of the cluster that is running."""
        processes = [each for each in (self.local_zookeeper, *self.brokers) if each and each.is_running]
        return [self._supervisor_pid, *(each.pid for each in processes)]

    def close(self) -> None:
        self._end_chaos()
        self.is_closed = True
        with self._resources:
            with self._registry_lock:
                if self._registry:
                    self._registry.close()
            if not self._is_temporary:
                with contextlib.suppress(UnavailableError):
                    self._stop_brokers()
            if self.local_zookeeper:
                with contextlib.suppress(NotInstalled):
                    class_archive().make(self.data_dir / "zookeeper")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _end_chaos(self) -> None:
        while self._chaos_runs:
            self._chaos_runs.pop().end()

    def _started_registry(self) -> "RegistryServer":
        from kafkalite.cluster.schema_registry import suffer_faults
        from kafkalite.registry.server import RegistryServer

        with self._registry_lock:
            if self._registry is None:
                is_open = self._properties.get("allow.unauthenticated.network", "").lower() == "true"
                self._registry = RegistryServer(
                    **self._client_settings(),
                    demanded=self.security,
                    host=self._host,
                    port=self._registry_port or 0,
                    key_store=self._properties["ssl.keystore.location"] if self.security.uses_tls else None,
                    allow_unauthenticated_network=is_open,
                    interceptor=functools.partial(suffer_faults, self._injector),
                )
            return self._registry

    def _empty_registry(self, timeout: float) -> list[str]:
        """No id is given twice. The highest stays in memory, and with a data_dir in the registry's topic."""
        if self._is_temporary and self._registry is None:
            return []
        everything = insist(
            lambda: self._ask_controller(MetadataRequest(all_topics=True)), timeout, "a live controller"
        )
        if any(topic.name == SCHEMAS_TOPIC for topic in everything.topics):
            self._started_registry().empty()
        return [] if self._is_temporary else [SCHEMAS_TOPIC]

    def _claim_directory(self, data_dir: str | os.PathLike[str] | None, brokers: int) -> Path:
        if data_dir is None:
            directory = Path(tempfile.mkdtemp(prefix="kafkalite-"))
            self._resources.callback(shutil.rmtree, directory, ignore_errors=True)
        else:
            directory = Path(data_dir).expanduser().absolute()
        self._lock = self._resources.enter_context(lock_data_dir(directory))
        if (directory / f"broker-{brokers}").exists():
            raise ConfigError(f"{directory} holds a cluster of more than {brokers} brokers")
        return directory

    def _start_supervisor(self) -> None:
        tally = Tally(self._resources.enter_context(tempfile.TemporaryFile(dir=self.data_dir)).fileno())  # noqa: SIM115
        self._injector = Injector(tally)
        self._resources.callback(self._injector.close)
        self._supervisor, self._supervisor_pid = start_supervisor(
            self._resources, self._lock, tally.descriptor
        )

    def _start_zookeeper(self) -> str:
        self.local_zookeeper, address = start_zookeeper(
            self._resources, self._supervisor, self.data_dir / "zookeeper", sync=not self._is_temporary
        )
        if self._is_temporary:
            self._supervisor.call("delete_at_exit", self.data_dir, None, None)
        return address

    def _join_zookeeper(self, connect: str) -> str:
        from kafkalite.cluster.ensemble import check_is_vacant

        connect = parse_value("zookeeper", ensemble, connect)
        if not any(self.data_dir.glob("broker-*")):
            check_is_vacant(connect)
        if self._is_temporary:
            self._supervisor.call("delete_at_exit", self.data_dir, connect, self._zookeeper_credentials)
        return connect

    def _add_broker(self) -> LocalBroker:
        id, host = len(self.brokers), self._host
        own = {name: to_text(value) for name, value in self._broker_config(id).items()}
        refuse_chosen(own.keys() - {"listeners"})
        is_open = (self._properties | own).get("allow.unauthenticated.network", "").lower() == "true"
        metrics_host = host if is_open else HOST
        kafka_port, grpc_port, metrics_port = (
            reserve_port(self._resources, where, first and first + id)
            for where, first in zip((host, host, metrics_host), self._first_ports, strict=True)
        )
        secrets = self._secrets
        kafka, grpc = (secrets.kafka_protocol, secrets.grpc_protocol) if secrets else ("PLAINTEXT", "GRPC")
        listeners = [f"{kafka}://{host}:{kafka_port}", f"{grpc}://{host}:{grpc_port}", own.get("listeners")]
        properties = (
            {"metrics.address": f"{metrics_host}:{metrics_port}"}
            | self._properties
            | own
            | {
                "broker.id": str(id),
                "log.dirs": str(self.data_dir / f"broker-{id}"),
                "zookeeper.connect": self.zookeeper,
                "listeners": ",".join(filter(None, listeners)),
            }
        )
        BrokerConfig.parse(properties)
        near = HOST if host == "0.0.0.0" else host
        broker = LocalBroker(
            self._supervisor,
            self._injector,
            self._check_can_start,
            properties,
            f"{near}:{kafka_port}",
            f"{near}:{grpc_port}",
        )
        self._resources.callback(broker.close)
        self.brokers.append(broker)
        return broker

    def _start_brokers(self, brokers: list[LocalBroker]) -> None:
        for broker in brokers:
            broker.launch()
        starting = set(brokers)

        def all_serve() -> bool | None:
            if self.local_zookeeper:
                self.local_zookeeper.check_is_running()
            starting.difference_update([broker for broker in starting if broker.poll_started()])
            return None if starting else True

        wait_for(all_serve, START_TIMEOUT_S, "the brokers to start")

    def _await_introductions(self, hearers: list[LocalBroker], *newcomers: LocalBroker) -> None:
        incarnations = {broker.call("incarnation") for broker in newcomers}
        wait_for(
            lambda: all(broker.call("knows", incarnations) for broker in hearers) or None,
            START_TIMEOUT_S,
            "the brokers to learn of each other",
        )

    def _stop_brokers(self) -> None:
        """Stops all brokers at once, with no handing over, since none will be left to take anything."""
        for fault in self.faults:
            fault.lift()
        for broker in self.brokers:
            broker.resume()
        for id in self._ask_each("stop", False):
            self.brokers[id].await_exit()
