"""Keeps a consumer's metadata fresh: at a steady pace, and quickly while something is failing."""

import asyncio
import contextlib
import math
from collections.abc import Callable

from kafkalite.client.consumer.inbox import Inbox, Outage
from kafkalite.client.router import Router
from kafkalite.model.errors import KafkaliteError, UnavailableError
from kafkalite.rpc.retry import backoff_s


class Watch:
    def __init__(self, router: Router, inbox: Inbox, max_age_s: float) -> None:
        self.group_topics: frozenset[str] | None = frozenset()  # beside the assigned ones; None is all
        self.topic_errors: dict[str, KafkaliteError] = {}  # from the last refresh
        self.listeners: list[Callable[[], None]] = []  # called after each attempt
        self._router = router
        self._inbox = inbox
        self._max_age_s = max_age_s
        self._outage = Outage()
        self._due_s = math.inf
        self._sleep: asyncio.Timeout | None = None

    def hurry(self, failing_for_s: float) -> None:
        due_s = asyncio.get_running_loop().time() + backoff_s(failing_for_s)
        if due_s < self._due_s:
            self._due_s = due_s
            if self._sleep and not self._sleep.expired():
                self._sleep.reschedule(due_s)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._due_s = min(self._due_s, loop.time() + self._max_age_s)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(self._due_s) as self._sleep:
                    await loop.create_future()
            self._due_s, self._sleep = math.inf, None
            await self._refresh()
            for listener in self.listeners:
                listener()

    async def _refresh(self) -> None:
        assigned = {partition.topic for partition in list(self._inbox.scans)}
        try:
            if self.group_topics is None:
                metadata = await self._router.refresh(None)
            else:
                metadata = await self._router.refresh(assigned | self.group_topics)
        except UnavailableError as error:
            self.hurry(self._inbox.note_failure(self._outage, f"no broker could be reached: {error}"))
        except KafkaliteError as error:
            self._inbox.post(error)
        else:
            self._outage.end()
            self.topic_errors = {topic.name: topic.error for topic in metadata.topics if topic.error}
            self._router.drop_departed()
