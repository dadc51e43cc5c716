"""What must hold after every step. It only looks: at ZooKeeper, the disks, and each replica's role."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass

from kafkalite.api.ids import TopicPartition
from kafkalite.config.topic_config import DAY_MS
from kafkalite_zk.session import Check, Create, Delete, Set
from tests.system.sim.copies import Copy
from tests.system.sim.history import History
from tests.system.sim.loop import require

_YEAR_MS = 366 * DAY_MS
_TOPIC = re.compile(r"/brokers/topics/([^/]+)")
_STATE = re.compile(r"/brokers/topics/([^/]+)/partitions/(\d+)/state")


@dataclass(slots=True)
class State:
    leader: int | None
    leader_epoch: int
    isr: dict[int, int]
    eligible: dict[int, int]


class Checker:
    def __init__(self, world):
        self.states = {}
        self.topic_ids = {}  # by name
        self.controller = None
        self.is_zookeeper_behind = False  # so its states are not judged, but what brokers do still is
        self._world = world
        self._histories = defaultdict(lambda: History(world.clock))  # by topic id and index
        self._copies = defaultdict(dict)  # by broker id, then likewise
        self._lost_at = {}  # the zxid at which each broker last lost data
        self._harmed = set()  # the brokers whose files a fault has changed
        self._restored = set()  # those whose directories were put back, perhaps with topics long forgotten
        self._unaware = {}  # the copies that may lack records without knowing it, and their logs before that
        self._set_aside = defaultdict(list)  # by broker id: the batches that its disk must keep, with copies

    def history(self, id):
        return self._histories[self.topic_ids[id.topic], id.partition]

    def copy(self, host, id):
        return self._copy(host, id, self.topic_ids[id.topic])

    def _copy(self, host, id, topic_id):
        copies, key = self._copies[host.id], (topic_id, id.partition)
        return copies.get(key) or copies.setdefault(key, Copy(host, id, self._histories[key]))

    def assignment(self, id):
        return json.loads(self._world.zookeeper.nodes[f"/brokers/topics/{id.topic}"].data)

    def replicas(self, id):
        return self.assignment(id)["partitions"][str(id.partition)]

    def on_harm(self, host):
        """A fault has changed its files. What that destroyed, the broker need not keep."""
        everything = host.disk.everything()
        self._harmed.add(host.id)
        self._set_aside[host.id] = [each for each in self._set_aside[host.id] if each[0].data in everything]
        for copy in self._copies[host.id].values():
            copy.spoiled.update(batch.data for batch in copy.batches if batch.data not in everything)

    def on_data_lost(self, host):
        """In a way that it must notice."""
        self._lost_at[host.id] = self._world.zookeeper.zxid
        self.on_harm(host)

    def on_silent_loss(self, host, ids, *, is_restored=False):
        for id in ids:
            copy = self.copy(host, id)
            self._unaware[copy] = copy.log
        self._restored.update([host.id] * is_restored)
        self.on_harm(host)

    @property
    def has_silent_loss(self):
        return any(self._is_current(copy) for copy in self._unaware)

    def on_zookeeper_write(self, operations):
        nodes, totals = self._world.zookeeper.nodes, self._world.totals
        for operation in () if self.is_zookeeper_behind else operations:
            path, kind = operation.path, type(operation)
            if kind is Delete and path.startswith("/brokers/ids/") and Check in map(type, operations):
                host = self._world.hosts[int(path.rpartition("/")[2])]
                if path not in nodes:
                    totals["evictions of a running broker" if host.broker else "evictions"] += 1
            elif kind is Create and path == "/controller":
                totals["controller elections"] += self.controller is not None
                self.controller = json.loads(operation.data)["brokerid"]
            elif kind is Create and (found := _TOPIC.fullmatch(path)):
                self.topic_ids[found[1]] = json.loads(operation.data)["topic_id"]
            elif kind is Delete and (found := _STATE.fullmatch(path)):
                del self.states[TopicPartition(found[1], int(found[2]))]
            elif kind in (Create, Set) and (found := _STATE.fullmatch(path)):
                fields = json.loads(operation.data)
                require(
                    fields["controller_epoch"] == int(nodes["/controller_epoch"].data),
                    "A deposed controller has written %s",
                    path,
                )
                self._on_state(TopicPartition(found[1], int(found[2])), fields)

    def on_zookeeper_recovered(self):
        """Its states must follow from the last true ones."""
        self.is_zookeeper_behind = False
        nodes = self._world.zookeeper.nodes
        self.on_zookeeper_write([Set(path, node.data) for path, node in nodes.items()])

    def watching(self, host):
        """What to call after each step of the host's present process."""
        partitions, copies = host.broker.replicas.partitions, {}

        def look():
            for partition in partitions.values():
                if (copy := copies.get(partition)) is None:
                    copy = copies[partition] = self._copy(host, partition.id, partition.topic_id)
                    copy.history.config = partition.log.config
                if partition.log.damage and copy.log is partition.log and not copy.is_damaged:
                    self._commit(copy, partition)  # in this step, before the damage hid the batches
                if has_changed := copy.is_behind(partition.log):
                    self._on_log(copy, partition)
                copy.stored_offset = partition.log.stored_offset
                if has_changed or partition.high_watermark != copy.high_watermark:
                    self._on_watermark(copy, partition)
                if partition.leader is not copy.leader:
                    copy.leader = partition.leader
                    if partition.leader:
                        self._on_leader(copy, partition)
            if len(copies) > len(partitions):  # a user has deleted or moved one
                for partition in [each for each in copies if partitions.get(each.id) is not each]:
                    del self._copies[host.id][partition.topic_id, partition.id.partition]
                    self._unaware.pop(copies.pop(partition), None)

        return look

    def on_acknowledged(self, id, offset, record):
        require(
            self.history(id).records[offset : offset + 1] == [record],
            "%s was acknowledged at offset %d of %s, where it is not committed",
            *(record, offset, id),
        )
        self._world.totals["acknowledged records"] += 1

    def on_read(self, id, offset, record):
        history = self.history(id)
        require(
            offset in history.visible and history.records[offset] == record,
            "%s was read at offset %d of %s, where it is not committed",
            *(record, offset, id),
        )

    def on_skipped(self, id, offsets):
        history = self.history(id)
        for offset in history.visible.intersection(offsets):
            require(
                offset < history.start_offset or history.may_be_compacted(offset),
                "A consumer of %s was not given offset %d",
                *(id, offset),
            )

    def unsettled(self):
        """Why the cluster has yet to recover, or None: all replicas in sync, equal, and wholly stable."""
        hosts = self._world.hosts
        for id, state in self.states.items():
            assignment, replicas, history = self.assignment(id), self.replicas(id), self.history(id)
            if assignment["adding_replicas"] or assignment["removing_replicas"]:
                return f"{id.topic} is being reassigned: {assignment}"
            if sorted(state.isr) != sorted(replicas) or history.open:
                return f"{id} has {state} on {replicas}, and open transactions {history.open}"
            for host in map(hosts.get, [state.leader, *replicas]):
                partition = host.broker and host.broker.replicas.partitions.get(id)
                if not partition or partition.problem or partition.topic_id != self.topic_ids[id.topic]:
                    return f"broker {host.id} does not serve {id}"
                if not self._are_equal(self.copy(host, id), self.copy(hosts[state.leader], id)):
                    return f"broker {host.id}'s copy of {id} differs from its leader's"
                if host.id == state.leader and not (
                    partition.leader and partition.last_stable_offset == partition.log.end_offset
                ):
                    return f"broker {host.id} does not serve all of {id}"
            for host in hosts.values():
                partition = host.broker and host.broker.replicas.partitions.get(id)
                if host.id != state.leader and partition and partition.leader:
                    return f"broker {host.id} has yet to hear that it no longer leads {id}"
        for host in hosts.values():
            if not host.directory:
                return f"broker {host.id} has not started"
            stray = [id for id in host.directory.stored() if id not in self.states]
            if stray and host.id not in self._restored:
                return f"broker {host.id} keeps {stray[0]}, which has been deleted"
        return None

    def overdue(self, id):
        """Once all has settled, retention by time must empty each replica.

        A timestamp ahead in the leader's log holds them all, even a follower that has compacted it away.
        """
        if not self._world.shape.retention_ms:
            return None
        kept = {each: self.copy(self._world.hosts[each], id).batches for each in self.replicas(id)}
        for batch in kept.get(self.states[id].leader, ()):
            lead_ms = batch.header.max_timestamp - self._world.clock.wall_ms
            if 0 < lead_ms <= min(self.history(id).config.message_timestamp_after_max_ms, _YEAR_MS):
                return None
        late = [broker_id for broker_id, batches in kept.items() if batches]
        return f"broker {late[0]} keeps records of {id} past their time" if late else None

    def check_set_aside(self):
        for host in self._world.hosts.values():
            self._check_kept(host, self._set_aside[host.id])

    def _are_equal(self, copy, leaders):
        if self._world.shape.unclean:
            return copy.batches == leaders.batches
        return copy.end_offset == leaders.end_offset and copy.holds(copy.history.end_offset)

    def _is_current(self, copy):
        return copy.id in self.states and self.history(copy.id) is copy.history

    def _on_state(self, id, fields):
        def by_id(epochs):
            return {int(broker_id): epoch for broker_id, epoch in epochs.items()}

        leader = None if fields["leader"] == -1 else fields["leader"]
        state = State(
            leader, fields["leader_epoch"], by_id(fields["isr_epochs"]), by_id(fields["eligible_epochs"])
        )
        if before := self.states.get(id):
            has_changed = before.leader != leader
            require(
                state.leader_epoch >= before.leader_epoch + has_changed,
                "%s went from %s to %s",
                id,
                before,
                state,
            )
            self._world.totals["unclean elections"] += has_changed and fields["unclean"]
            self._world.totals["leader elections"] += has_changed and leader is not None
        self.states[id] = state
        self._check_candidates(id)

    def _on_log(self, copy, partition):
        world, host, id, history, log = self._world, copy.host, copy.id, copy.history, partition.log
        was_open, start_offset, end_offset = copy.log is log, copy.start_offset, copy.end_offset
        gone = copy.read(log, world.clock.now)
        require(
            not log.damage or host.id in self._harmed,
            "Broker %d finds damage where no fault has harmed it: %s",
            *(host.id, log.damage),
        )
        if copy.start_offset > start_offset and not world.shape.unclean:
            world.clock.note("starts %s at offset %d", id, copy.start_offset)
            require(
                history.may_start_at(copy.start_offset, log.size_bytes),
                "Broker %d has removed %s up to offset %d too early",
                *(host.id, id, copy.start_offset),
            )
            world.totals["deletions of old records"] += copy.start_offset > history.start_offset
            history.start_offset = max(history.start_offset, copy.start_offset)
        if copy.end_offset < end_offset:
            world.totals["truncations" if was_open else "logs that were shorter after a restart"] += 1
            world.clock.note("has cut %s from %d to %d", id, end_offset, copy.end_offset)
        elif gone and gone[-1].header.end_offset > copy.start_offset:
            world.totals["compactions"] += 1
            world.clock.note("has compacted %s to %s", id, [each.header.base_offset for each in copy.batches])
        if gone or not was_open:
            self._check_candidates(id)
        cut = [batch for batch in gone if batch.header.end_offset > copy.end_offset]
        if lost := [(batch, copy) for batch in cut if self._must_keep(copy, batch)]:
            self._check_kept(host, lost)
            self._set_aside[host.id] += lost
            world.totals["batches set aside"] += len(lost)

    def _must_keep(self, copy, batch):
        """Of a batch that has left the log: whether it may have been committed, and was not asked to go."""
        history, header = copy.history, batch.header
        if batch.data in copy.spoiled:
            return False
        if self._world.shape.unclean:
            return header.end_offset <= copy.high_watermark
        offsets = copy.committed_offsets(batch) or ()
        return any(each >= history.start_offset and not history.may_be_compacted(each) for each in offsets)

    def _check_kept(self, host, batches):
        everything = host.disk.everything() if batches else b""
        for batch, copy in batches:
            require(
                batch.data in everything
                or not self._is_current(copy)
                or not (self._world.shape.unclean or self._must_keep(copy, batch)),
                "Broker %d has unlinked offset %d of %s, which may have been committed",
                *(host.id, batch.header.base_offset, copy.id),
            )

    def _on_watermark(self, copy, partition):
        copy.high_watermark = partition.high_watermark
        if not (copy.is_damaged or copy.is_behind(partition.log)):
            require(
                copy.high_watermark <= copy.end_offset, "Broker %d's watermark is past its log", copy.host.id
            )
            self._commit(copy, partition)

    def _commit(self, copy, partition):
        id, history, high_watermark = copy.id, copy.history, min(partition.high_watermark, copy.end_offset)
        if self._world.shape.unclean:
            return
        require(
            copy.holds(min(high_watermark, history.end_offset)),
            "An offset of %s holds two values: broker %d differs below its watermark, %d",
            *(id, copy.host.id, high_watermark),
        )
        if high_watermark > history.end_offset:
            for batch in copy.batches:
                if history.end_offset == batch.header.base_offset < high_watermark:
                    history.extend(batch)
            require(
                history.end_offset == high_watermark,
                "Broker %d's watermark of %s, %d, is not at the end of a batch that it has",
                *(copy.host.id, id, high_watermark),
            )
            history.leader_epoch = max(history.leader_epoch, partition.state.leader_epoch)
            self._world.clock.note("commits %s up to %d", id, high_watermark)
            self._check_candidates(id)
        if self._unaware.get(copy, copy.log) is not copy.log and self._has_stored(copy):
            del self._unaware[copy]

    def _on_leader(self, copy, partition):
        id, epoch, history, host = copy.id, partition.state.leader_epoch, copy.history, copy.host
        self._world.clock.note("leads %s in epoch %d, from offset %d", id, epoch, copy.end_offset)
        first = history.leaders.setdefault(epoch, host.process)
        require(first is host.process, "Two processes have led %s in epoch %d", id, epoch)
        require(
            epoch < history.leader_epoch or copy in self._unaware or copy.holds(history.end_offset),
            "Broker %d leads %s in epoch %d, but lacks committed records",
            *(host.id, id, epoch),
        )

    def _has_stored(self, copy):
        end_offset = copy.history.end_offset
        return copy.holds(end_offset) and (not self._world.shape.sync or copy.has_synced(end_offset))

    def _check_candidates(self, id):
        """Whoever could be elected has stored all that is committed, unless a fault has taken it since."""
        state = self.states.get(id)
        end_offset = state and self.history(id).end_offset
        for broker_id, epoch in (state.isr | state.eligible).items() if end_offset else ():
            copy = self.copy(self._world.hosts[broker_id], id)
            if epoch > self._lost_at.get(broker_id, -1) and not copy.is_damaged and copy not in self._unaware:
                require(
                    self._has_stored(copy),
                    "Broker %d could be elected for %s, but has not stored all that is committed: %s",
                    *(broker_id, id, state),
                )
