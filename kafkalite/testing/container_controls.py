"""Cluster's controls from outside its container. Each has the signature of Cluster's own method."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from kafkalite.api.controls import CONTROLS
from kafkalite.cluster.cluster import Cluster
from kafkalite.cluster.injection import InjectedFault
from kafkalite.cluster.processes import LocalBroker, Process

P = ParamSpec("P")
R = TypeVar("R")

Send = Callable[[str, Mapping[str, object]], Any]  # a control's name and arguments, for its result


class Remote:
    """Stands for the cluster in the container, or with a `key` for one of its processes or faults."""

    def __init__(self, send: Send, key: int | str | None = None) -> None:
        self._send, self._key = send, key

    def _use(self, name: str, /, **arguments: object) -> Any:
        if self._key is not None:
            arguments[CONTROLS[name].required.split()[0]] = self._key
        return self._send(name, arguments)


def _remote(method: Callable[Concatenate[Any, P], R], name: str = "") -> Callable[Concatenate[Remote, P], R]:
    signature = inspect.signature(method)

    @functools.wraps(method)
    def use(self: Remote, /, *arguments: P.args, **options: P.kwargs) -> Any:
        signature.bind(self, *arguments, **options)
        named = dict(zip(list(signature.parameters)[1:], arguments, strict=False))
        result = self._use(name or method.__name__, **named, **options)
        if signature.return_annotation is InjectedFault:
            return ContainerFault(self._send, result["fault"])
        return None if signature.return_annotation is None else result

    return use


class ContainerFault(Remote):
    """In force until it is lifted, or its `with` block ends."""

    lift = _remote(InjectedFault.lift)
    wait = _remote(InjectedFault.wait, "wait_for_fault")

    @property
    def fired(self) -> int:
        return int(self._use("describe_fault")["fired"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.lift()


def _fault(
    method: Callable[Concatenate[Any, P], InjectedFault],
) -> Callable[Concatenate[Remote, P], ContainerFault]:
    return cast("Callable[Concatenate[Remote, P], ContainerFault]", _remote(method))


class ContainerProcess(Remote):
    kill = _remote(Process.kill)
    stop = _remote(Process.stop)
    start = _remote(LocalBroker.start)
    restart = _remote(Process.restart)
    pause = _remote(Process.pause)
    resume = _remote(Process.resume)

    @property
    def is_running(self) -> bool:
        return bool(self._use("describe")["state"] != "stopped")

    @property
    def is_paused(self) -> bool:
        return bool(self._use("describe")["state"] == "paused")

    @property
    def pid(self) -> int:
        """Inside the container. 0 while it is not running."""
        return int(self._use("describe")["pid"] or 0)

    @property
    def log_file(self) -> str:
        """Inside the container."""
        return str(self._use("describe")["log_file"])


class ContainerBroker(ContainerProcess):
    """Its addresses are those for the host."""

    def __init__(self, send: Send, id: int, kafka_address: str, grpc_address: str) -> None:
        super().__init__(send, id)
        self.id, self.kafka_address, self.grpc_address = id, kafka_address, grpc_address

    def __repr__(self) -> str:
        return f"<broker {self.id} at {self.kafka_address}>"

    cut_power = _remote(LocalBroker.cut_power)
    expire_session = _remote(LocalBroker.expire_session)
    fill_disk = _fault(LocalBroker.fill_disk)
    stall = _remote(LocalBroker.stall)
    wipe_disk = _remote(LocalBroker.wipe_disk)

    @property
    def log_dir(self) -> str:
        """Inside the container."""
        return str(self._use("describe")["log_dir"])


class ClusterControls(Remote):
    controller = _remote(Cluster.controller)
    coordinator = _remote(Cluster.coordinator)
    create_topic = _remote(Cluster.create_topic)
    empty = _remote(Cluster.empty)
    force_rebalance = _remote(Cluster.force_rebalance)
    heal = _remote(Cluster.heal)
    leader = _remote(Cluster.leader)
    move_coordinator = _remote(Cluster.move_coordinator)
    move_leader = _remote(Cluster.move_leader)
    run_compaction = _remote(Cluster.run_compaction)
    run_retention = _remote(Cluster.run_retention)
    wait_for_full_isr = _remote(Cluster.wait_for_full_isr)
    wait_for_zero_lag = _remote(Cluster.wait_for_zero_lag)

    cut_link = _fault(Cluster.cut_link)
    cut_zookeeper = _fault(Cluster.cut_zookeeper)
    delay_replies = _fault(Cluster.delay_replies)
    fail_requests = _fault(Cluster.fail_requests)
    hold_follower = _fault(Cluster.hold_follower)
    isolate = _fault(Cluster.isolate)
    lose_replies = _fault(Cluster.lose_replies)
