"""Faults of processes and the network, and what operators do meanwhile.

A seed uses only a few kinds, so that it meets rare combinations of those.
"""

import contextlib
from typing import NamedTuple

from kafkalite.api.admin import (
    AlterTopicConfigRequest,
    CreateTopicRequest,
    DeleteTopicRequest,
    ElectLeadersRequest,
    Reassignment,
    ReassignRequest,
    Replicas,
)
from kafkalite.api.data import DeleteRecordsRequest, PartitionOffset
from tests.system.sim.clients import SCRATCH, Client
from tests.system.sim.network import ZOOKEEPER
from tests.system.sim.shape import Shape

_DELAYABLE = (
    "AlterIsrRequest",
    "ClusterUpdate",
    "OfflineReplicasRequest",
    "ReplicaFetch",
    "ReplicaReply",
    "ConfirmTransactionRequest",
    "Confirmed",
    "WriteMarkersRequest",
    "Client",
    "Client.reply",
    "Connect",
    "Read",
    "Read.reply",
    "Write",
    "Write.reply",
    "TopicWrite",
    "TopicWrite.reply",
    "Watch",
    "Sync",
)

# The messages at which a fault may lie in wait.
_MOMENTS = (
    *["TopicWrite", "AlterIsrRequest"] * 3,
    "TopicWrite.reply",
    "Write",
    "ClusterUpdate",
    "OfflineReplicasRequest",
    "ReplicaFetch",
    "Sync",
)
_TRANSACTIONAL_MOMENTS = ("ConfirmTransactionRequest", "Confirmed", "WriteMarkersRequest") * 2


class Focus(NamedTuple):
    """Narrows a seed to one corner: this cluster and these faults, which lie in wait at these moments."""

    faults: tuple[str, ...] = ()
    moments: tuple[str, ...] = ()
    delayed: tuple[str, ...] = ()
    shape: Shape = Shape()


class Faults:
    KINDS = (
        "kill",
        "clean_stop",
        "pause",
        "session_expiry",
        "false_death",
        "isolation",
        "cut_link",
        "congested_link",
        "lost_zookeeper",
        "reassignment",
        "preferred_election",
        "new_minimum_isr",
        "topic_made_again",
        "deleted_records",
    )

    def __init__(self, world, clients):
        self._clients = clients
        self._world, self._random, self._network = world, world.random, world.network
        self._repairs = {}
        self._stopping = []
        self._have_stopped = False
        self._ambush_chance = self._random.choice([0, 0.3, 0.8])
        self._has_moved = False
        self._kinds = [
            getattr(self, name) for name in self._random.sample(self.KINDS, self._random.randint(2, 7))
        ]
        delayed = self._random.sample(_DELAYABLE, self._random.randint(0, 5))
        self._network.slow = {kind: self._random.choice([0.05, 0.3]) for kind in delayed}
        self._network.loss = self._random.choice([0, 0, 0.01, 0.04])
        self._moments = _MOMENTS + _TRANSACTIONAL_MOMENTS * world.shape.transactions
        if focus := world.focus:
            self._kinds = [getattr(self, name) for name in focus.faults]
            self._moments, self._ambush_chance = focus.moments, bool(focus.moments)
            self._network.slow = dict.fromkeys(focus.delayed, 0.5)
        world.clock.note("delays %s and loses %s", self._network.slow, self._network.loss)

    def inject(self):
        if self._random.random() < self._ambush_chance:
            self._network.ambushes[self._random.choice(self._moments)] = self._ambush
        self._strike(None)

    def _ambush(self, sender):
        """While a message is held, records arrive, and a fault strikes its sender or some other broker."""
        if not self._have_stopped:
            self._poke()
            self._strike(sender if self._random.random() < 0.6 else None)

    def _poke(self):
        for client in () if self._have_stopped else self._clients:
            client.poke()

    def _strike(self, host):
        fault, host = self._random.choice(self._kinds), host or self._victim()
        if not host or not host.broker:
            return
        self._world.clock.note("FAULT %s, at broker %d", fault.__name__, host.id)
        if fault(host) is not False:
            self._world.totals["faults"] += 1
            self._world.totals[f"faults: {fault.__name__.replace('_', ' ')}"] += 1

    def stop(self):
        self._world.clock.note("FAULTS STOP")
        self._have_stopped = True
        self._network.slow, self._network.loss, self._network.ambushes = {}, 0, {}
        for repair in list(self._repairs):
            repair()

    def kill(self, host):
        host.kill()
        self._later(host.start)

    def clean_stop(self, host, then=None):
        """`then` is called once it has stopped, if it had opened all its logs and could close them."""
        process, broker = host.process, host.broker

        async def stop():
            await broker.stop(hand_over=True)
            is_closed = False
            with contextlib.suppress(OSError):
                host.directory.close()
                replicas = broker.replicas
                is_closed = broker.ready.is_set() and not (
                    replicas.unopened or any(each.problem for each in replicas.partitions.values())
                )
            process.after_step, process.is_dead = None, True
            self._world.outside.call_later(0, end, is_closed)

        def end(is_closed):
            if host.process is process:
                self.kill(host)
                if then and is_closed:
                    then()

        if process in self._stopping:
            return False
        self._stopping.append(process)
        process.call_later(0, lambda: self._world.tasks.start(stop()))
        return True

    def pause(self, host):
        process = host.process
        process.pause()
        host.reach_zookeeper()
        self._later(process.resume, host.reach_zookeeper)

    def session_expiry(self, host):
        host.broker.lifecycle.session.expire()
        self._later(host.reach_zookeeper)

    def false_death(self, host):
        """The others find its port closed, as behind a firewall that rejects, and evict it."""
        others = [each for each in self._world.hosts.values() if each is not host]
        for other in others:
            for end in other.ends:
                if end.other and end.other.host is host and end.is_dialled:
                    end.process.call_later(0, end.break_)
        self._hold(self._network.rejections, [(other.id, host.id) for other in others])

    def isolation(self, host):
        others = [id for id in self._world.hosts if id != host.id]
        links = [link for id in others for link in [(id, host.id), (host.id, id)]]
        self._hold(self._network.cuts, links + [(host.id, ZOOKEEPER)] * (self._random.random() < 0.6))

    def cut_link(self, host):
        self._hold(self._network.cuts, [self._some_link(host)])

    def congested_link(self, host):
        self._hold(self._network.congested, [self._some_link(host)])

    def lost_zookeeper(self, host):
        cut_off = self._world.hosts if self._random.random() < 0.2 else [host.id]
        self._hold(self._network.cuts, [(id, ZOOKEEPER) for id in cut_off])

    def reassignment(self, host):
        shape = self._world.shape
        count = self._random.choice([shape.replicas, shape.replicas, shape.brokers])
        target = Replicas(tuple(self._random.sample(list(self._world.hosts), count)))
        move = Reassignment(self._some_partition(), None if self._random.random() < 0.15 else target)
        return self._move(host, move)

    def preferred_election(self, host):
        self._ask(host, ElectLeadersRequest(all_partitions=True))

    def new_minimum_isr(self, host):
        """Up to every replica, or back to a majority."""
        settings = self._random.choice([{"min.insync.replicas": str(self._world.shape.replicas)}, {}])
        self._ask(host, AlterTopicConfigRequest("topic", settings, replace=True))

    def topic_made_again(self, host):
        world = self._world
        deletion = [DeleteTopicRequest(id)] if (id := world.checker.topic_ids.get(SCRATCH.topic)) else []
        creation = CreateTopicRequest(SCRATCH.topic, world.fresh_name("id"), 1, world.shape.replicas)
        self._ask(host, *deletion, creation)

    def deleted_records(self, host):
        id = self._world.partitions[0]
        history = self._world.checker.history(id)
        if not history.end_offset or history.config.compacts:
            return False
        offset = self._random.randint(1, history.end_offset)
        history.deleted_offset = max(history.deleted_offset, offset)
        self._ask(host, DeleteRecordsRequest((PartitionOffset(id, offset),), 1000))
        return True

    def _move(self, host, move):
        if self._world.checker.has_silent_loss:
            return False  # see `Mishaps._may_lose_silently`
        self._has_moved = True
        self._ask(host, ReassignRequest((move,)))
        return True

    def _ask(self, host, *requests):
        async def ask():
            for request in requests:
                await Client(self._world).ask(host.id, request, may_be_late=False)

        self._world.tasks.start(ask())

    def _some_link(self, host):
        other = self._random.choice([id for id in self._world.hosts if id != host.id])
        return self._random.choice([(host.id, other), (other, host.id)])

    def _some_partition(self):
        return self._random.choice(list(self._world.checker.states))

    def _victim(self):
        """Leaders and the controller more often than the rest."""
        checker, hosts = self._world.checker, self._world.hosts
        id = self._random.choice(
            [checker.states[self._some_partition()].leader] * 2 + [checker.controller, None, None]
        )
        if id and hosts[id].broker:
            return hosts[id]
        running = [host for host in hosts.values() if host.broker]
        return self._random.choice(running) if running else None

    def _hold(self, blocked, links):
        def update():
            for host in self._world.hosts.values():
                if (host.id, ZOOKEEPER) in links:
                    host.reach_zookeeper()

        def lift():
            for link in links:
                blocked.remove(link)

        blocked += links
        update()
        self._later(lift, update)

    def _later(self, *steps, after_s=None):
        fault_s = self._world.clock.now

        def repair():
            if self._repairs.pop(repair, False):
                self._world.clock.note("REPAIR of the fault %.4f s ago", self._world.clock.now - fault_s)
                for step in steps:
                    step()

        self._repairs[repair] = True
        self._world.outside.call_later(after_s or 4 * self._random.random() ** 2, repair)
