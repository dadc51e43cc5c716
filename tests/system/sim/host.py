"""One simulated machine, and the world that it gives its broker."""

import functools

from kafkalite.api.errors import StartError
from kafkalite.broker.broker import Broker
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.log.directory import LogDirectory
from kafkalite.world import world
from tests.system.sim.disk import Disk
from tests.system.sim.loop import Process
from tests.system.sim.network import ZOOKEEPER
from tests.system.sim.zookeeper import Session


class HostWorld(world.World):
    def __init__(self, world, host):
        self._world, self._host, self._clock = world, host, world.clock

    def wall_ms(self):
        return self._host.wall_ms()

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
        self.process = self.broker = self.directory = None
        self.ends = {}  # of its open streams
        self.disk = Disk(world.folder / f"broker-{id}", self.wall_ms, lambda: world.fresh_name("name"))
        self._world = world
        self._boots = 0

    def wall_ms(self):
        return self._world.clock.wall_ms + self.skew_ms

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
                self.broker.lifecycle.session.disconnect()
            self.release_files()
            self.process.is_dead = True
            self.process, self.broker, self.ends = None, None, {}

    def cut_power(self):
        self.has_power = False
        self.kill()
        self._boots += 1
        self.disk.cut_power(self._world.random)

    def release_files(self):
        if self.directory:
            self.directory.close(discard=True)
            self.directory = None

    def reach_zookeeper(self):
        """Brings its session into line with the network."""
        if self.broker:
            session = self.broker.lifecycle.session
            is_cut_off = self.process.held is not None or (self.id, ZOOKEEPER) in self._world.network.cuts
            session.disconnect() if is_cut_off else session.connect()

    def _boot(self):
        world, disk = self._world, self.disk
        try:
            self.directory = LogDirectory(
                disk.path, self.id, sync=world.shape.sync, boot_id=f"boot-{self._boots}", disk=disk
            )
        except StartError as error:
            if disk.fails_after is None:
                raise
            world.clock.note("cannot start: %s", error)
            self.process.call_later(0.5, self._boot)
            return
        config = _config(self.id, world.shape.settings())
        self.broker = Broker(config, HostWorld(world, self), self.directory)
        self.process.after_step = world.checker.watching(self)
        self.broker.start()
        self.reach_zookeeper()


@functools.cache
def _config(id, settings):
    own = {"broker.id": id, "listeners": f"GRPC://127.0.0.1:{id}", "log.dirs": f"broker-{id}"}
    return BrokerConfig.parse({name: str(value) for name, value in (*own.items(), *settings)})
