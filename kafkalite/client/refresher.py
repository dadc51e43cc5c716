"""When a client asks for metadata again: at a steady pace, and quickly while something is failing."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Coroutine
from typing import Any

from kafkalite.wire.grpc.retry import backoff_s


class Refresher:
    """Lives on the I/O thread. While `run` runs, it calls `refresh` whenever that is due."""

    def __init__(
        self,
        refresh: Callable[[], Coroutine[Any, Any, None]],
        *,
        max_age_s: float = math.inf,
        max_overlapping: int = 1,
    ) -> None:
        self._refresh = refresh
        self._max_age_s = max_age_s
        self._turns = asyncio.Semaphore(max_overlapping)
        self._begun_s = -math.inf  # the last refresh, by the loop's clock
        self._due_s = math.inf  # the next
        self._is_hurried = asyncio.Event()

    def hurry(self, failing_for_s: float) -> None:
        """Brings the next refresh forward. The longer the trouble has lasted, the further apart they are."""
        due_s = self._begun_s + backoff_s(failing_for_s)
        if due_s < self._due_s:
            self._due_s = due_s
            self._is_hurried.set()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        async with asyncio.TaskGroup() as refreshes:
            while True:
                await self._turns.acquire()
                self._due_s = min(self._due_s, loop.time() + self._max_age_s)
                while (wait_s := self._due_s - loop.time()) > 0:
                    self._is_hurried.clear()
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(None if wait_s == math.inf else max(wait_s, 0.001)):
                            await self._is_hurried.wait()
                self._begun_s, self._due_s = loop.time(), math.inf
                refreshes.create_task(self._refresh()).add_done_callback(lambda _: self._turns.release())
