"""The replicas that this broker holds, each in the role that the controller gave it."""

import asyncio
import contextlib
import functools
import itertools
import logging
from collections.abc import Callable

from kafkalite.api.control import (
    ClusterUpdate,
    Objection,
    PartitionState,
    Registration,
    ReplicaEnds,
    ReplicaEndsRequest,
    Topic,
)
from kafkalite.api.errors import ErrorCode, UnavailableError, error_for
from kafkalite.api.ids import TopicPartition
from kafkalite.api.replication import ReplicaHello
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.faults.armed import Faults
from kafkalite.log.directory import LogDirectory
from kafkalite.metadata.metadata_cache import MetadataCache
from kafkalite.replication.partition import Partition, ReplicaCallbacks, notify, offline_error
from kafkalite.replication.replica_fetcher import ReplicaFetcher
from kafkalite.replication.replica_sender import ReplicaSender
from kafkalite.replication.rules.leader import Leader
from kafkalite.replication.syncer import Syncer
from kafkalite.wire.grpc.connection import peer_security
from kafkalite.wire.grpc.stream import Stream
from kafkalite.world.counters import Counters
from kafkalite.world.tasks import Tasks
from kafkalite.world.trusted_clock import TrustedClock
from kafkalite.world.world import World

logger = logging.getLogger(__name__)

_ROLES_PER_TURN = 200
_MOVED = "the partition was moved to other brokers while this one was away"


class LocalReplicas:
    """This broker's replicas. It opens each log, and makes it lead or follow as the controller says."""

    def __init__(
        self,
        config: BrokerConfig,
        world: World,
        directory: LogDirectory,
        cache: MetadataCache,
        tasks: Tasks,
        faults: Faults,
    ) -> None:
        self.world = world
        self.clock = TrustedClock(world, directory.watermarks.time_ms)
        self.set_aside = directory.set_aside
        self.counters = Counters()
        self.partitions: dict[TopicPartition, Partition] = {}
        self.unopened: dict[TopicPartition, str] = {}  # why the disk would not give their logs
        self.undeleted_topic_ids: set[str] = set()  # of deleted topics whose files the disk would not remove
        self.broker_epoch: int | None = None  # roles are held under it, and end with it
        self.senders: dict[ReplicaSender, None] = {}
        self.on_leadership: list[Callable[[Partition], None]] = []  # when one begins and when it ends
        self.ticking: dict[Partition, None] = {}
        self.has_ticking = asyncio.Event()
        self.proposing: dict[Partition, None] = {}
        self.has_reports = asyncio.Event()
        self.has_deletions = asyncio.Event()
        self._config = config  # as of the last update
        self._changed: dict[TopicPartition, None] = {}  # their states are yet to be taken from the cache
        self._directory = directory
        self._cache = cache
        self._brokers: tuple[Registration, ...] = ()  # as of the last update
        self._tasks = tasks
        self._faults = faults
        self._fetchers: dict[
            int, tuple[ReplicaFetcher, asyncio.Task[None]]
        ] = {}  # by the leader's broker epoch
        self._stream_numbers = itertools.count()
        self._following: dict[Partition, tuple[ReplicaFetcher, int]] = {}  # and the leader epoch
        self._around = ReplicaCallbacks(
            world,
            self.clock,
            Syncer(tasks, faults, self.counters.syncs).request,
            self._needs_ticks,
            self._proposed_isr,
            self._went_offline,
            self.has_reports.set,
        )

    @property
    def config(self) -> BrokerConfig:
        """The broker's settings in force."""
        return self._cache.config

    def leading(self, id: TopicPartition, leader_epoch: int | None = None) -> tuple[Partition, Leader]:
        partition = self.partitions.get(id)
        if partition and (leader := partition.leader) and leader_epoch in (None, leader.state.leader_epoch):
            return partition, leader
        state = self._cache.state(id)
        if leader_epoch is not None and leader_epoch != state.leader_epoch:
            code = (
                ErrorCode.FENCED_LEADER_EPOCH
                if leader_epoch < state.leader_epoch
                else ErrorCode.UNKNOWN_LEADER_EPOCH
            )
            raise error_for(code, f"{id} is in leader epoch {state.leader_epoch}, not {leader_epoch}")
        if partition and partition.problem:
            raise partition.offline_error()
        if id in self.unopened:
            raise offline_error(id, self.unopened[id])
        raise error_for(
            ErrorCode.NOT_LEADER_OR_FOLLOWER, f"Broker {self._config.broker_id} does not lead {id}"
        )

    def move_fetches(self, named: ReplicaHello, stream: Stream) -> bool:
        """Tells whether a fetcher still has the named stream, and so sends on this one from now on."""
        return any(fetcher.move_fetches(named, stream) for fetcher, _ in self._fetchers.values())

    def drop_roles(self) -> None:
        self.broker_epoch = None
        self._changed.clear()
        for partition in self.partitions.values():
            self._end_role(partition)
        self._stop_idle_fetchers()

    def apply(self, update: ClusterUpdate, gone: list[str]) -> None:
        """Follows the metadata cache, which has just taken the same update. `take_roles` does the rest."""
        for partition in [each for each in self.partitions.values() if each.id.topic in gone] if gone else ():
            self._forget(partition)
        for id in [each for each in self.unopened if each.topic in gone]:
            self._forget_unopened(id)
        if update.full or update.deleted_topic_ids:
            self._delete_unwanted(update)
        old, self._config = self._config, self._cache.config
        has_new_defaults = old.topic_defaults != self._config.topic_defaults
        for topic in self._cache.topics.values() if has_new_defaults else update.topics:
            self._changed.update({TopicPartition(topic.name, each.index): None for each in topic.partitions})
        if update.brokers != self._brokers:
            self._brokers = update.brokers
            # A follower can catch up before its leader hears that it is live, and then has no more to say.
            for partition in self.partitions.values():
                if partition.leader and not partition.leader.is_idle:
                    self._needs_ticks(partition)
        if update.full:
            self.has_reports.set()

    @property
    def is_taking_roles(self) -> bool:
        """Whether some replicas have yet to be given the state that the metadata cache shows."""
        return bool(self._changed)

    async def take_roles(self) -> None:
        """Gives each changed replica its latest state. Between slices of many, the broker serves others."""
        while True:
            for id in list(itertools.islice(self._changed, _ROLES_PER_TURN)):
                del self._changed[id]
                if (topic := self._cache.topics.get(id.topic)) and id.partition < len(topic.partitions):
                    self._apply_state(topic, topic.partitions[id.partition])
            for sender in self.senders:
                sender.on_roles_changed()
            if not self._changed:
                break
            await asyncio.sleep(0)
        self._stop_idle_fetchers()

    def recover(self) -> None:
        """Lets each replica whose disk failed it try again, and likewise each deletion."""
        undeleted, self.undeleted_topic_ids = self.undeleted_topic_ids, set()
        for id, topic_id in self._directory.stored().items() if undeleted else ():
            if topic_id in undeleted:
                self._delete_of_topic(id, topic_id)
        for partition in [each for each in self.partitions.values() if each.failure]:
            self._reopen(partition)
        for id in list(self.unopened) if self.broker_epoch is not None else ():
            self._apply_state(self._cache.topic(id.topic), self._cache.state(id))
        if self.unopened or self.objections() or any(each.problem for each in self.partitions.values()):
            self.has_reports.set()  # the last report may have gone to a controller that had been deposed

    def objections(self) -> tuple[Objection, ...]:
        return tuple(
            Objection(each.id, each.topic_id, each.state.leader_epoch)
            for each in self.partitions.values()
            if each.objected_epoch == each.state.leader_epoch
        )

    async def ends(self, _: ReplicaEndsRequest) -> ReplicaEnds:
        if (broker_epoch := self.broker_epoch) is None:
            return ReplicaEnds(())
        return ReplicaEnds(
            tuple(each.end(broker_epoch) for each in self.partitions.values() if each.state.leader is None)
        )

    def _reopen(self, partition: Partition) -> None:
        """Opens a failed replica's log again, once it has left the ISR and nothing counts on it."""
        if self.broker_epoch is not None and self._config.broker_id not in partition.state.isr:
            try:
                with partition.touching_disk():
                    failed = partition.log
                    log = self._directory.open_log(partition.id, partition.topic_id, failed.config)
                    if not log.damage:
                        log.truncate(failed.stored_offset)  # a failed sync leaves the rest in doubt
                    partition.log = log
            except UnavailableError:
                return
            partition.failure = None
            self._take_role(partition)
            self.has_reports.set()

    def _apply_state(self, topic: Topic, state: PartitionState) -> None:
        me, id = self._config.broker_id, TopicPartition(topic.name, state.index)
        partition = self.partitions.get(id)
        if me not in state.replicas:
            if partition or id in self.unopened:
                self._forget_unopened(id)
                # Having seen the move begin, it knows that the user asked for it and that it has finished.
                self._delete(id, None if partition and me in partition.state.removing else _MOVED)
            return
        config = self._cache.configs[topic.name]
        if state.leader == me:
            self._count_change(partition.state if partition else None, state)
        if partition is None:
            try:
                log = self._directory.open_log(id, topic.id, config)
            except OSError as error:
                if id not in self.unopened:
                    logger.error("%s is offline: %s", id, error)
                    self.has_reports.set()
                self.unopened[id] = str(error)
                return
            self._forget_unopened(id)
            high_watermark = self._directory.watermarks.get(log.folder.key).offset
            partition = self.partitions[id] = Partition(
                id, topic.id, state, log, high_watermark, self._around
            )
            if log.damage:
                logger.error("%s is offline: %s", id, log.damage)
            if (log.last_epoch or 0) > state.leader_epoch:
                with contextlib.suppress(UnavailableError), partition.touching_disk():
                    log.check_epochs(state.leader_epoch)
        partition.state, partition.log.config = state, config
        self._take_role(partition)

    def _count_change(self, old: PartitionState | None, new: PartitionState) -> None:
        counters = self.counters
        if old.leader != new.leader if old else new.leader_epoch > 0:
            counters.elections += 1
            counters.unclean_elections += new.unclean
        if old:
            counters.isr_shrinks += len(old.isr.keys() - new.isr.keys())
            counters.isr_expansions += len(new.isr.keys() - old.isr.keys())

    def _take_role(self, partition: Partition) -> None:
        me, state = self._config.broker_id, partition.state
        if partition.log.damage and self._may_cut_damage(partition):
            try:
                with partition.touching_disk():
                    partition.log.cut_damage()
                    if partition.log.config.compacts and state.leader != me:
                        # The leader may have removed a tombstone or a marker that was past the cut.
                        partition.log.reset(0, "a compacted log is copied afresh after damage")
            except UnavailableError:
                return
            logger.warning(
                "%s was cut back to offset %d, before its damage", partition.id, partition.log.end_offset
            )
            self.has_reports.set()
        if partition.problem:
            self.has_reports.set()
            return
        partition.served_epoch = state.leader_epoch
        if state.leader == me and state.isr[me] == self.broker_epoch:
            self._lead(partition)
        elif state.leader != me and state.leader in self._cache.brokers:
            self._follow(partition, state.leader)
        else:
            self._end_role(partition)

    def _may_cut_damage(self, partition: Partition) -> bool:
        """Whether another replica has the records, or an unclean election has accepted their loss."""
        me, state = self._config.broker_id, partition.state
        # A leader that remembers how far this log once reached would take it back into the ISR, cut.
        if partition.failure or state.leader_epoch <= partition.served_epoch:
            return False
        if state.leader == me:
            return state.unclean
        return state.leader is not None and me not in state.isr and me not in state.eligible

    def _lead(self, partition: Partition) -> None:
        state, log = partition.state, partition.log
        minimum = log.config.min_isr(state.replication_factor)
        if partition.leader and partition.leader.state.leader_epoch == state.leader_epoch:
            partition.on_state(minimum)
            return
        self._end_role(partition)
        partition.leader = Leader(
            state=state,
            min_isr=minimum,
            max_lag_ms=self._config.replica_lag_time_max_ms,
            live=self._cache.broker_epochs,
            epoch_start_offset=log.end_offset,
            end_offset=log.end_offset,
            stored_offset=log.stored_offset,
            high_watermark=partition.high_watermark,
        )
        partition.on_state(minimum)
        for observer in self.on_leadership:
            observer(partition)

    def _follow(self, partition: Partition, leader_id: int) -> None:
        assert self.broker_epoch is not None
        leader = self._cache.brokers[leader_id]
        if leader.epoch not in self._fetchers:
            me = functools.partial(ReplicaHello, self._config.broker_id, self.broker_epoch)
            fetcher = ReplicaFetcher(
                map(me, self._stream_numbers), leader, self.world, self._faults, peer_security(self._config)
            )
            self._fetchers[leader.epoch] = (fetcher, self._tasks.start(fetcher.run()))
        fetcher, _ = self._fetchers[leader.epoch]
        if self._following.get(partition) != (fetcher, partition.state.leader_epoch):
            self._end_role(partition)
            self._following[partition] = (fetcher, partition.state.leader_epoch)
            fetcher.follow(partition)
        notify(partition.on_commit)  # consumers that wait here must hear if it has left the ISR

    def _end_role(self, partition: Partition) -> None:
        if following := self._following.pop(partition, None):
            following[0].unfollow(partition)
        had_led = partition.leader is not None
        partition.resign()
        for observer in self.on_leadership if had_led else ():
            observer(partition)

    def _stop_idle_fetchers(self) -> None:
        for epoch, (fetcher, task) in list(self._fetchers.items()):
            if not len(fetcher):
                task.cancel()
                del self._fetchers[epoch]

    def _forget(self, partition: Partition) -> None:
        self._end_role(partition)
        del self.partitions[partition.id]
        if partition.problem:
            self.has_reports.set()

    def _forget_unopened(self, id: TopicPartition) -> None:
        if self.unopened.pop(id, None) is not None:
            self.has_reports.set()

    def _delete_unwanted(self, update: ClusterUpdate) -> None:
        """Removes the logs that the controller says are deleted or moved. One of an unknown topic stays."""
        self.set_aside.on_topics_deleted(update.deleted_topic_ids)
        self.undeleted_topic_ids.difference_update(update.deleted_topic_ids)
        # An open replica's topic exists. If the replica has moved, `_apply_state` is about to see to it.
        for id, topic_id in self._directory.stored(skipped=self.partitions).items():
            topic = self._cache.topics.get(id.topic)
            is_moved = (
                topic is not None
                and topic.id == topic_id
                and id.partition < len(topic.partitions)
                and self._config.broker_id not in topic.partitions[id.partition].replicas
            )
            if is_moved:
                self._delete(id, _MOVED)
            elif topic_id in update.deleted_topic_ids:
                self._delete_of_topic(id, topic_id)

    def _delete_of_topic(self, id: TopicPartition, topic_id: str) -> None:
        """The controller remembers a deletion for as long as this broker says that it has failed."""
        if not self._delete(id, None):
            self.undeleted_topic_ids.add(topic_id)

    def _delete(self, id: TopicPartition, reason: str | None) -> bool:
        """Removes a replica. With a reason, its records are set aside. False if the disk fails."""
        if id in self.partitions:
            self._forget(self.partitions[id])
        try:
            self._directory.delete(id, reason)
        except OSError as error:
            logger.error("Could not delete %s, whose files stay on the disk: %s", id, error)
            return False
        self.has_deletions.set()
        return True

    def _needs_ticks(self, partition: Partition) -> None:
        self.ticking[partition] = None
        self.has_ticking.set()

    def _proposed_isr(self, partition: Partition) -> None:
        self.proposing[partition] = None
        self.has_reports.set()

    def _went_offline(self, partition: Partition) -> None:
        self._end_role(partition)
        self.has_reports.set()
