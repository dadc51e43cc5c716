"""One seed's cluster, and the course of its run."""

import asyncio
import contextlib
import gc
import logging
import os
import random
import tempfile
from collections import Counter
from pathlib import Path

from kafkalite.api.ids import TopicPartition
from kafkalite.world.tasks import Tasks
from tests.system.sim import clients
from tests.system.sim.checker import Checker
from tests.system.sim.consumer_group import ConsumerGroup
from tests.system.sim.host import Host
from tests.system.sim.loop import Clock, Process, Violation
from tests.system.sim.mishaps import Mishaps
from tests.system.sim.network import Network
from tests.system.sim.shape import Shape
from tests.system.sim.zookeeper import ZooKeeper

_RECOVERY_S = 60  # of simulated time, from the last fault
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


class World:
    def __init__(self, seed, *, traced=False, focus=None):
        self.focus = focus
        self.random = random.Random(seed)
        self.shape = focus.shape if focus else Shape.draw(self.random)
        self.totals = Counter()
        self.clock = Clock(traced=traced)
        self.outside = Process(self.clock, "outside")  # where the clients and the faults come from
        self.tasks = Tasks()
        self.network = Network(self)
        self.zookeeper = ZooKeeper(self)
        self.checker = Checker(self)
        self.partitions = [TopicPartition("topic", index) for index in range(self.shape.partitions)]
        self._names = Counter()
        self.hosts = {}

    def current_host(self):
        return self.clock.running.host

    def fresh_name(self, kind):
        self._names[kind] += 1
        return f"{kind}-{self._names[kind]}"

    def run(self, story=None):
        """Raises a Violation, or whatever would have stopped a broker. A `story` replaces the faults."""
        folder = tempfile.TemporaryDirectory(prefix="kafkalite-sim-", dir=_IN_MEMORY)
        with folder, _collector_off(), _logging_to(self.clock):
            self.folder = Path(folder.name)
            self.hosts.update({id: Host(self, id) for id in range(1, self.shape.brokers + 1)})
            try:
                self.clock.enter(self.outside)
                self.outside.call_later(0, self.clock.note, "%s", self.shape)
                self.clock.run(self.outside.create_task(self._course(story or World._random_story)))
            finally:
                self.clock.close()
                for host in self.hosts.values():
                    host.release_files()

    async def _course(self, story):
        for host in self.hosts.values():
            host.start()
        await asyncio.sleep(0.1)
        await self._recover(await story(self) or [])

    async def _random_story(self):
        await clients.create_topic(self)
        everyone = clients.draw(self) + [ConsumerGroup(self)] * self.shape.groups
        faults = Mishaps(self, everyone)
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

        async def until(find_reason):
            while reason := find_reason():
                if self.clock.now > deadline:
                    raise Violation(f"No progress {_RECOVERY_S} s after the last fault: {reason}")
                await asyncio.sleep(0.2)

        deadline = self.clock.now + _RECOVERY_S
        for step in ("poke", "audit", None):
            await until(unfinished)
            for client in everyone if step else ():
                getattr(client, step)()
        for id in self.partitions:
            await until(lambda id=id: self.checker.overdue(id))
        self.checker.check_set_aside()


@contextlib.contextmanager
def _collector_off():
    """A finalizer that ran in the middle of a step would run at a different point in another process."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextlib.contextmanager
def _logging_to(clock):
    class Tracing(logging.Handler):
        def emit(self, record):
            clock.note("says: %s", record.getMessage())

    logger = logging.getLogger("kafkalite")
    before = logger.level, logger.handlers, logger.propagate
    logger.setLevel(logging.CRITICAL if clock.trace is None else logging.INFO)
    logger.handlers, logger.propagate = [Tracing()], False
    try:
        yield
    finally:
        level, logger.handlers, logger.propagate = before
        logger.setLevel(level)
