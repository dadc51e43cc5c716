"""The native clients that serve the calls. They run on the broker's loop, and each acts for one caller."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass
from typing import Any

from kafkalite.aio import Admin, Consumer
from kafkalite.api.request import Identity
from kafkalite.client.io_thread import adopt_running_loop
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.gateway.batch_producer import BatchProducer
from kafkalite.gateway.bounded_consumer import BoundedConsumer
from kafkalite.gateway.lifetime import uninterrupted
from kafkalite.wire.grpc.connection import peer_security
from kafkalite.wire.grpc.identity import Metadata, claim_metadata
from kafkalite.wire.grpc.security import BrokerSecurity

logger = logging.getLogger(__name__)

# Small, since every read and subscription has a consumer of its own.
_CONSUMER: dict[str, Any] = {"enable_auto_commit": False, "fetch_max_bytes": 1 << 20, "buffer_bytes": 2 << 20}
_MAX_IDLE_CALLERS = 32  # whose connections are kept for their next call

# Every task and callback of a client inherits it from the call that it serves.
_is_clients_work = contextvars.ContextVar("is_clients_work", default=False)


@dataclass(frozen=True, kw_only=True)
class _OnBehalf(BrokerSecurity):
    """Proves that this is a broker, only so that its word for who the caller is will be taken."""

    claim: Metadata

    def metadata(self) -> Metadata:
        return super().metadata() + self.claim


class CallerClients:
    """The clients of one identity, which its calls share. None connects until it is used."""

    def __init__(self, config: BrokerConfig, who: Identity, held_bytes: dict[object, int]) -> None:
        proof = asdict(peer_security(config) or BrokerSecurity())
        self._arguments: dict[str, Any] = {
            "servers": config.inter_broker_listener.address,
            "security": _OnBehalf(claim=claim_metadata(who, config.broker_id), **proof),
            "client_id": who.client_id,
        }
        self._held_bytes = held_bytes
        self.admin = Admin(**self._arguments)
        self.producer = BatchProducer(**self._arguments)
        self.call_count = 0  # of those running

    @contextlib.asynccontextmanager
    async def consumer(self, **settings: Any) -> AsyncIterator[BoundedConsumer]:
        """A new one, which is closed at the end."""
        bounded = BoundedConsumer(Consumer(**_CONSUMER, **self._arguments, **settings), self._held_bytes)
        try:
            yield bounded
        finally:
            await uninterrupted(bounded.close())

    async def close(self) -> None:
        await self.admin.close()
        await self.producer.close()


class ClientPool:
    def __init__(self, config: BrokerConfig) -> None:
        adopt_running_loop()
        _contain_failures(asyncio.get_running_loop())
        self._config = config
        self._clients: dict[Identity, CallerClients] = {}
        self._idle: dict[Identity, None] = {}  # those with no call running, the longest unused first
        self._held_bytes: dict[object, int] = {}  # what each consumer has decoded, and is yet to send

    @contextlib.asynccontextmanager
    async def lend(self, who: Identity) -> AsyncIterator[CallerClients]:
        _is_clients_work.set(True)  # each call has a task, and so a context, of its own
        if (clients := self._clients.get(who)) is None:
            clients = self._clients[who] = CallerClients(self._config, who, self._held_bytes)
        self._idle.pop(who, None)
        clients.call_count += 1
        try:
            yield clients
        finally:
            clients.call_count -= 1
            if not clients.call_count:
                self._idle[who] = None
            if len(self._idle) > _MAX_IDLE_CALLERS:
                del self._idle[oldest := next(iter(self._idle))]
                await uninterrupted(self._clients.pop(oldest).close())

    async def close(self) -> None:
        for clients in list(self._clients.values()):
            await clients.close()


def _contain_failures(loop: asyncio.AbstractEventLoop) -> None:
    """A callback that raises stops the broker. One of a client's has broken nothing of the broker's.

    uvloop reports the error in the callback's own context, which tells whose it was.
    """
    handle = loop.get_exception_handler()
    assert handle

    def sort(loop: asyncio.AbstractEventLoop, report: dict[str, Any]) -> None:
        if _is_clients_work.get() and "exception" in report and "future" not in report:
            logger.error("A client that serves the gRPC API failed", exc_info=report["exception"])
        else:
            handle(loop, report)

    loop.set_exception_handler(sort)
