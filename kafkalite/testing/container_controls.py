"""Cluster's controls from outside its container. Each is Cluster's own method, which runs inside."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from kafkalite.cluster.cluster import Cluster
from kafkalite.cluster.injection import InjectedFault
from kafkalite.cluster.processes import LocalBroker, Process

P = ParamSpec("P")
R = TypeVar("R")

Send = Callable[[list[object]], Any]


class Remote:
    """Stands for one object in the container."""

    def __init__(self, send: Send, kind: str, key: int = 0) -> None:
        self._send, self._kind, self._key = send, kind, key

    def _use(self, name: str, /, *arguments: object, **options: object) -> Any:
        return self._send([self._kind, self._key, name, arguments, options])


def _remote(method: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[Remote, P], R]:
    @functools.wraps(method)
    def use(self: Remote, /, *arguments: P.args, **options: P.kwargs) -> Any:
        return self._use(method.__name__, *arguments, **options)

    return use


class ContainerFault(Remote):
    """In force until it is lifted, or its `with` block ends."""

    lift = _remote(InjectedFault.lift)
    wait = _remote(InjectedFault.wait)

    @property
    def fired(self) -> int:
        return int(self._use("fired"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.lift()


def _fault(
    method: Callable[Concatenate[Any, P], InjectedFault],
) -> Callable[Concatenate[Remote, P], ContainerFault]:
    @functools.wraps(method)
    def inject(self: Remote, /, *arguments: P.args, **options: P.kwargs) -> ContainerFault:
        return ContainerFault(self._send, "fault", self._use(method.__name__, *arguments, **options))

    return inject


class ContainerProcess(Remote):
    kill = _remote(Process.kill)
    stop = _remote(Process.stop)
    start = _remote(LocalBroker.start)
    restart = _remote(Process.restart)
    pause = _remote(Process.pause)
    resume = _remote(Process.resume)

    @property
    def is_running(self) -> bool:
        return bool(self._use("is_running"))

    @property
    def is_paused(self) -> bool:
        return bool(self._use("is_paused"))

    @property
    def pid(self) -> int:
        """Inside the container."""
        return int(self._use("pid"))

    @property
    def log_file(self) -> str:
        """Inside the container."""
        return str(self._use("log_file"))


class ContainerBroker(ContainerProcess):
    """Its addresses are those for the host."""

    def __init__(self, send: Send, id: int, kafka_address: str, grpc_address: str) -> None:
        super().__init__(send, "broker", id)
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
        return str(self._use("log_dir"))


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
