"""The serving ends of replication's two streams between a follower and its leader.

A follower dials Replicate, and gets its records there. The leader then dials Report, and the follower moves
its fetches to that. So each message is read by the end that dialled, which gRPC does with one thread fewer.
Without Report, the fetches stay where they began.
"""

import asyncio
import functools
from contextlib import AsyncExitStack
from typing import Any

from kafkalite.api.errors import InvalidRequestError, UnavailableError
from kafkalite.api.replication import ReplicaFetch, ReplicaHello
from kafkalite.broker.broker import Broker
from kafkalite.replication.replica_sender import ReplicaSender
from kafkalite.wire.grpc.connection import peer_security
from kafkalite.wire.grpc.retry import retry
from kafkalite.wire.grpc.stream import PEER_REPORT, Stream

Calls = list[tuple[int, Any]]


async def serve_replicate(broker: Broker, stream: Stream) -> None:
    """Sends a follower its records until either stream breaks, since a fetch may be lost with it."""
    follower, calls = await _hello(stream)
    with broker.sending_to(follower, functools.partial(stream.send, 0)) as sender:
        reader = _FetchReader(broker, sender)
        tasks = [asyncio.create_task(reader.read(stream, calls)), asyncio.create_task(reader.read_reports())]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()


async def serve_report(broker: Broker, stream: Stream) -> None:
    """Lends the stream to the fetcher that the leader names, until the leader closes it."""
    named, _ = await _hello(stream)
    if broker.replicas.move_fetches(named, stream):
        await stream.receive()


async def _hello(stream: Stream) -> tuple[ReplicaHello, Calls]:
    (_, hello), *calls = await stream.receive() or [(0, None)]
    if not isinstance(hello, ReplicaHello):
        raise InvalidRequestError("A stream of replication must begin with a ReplicaHello")
    return hello, calls


class _FetchReader:
    """Gives a sender its follower's fetches in order: those of Replicate, and then those of Report."""

    def __init__(self, broker: Broker, sender: ReplicaSender) -> None:
        self._broker, self._sender = broker, sender
        self._has_moved = asyncio.Event()  # the follower's last fetch on Replicate has been taken

    async def read(self, stream: Stream, calls: Calls) -> None:
        faults, sender = self._broker.faults, self._sender
        while True:
            for _, message in calls:
                if isinstance(message, ReplicaFetch):
                    if faults.armed:
                        await faults.passing("ReplicaFetch", sender.follower.broker_id)
                    sender.on_fetch(message)
                elif message == sender.follower:
                    self._has_moved.set()
                else:
                    raise InvalidRequestError("A follower must go on with ReplicaFetches")
            calls = await stream.receive()

    async def read_reports(self) -> None:
        async with AsyncExitStack() as streams:
            stream = await retry(functools.partial(self._dial, streams), None, "dialling a follower")
            stream.send(0, self._sender.follower)
            await self._has_moved.wait()
            await self.read(stream, [])

    async def _dial(self, streams: AsyncExitStack) -> Stream:
        broker, follower = self._broker, self._sender.follower
        known = broker.metadata_cache.brokers.get(follower.broker_id)
        if known is None or known.epoch != follower.broker_epoch:
            raise UnavailableError(f"This life of broker {follower.broker_id} is not known yet")
        address, security = known.peer_endpoint.address, peer_security(broker.config)
        stream, _ = await streams.enter_async_context(
            broker.replicas.world.dial(address, PEER_REPORT, security)
        )
        return stream
