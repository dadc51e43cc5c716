"""The faults, and the schedule that overlaps them.

A fault is a generator. It yields a description once it has begun, and is resumed when its time is up, to end
and yield whether it really fired. One that finds no victim returns at once.

Any number of processes and links may be down together. But a disk is harmed only once the last harm has
been mended, so no record is ever owed to two bad disks.
"""

import itertools
import logging
import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from kafkalite import TimedOutError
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

BRIEF_S = 0.05, 1.2
ABOUT_A_SESSION_S = 0.5, 3.5
_GAP_S = 0.05, 1
_MOST_AT_ONCE = 3
_STARVED_S = 2.5
PATIENCE_S = 60

logger = logging.getLogger(__name__)


class Failure(Exception):
    """The cluster broke its promise, crashed, or did not recover."""


class Nemesis:
    """It serves one round."""

    def __init__(self, site, admin, partitions, chance, workload, await_repair):
        self.site, self.admin, self.partitions, self.chance = site, admin, partitions, chance
        self.fired, self.missed = Counter(), Counter()
        self.has_mishap = False  # a disk has been harmed, and may not have been mended yet
        self._workload, self._await_repair = workload, await_repair
        self._is_alone = False
        self._taken = set()
        self._active = []

    def run(self, count):
        """Returns when so many have fired and all have ended, or a client has crashed."""
        next_s, workload = 0, self._workload
        while self._active or (self.fired.total() < count and not workload.crashes):
            self.check_processes()
            for entry in [each for each in self._active if each[0] <= time.monotonic()]:
                self._active.remove(entry)
                self._end(*entry[1:])
            # A fault proves little while nothing is being committed, so the next one waits for that.
            if (idle_s := time.monotonic() - workload.committed_s) > PATIENCE_S:
                raise Failure(f"No transaction has committed for {PATIENCE_S} s")
            has_room = len(self._active) < min(count - self.fired.total(), _MOST_AT_ONCE)
            has_room = has_room and not workload.crashes and not self._is_alone
            if has_room and idle_s < _STARVED_S and time.monotonic() >= next_s and self._begin():
                next_s = time.monotonic() + self.chance.uniform(*_GAP_S)
            time.sleep(0.03)

    def settle(self):
        """Ends the faults that are in force, and waits until every replica is sound and in sync."""
        while self._active:
            self._end(*self._active.pop()[1:])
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

    def free(self, processes):
        return [each for each in processes if each not in self._taken]

    def some_broker(self):
        """As a list, which is empty if a fault has them all."""
        free = self.free(self.site.brokers)
        return self.chance.sample(free, min(1, len(free)))

    def some_node(self):
        """ZooKeeper's leader, as often as not."""
        nodes = self.site.ensemble.nodes
        free = [node for node in self.free(nodes) if self.site.ensemble.mode(nodes.index(node))]
        leaders = [node for node in free if self.site.ensemble.mode(nodes.index(node)) == "leader"]
        return self.chance.sample(free + leaders, min(1, len(free)))

    @contextmanager
    def taking(self, processes):
        self._taken.update(processes)
        yield " ".join(each.log_file.stem for each in processes)
        self._taken.difference_update(processes)

    def _begin(self):
        kinds = self.site.faults
        [kind] = self.chance.choices(list(kinds), [weight for weight, _ in kinds.values()])
        if description := next(fault := kind(self), None):
            logger.info("Begins: %s %s", kind.__name__, description)
            ends_s = time.monotonic() + self.chance.uniform(*kinds[kind][1])
            self._active.append((ends_s, kind.__name__, description, fault))
        return description

    def _end(self, kind, description, fault):
        has_fired = next(fault)
        logger.info("Ends%s: %s %s", "" if has_fired else " unfired", kind, description)
        (self.fired if has_fired else self.missed)[kind] += 1


def down(nemesis, processes, end=lambda processes: [each.kill() for each in processes]):
    if processes:
        with nemesis.taking(processes) as names:
            end(processes)
            yield names
            were_gone = not any(each.is_running for each in processes)
            for each in processes:
                each.kill()  # one that is slow to stop
                each.launch()
        yield were_gone


def _paused(nemesis, processes):
    for process in processes:
        with nemesis.taking(processes) as name:
            process.pause()
            yield name
            state = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[0]
            process.resume()
        yield state == "T"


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


def kill(nemesis):
    return down(nemesis, nemesis.some_broker())


def stop(nemesis):
    return down(
        nemesis, _serving(nemesis.some_broker()), lambda brokers: os.kill(brokers[0].pid, signal.SIGTERM)
    )


def pause(nemesis):
    return _paused(nemesis, nemesis.some_broker())


def kill_zookeeper(nemesis):
    return down(nemesis, nemesis.some_node())


def pause_zookeeper(nemesis):
    return _paused(nemesis, nemesis.some_node())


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


def lose_replies(nemesis):
    api = nemesis.chance.choice(
        ["Produce", "EndTxn", "TxnOffsetCommit", "OffsetCommit", "AddPartitionsToTxn"]
    )
    return _injected(nemesis.site.cluster.lose_replies(api, times=3))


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
CLUSTER_FAULTS = {
    cut_power: (3, BRIEF_S),
    cut_all_power: (2, BRIEF_S),
    fill_disk: (3, (0.5, 2)),
    lose_replies: (2, (0.5, 1.5)),
}
PACKET_FAULTS = {
    split: (8, ABOUT_A_SESSION_S),
    cut_one_way: (3, ABOUT_A_SESSION_S),
    cut_from_clients: (3, ABOUT_A_SESSION_S),
}
