"""The faults. A seed uses only a few kinds, so that it meets rare combinations of those."""

import math
from typing import NamedTuple

from kafkalite.model.admin import (
    AlterTopicConfigRequest,
    CreateTopicRequest,
    DeleteTopicRequest,
    ElectLeadersRequest,
    Reassignment,
    ReassignRequest,
    Replicas,
)
from tests.sim.clients import SCRATCH, Client
from tests.sim.network import ZOOKEEPER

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
    """Narrows a seed to one corner: a plain cluster and these faults, which lie in wait at these moments."""

    faults: tuple[str, ...] = ()
    moments: tuple[str, ...] = ()
    delayed: tuple[str, ...] = ()


class Faults:
    def __init__(self, world, clients):
        self._clients = clients
        self._world, self._random, self._network = world, world.random, world.network
        self._repairs = {}
        self._stopping = []
        self._have_stopped = False
        self._ambush_chance = self._random.choice([0, 0.3, 0.8])
        # The promise covers the loss of a minority's disks.
        self._disks_to_lose = math.inf if world.shape.unclean else (world.shape.replicas - 1) // 2
        kinds = [
            self.kill,
            self.clean_stop,
            self.pause,
            self.power_cut,
            self.wiped_disk,
            self.damaged_log,
            self.failing_disk,
            self.session_expiry,
            self.false_death,
            self.isolation,
            self.cut_link,
            self.congested_link,
            self.lost_zookeeper,
            self.reassignment,
            self.preferred_election,
            self.new_minimum_isr,
            self.topic_made_again,
        ]
        self._kinds = self._random.sample(kinds, self._random.randint(2, 6))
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
            for client in self._clients:
                client.poke()
            self._strike(sender if self._random.random() < 0.6 else None)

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

    def clean_stop(self, host):
        process, broker = host.process, host.broker

        async def stop():
            await broker.stop(hand_over=True)
            for file in host.disk.files.values():
                file.synced_bytes = len(file.data)
            self._world.outside.call_later(0, lambda: host.process is process and self.kill(host))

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

    def power_cut(self, host):
        """Of one machine, or of all. Where logs are not synced, it counts as the loss of a disk."""
        if not self._world.shape.sync:
            if not self._lose_data(host):
                return self.kill(host)
            host.disk.directory_id = self._world.fresh_name("directory")
        everywhere = self._world.shape.sync and self._random.random() < 0.25
        for each in self._world.hosts.values() if everywhere else [host]:
            each.has_power = False
            self.kill(each)
            for file in each.disk.files.values():
                size_bytes = len(file.data)
                file.cut(
                    self._random.choice(
                        [file.synced_bytes, self._random.randint(file.synced_bytes, size_bytes)]
                    )
                )
                self._world.totals["logs that lost unsynced writes"] += len(file.data) < size_bytes
        return True

    def wiped_disk(self, host):
        self.kill(host)
        if self._lose_data(host):
            host.replace_disk()
            return True
        return False

    def damaged_log(self, host):
        self.kill(host)
        files = [file for file in host.disk.files.values() if file.data]
        if files and self._lose_data(host):
            file = self._random.choice(files)
            file.cut(self._random.randrange(len(file.data)))
            file.is_damaged = True
            return True
        return False

    def failing_disk(self, host):
        disk = host.disk
        disk.is_failing = True
        self._later(lambda: setattr(disk, "is_failing", False))

    def session_expiry(self, host):
        host.broker.membership.session.expire()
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
        self._ask(host, ReassignRequest((move,)))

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

    def _lose_data(self, host):
        if not self._disks_to_lose:
            return False
        self._disks_to_lose -= 1
        self._world.checker.on_data_lost(host)
        return True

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

    def _later(self, *steps):
        fault_s = self._world.clock.now

        def repair():
            if self._repairs.pop(repair, False):
                self._world.clock.note("REPAIR of the fault %.4f s ago", self._world.clock.now - fault_s)
                for step in steps:
                    step()

        self._repairs[repair] = True
        self._world.outside.call_later(4 * self._random.random() ** 2, repair)
