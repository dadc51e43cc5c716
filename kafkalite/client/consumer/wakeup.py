"""How the I/O thread wakes a waiting poll, in one hop. A wait may end early, so its caller looks again."""

import asyncio
import contextlib
import queue
from typing import Protocol


class Wakeup(Protocol):
    def ring(self) -> None:
        """Ends the wait in progress, or else the next."""

    async def clear(self) -> None: ...

    async def wait(self, timeout_s: float) -> None: ...


class ThreadWakeup:
    def __init__(self) -> None:
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    async def clear(self) -> None:
        if not self._rings.empty():
            self._rings.get()

    async def wait(self, timeout_s: float) -> None:
        with contextlib.suppress(queue.Empty):
            self._rings.get(timeout=timeout_s)


class TaskWakeup:
    def __init__(self) -> None:
        self._has_rung = False
        self._waiter: asyncio.Future[None] | None = None

    def ring(self) -> None:
        self._has_rung = True
        if (waiter := self._waiter) is not None:
            self._waiter = None
            waiter.get_loop().call_soon_threadsafe(_wake, waiter)

    async def clear(self) -> None:
        await asyncio.sleep(0)  # or a loop of polls that never have to wait would starve other tasks
        self._has_rung = False

    async def wait(self, timeout_s: float) -> None:
        loop = asyncio.get_running_loop()
        waiter = self._waiter = loop.create_future()
        timer = loop.call_later(timeout_s, _wake, waiter)
        try:
            if not self._has_rung:
                await waiter
        finally:
            timer.cancel()
            self._waiter, self._has_rung = None, False


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
