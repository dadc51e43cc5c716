"""One endpoint of Kafka's protocol: it accepts connections, and owns them."""

import asyncio
import logging
import socket

from kafkalite.api.metadata import Endpoint
from kafkalite.broker.broker import Broker
from kafkalite.listeners.capacity import describe_full, max_connections
from kafkalite.listeners.kafka.connection import KafkaConnection
from kafkalite.world.tasks import Tasks

logger = logging.getLogger(__name__)

_BACKLOG = 1024
_ACCEPT_PAUSE_S = 0.5


class KafkaListener:
    """One endpoint of Kafka's protocol. It accepts connections and owns them."""

    def __init__(self, broker: Broker, endpoint: Endpoint, listening: socket.socket) -> None:
        self._broker = broker
        self._name = endpoint.listener
        self._socket = listening
        self._connections: set[KafkaConnection] = set()
        self._tasks = Tasks()
        broker.connections[self._name] = self._connections
        self._gate = None
        if endpoint.uses_tls or endpoint.uses_sasl:
            from kafkalite.listeners.kafka.secured.gate import Gate

            self._gate = Gate(broker, endpoint, self._tasks, self._connections)

    def start(self) -> None:
        self._socket.setblocking(False)
        self._socket.listen(_BACKLOG)
        self._tasks.start(self._accept_forever())

    def stop(self) -> None:
        self._tasks.cancel()
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()
        for connection in list(self._connections):
            connection.close()

    async def _accept_forever(self) -> None:
        await self._broker.ready.wait()  # early clients wait in the backlog, as they do with Kafka
        loop = asyncio.get_running_loop()
        while True:
            try:
                accepted, address = await loop.sock_accept(self._socket)
                accepted.setblocking(False)
                accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                accepted.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            except OSError as error:
                logger.warning("Listener %s cannot accept a connection: %s", self._name, error)
                await asyncio.sleep(_ACCEPT_PAUSE_S)
            else:
                self._admit(accepted, address[:2])

    def _admit(self, accepted: socket.socket, address: tuple[str, int]) -> None:
        connections = self._connections
        room = max_connections(self._broker.config) - len(connections)
        if room > 0 and self._gate:
            self._gate.admit(accepted, address, room)
        elif room > 0:
            connections.add(KafkaConnection(self._broker, self._name, accepted, address, connections.discard))
        else:
            cause = describe_full(self._broker.config, self._name)
            logger.warning("Closing the connection from %s:%d: %s", *address, cause)
            accepted.close()
