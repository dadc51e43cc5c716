"""How the cluster stands, in the page's words. It counts on no broker that is not seen to be there.

The cluster's own metadata is not enough: with no controller or no ZooKeeper, it goes on naming the dead.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from kafkalite.api.ids import TopicPartition
from kafkalite.ui.watch import BrokerView, Snapshot
from kafkalite.ui.watch.events import counted
from kafkalite.ui.watch.snapshot import SERVICE_TOPICS

# No two begin with the same letter, which the overview relies on.
Health = Literal["healthy", "under-replicated", "refusing", "offline"]
Tone = Literal["good", "warn", "bad"]

_WORST_FIRST: dict[Health, str] = {
    "offline": "no leader for {}",
    "refusing": "writes refused on {}",
    "under-replicated": "{} under-replicated",
}


class Standing:
    """`conditions` has what the launcher did to each local broker, and `min_isr` each topic's setting."""

    def __init__(self, snapshot: Snapshot, conditions: Mapping[int, str], min_isr: Mapping[str, int]) -> None:
        self.brokers = {
            id: snapshot.brokers.get(id) or BrokerView(id, None, False, False)
            for id in sorted(snapshot.brokers.keys() | conditions.keys())
        }
        self.statuses = {id: _status(broker, conditions.get(id)) for id, broker in self.brokers.items()}
        self.answering = {
            id
            for id, broker in self.brokers.items()
            if broker.is_answering and self.statuses[id] not in ("dead", "paused")
        }
        self.controller = (
            snapshot.controller if self.statuses.get(snapshot.controller or 0) == "live" else None
        )
        self.leaders: dict[TopicPartition, int | None] = {}
        self.health: dict[TopicPartition, Health] = {}
        for id, view in snapshot.partitions.items():
            state = view.state
            in_sync = len(self.answering.intersection(state.isr))
            self.leaders[id] = state.leader if state.leader in self.answering else None
            if self.leaders[id] is None:
                self.health[id] = "offline"
            elif in_sync < min_isr.get(id.topic, 1):
                self.health[id] = "refusing"
            else:
                self.health[id] = "healthy" if in_sync == len(state.replicas) else "under-replicated"

    def headline(self, problem: str | None, *, is_zookeeper_silent: bool) -> tuple[Tone, str]:
        """Every failure at once. `problem` says why the snapshot is not current."""
        words = ["ZooKeeper does not answer"] if is_zookeeper_silent else []
        if problem:
            return "bad", " · ".join([*words, problem])
        unwell = [f"Broker {id} is {status}" for id, status in self.statuses.items() if status != "live"]
        words += [f"{len(unwell)} brokers are out"] if len(unwell) > 1 else unwell
        everything = Counter(self.health.values())
        users = Counter(health for id, health in self.health.items() if id.topic not in SERVICE_TOPICS)
        counts, noun = (
            (users, "partition") if users.keys() - {"healthy"} else (everything, "internal partition")
        )
        words += [
            form.format(counted(counts[kind], noun)) for kind, form in _WORST_FIRST.items() if counts[kind]
        ]
        if words:
            is_bad = is_zookeeper_silent or everything["offline"] or everything["refusing"]
            text = " · ".join(words)
            return "bad" if is_bad else "warn", text[0].upper() + text[1:]
        in_sync = f" · {counted(users['healthy'], 'partition')} in sync" if users else ""
        return "good", f"{counted(len(self.brokers), 'broker')} live{in_sync}"


def _status(broker: BrokerView, condition: str | None) -> str:
    """The launcher knows what was done to a broker. Of any other cluster we know only what shows."""
    if condition not in (None, "running"):
        return str(condition)
    if broker.is_registered:
        return "live" if broker.is_answering else "not answering"
    if condition:
        return "joining"
    return "isolated" if broker.is_answering else "down"
