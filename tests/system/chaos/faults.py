"""The harsher faults that this run adds to those of `cluster.chaos`, and how it overlaps them.

Any number of processes and links may be down together. But a disk is harmed only once the last harm has
been mended, so no record is ever owed to two bad disks.
"""

import itertools
import logging
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from kafkalite import TimedOutError
from kafkalite.cluster.chaos.faults import BRIEF_S, FAULTS, down, kill, pause, paused
from kafkalite.cluster.chaos.scheduler import Scheduler
from tests.support.waiting import eventually
from tests.system.chaos.history import PARTITIONS

BROKERS = range(5)
CONFIG = {
    "zookeeper.session.timeout.ms": 2000,
    "replica.lag.time.max.ms": 1500,
    "leader.imbalance.check.interval.seconds": 5,
    "offsets.topic.num.partitions": len(PARTITIONS),
    "offsets.topic.segment.bytes": 32 << 10,
    "group.consumer.session.timeout.ms": 3000,
    "group.consumer.heartbeat.interval.ms": 300,
    "log.segment.bytes": 32 << 10,
    "log.cleaner.backoff.ms": 1000,
    "log.retention.check.interval.ms": 500,
    "offsets.retention.check.interval.ms": 500,
    "auto.create.topics.enable": "false",
}

ABOUT_A_SESSION_S = 0.5, 3.5
_MOST_AT_ONCE = 3
_STARVED_S = 2.5
PATIENCE_S = 60

logger = logging.getLogger(__name__)


class Failure(Exception):
    """The cluster broke its promise, crashed, or did not recover."""


class Nemesis(Scheduler):
    """It serves one round."""

    def __init__(self, site, admin, partitions, seed, workload, await_repair):
        super().__init__(site.cluster, site.faults, seed)
        self.site, self.admin, self.partitions = site, admin, partitions
        self.has_mishap = False  # a disk has been harmed, and may not have been mended yet
        self._workload, self._await_repair = workload, await_repair
        self._is_alone = False

    def run(self, count):
        """Returns when so many have fired and all have ended, or a client has crashed."""
        workload = self._workload
        while self.active or (self.fired.total() < count and not workload.crashes):
            self.check_processes()
            self.end_due()
            # A fault proves little while nothing is being committed, so the next one waits for that.
            if (idle_s := time.monotonic() - workload.committed_s) > PATIENCE_S:
                raise Failure(f"No transaction has committed for {PATIENCE_S} s")
            has_room = len(self.active) < min(count - self.fired.total(), _MOST_AT_ONCE)
            has_room = has_room and not workload.crashes and not self._is_alone
            if has_room and idle_s < _STARVED_S:
                self.begin_next()
            time.sleep(0.03)

    def settle(self):
        """Ends the faults that are in force, and waits until every replica is sound and in sync."""
        self.end_all()
        self._await_repair()
        self.has_mishap = False

    def begin_mishap(self):
        if self.has_mishap:
            self.settle()
        self.has_mishap = True

    @contextmanager
    def alone(self):
        self._is_alone = True
        yield
        self._is_alone = False

    def await_commit(self):
        since_s = time.monotonic()
        eventually(lambda: self._workload.committed_s > since_s or self._workload.crashes, PATIENCE_S)

    def check_processes(self):
        for process in self.free([*self.site.brokers, *self.site.ensemble.nodes]):
            if not process.is_running:
                raise Failure(
                    f"{process.log_file.stem} ended by itself:\n{process.log_file.read_text()[-3000:]}"
                )

    def some_node(self):
        """ZooKeeper's leader, as often as not."""
        nodes = self.site.ensemble.nodes
        free = [node for node in self.free(nodes) if self.site.ensemble.mode(nodes.index(node))]
        leaders = [node for node in free if self.site.ensemble.mode(nodes.index(node)) == "leader"]
        return self.chance.sample(free + leaders, min(1, len(free)))


def _cut(nemesis, **cut):
    mend = nemesis.site.cut(**cut)
    yield str(cut)
    yield mend()


def _injected(fault):
    with fault:
        yield fault.description
    yield fault.fired > 0


def _serving(brokers):
    return [broker for broker in brokers if broker.poll_started()]


def stop(nemesis):
    return down(
        nemesis, _serving(nemesis.some_broker()), lambda brokers: os.kill(brokers[0].pid, signal.SIGTERM)
    )


def kill_zookeeper(nemesis):
    return down(nemesis, nemesis.some_node())


def pause_zookeeper(nemesis):
    return paused(nemesis, nemesis.some_node())


def cut_link(nemesis):
    return _cut(nemesis, links=[nemesis.chance.sample(BROKERS, 2)])


def cut_from_zookeeper(nemesis):
    return _cut(nemesis, from_zookeeper=[nemesis.chance.choice(BROKERS)])


def split(nemesis):
    """One broker or two lose the rest, and mostly ZooKeeper too. Clients still reach them."""
    few = nemesis.chance.sample(BROKERS, nemesis.chance.randint(1, 2))
    links = list(itertools.product(few, set(BROKERS) - set(few)))
    return _cut(nemesis, links=links, from_zookeeper=few if nemesis.chance.random() < 0.7 else [])


def reassign(nemesis):
    partition, replicas = nemesis.chance.choice(nemesis.partitions), nemesis.chance.sample(BROKERS, 3)
    with ThreadPoolExecutor(1) as thread:
        asked = thread.submit(nemesis.admin.reassign, {partition: replicas})
        yield f"{partition} to {replicas}"
    if isinstance(asked.exception(), TimedOutError):
        logger.info("%s", asked.exception())
        yield False
    else:
        asked.result()
        yield True


def cut_power(nemesis):
    return down(nemesis, _serving(nemesis.some_broker()), nemesis.site.cut_power)


def cut_all_power(nemesis):
    brokers = _serving(nemesis.free(nemesis.site.brokers))
    return down(nemesis, brokers if len(brokers) == len(BROKERS) else [], nemesis.site.cut_power)


def fill_disk(nemesis):
    return _injected(nemesis.chance.choice(nemesis.site.brokers).fill_disk())


def cut_one_way(nemesis):
    id = nemesis.chance.choice(BROKERS)
    return _cut(nemesis, links=[(id, other) for other in BROKERS if other != id], one_way=True)


def cut_from_clients(nemesis):
    return _cut(nemesis, from_clients=[nemesis.chance.choice(BROKERS)])


# Each with its weight, and the least and most that it lasts.
EVERYWHERE = {
    kill: (5, BRIEF_S),
    stop: (2, (0.8, 2)),
    pause: (3, ABOUT_A_SESSION_S),
    kill_zookeeper: (1, BRIEF_S),
    pause_zookeeper: (1, ABOUT_A_SESSION_S),
    cut_link: (2, ABOUT_A_SESSION_S),
    cut_from_zookeeper: (1, ABOUT_A_SESSION_S),
    split: (3, ABOUT_A_SESSION_S),
    reassign: (4, (0.2, 0.6)),
}
CLUSTER_FAULTS = {kind: FAULTS[kind] for kind in FAULTS if kind not in EVERYWHERE} | {
    cut_power: (3, BRIEF_S),
    cut_all_power: (2, BRIEF_S),
    fill_disk: (3, (0.5, 2)),
}
PACKET_FAULTS = {
    split: (8, ABOUT_A_SESSION_S),
    cut_one_way: (3, ABOUT_A_SESSION_S),
    cut_from_clients: (3, ABOUT_A_SESSION_S),
}
