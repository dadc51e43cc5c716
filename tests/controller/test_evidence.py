"""What counts as evidence that a broker is dead. A relay in front of a live one plays the network."""

import asyncio
import socket

import pytest

from kafkalite.api.control import Registration
from kafkalite.api.metadata import Endpoint
from kafkalite.world.peers import Peers
from kafkalite.world.tasks import Tasks
from kafkalite.world.world import World


class Relay:
    def __init__(self, holder):
        self.port = holder.getsockname()[1]
        self.accepted = 0
        self._writers = []

    async def listen(self, target):
        """With no target it hangs up on everyone."""
        self.target = target
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", self.port)

    def cut(self, *, refuse=False):
        if refuse:
            self._server.close()
        while self._writers:
            self._writers.pop().close()

    async def _relay(self, reader, writer):
        self.accepted += 1
        if self.target is None:
            return writer.close()
        far_reader, far_writer = await asyncio.open_connection(*self.target.grpc_address.split(":"))
        self._writers += writer, far_writer

        async def pump(source, sink):
            while data := await source.read(65536):
                sink.write(data)

        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer), return_exceptions=True)
        return None


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.fixture
def tell(shared_cluster):
    """Runs a story about broker 0, which it can have registered under any epoch."""
    broker = shared_cluster.broker(0)

    async def run(story):
        with socket.socket() as holder:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            relay, peers = Relay(holder), Peers(World(), Tasks(), lambda: None)

            def register(epoch):
                endpoint = Endpoint("GRPC", "GRPC", "127.0.0.1", relay.port)
                peers.track({0: Registration(0, epoch, 0, broker.call("incarnation"), (endpoint,), "GRPC")})
                return peers.get(0)

            try:
                await story(broker, relay, peers, register)
            finally:
                peers.track({})
                relay.cut(refuse=True)

    return lambda story: asyncio.run(run(story))


def test_a_broken_stream_is_no_evidence_until_another_process_answers(tell, shared_cluster):
    async def story(broker, relay, peers, register):
        await relay.listen(broker)
        await register(1).connection()
        relay.target = None
        relay.cut()
        await until(lambda: relay.accepted > 6)
        assert peers.dead() == []
        relay.target = shared_cluster.broker(1)
        await until(lambda: peers.dead() == [0])

    tell(story)


def test_a_broker_that_was_wrongly_taken_for_dead_is_left_to_its_session_next_time(tell):
    async def story(broker, relay, peers, register):
        for epoch, verdict in ((1, [0]), (2, [])):
            await relay.listen(broker)
            peer = register(epoch)
            await peer.connection()
            relay.cut(refuse=True)
            await until(lambda peer=peer: peer.seems_dead)
            assert peers.dead() == verdict

    tell(story)
