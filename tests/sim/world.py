"""One seed's cluster: its shape, its machines, and the course of its run."""

import asyncio
import functools
import random
from collections import Counter
from dataclasses import dataclass

from kafkalite.broker.broker import Broker
from kafkalite.broker.tasks import Tasks
from kafkalite.broker.world import World as RealWorld
from kafkalite.model.broker_config import BrokerConfig
from kafkalite.model.ids import TopicPartition
from tests.sim import clients
from tests.sim.checker import Checker
from tests.sim.disk import Disk
from tests.sim.faults import Faults
from tests.sim.loop import Clock, Process, Violation
from tests.sim.network import ZOOKEEPER, Network
from tests.sim.seams import standing_in
from tests.sim.zookeeper import Session, ZooKeeper

_RECOVERY_S = 60  # of simulated time, from the last fault


@dataclass(frozen=True, slots=True)
class Shape:
    brokers: int
    replicas: int
    partitions: int
    sync: bool
    session_ms: int
    lag_ms: int
    transactions: bool
    groups: bool
    rounds: int
    unclean: bool = False  # any number of disks may be lost, and all that is promised is recovery

    @classmethod
    def draw(cls, random):
        brokers, replicas = random.choices([(3, 3), (4, 3), (3, 2), (5, 5)], [22, 6, 1, 1])[0]
        transactions, groups = random.choices([(0, 0), (1, 0), (0, 1), (1, 1)], [15, 2, 1, 2])[0]
        return cls(
            brokers,
            replicas,
            partitions=2 if transactions and not groups else 1,
            sync=random.random() < 0.85,
            session_ms=random.choice([500, 2000]),
            lag_ms=random.choice([200, 1000]),
            transactions=bool(transactions),
            groups=bool(groups),
            rounds=random.choices([3, 4, 6, 20], [45, 35, 18, 2])[0],
            unclean=not (transactions or groups) and random.random() < 0.08,
        )


PLAIN = Shape(3, 3, 1, sync=True, session_ms=500, lag_ms=200, transactions=False, groups=False, rounds=5)


@functools.cache
def _config(id, session_ms, lag_ms, replicas, has_coordinators, unclean):
    settings = {
        "broker.id": id,
        "log.dirs": "memory",
        "zookeeper.connect": "zookeeper",
        "listeners": f"GRPC://127.0.0.1:{id}",
        "zookeeper.session.timeout.ms": session_ms,
        "zookeeper.connection.timeout.ms": 10**9,
        "replica.lag.time.max.ms": lag_ms,
        "cluster.size": replicas if has_coordinators else 99,  # the internal topics wait for that many
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": replicas,
        "unclean.leader.election.enable": unclean,
        "offsets.commit.timeout.ms": 700,
        "log.retention.check.interval.ms": 10**9,
        "log.cleaner.backoff.ms": 10**9,
    }
    return BrokerConfig.parse({name: str(value) for name, value in settings.items()})


class HostWorld(RealWorld):
    """The simulation, as one broker sees it."""

    def __init__(self, world, host):
        self._world, self._host, self._clock = world, host, world.clock

    def wall_ms(self):
        return int(self._clock.now * 1000) + self._host.skew_ms

    def steady_ms(self):
        return int(self._clock.now * 1000)

    def random_id(self):
        return self._world.fresh_name("id")

    def backoff_s(self, failing_for_s):
        """It doubles. The real one grows by a tenth, and a run would be spent on retries."""
        return min(1.0, max(0.01, failing_for_s))

    def dial(self, address, method, security):
        target = self._world.hosts[int(address.rpartition(":")[2])]
        return self._world.network.dial(self._host, target, method)

    def probe(self, endpoint):
        return self._world.network.probe(self._host, self._world.hosts[endpoint.port])

    def zookeeper(self, *_):
        return Session(self._world)


class Host:
    def __init__(self, world, id):
        self.id = id
        self.has_power = True
        self.skew_ms = 0  # how far its wall clock is ahead
        self.process = self.broker = None
        self.ends = {}  # of its open streams
        self._world = world
        self.replace_disk()

    def replace_disk(self):
        self.disk = Disk(self._world.fresh_name("directory"), sync=self._world.shape.sync)

    def start(self):
        if self.process is None:
            world, self.has_power = self._world, True
            self.process = Process(world.clock, f"broker {self.id}", lambda: world.network.delay_s("Sync"))
            self.process.host = self
            self.process.call_later(0, self._boot)

    def kill(self):
        if self.process:
            network = self._world.network
            for end in self.ends:
                end.hang_up(0.001 if self.has_power else network.keepalive_s())
            if self.broker:
                self.broker.membership.session.disconnect()
            self.process.is_dead = True
            self.process, self.broker, self.ends = None, None, {}

    def reach_zookeeper(self):
        """Brings its session into line with the network."""
        if self.broker:
            session = self.broker.membership.session
            is_cut_off = self.process.held is not None or (self.id, ZOOKEEPER) in self._world.network.cuts
            session.disconnect() if is_cut_off else session.connect()

    def _boot(self):
        shape = self._world.shape
        config = _config(
            self.id,
            shape.session_ms,
            shape.lag_ms,
            shape.replicas,
            shape.transactions or shape.groups,
            shape.unclean,
        )
        self.broker = Broker(config, HostWorld(self._world, self), self.disk)
        self.process.after_step = self._world.checker.watching(self)
        self.broker.start()
        self.reach_zookeeper()


class World:
    def __init__(self, seed, *, traced=False, focus=None):
        self.focus = focus
        self.random = random.Random(seed)
        self.shape = PLAIN if focus else Shape.draw(self.random)
        self.totals = Counter()
        self.clock = Clock(traced=traced)
        self.outside = Process(self.clock, "outside")  # where the clients and the faults come from
        self.tasks = Tasks()
        self.network = Network(self)
        self.zookeeper = ZooKeeper(self)
        self.checker = Checker(self)
        self.partitions = [TopicPartition("topic", index) for index in range(self.shape.partitions)]
        self._names = Counter()
        self.hosts = {id: Host(self, id) for id in range(1, self.shape.brokers + 1)}

    def current_host(self):
        return self.clock.running.host

    def fresh_name(self, kind):
        self._names[kind] += 1
        return f"{kind}-{self._names[kind]}"

    def run(self, story=None):
        """Raises a Violation, or whatever would have stopped a broker. A `story` replaces the faults."""
        with standing_in(self):
            try:
                self.clock.enter(self.outside)
                self.outside.call_later(0, self.clock.note, "%s", self.shape)
                self.clock.run(self.outside.create_task(self._course(story or World._random_story)))
            finally:
                self.clock.close()

    async def _course(self, story):
        for host in self.hosts.values():
            host.start()
        await asyncio.sleep(0.1)
        await self._recover(await story(self) or [])

    async def _random_story(self):
        await clients.create_topic(self)
        everyone = clients.draw(self)
        faults = Faults(self, everyone)
        for _ in range(self.shape.rounds):
            for client in everyone:
                client.poke()
            await asyncio.sleep(0.03 * self.random.random() ** 2)
            faults.inject()
            await asyncio.sleep(2.5 * self.random.random() ** 3)
        faults.stop()
        return everyone

    async def _recover(self, everyone):
        def unfinished():
            busy = [type(client).__name__ for client in everyone if client.is_busy]
            return f"{' and '.join(busy)} cannot finish" if busy else self.checker.unsettled()

        deadline = self.clock.now + _RECOVERY_S
        for step in ("poke", "audit", None):
            while reason := unfinished():
                if self.clock.now > deadline:
                    raise Violation(f"No progress {_RECOVERY_S} s after the last fault: {reason}")
                await asyncio.sleep(0.2)
            for client in everyone if step else ():
                getattr(client, step)()
