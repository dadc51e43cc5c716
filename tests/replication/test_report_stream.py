"""A follower's fetches move to a stream that its leader dials, and none is lost or overtaken on the way."""

import asyncio
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace

import pytest

from kafkalite.api.errors import UnavailableError
from kafkalite.api.replication import ReplicaFetch, ReplicaHello
from kafkalite.faults.armed import Faults
from kafkalite.listeners.grpc import replication_streams
from kafkalite.wire.grpc.stream import PEER_REPORT

HELLO = ReplicaHello(broker_id=2, broker_epoch=20, stream_number=7)


class Pipe:
    """A leader's end of a stream."""

    def __init__(self):
        self.arriving, self.sent = asyncio.Queue(), asyncio.Queue()

    def send(self, _, message):
        self.sent.put_nowait(message)

    async def receive(self):
        if (message := await self.arriving.get()) is None:
            raise UnavailableError("the stream broke")
        return [(0, message)]

    def bring(self, *messages):
        for message in messages:
            self.arriving.put_nowait(message)


class Leader:
    def __init__(self, can_dial):
        self.replicate, self.report, self.credits = Pipe(), Pipe(), asyncio.Queue()
        self.can_dial = can_dial
        follower = SimpleNamespace(epoch=HELLO.broker_epoch, peer_endpoint=SimpleNamespace(address="b:1"))
        self.metadata_cache = SimpleNamespace(brokers={HELLO.broker_id: follower})
        self.replicas = SimpleNamespace(world=self)
        self.faults = Faults()
        self.config = SimpleNamespace(
            inter_broker_listener=SimpleNamespace(uses_tls=False), inter_broker_secret_file=""
        )
        self.replicate.bring(HELLO)
        self.serving = asyncio.create_task(replication_streams.serve_replicate(self, self.replicate))

    @asynccontextmanager
    async def dial(self, address, method, security):
        assert (address, method) == ("b:1", PEER_REPORT)
        if not self.can_dial:
            raise UnavailableError("refused")
        yield self.report, None

    @contextmanager
    def sending_to(self, follower, send):
        yield SimpleNamespace(follower=follower, on_fetch=lambda each: self.credits.put_nowait(each.credit))


def fetch(credit):
    return ReplicaFetch((), (), {}, {}, credit)


def test_a_fetch_on_the_second_stream_waits_for_the_last_on_the_first():
    async def story():
        leader = Leader(can_dial=True)
        assert await leader.report.sent.get() == HELLO
        leader.report.bring(fetch(3))
        leader.replicate.bring(fetch(1))
        assert await leader.credits.get() == 1
        leader.replicate.bring(fetch(2), HELLO)
        assert [await leader.credits.get() for _ in range(2)] == [2, 3]

    asyncio.run(story())


def test_a_follower_that_cannot_be_dialled_is_still_served():
    async def story():
        leader = Leader(can_dial=False)
        leader.replicate.bring(fetch(1), fetch(2))
        assert [await leader.credits.get() for _ in range(2)] == [1, 2]
        assert not leader.serving.done()

    asyncio.run(story())


@pytest.mark.parametrize("broken", ["replicate", "report"])
def test_a_break_of_either_stream_ends_the_service(broken):
    async def story():
        leader = Leader(can_dial=True)
        leader.replicate.bring(HELLO)
        getattr(leader, broken).bring(None)
        with pytest.raises(UnavailableError, match="broke"):
            await leader.serving

    asyncio.run(story())
