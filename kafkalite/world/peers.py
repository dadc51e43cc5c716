"""A control stream to every registered broker, and the evidence of death that its breaking can give.

Kafka waits for a dead broker's session to expire. But a dead process on a live host can be known at once:
its stream breaks, and then its port refuses connections or another process answers there.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

from kafkalite.api.control import Registration
from kafkalite.api.errors import ErrorCode, KafkaliteError, UnavailableError
from kafkalite.api.request import Request
from kafkalite.faults.armed import ArmedFault
from kafkalite.wire.grpc.connection import HANDSHAKE_TIMEOUT_S, Connection
from kafkalite.wire.grpc.stream import PEER_CONTROL
from kafkalite.world.tasks import Tasks
from kafkalite.world.world import World

if TYPE_CHECKING:
    from kafkalite.wire.grpc.security import Security

R = TypeVar("R")
logger = logging.getLogger(__name__)

_DISTRUST_MS = 60_000

FindCut = Callable[[int], ArmedFault | None]  # the fault that has cut the link to a broker, if any


class Peer:
    """The control stream to one life of one broker, and what its breaking says of that broker."""

    def __init__(
        self,
        broker: Registration,
        world: World,
        on_death: Callable[[], None],
        security: "Security | None",
        find_cut: FindCut,
    ) -> None:
        self._world = world
        self._security = security
        self.broker = broker
        self.seems_dead = False
        self.was_accused = False
        self.lost_ms: int | None = None  # when its stream broke, until the next handshake
        self._on_death = on_death
        self._find_cut = find_cut
        self._closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._connection = Connection(broker.peer_endpoint.address, PEER_CONTROL, security, world.dial)

    async def connection(self) -> Connection:
        """Waits for a handshake that is under way, and raises if there is none."""
        await self._cross()
        connection = await self._connection.opened()
        if self._is_stranger(connection):
            raise UnavailableError(f"Another process has the address of broker {self.broker.id}")
        return connection

    async def answer(self, connection: Connection, request: Request[R]) -> R:
        try:
            answer = await connection.ask(request)
        except KafkaliteError:
            await self._cross()
            raise
        await self._cross()
        return answer

    def close(self) -> None:
        self._closed.set_result(None)
        self._connection.close()

    def _is_stranger(self, connection: Connection) -> bool:
        return connection.hello.incarnation != self.broker.incarnation

    async def _cross(self) -> None:
        """A cut link is silent: a message gets through if it heals in time, and else its sender gives up."""
        while cut := self._find_cut(self.broker.id):
            ends = [cut.lifted, self._closed]
            await asyncio.wait(ends, timeout=HANDSHAKE_TIMEOUT_S, return_when=asyncio.FIRST_COMPLETED)
            if not cut.lifted.done():
                raise UnavailableError(
                    f"Broker {self.broker.id} does not answer", ErrorCode.NETWORK_EXCEPTION
                )

    async def watch(self) -> None:
        """Keeps a stream open, and looks for evidence of death whenever there is none."""
        seen_ms: int | None = None  # when a stream that had shaken hands with this incarnation broke
        started_ms = self._world.steady_ms()
        while True:
            try:
                connection = await self.connection()
            except UnavailableError:
                is_replaced = self._connection.is_open and self._is_stranger(self._connection)
                self._connection.close()
            else:
                self.seems_dead = is_replaced = False
                self.lost_ms = None
                await connection.broken()
                self.lost_ms = seen_ms = self._world.steady_ms()
            while cut := self._find_cut(self.broker.id):  # no evidence crosses it either
                await asyncio.wait([cut.lifted])
            if (
                seen_ms
                and not self.seems_dead
                and (is_replaced or await refuses_twice(self._world, self.broker))
            ):
                self.seems_dead = self.was_accused = True
                self._on_death()
            await asyncio.sleep(
                self._world.backoff_s((self._world.steady_ms() - (seen_ms or started_ms)) / 1000)
            )
            self._connection = Connection(
                self.broker.peer_endpoint.address, PEER_CONTROL, self._security, self._world.dial
            )


async def refuses_twice(world: World, broker: Registration) -> bool:
    """Whether the broker's port refuses two connections.

    A timeout is no evidence, and neither is gRPC's UNAVAILABLE, which has many causes.
    """
    for _ in range(2):
        try:
            async with asyncio.timeout(1):
                await world.probe(broker.peer_endpoint)
        except ConnectionRefusedError:
            continue
        except OSError:
            pass
        return False
    return True


class Peers:
    """A Peer for each registered broker."""

    def __init__(
        self,
        world: World,
        tasks: Tasks,
        on_death: Callable[[], None],
        security: "Security | None" = None,
        find_cut: FindCut = lambda _: None,
    ) -> None:
        self._world = world
        self._security = security
        self._tasks = tasks
        self._find_cut = find_cut
        self._on_death = on_death
        self._peers: dict[int, tuple[Peer, asyncio.Task[None]]] = {}
        self._accused: dict[int, str] = {}  # each broker's last incarnation that seemed dead
        self._distrusted_until_ms: dict[int, int] = {}
        self._left_ms: dict[int, int] = {}

    def get(self, broker_id: int) -> Peer | None:
        return self._peers[broker_id][0] if broker_id in self._peers else None

    async def ask(self, broker_id: int, request: Request[R]) -> R:
        if (peer := self.get(broker_id)) is None:
            raise UnavailableError(f"Broker {broker_id} is not registered")
        return await peer.answer(await peer.connection(), request)

    def track(self, live: Mapping[int, Registration]) -> None:
        for id, (peer, task) in list(self._peers.items()):
            if live.get(id) != peer.broker:
                task.cancel()
                peer.close()
                del self._peers[id]
                self._left_ms[id] = self._world.steady_ms()
                if peer.was_accused:
                    self._accused[id] = peer.broker.incarnation
        for id, broker in live.items():
            if id not in self._peers:
                if self._accused.pop(id, None) == broker.incarnation:
                    logger.warning(
                        "Broker %d seemed dead but is alive; for now only its session can end it", id
                    )
                    self._distrusted_until_ms[id] = self._world.steady_ms() + _DISTRUST_MS
                peer = Peer(broker, self._world, self._on_death, self._security, self._find_cut)
                self._peers[id] = (peer, self._tasks.start(peer.watch()))

    def is_just_lost(self, broker: Registration, within_ms: int) -> bool:
        """Whether its stream broke, or its registration went, that recently."""
        peer = self.get(broker.id)
        lost_ms = peer.lost_ms if peer and peer.broker == broker else self._left_ms.get(broker.id)
        return lost_ms is not None and self._world.steady_ms() - lost_ms < within_ms

    def dead(self) -> list[int]:
        """The brokers that may be evicted without waiting for their sessions to end."""
        return [
            id
            for id, (peer, _) in self._peers.items()
            if peer.seems_dead and self._world.steady_ms() >= self._distrusted_until_ms.get(id, 0)
        ]
