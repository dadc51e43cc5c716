"""What the buttons do to the brokers of a local cluster. Everything here blocks."""

from collections.abc import Callable
from dataclasses import dataclass

from kafkalite.cluster.cluster import Cluster


@dataclass(frozen=True, slots=True)
class Action:
    story: str  # completes "Broker 1 ..."
    perform: Callable[[Cluster, int], object]


def _rejoin(cluster: Cluster, id: int) -> None:
    others = [broker.id for broker in cluster.brokers if broker.id != id and broker.is_isolated]
    cluster.heal()
    for other in others:
        cluster.isolate(other)


ACTIONS = {
    "kill": Action("is killed", lambda cluster, id: cluster.broker(id).kill()),
    "start": Action("is started", lambda cluster, id: cluster.broker(id).start()),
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
