import asyncio
import contextlib
import time

from kafkalite import UnavailableError
from kafkalite.wire.grpc.connection import dial
from kafkalite.wire.grpc.stream import PEER_REPLICATE
from tests.support.ports import reserve_port


def test_a_dial_that_is_refused_can_be_cancelled_at_every_turn(caplog):
    """Or else a retry would outlive its timeout, and a fetcher that was stopped would dial for ever."""

    async def connect(address):
        async with dial(address, PEER_REPLICATE):
            pass

    async def cancel_later_and_later(address):
        outcomes = []
        for turns in range(20):
            dialling = asyncio.create_task(connect(address))
            for _ in range(turns):
                await asyncio.sleep(0)
                time.sleep(0.002)  # gRPC's threads get ahead of the loop
            was_running = dialling.cancel()
            with contextlib.suppress(asyncio.CancelledError, UnavailableError):
                await dialling
            if was_running:
                outcomes.append(dialling.cancelled())
        return outcomes

    with contextlib.ExitStack() as stack:
        outcomes = asyncio.run(cancel_later_and_later(f"127.0.0.1:{reserve_port(stack)}"))

    assert set(outcomes) == {True}
    assert not caplog.text
