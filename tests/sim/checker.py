"""What must hold after every step. It only looks: at ZooKeeper, the disks, and each replica's role."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field

from kafkalite.model.ids import TopicPartition
from kafkalite.records.batch import CONTROL, TRANSACTIONAL, batches
from kafkalite.records.reader import read_records
from kafkalite.records.transactions import read_marker
from kafkalite_zk.session import Check, Create, Delete, Set
from tests.sim.loop import Violation

_TOPIC = re.compile(r"/brokers/topics/([^/]+)")
_STATE = re.compile(r"/brokers/topics/([^/]+)/partitions/(\d+)/state")


@dataclass(slots=True)
class State:
    leader: int | None
    leader_epoch: int
    isr: dict[int, int]
    eligible: dict[int, int]


@dataclass(slots=True)
class History:
    """All that any replica has ever had below its watermark."""

    data: bytes = b""
    leader_epoch: int = -1  # the latest that has added to it
    leaders: dict[int, object] = field(default_factory=dict)  # the process that led each epoch
    values: list[bytes | None] = field(default_factory=list)  # by offset, with None for a marker
    open: dict[int, list[bytes]] = field(default_factory=dict)  # the values of each producer's transaction
    visible: set[bytes] = field(default_factory=set)  # those outside a transaction, or in a committed one

    def extend(self, data):
        for header, batch in batches(data):
            if header.attributes & CONTROL:
                self.values.append(None)
                ended = self.open.pop(header.producer_id, ())
                self.visible.update(ended if read_marker(batch).commit else ())
                continue
            values = [record.value for record in read_records(batch, "", 0, 0)]
            self.values += values
            if header.attributes & TRANSACTIONAL:
                self.open.setdefault(header.producer_id, []).extend(values)
            else:
                self.visible.update(values)
        self.data += data


def require(condition, message, *values):
    if not condition:
        raise Violation(message % values)


class Checker:
    def __init__(self, world):
        self.states = {}
        self.topic_ids = {}  # by name
        self.controller = None
        self._world = world
        self._histories = defaultdict(History)  # by topic id and index
        self._lost_at = {}  # the zxid at which each broker last lost data

    def history(self, id):
        return self._histories[self.topic_ids[id.topic], id.partition]

    def on_data_lost(self, host):
        self._lost_at[host.id] = self._world.zookeeper.zxid

    def on_zookeeper_write(self, operations):
        nodes, totals = self._world.zookeeper.nodes, self._world.totals
        for operation in operations:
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

    def watching(self, host):
        """What to call after each step of the host's present process."""
        partitions, seen = host.broker.replicas.partitions, {}

        def look():
            for partition in partitions.values():
                last = seen.get(partition)
                if last is None:
                    last = seen[partition] = [0, None, 0]
                if partition.high_watermark != last[0]:
                    last[0] = partition.high_watermark
                    self._on_watermark(host, partition)
                if partition.leader is not last[1]:
                    last[1] = partition.leader
                    if partition.leader:
                        self._on_leader(host, partition)
                end_offset = partition.log.end_offset
                if end_offset < last[2]:
                    self._world.totals["truncations"] += 1
                    self._world.clock.note("has cut %s from %d to %d", partition.id, last[2], end_offset)
                    self._check_candidates(partition.id)
                last[2] = end_offset

        return look

    def on_acknowledged(self, id, offset, value):
        values = self.history(id).values
        require(
            values[offset : offset + 1] == [value],
            "%s was acknowledged at offset %d of %s, where it is not committed",
            *(value, offset, id),
        )
        self._world.totals["acknowledged records"] += 1

    def on_read(self, id, offset, value):
        history = self.history(id)
        require(
            history.values[offset : offset + 1] == [value] and value in history.visible,
            "%s was read at offset %d of %s, where it is not committed",
            *(value, offset, id),
        )

    def unsettled(self):
        """Why the cluster has yet to recover, or None: all replicas in sync, equal, and wholly stable."""
        hosts = self._world.hosts
        for id, state in self.states.items():
            assignment = json.loads(self._world.zookeeper.nodes[f"/brokers/topics/{id.topic}"].data)
            replicas, history = assignment["partitions"][str(id.partition)], self.history(id)
            if assignment["adding_replicas"] or assignment["removing_replicas"]:
                return f"{id.topic} is being reassigned: {assignment}"
            if sorted(state.isr) != sorted(replicas) or history.open:
                return f"{id} has {state} on {replicas}, and open transactions {history.open}"
            for host in map(hosts.get, [state.leader, *replicas]):
                partition = host.broker and host.broker.replicas.partitions.get(id)
                if not partition or partition.problem or partition.topic_id != self.topic_ids[id.topic]:
                    return f"broker {host.id} does not serve {id}"
                if host.disk.files[id].data != hosts[state.leader].disk.files[id].data:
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
            if stray := [id for id in host.disk.files if id not in self.states]:
                return f"broker {host.id} keeps {stray[0]}, which has been deleted"
        return None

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

    def _on_watermark(self, host, partition):
        id, history = partition.id, self._histories[partition.topic_id, partition.id.partition]
        if not partition.high_watermark or self._world.shape.unclean:
            return
        [segment] = partition.log.state.segments
        data = bytes(host.disk.files[id].data[: segment.position(partition.high_watermark)])
        require(
            history.data.startswith(data) or data.startswith(history.data),
            "An offset of %s holds two values: broker %d differs below its watermark, %d",
            *(id, host.id, partition.high_watermark),
        )
        if len(data) > len(history.data):
            history.extend(data[len(history.data) :])
            history.leader_epoch = max(history.leader_epoch, partition.state.leader_epoch)
            self._world.clock.note("commits %s up to %d", id, partition.high_watermark)
            self._check_candidates(id)

    def _on_leader(self, host, partition):
        id, epoch, history = (
            partition.id,
            partition.state.leader_epoch,
            self._histories[partition.topic_id, partition.id.partition],
        )
        self._world.clock.note("leads %s in epoch %d, from offset %d", id, epoch, partition.log.end_offset)
        first = history.leaders.setdefault(epoch, host.process)
        require(first is host.process, "Two processes have led %s in epoch %d", id, epoch)
        require(
            epoch < history.leader_epoch or host.disk.files[id].data.startswith(history.data),
            "Broker %d leads %s in epoch %d, but lacks committed records",
            *(host.id, id, epoch),
        )

    def _check_candidates(self, id):
        """Whoever could be elected has stored all that is committed, unless a fault has taken it since."""
        state, committed = self.states.get(id), self.history(id).data
        for broker_id, epoch in (state.isr | state.eligible).items() if state and committed else ():
            disk = self._world.hosts[broker_id].disk
            file = disk.file(id, self.topic_ids[id.topic])
            if epoch > self._lost_at.get(broker_id, -1) and not (file and file.is_damaged):
                require(
                    file
                    and file.data.startswith(committed)
                    and (file.synced_bytes >= len(committed) or not disk.sync),
                    "Broker %d could be elected for %s, but has not stored all that is committed: %s",
                    *(broker_id, id, state),
                )
