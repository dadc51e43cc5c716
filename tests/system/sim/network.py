"""A model of TCP between brokers. Each stream keeps its order, and one that loses a message breaks."""

import asyncio

from kafkalite.api.errors import ErrorCode, KafkaliteError, UnavailableError
from kafkalite.api.metadata import Hello
from kafkalite.api.request import FROM_PEER
from kafkalite.wire.grpc.stream import PEER_REPLICATE
from kafkalite.world.tasks import Tasks
from tests.system.sim.loop import settle

ZOOKEEPER = "ZooKeeper"


class Network:
    def __init__(self, world):
        self.cuts = []  # (from, to): nothing passes, and nobody is told
        self.rejections = []  # likewise, but a connection is refused as if the process were dead
        self.congested = []  # likewise, but all arrives, a second late
        self.slow = {}  # the chance of a long delay, for each kind of message
        self.loss = 0.0
        self.ambushes = {}  # what to call at the next message of a kind, which is then held for a while
        self._world = world
        self._random = world.random.random

    def delay_s(self, kind):
        if kind in self.ambushes:
            self._world.outside.call_later(0, self.ambushes.pop(kind), self._world.current_host())
            return 0.005 * 400 ** self._random()
        if kind in self.slow and self._random() < self.slow[kind]:
            self._world.totals["long delays"] += 1
            return 2.5 * self._random() ** 2
        return 0.0002 + 0.002 * self._random()

    def loses(self):
        if self.loss and self._random() < self.loss:
            self._world.totals["lost messages"] += 1
            return True
        return False

    def keepalive_s(self):
        """How long one end takes to notice that the other has fallen silent."""
        return 3 * self._random() ** 2

    def reaches(self, source, target):
        return target.has_power and (source.id, target.id) not in self.cuts

    def refuses(self, source, target):
        return target.broker is None or (source.id, target.id) in self.rejections

    async def probe(self, source, target):
        await asyncio.sleep(self.delay_s("Connect"))
        if not self.reaches(source, target):
            await asyncio.Future()
        if self.refuses(source, target):
            raise ConnectionRefusedError

    def dial(self, source, target, method):
        return _Dialled(self._world, source, target, method)


class _End:
    is_dialled = False

    def __init__(self, world, host):
        self.host, self.process = host, host.process
        self.other = None
        self.is_broken = False
        self._world = world
        self._last_arrival = 0
        host.ends[self] = None

    def send(self, call_id, body):
        if self.is_broken or self._last_arrival is None:
            return
        world, other = self._world, self.other
        network = world.network
        if network.loses() or (network.cuts and not network.reaches(self.host, other.host)):
            world.clock.note("loses %s to broker %d", body, other.host.id)
            self._last_arrival = None
            self.process.call_later(network.keepalive_s(), self.break_)
            other.process.call_later(network.keepalive_s(), other.break_)
        else:
            delay_s = network.delay_s(type(body).__name__)
            if network.congested and (self.host.id, other.host.id) in network.congested:
                delay_s += 1
            arrival = self._last_arrival = max(self._last_arrival, world.clock.now + delay_s)
            other.process.call_at(arrival, other.arrive, call_id, body)

    def arrive(self, call_id, body):
        if not self.is_broken:
            self._world.clock.note("< broker %d: %s", self.other.host.id, body)
            self._take(call_id, body)

    def hang_up(self, after_s):
        """What has been sent may still arrive, long after its sender has given up on it."""
        if other := self.other:
            other.process.call_at(max(self._last_arrival or 0, self._world.clock.now + after_s), other.break_)

    def break_(self):
        if not self.is_broken:
            self.is_broken = True
            self.host.ends.pop(self, None)
            self._on_broken()


class _Dialled(_End):
    """Stands for `dial`, and for the stream that it gives."""

    is_dialled = True

    def __init__(self, world, host, target, method):
        super().__init__(world, host)
        self._target, self._method = target, method
        self._inbox = []
        self._waiter = None

    async def __aenter__(self):
        network, target = self._world.network, self._target
        try:
            if not network.reaches(self.host, target):
                self.process.call_later(network.keepalive_s(), self.break_)
            elif network.refuses(self.host, target):
                self.process.call_later(network.delay_s("Connect"), self.break_)
            else:
                self.other = (_Feeding if self._method == PEER_REPLICATE else _Answering)(self._world, target)
                self.other.other = self
                target.process.call_later(network.delay_s("Connect"), self.other.greet)
            [(_, hello)] = await self.receive()
        except BaseException:
            await self.__aexit__()
            raise
        return self, hello

    async def __aexit__(self, *_):
        self.break_()
        self.hang_up(0.001)

    async def receive(self):
        if not self._inbox and not self.is_broken:
            self._waiter = self.process.create_future()
            await self._waiter
        if not self._inbox:
            raise UnavailableError(f"No connection to broker {self._target.id}", ErrorCode.NETWORK_EXCEPTION)
        calls, self._inbox = self._inbox, []
        return calls

    def _take(self, call_id, body):
        self._inbox.append((call_id, body))
        self._on_broken()

    def _on_broken(self):
        if self._waiter:
            settle(self._waiter, None)


class _Served(_End):
    def __init__(self, world, host):
        super().__init__(world, host)
        self._broker = host.broker

    def greet(self):
        self.send(0, Hello(self.host.id, self._broker.lifecycle.incarnation, "GRPC"))


class _Answering(_Served):
    def __init__(self, world, host):
        super().__init__(world, host)
        self._tasks = Tasks()

    def _take(self, call_id, request):
        self._tasks.start(self._answer(call_id, request))

    async def _answer(self, call_id, request):
        try:
            body = await self._broker.handle(FROM_PEER, request)
        except KafkaliteError as error:
            body = error
        self.send(call_id, body)

    def _on_broken(self):
        self._tasks.cancel()


class _Feeding(_Served):
    _sending_to = None

    def _take(self, _, body):
        if self._sending_to:
            self._sender.on_fetch(body)
        else:
            self._sending_to = self._broker.sending_to(body, lambda reply: self.send(0, reply))
            self._sender = self._sending_to.__enter__()

    def _on_broken(self):
        if self._sending_to:
            self._sending_to.__exit__(None, None, None)
