"""Tells each live broker what has changed: one update at a time, and everything again after any doubt."""

import asyncio
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from kafkalite.api.control import ClusterUpdate, Registration, Topic
from kafkalite.api.entities import EntityPath
from kafkalite.api.errors import UnavailableError
from kafkalite.controller.store import TopicStore
from kafkalite.world.peers import Peer, Peers
from kafkalite.world.tasks import Tasks
from kafkalite.world.world import World

_PATIENCE_S = 5.0  # a broker that has not taken an update by then counts as unreachable


@dataclass(slots=True)
class _Channel:
    peer: Peer
    needs_full: bool = True
    changed: dict[str, set[int]] = field(default_factory=dict)  # partitions, by topic
    entities: set[EntityPath] = field(default_factory=set)  # those that changed
    deleted: set[str] = field(
        default_factory=set
    )  # the ids of deleted topics of which the broker has no files
    is_due: asyncio.Event = field(default_factory=asyncio.Event)
    # Set when the next update has been taken, or has failed.
    tried: asyncio.Event = field(default_factory=asyncio.Event)


class Publisher:
    """Keeps every live broker's metadata up to date, with one update in flight to each."""

    def __init__(
        self,
        world: World,
        blank: ClusterUpdate,
        store: TopicStore,
        peers: Peers,
        tasks: Tasks,
        on_deletions_taken: Callable[[], None],
    ) -> None:
        self._world = world
        self._blank = blank
        self._store = store
        self._peers = peers
        self._tasks = tasks
        self._on_deletions_taken = on_deletions_taken
        self._live: Mapping[int, Registration] = {}
        self._channels: dict[int, tuple[_Channel, asyncio.Task[None]]] = {}
        self._sequence = itertools.count(1)

    def on_brokers(self, live: Mapping[int, Registration]) -> None:
        """Tells everyone who is live, and a newcomer everything."""
        self._live = live
        for id, (channel, task) in list(self._channels.items()):
            if live.get(id) != channel.peer.broker:
                task.cancel()
                del self._channels[id]
        for id in live.keys() - self._channels.keys():
            if (peer := self._peers.get(id)) and peer.broker == live[id]:  # else newer news is on its way
                channel = _Channel(peer)
                self._channels[id] = (channel, self._tasks.start(self._serve(channel)))
        self.publish()

    def publish(self, changes: Iterable[Topic] = (), entities: Collection[EntityPath] = ()) -> None:
        indexes = {topic.name: [state.index for state in topic.partitions] for topic in changes}
        for channel, _ in self._channels.values():
            for name, changed in indexes.items():
                channel.changed.setdefault(name, set()).update(changed)
            channel.entities.update(entities)
            channel.is_due.set()

    async def delivered(self) -> None:
        """Waits until every broker that can be reached has all that has been published."""
        self.publish()
        if waits := [asyncio.create_task(channel.tried.wait()) for channel, _ in self._channels.values()]:
            try:
                await asyncio.wait(waits, timeout=_PATIENCE_S)
            finally:
                for wait in waits:
                    wait.cancel()

    def deleted_everywhere(self, brokers: Iterable[int]) -> set[str]:
        told = (self._channels[id][0].deleted if id in self._channels else () for id in brokers)
        return self._store.deleted_ids.intersection(*told)

    async def _serve(self, channel: _Channel) -> None:
        working_ms = self._world.steady_ms()
        tried = channel.tried
        try:
            while True:
                await channel.is_due.wait()
                tried = channel.tried
                try:
                    connection = await channel.peer.connection()
                    channel.tried = asyncio.Event()
                    update = self._next_update(channel)
                    taken = await channel.peer.answer(connection, update)
                except UnavailableError:
                    channel.needs_full = True
                    channel.is_due.set()
                    tried.set()
                    if channel.tried is tried:  # it failed before an update was made
                        channel.tried = asyncio.Event()
                    await asyncio.sleep(self._world.backoff_s((self._world.steady_ms() - working_ms) / 1000))
                else:
                    working_ms = self._world.steady_ms()
                    tried.set()
                    channel.deleted.update(set(update.deleted_topic_ids) - set(taken.undeleted_topic_ids))
                    channel.deleted &= self._store.deleted_ids
                    if update.deleted_topic_ids:
                        self._on_deletions_taken()
        finally:
            tried.set()
            channel.tried.set()

    def _next_update(self, channel: _Channel) -> ClusterUpdate:
        topics, full = self._store.topics, channel.needs_full
        changed = [
            replace(topics[name], partitions=tuple(s for s in topics[name].partitions if s.index in indexes))
            for name, indexes in channel.changed.items()
            if name in topics
        ]
        entities = self._store.entities.configs.listed(None if full else sorted(channel.entities))
        channel.needs_full, channel.changed, channel.entities = False, {}, set()
        channel.is_due.clear()
        return replace(
            self._blank,
            sequence=next(self._sequence),
            brokers=tuple(self._live.values()),
            full=full,
            topics=tuple(topics.values() if full else changed),
            deleted_topic_ids=tuple(sorted(self._store.deleted_ids - channel.deleted)),
            history=self._store.history if full else self._store.history[-1:],
            entities=entities,
        )
