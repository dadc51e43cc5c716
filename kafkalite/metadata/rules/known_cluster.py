"""How far ZooKeeper had come and what it held, as one broker knows it. It outlives ZooKeeper's own copy.

A number cannot say how far, because a restored ZooKeeper counts the same numbers again. So each controller's
term has a random id, and ZooKeeper lists the terms with the count of each one's writes. Broker A knows of
write 7 of term X. ZooKeeper is restored to write 5, and B, which was down, begins term Y on it. However many
writes follow, the list says that X ended at 5, so A can tell.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, NamedTuple, Self

from kafkalite.api.control import ClusterUpdate, PartitionState, StoredLog, Term, Topic
from kafkalite.api.ids import TopicPartition
from kafkalite.metadata.rules.entity_configs import EntityConfigs

MAX_TERMS = 256  # that ZooKeeper lists
_MAX_DELETED_IDS = 2000

Change = dict[str, Any]  # fit for JSON


def includes(history: Sequence[Term], term: Term | None) -> bool:
    """Whether the history leads through that point. One from before all that it lists is taken to."""
    return predates(term, history) or any(
        term and each.id == term.id and each.writes >= term.writes for each in reversed(history)
    )


def predates(term: Term | None, history: Sequence[Term]) -> bool:
    return term is None or (len(history) >= MAX_TERMS and term.epoch < history[0].epoch)


class Placement(NamedTuple):
    """What a partition's state would need to be made again. It is stored as a list, in this order."""

    replicas: Sequence[int]
    adding: Sequence[int]
    removing: Sequence[int]
    leader_epoch: int
    electable: Sequence[int]  # in sync or eligible
    unclean_epoch: int | None = None
    offline_epoch: int | None = None

    @classmethod
    def of(cls, state: PartitionState) -> Self:
        """With lists, so that it equals what is read back from JSON."""
        return cls(
            list(state.replicas),
            list(state.adding),
            list(state.removing),
            state.leader_epoch,
            sorted(state.isr | state.eligible),
            state.unclean_epoch,
            state.offline_epoch,
        )


@dataclass(slots=True)
class KnownTopic:
    id: str
    config: dict[str, str]
    partitions: dict[int, Placement]

    @classmethod
    def of(cls, topic: Topic) -> Self:
        return cls(topic.id, topic.config, {state.index: Placement.of(state) for state in topic.partitions})


@dataclass(slots=True)
class KnownCluster:
    """It changes only by `apply`, so the same changes make it again from a file."""

    history: tuple[Term, ...] = ()  # none from version 0.1
    controller_epoch: int = 0
    sequence: int = 0  # of that controller's update
    topics: dict[str, KnownTopic] = field(default_factory=dict)
    # Oldest first. They are kept after ZooKeeper has dropped them, since a backup may still have the topics.
    deleted_topic_ids: dict[str, None] = field(default_factory=dict)
    last_producer_id: int = -1  # of the blocks that this broker has reserved
    entities: EntityConfigs = field(default_factory=EntityConfigs)

    @property
    def term(self) -> Term | None:
        return self.history[-1] if self.history else None

    def is_followed_by(self, update: ClusterUpdate) -> bool:
        is_later = (update.controller_epoch, update.sequence) > (self.controller_epoch, self.sequence)
        return is_later and (not update.history or includes(update.history, self.term))

    def change_for(self, update: ClusterUpdate) -> Change:
        """Only what is new. It is empty if nothing is."""
        is_same_term = self.term and update.history and self.term.id == update.history[-1].id
        terms = update.history[-1:] if is_same_term else update.history
        names = {topic.name for topic in update.topics}
        news = {
            "terms": [] if terms == self.history[-1:] else list(map(astuple, terms)),
            "gone": [name for name in self.topics if name not in names] if update.full else [],
            "topics": {topic.name: row for topic in update.topics if (row := self._row_if_new(topic))},
            "deleted": [id for id in update.deleted_topic_ids if id not in self.deleted_topic_ids],
            "entities": self.entities.news(update.entities, full=update.full),
        }
        change: Change = {key: value for key, value in news.items() if value}
        return change and change | {"update": [update.controller_epoch, update.sequence]}

    def _row_if_new(self, topic: Topic) -> list[Any] | None:
        new, old = KnownTopic.of(topic), self.topics.get(topic.name)
        if old and old.id == new.id:
            new.partitions = {i: each for i, each in new.partitions.items() if each != old.partitions.get(i)}
            if not new.partitions and old.config == new.config:
                return None
        return _row(new)

    def as_change(self) -> Change:
        """The one change that makes it from nothing."""
        return {
            "terms": list(map(astuple, self.history)),
            "update": [self.controller_epoch, self.sequence],
            "topics": {name: _row(topic) for name, topic in self.topics.items()},
            "deleted": list(self.deleted_topic_ids),
            "last_producer_id": self.last_producer_id,
            "entities": {entity.path: entity.config for entity in self.entities.listed()},
        }

    def apply(self, change: Change) -> None:
        if terms := tuple(Term(*row) for row in change.get("terms", ())):
            is_same_term = self.term and self.term.id == terms[-1].id
            self.history = (*self.history[:-1], terms[-1]) if is_same_term else terms
        self.controller_epoch, self.sequence = change.get("update", (self.controller_epoch, self.sequence))
        self.last_producer_id = change.get("last_producer_id", self.last_producer_id)
        self.entities.apply(change.get("entities", {}))
        for name in change.get("gone", ()):
            del self.topics[name]
        for name, (id, config, rows) in change.get("topics", {}).items():
            if name not in self.topics or self.topics[name].id != id:
                self.topics[name] = KnownTopic(id, config, {})
            self.topics[name].config = config
            self.topics[name].partitions.update((index, Placement(*row)) for index, row in rows)
        if deleted := change.get("deleted"):
            self._delete(deleted)

    def _delete(self, ids: Iterable[str]) -> None:
        deleted = self.deleted_topic_ids | dict.fromkeys(ids)
        self.topics = {name: topic for name, topic in self.topics.items() if topic.id not in deleted}
        self.deleted_topic_ids = dict.fromkeys(list(deleted)[-_MAX_DELETED_IDS:])


def _row(topic: KnownTopic) -> list[Any]:
    return [topic.id, topic.config, list(topic.partitions.items())]


def lag_in_history(term: Term | None, epoch: int, history: Sequence[Term], history_epoch: int) -> str | None:
    """What shows that a ZooKeeper is behind a broker that knows of `term` and of controller `epoch`."""
    if term and not includes(history, term):
        return f"it lacks what the controller of epoch {term.epoch} wrote"
    if history_epoch < epoch:
        return f"its controller epoch is {history_epoch}, and there has been {epoch}"
    return None


def lag_in_logs(
    broker_id: int, logs: Mapping[TopicPartition, StoredLog], zookeeper: KnownCluster
) -> str | None:
    """What shows that a ZooKeeper is behind a directory that remembers nothing but its logs."""
    for partition, log in logs.items():
        topic_id, end = log.topic_id, log.end
        topic = zookeeper.topics.get(partition.topic)
        if topic_id in zookeeper.deleted_topic_ids:
            continue
        if topic is None or topic.id != topic_id or partition.partition not in topic.partitions:
            return f"it knows nothing of {partition}, whose topic has the id {topic_id}"
        placement = topic.partitions[partition.partition]
        if placement.leader_epoch < end.epoch:
            return (
                f"it has {partition} in leader epoch {placement.leader_epoch}, and there has been {end.epoch}"
            )
        # A move ends by raising the leader epoch. So this one was not away from the broker, but to it.
        if broker_id not in placement.replicas and placement.leader_epoch == end.epoch:
            return f"it does not know that {partition} was moved to broker {broker_id}"
    return None
