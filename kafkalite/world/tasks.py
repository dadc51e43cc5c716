"""Every task of a broker has an owner, which cancels it. One that fails has broken an invariant."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

R = TypeVar("R")


class Tasks:
    def __init__(self) -> None:
        self.are_cancelled = False
        self._running: dict[asyncio.Task[Any], None] = {}

    def start(self, work: Coroutine[Any, Any, R]) -> asyncio.Task[R]:
        task = asyncio.create_task(work)
        self._running[task] = None
        task.add_done_callback(self._ended)
        if self.are_cancelled:
            task.cancel()
        return task

    def cancel(self) -> None:
        self.are_cancelled = True
        for task in self._running:
            task.cancel()

    def _ended(self, task: asyncio.Task[Any]) -> None:
        del self._running[task]
        if not task.cancelled() and (error := task.exception()):
            raise error  # reaches the loop's exception handler, which stops the broker
