"""One term of one controller. Changes are made one at a time: decide, write ZooKeeper, then tell the brokers.

After any write that fails, or whose outcome is unknown, the term ends. The next one reads everything afresh.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from kafkalite.api.admin import CreateTopicRequest
from kafkalite.api.control import ClusterUpdate, PartitionState, Registration, Term, Topic
from kafkalite.api.entities import EntityConfig, broker_path
from kafkalite.api.errors import ErrorCode, KafkaliteError, UnknownTopicError, error_for
from kafkalite.api.ids import TopicPartition
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.dynamic_settings import with_dynamic
from kafkalite.config.topic_config import TopicConfig
from kafkalite.controller.publisher import Publisher
from kafkalite.controller.rules import election, topics
from kafkalite.controller.state_change_log import log_brokers, log_changes
from kafkalite.controller.store import TopicStore
from kafkalite.faults.armed import Faults
from kafkalite.metadata import znodes
from kafkalite.world.peers import Peers
from kafkalite.world.tasks import Tasks
from kafkalite.world.world import World
from kafkalite_zk.election import Fence
from kafkalite_zk.session import Conflict, Disconnected, Operation

R = TypeVar("R")
logger = logging.getLogger(__name__)

States = Mapping[TopicPartition, PartitionState]


class Controller:
    """One term of the controller. It alone changes topics and partition states, one change at a time."""

    def __init__(
        self,
        config: BrokerConfig,
        world: World,
        cluster_id: str,
        fence: Fence,
        history: tuple[Term, ...],
        peers: Peers,
        faults: Faults,
    ) -> None:
        self.config = self.static_config = config  # the first has the cluster's dynamic defaults too
        self.world = world
        self.session = fence.session
        self.epoch = fence.epoch
        self.roster = election.Roster()
        self.store = TopicStore(fence, history, faults)
        self.store.entities.configs.watch("brokers", self._reconfigure)
        self.has_ended = False
        self.tasks = Tasks()
        self.watch_fired = asyncio.Event()
        self.has_caught_up = asyncio.Event()  # it has held every election that ZooKeeper's state decides
        self.peers = peers
        self._is_due = asyncio.Event()  # `_catch_up` may have something to do
        self._registered: Mapping[int, Registration] = {}  # as last read; the roster follows in its turn
        self._evictions: Mapping[int, list[Operation]] = {}
        self._is_loaded = asyncio.Event()
        self._turn = asyncio.Lock()
        blank = ClusterUpdate(
            cluster_id=cluster_id,
            controller_id=config.broker_id,
            controller_epoch=fence.epoch,
            sequence=0,
            brokers=(),
            full=False,
            topics=(),
            deleted_topic_ids=(),
        )
        self.publisher = Publisher(world, blank, self.store, peers, self.tasks, self._is_due.set)
        self.tasks.start(self._run())

    @property
    def is_serving(self) -> bool:
        return self._is_loaded.is_set() and not self.has_ended

    def close(self) -> None:
        self.has_ended = True
        self._is_loaded.set()
        self.tasks.cancel()

    def on_brokers(self, live: Mapping[int, Registration], evictions: Mapping[int, list[Operation]]) -> None:
        self._registered, self._evictions = live, evictions
        self._is_due.set()
        self.watch_fired.set()

    async def change(self, work: Callable[[], Awaitable[R]]) -> R:
        """Runs `work` in its turn. It runs to its end even if the caller has gone."""
        await self._is_loaded.wait()
        if not self.has_ended:
            task = self.tasks.start(self._in_turn(work))
            await asyncio.wait([task])
            if not task.cancelled():
                if isinstance(outcome := task.result(), KafkaliteError):
                    raise outcome
                return outcome
        raise error_for(
            ErrorCode.NOT_CONTROLLER, f"Broker {self.config.broker_id} is no longer the controller"
        )

    def topic(self, name: str) -> Topic:
        if name not in self.store.topics:
            raise UnknownTopicError(f"There is no topic {name[:300]!r}")
        return self.store.topics[name]

    def state(self, partition: TopicPartition) -> PartitionState:
        return self.topic(partition.topic).state(partition.partition)

    def topic_config(self, topic: Topic) -> TopicConfig:
        return self.config.topic_defaults.overridden(topic.config)

    def states(self) -> dict[TopicPartition, PartitionState]:
        return {
            TopicPartition(topic.name, state.index): state
            for topic in self.store.topics.values()
            for state in topic.partitions
        }

    def displaced(self) -> list[TopicPartition]:
        """The partitions whose preferred replica is in sync and does not lead."""
        return [
            id
            for id, state in self.states().items()
            if state.replicas[0] in state.isr and state.leader != state.replicas[0]
        ]

    async def save_topics(self, changed: Iterable[Topic]) -> None:
        """Reconciles them first, so that whatever a change makes possible is stored with it."""
        to_save = [
            new
            for topic in changed
            if (new := self._reconciled(topic)) is not self.store.topics.get(topic.name)
        ]
        before = [self.store.topics.get(topic.name) for topic in to_save]
        changes = await self.store.save(to_save)
        if changes:
            self.publisher.publish(changes)
        log_changes(zip(before, changes, strict=True))

    async def save_entities(self, entities: Iterable[EntityConfig]) -> None:
        """Replaces all the settings of each. What they are now is in `store.entities.configs`."""
        self.publisher.publish(entities=await self.store.entities.save(entities))

    async def save_states(self, states: States) -> None:
        by_topic: dict[str, dict[int, PartitionState]] = defaultdict(dict)
        for partition, state in states.items():
            by_topic[partition.topic][partition.partition] = state
        await self.save_topics(
            replace(
                topic,
                partitions=tuple(by_topic[topic.name].get(each.index, each) for each in topic.partitions),
            )
            for topic in map(self.topic, list(by_topic))
        )

    async def reconcile(self, name: str | None = None) -> None:
        """That topic, or all."""
        await self.save_topics(list(self.store.topics.values()) if name is None else [self.topic(name)])
        self._is_due.set()  # for the elections that need more than ZooKeeper knows

    def _reconfigure(self, _: object) -> None:
        self.config = with_dynamic(self.static_config, self.store.entities.configs.get(broker_path(None)), {})

    async def _in_turn(self, work: Callable[[], Awaitable[R]]) -> R | KafkaliteError:
        async with self._turn:
            try:
                return await work()
            except KafkaliteError as error:
                return error
            except (Conflict, Disconnected) as error:
                logger.warning("The controller's term ends: %s", str(error) or "ZooKeeper is unreachable")
                self.close()
                self.session.changed.set()
                return error_for(ErrorCode.NOT_CONTROLLER, "The controller lost its hold on ZooKeeper")

    async def _run(self) -> None:
        while True:
            await self._is_due.wait()
            self._is_due.clear()
            error = await self._in_turn(self._catch_up)
            if isinstance(error, KafkaliteError) and not self.has_ended:
                raise error

    async def _catch_up(self) -> None:
        live, evictions = self._registered, self._evictions
        if await self._evict(evictions):
            return  # the watch that this fires brings the news
        if live != self.roster.live or self._missing_internal_topics():
            await self._elect_among(live)
        await self.store.forget_deleted(self.publisher.deleted_everywhere(self.roster.known))
        self.has_caught_up.set()

    async def _evict(self, evictions: Mapping[int, list[Operation]]) -> bool:
        has_evicted = False
        for broker_id, operations in evictions.items():
            try:
                await self.store.write([operations], "Eviction")
            except Conflict:
                continue  # it has gone or come back by itself, or this term is over: a watch will say which
            logger.info("Broker %d has died, and is evicted", broker_id)
            has_evicted = True
        return has_evicted

    async def _elect_among(self, live: Mapping[int, Registration]) -> None:
        """Every failover ends here, and every term begins here: saving a topic holds its elections."""
        self.roster.known = znodes.broker_ids(await self.session.children(znodes.GUARDS))
        log_brokers(self.roster.live, live)
        self.roster.on_brokers(live)
        if not self._is_loaded.is_set():
            await self.store.load(self.roster)
        internal = await self._new_internal_topics()
        await self.save_topics([*self.store.topics.values(), *internal])
        self.publisher.on_brokers(live)
        self._is_loaded.set()

    def _missing_internal_topics(self) -> list[CreateTopicRequest]:
        taken = self.store.topics.keys() | self.store.ignored
        return topics.missing_internal_topics(taken, self.config, self.roster)

    async def _new_internal_topics(self) -> list[Topic]:
        """None yet if a broker has registered since the live ones were read.

        It would begin outside every ISR. Its watch is about to fire, and they are made then.
        """
        if not (missing := self._missing_internal_topics()):
            return []
        absent = set(self.roster.known) - self.roster.live.keys()
        if absent and absent.intersection(znodes.broker_ids(await self.session.children(znodes.BROKER_IDS))):
            return []
        return [
            topics.create(replace(request, id=self.world.random_id()), self.config, self.roster)
            for request in missing
        ]

    def _reconciled(self, topic: Topic) -> Topic:
        config = self.topic_config(topic)
        states = tuple(
            election.reconcile(TopicPartition(topic.name, state.index), state, config, self.roster)
            for state in topic.partitions
        )
        return topic if states == topic.partitions else replace(topic, partitions=states)
