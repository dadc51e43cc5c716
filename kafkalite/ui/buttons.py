"""What the buttons do to the brokers of a local cluster. Everything here blocks."""

from collections.abc import Callable
from dataclasses import dataclass

from kafkalite.cluster.cluster import Cluster
from kafkalite.faults.kinds import LinkCut, ZooKeeperCut


@dataclass(frozen=True, slots=True)
class Action:
    story: str  # completes "Broker 1 ..."
    perform: Callable[[Cluster, int], object]


def _rejoin(cluster: Cluster, id: int) -> None:
    """Whoever isolated it. Other faults stay, which is why this is not `heal`."""
    for fault in cluster.faults:
        if all(cut in fault.within(id) for cut in (ZooKeeperCut(), LinkCut())):
            fault.lift()


def _start(cluster: Cluster, id: int) -> None:
    _rejoin(cluster, id)  # an isolation outlasts a death, and would keep the broker from starting
    cluster.broker(id).start()


ACTIONS = {
    "kill": Action("is killed", lambda cluster, id: cluster.broker(id).kill()),
    "start": Action("is started", _start),
    "restart": Action("is restarted", lambda cluster, id: cluster.broker(id).restart()),
    "pause": Action("is paused", lambda cluster, id: cluster.broker(id).pause()),
    "resume": Action("is resumed", lambda cluster, id: cluster.broker(id).resume()),
    "isolate": Action("is cut off", lambda cluster, id: cluster.isolate(id)),
    "rejoin": Action("is reconnected", _rejoin),
}

OFFERED = {
    "running": ("kill", "pause", "isolate", "restart"),
    "isolated": ("kill", "rejoin"),
    "paused": ("kill", "resume"),
    "dead": ("start",),
}


def condition(cluster: Cluster, id: int) -> str:
    """A key of OFFERED."""
    broker = cluster.broker(id)
    if not broker.is_running:
        return "dead"
    if broker.is_paused:
        return "paused"
    return "isolated" if broker.is_isolated else "running"


def conditions(cluster: Cluster) -> dict[int, str]:
    return {broker.id: condition(cluster, broker.id) for broker in cluster.brokers}
