"""The controller's topics, in ZooKeeper and in memory. Memory changes only after ZooKeeper has."""

import json
import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from kafkalite.api.control import PartitionState, Term, Topic
from kafkalite.api.errors import InvalidRequestError, UnavailableError
from kafkalite.config.topic_config import TopicConfig
from kafkalite.controller.entity_store import EntityStore
from kafkalite.controller.rules.election import Roster, first_state
from kafkalite.faults.armed import Faults
from kafkalite.faults.kinds import WritePoint
from kafkalite.metadata import znodes
from kafkalite.metadata.rules.known_cluster import KnownCluster, KnownTopic, Placement
from kafkalite_zk.election import Fence
from kafkalite_zk.session import Create, Delete, Disconnected, Node, Operation, Session, Set

logger = logging.getLogger(__name__)


class TopicStore:
    """A large change takes several transactions, ordered so that `load` can finish one that was cut short."""

    def __init__(self, fence: Fence, history: tuple[Term, ...], faults: Faults) -> None:
        self.topics: dict[str, Topic] = {}
        self.deleted_ids: set[str] = set()
        self.ignored: set[str] = set()  # the names of topics whose nodes cannot be read
        self.entities = EntityStore(fence.session, self.write)
        self._fence = fence
        self._history = history
        self._session = fence.session
        self._faults = faults

    async def load(self, roster: Roster) -> None:
        await self.entities.load()
        self.deleted_ids = set(await self._session.children(znodes.DELETED_TOPIC_IDS))
        found, problems = await _read_topics(self._session, await self._session.children(znodes.TOPICS))
        for name, problem in problems.items():
            logger.error("Topic %s is ignored, because %s", name, problem)
            self.ignored.add(name)
        for topic, stateless in found:
            self.topics[topic.name] = topic
            if topic.id in self.deleted_ids:
                await self.delete(topic)
            elif stateless:
                missing = [first_state(index, replicas, roster) for index, replicas in stateless.items()]
                await self.save([replace(topic, partitions=(*topic.partitions, *missing))])

    @property
    def history(self) -> tuple[Term, ...]:
        """The latest terms, up to this one's last write."""
        return *self._history[:-1], replace(self._history[-1], writes=self._fence.writes)

    async def check_is_new(self, topic: Topic) -> None:
        for other in self.topics.values():
            if other.id == topic.id:
                raise InvalidRequestError(f"Topic {other.name!r} already has the id {topic.id}")
        paths = [f"{folder}/{topic.name}" for folder in (znodes.TOPICS, znodes.TOPIC_CONFIGS)]
        for path, node in zip(paths, await self._session.read(paths), strict=True):
            if node:
                raise InvalidRequestError(
                    f"ZooKeeper has a node {path} that no topic owns: mend or delete it"
                )

    async def save(self, topics: Sequence[Topic]) -> list[Topic]:
        """Writes each state that is not the very one stored. Returns the topics with only those states."""
        steps: list[Sequence[Operation]] = []
        saved, changes = [], []
        for topic in topics:
            old = self.topics.get(topic.name)
            before = old.partitions if old else ()
            changed = {
                state.index: replace(state, version=was.version + 1)
                for state, was in zip(topic.partitions, before, strict=False)
                if state is not was
            }
            added = topic.partitions[len(before) :]
            new = replace(
                topic, partitions=tuple(changed.get(state.index, state) for state in topic.partitions)
            )
            steps += self._steps(old, new, list(changed.values()), added)
            saved.append(new)
            is_configured = old is None or old.config != new.config  # every replica must take that up
            changes.append(new if is_configured else replace(new, partitions=(*changed.values(), *added)))
        await self.write(steps)
        self.topics.update({topic.name: topic for topic in saved})
        return changes

    async def delete(self, topic: Topic) -> None:
        steps: list[Sequence[Operation]] = []
        if topic.id not in self.deleted_ids:
            steps.append([Create(f"{znodes.DELETED_TOPIC_IDS}/{topic.id}")])
        for state in reversed(topic.partitions):
            path = znodes.partition_path(topic.name, state.index)
            steps.append([Delete(f"{path}/state"), Delete(path)])
        path = f"{znodes.TOPICS}/{topic.name}"
        steps.append(
            [Delete(f"{path}/partitions"), Delete(path), Delete(f"{znodes.TOPIC_CONFIGS}/{topic.name}")]
        )
        await self.write(steps)
        self.deleted_ids.add(topic.id)
        del self.topics[topic.name]

    async def forget_deleted(self, ids: Iterable[str]) -> None:
        known = self.deleted_ids.intersection(ids)
        await self.write([[Delete(f"{znodes.DELETED_TOPIC_IDS}/{id}")] for id in known])
        self.deleted_ids -= known

    async def write(self, steps: Sequence[Sequence[Operation]], point: WritePoint = "ZooKeeperWrite") -> None:
        if steps:
            try:
                await self._faults.passing(point)
                await self._fence.write(steps)
                await self._faults.passing(point, is_done=True)
            except UnavailableError as injected:
                raise Disconnected from injected

    def _steps(
        self,
        old: Topic | None,
        new: Topic,
        changed: Sequence[PartitionState],
        added: Sequence[PartitionState],
    ) -> list[Sequence[Operation]]:
        name, epoch = new.name, self._fence.epoch
        path, config_path = f"{znodes.TOPICS}/{name}", f"{znodes.TOPIC_CONFIGS}/{name}"
        # States go first: a replica leaves the ISR before it leaves the assignment.
        steps: list[Sequence[Operation]] = [
            [Set(znodes.state_path(name, state.index), znodes.encode_state(state, epoch), state.version - 1)]
            for state in changed
        ]
        if old is None:
            assignment, config = znodes.encode_assignment(new), znodes.encode_config(new.config)
            steps.append(
                [Create(path, assignment), Create(f"{path}/partitions"), Create(config_path, config)]
            )
        else:
            if added or any(
                _assignment(state) != _assignment(old.partitions[state.index]) for state in changed
            ):
                steps.append([Set(path, znodes.encode_assignment(new))])
            if new.config != old.config:
                steps.append([Set(config_path, znodes.encode_config(new.config))])
        for state in added:
            parent = znodes.partition_path(name, state.index)
            steps.append([Create(parent), Create(f"{parent}/state", znodes.encode_state(state, epoch))])
        return steps


async def read_known(session: Session, names: Sequence[str]) -> tuple[KnownCluster, Collection[str]]:
    """Those of these topics that ZooKeeper has, with its deletions, and the names that cannot be read."""
    found, problems = await _read_topics(session, names)
    # These are read last, because a deletion writes its id before it removes the topic.
    known = KnownCluster(deleted_topic_ids=dict.fromkeys(await session.children(znodes.DELETED_TOPIC_IDS)))
    for topic, stateless in found:
        known.topics[topic.name] = KnownTopic.of(topic)
        for index, replicas in stateless.items():
            known.topics[topic.name].partitions[index] = Placement(replicas, (), (), 0, replicas)
    return known, problems


async def _read_topics(
    session: Session, names: Sequence[str]
) -> tuple[list[tuple[Topic, dict[int, tuple[int, ...]]]], dict[str, str]]:
    """Each sound topic with the replicas of its stateless partitions, and what is wrong with the rest."""
    read = await session.read(
        f"{folder}/{name}" for name in names for folder in (znodes.TOPICS, znodes.TOPIC_CONFIGS)
    )
    decoded, problems = {}, {}
    for name, assigned, configured in zip(names, read[::2], read[1::2], strict=True):
        try:
            if assigned:
                decoded[name] = _decode_topic(assigned, configured)
        except znodes.UNREADABLE as error:
            problems[name] = f"its nodes cannot be read: {error!r}"
    paths = [
        znodes.state_path(name, i)
        for name, (each, _) in decoded.items()
        for i in range(len(each["partitions"]))
    ]
    state_nodes = dict(zip(paths, await session.read(paths), strict=True))

    found = []
    for name, (assignment, config) in decoded.items():
        stored, stateless = [], {}
        try:
            for index in range(len(assignment["partitions"])):
                if node := state_nodes[znodes.state_path(name, index)]:
                    stored.append(znodes.decode_state(index, assignment, node))
                else:
                    stateless[index] = tuple(assignment["partitions"][str(index)])
        except znodes.UNREADABLE as error:
            # Only that node says who holds what was committed, so any leader would be a guess.
            problems[name] = f"{znodes.state_path(name, index)} cannot be read: {error!r}"
        else:
            found.append((Topic(name, assignment["topic_id"], config, tuple(stored)), stateless))
    return found, problems


def _decode_topic(assigned: Node, configured: Node | None) -> tuple[dict[str, Any], dict[str, str]]:
    """Classic Kafka's tools write both nodes, so they may hold anything."""
    if not configured:
        raise ValueError(f"it needs one under {znodes.TOPICS} and one under {znodes.TOPIC_CONFIGS}")
    assignment, config = json.loads(assigned.data), json.loads(configured.data)["config"]
    if missing := {"topic_id", "partitions", "adding_replicas", "removing_replicas"} - assignment.keys():
        raise ValueError(f"its assignment lacks {sorted(missing)}")
    TopicConfig().overridden({name: text.strip() for name, text in config.items()})
    return assignment, config


def _assignment(state: PartitionState) -> tuple[tuple[int, ...], ...]:
    return state.replicas, state.adding, state.removing
