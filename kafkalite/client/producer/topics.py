"""Refreshes the metadata of a producer's topics: now and then while all is well, and quickly while not."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from kafkalite.api.errors import InvalidRequestError, KafkaliteError, UnavailableError
from kafkalite.client.producer.accumulator import Accumulator
from kafkalite.client.producer.settings import Settings
from kafkalite.client.refresher import Refresher
from kafkalite.client.router import Router
from kafkalite.wire.grpc.retry import retry

_MAX_REFRESHES = 3  # they overlap, so that one that went to a paused broker holds up no other
_MIN_WAIT_S = 1.0


class ProducerMetadata:
    """Lives on the I/O thread. `on_metadata` follows every refresh, with the topics that are lost."""

    def __init__(
        self,
        settings: Settings,
        router: Router,
        accumulator: Accumulator,
        on_metadata: Callable[[dict[str, KafkaliteError]], None],
        has_batches: Callable[[str], bool],
    ) -> None:
        self._settings = settings
        self._router = router
        self._accumulator = accumulator
        self._on_metadata = on_metadata
        self._has_batches = has_batches
        self._asked_at: dict[str, float] = {}
        self._doubted: set[str] = set()
        self._refresher = Refresher(self._refresh_doubted, max_overlapping=_MAX_REFRESHES)
        self._refreshing: asyncio.Task[None] | None = None  # from the first doubt on
        self._describing: dict[str, asyncio.Task[None]] = {}

    async def describe(self, name: str) -> None:
        """Learns of a topic, creating it if need be. Those who wait together go on in the order they came."""
        if name not in self._describing:
            self._describing[name] = asyncio.create_task(self._describe(name))
        await asyncio.shield(self._describing[name])

    async def confirm(self, name: str) -> None:
        """Looks again before a record is refused. If the cluster does not answer, what is known stands."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_MIN_WAIT_S):
                await self._refresh([name])

    def on_use(self, name: str, now: float) -> None:
        if now - self._asked_at[name] > self._settings.metadata_max_age_ms / 1000:
            self.doubt(name, now)

    def doubt(self, name: str, since: float) -> None:
        self._doubted.add(name)
        self._refreshing = self._refreshing or asyncio.create_task(self._refresher.run())
        # Metadata is cheap and ends the outage, so it is asked for more often than a batch is retried.
        self._refresher.hurry((time.monotonic() - since) / 5)

    def close(self) -> None:
        for task in [self._refreshing, *self._describing.values()]:
            if task:
                task.cancel()

    async def _refresh_doubted(self) -> None:
        names, self._doubted = sorted(self._doubted), set()
        self._asked_at |= dict.fromkeys(names, time.monotonic())
        await self._refresh(names)

    async def _describe(self, name: str) -> None:
        try:
            [topic] = await retry(
                lambda: self._router.describe([name], create=True),
                max(self._settings.max_block_ms / 1000, _MIN_WAIT_S),
                f"asking for topic {name}",
            )
        except asyncio.CancelledError:
            raise InvalidRequestError(f"The producer was closed while it asked for topic {name}") from None
        finally:
            del self._describing[name]
        self._asked_at[name] = time.monotonic()
        self._accumulator.learn(name, len(topic.partitions), topic.max_message_bytes)

    async def _refresh(self, names: list[str]) -> None:
        failed: dict[str, KafkaliteError] = {}
        try:
            await self._router.refresh(names)
            # Only records that wait bring a deleted topic back: a routine refresh must not.
            if gone := [
                name for name in names if name not in self._router.topics and self._has_batches(name)
            ]:
                metadata = await self._router.refresh(gone, create=True)
                for told in metadata.topics:
                    if told.error and not isinstance(told.error, UnavailableError):
                        failed[told.name] = told.error
        except UnavailableError:
            pass  # whatever called for this refresh will call for another
        except KafkaliteError as error:
            failed = dict.fromkeys(names, error)
        for name in names:
            if topic := self._router.topics.get(name):
                self._accumulator.learn(name, len(topic.partitions), topic.max_message_bytes)
            else:
                self._accumulator.forget(name)
        self._on_metadata(failed)
