"""How the admin client asks: each request is retried through a failover until `timeout`."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from kafkalite.api import admin
from kafkalite.api.errors import ErrorCode
from kafkalite.api.metadata import Metadata, TopicMetadata
from kafkalite.api.request import Request
from kafkalite.client.operation import Client
from kafkalite.config.settings import to_text
from kafkalite.wire.grpc.identity import DEFAULT_CLIENT_ID
from kafkalite.wire.grpc.retry import retry
from kafkalite.wire.grpc.security import Security

R = TypeVar("R")
Partition = tuple[str, int]


class Asking(Client):
    _reads_kafka = True

    def __init__(
        self,
        servers: str | list[str],
        *,
        timeout: float = 30,
        request_timeout_ms: int = 10_000,
        security: Security | None = None,
        client_id: str = DEFAULT_CLIENT_ID,
    ) -> None:
        super().__init__(
            servers, request_timeout_ms=request_timeout_ms, security=security, client_id=client_id
        )
        self._timeout_s = timeout

    async def _retrying(self, attempt: Callable[[], Awaitable[R]], doing: str) -> R:
        return await self._run(retry(attempt, self._timeout_s, doing))

    async def _all_metadata(self, doing: str) -> Metadata:
        return await self._retrying(lambda: self._router.refresh(None), doing)

    async def _ask_any(self, request: Request[R], doing: str) -> R:
        return await self._retrying(lambda: self._router.ask_any(request), doing)

    async def _ask_broker(self, broker_id: int, request: Request[R], doing: str) -> R:
        async def attempt() -> R:
            await self._router.refresh()
            return await self._router.ask(broker_id, request)

        return await self._retrying(attempt, doing)

    async def _describe(self, topic: str) -> TopicMetadata:
        [found] = await self._retrying(lambda: self._router.describe([topic]), f"describing topic {topic!r}")
        return found


def set_and_unset(changes: Mapping[str, object]) -> tuple[dict[str, str], tuple[str, ...]]:
    return (
        {name: to_text(value) for name, value in changes.items() if value is not None},
        tuple(name for name, value in changes.items() if value is None),
    )


def raise_first(outcomes: admin.PartitionOutcomes, unless: ErrorCode | None = None) -> None:
    for outcome in outcomes.partitions:
        if outcome.error and outcome.error.code != unless:
            raise outcome.error
