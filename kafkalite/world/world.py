"""All that a broker takes from outside its process: time, randomness, other brokers and ZooKeeper."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

from kafkalite.api.metadata import Endpoint, Hello
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.random_id import random_id
from kafkalite.wire.grpc.connection import dial
from kafkalite.wire.grpc.retry import backoff_s
from kafkalite.wire.grpc.stream import Stream
from kafkalite_zk.session import Session

if TYPE_CHECKING:
    from kafkalite.wire.grpc.security import Security


class World:
    """The real world. The simulation gives each broker a subclass instead.

    Code in a broker must use its world for these things, or a seed no longer decides the course of a run.
    """

    def wall_ms(self) -> int:
        """The time for timestamps that are stored. It can jump, in either direction."""
        return time.time_ns() // 1_000_000

    def steady_ms(self) -> int:
        """The time for deadlines. It means nothing to another process."""
        return time.monotonic_ns() // 1_000_000

    def random_id(self) -> str:
        return random_id()

    def backoff_s(self, failing_for_s: float) -> float:
        return backoff_s(failing_for_s)

    def dial(
        self, address: str, method: str, security: "Security | None"
    ) -> AbstractAsyncContextManager[tuple[Stream, Hello]]:
        return dial(address, method, security)

    async def probe(self, endpoint: Endpoint) -> None:
        """Opens a plain TCP connection and closes it. Raises OSError if it cannot."""
        _, writer = await asyncio.open_connection(endpoint.host, endpoint.port)
        writer.close()

    def zookeeper(
        self, config: BrokerConfig, credentials: str | None, reachable: Callable[[float], bool]
    ) -> Session:
        timeout_s = config.zookeeper_session_timeout_ms / 1000
        return Session(config.zookeeper_connect, timeout_s, credentials, reachable=reachable)
