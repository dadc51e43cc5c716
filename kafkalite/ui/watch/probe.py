"""A stream to one broker, kept open so that its death is noticed at once."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any, TypeVar

from kafkalite.api.errors import KafkaliteError
from kafkalite.api.metadata import Hello, Metadata, MetadataRequest
from kafkalite.api.request import Request
from kafkalite.wire.grpc.connection import Connection

R = TypeVar("R")

_INTERVAL_S = 0.2
_PATIENCE_S = 1.0


def wall_ms() -> int:
    return time.time_ns() // 1_000_000


class Probe:
    _connection: Connection

    def __init__(
        self, address: str, connect: Callable[[str], Connection], changed: Callable[[], None]
    ) -> None:
        self.address = address
        self.hello: Hello | None = None
        self.opinion: Metadata | None = None  # who it says is live and in control; None while it is silent
        self.opinion_changed_ms = 0  # a broker that is cut off never changes its mind
        self.silent_since_ms: int | None = None  # only if it has answered before
        self.error: KafkaliteError | None = None
        self.is_tried = False
        self._connect = connect
        self._changed = changed
        self._silenced: asyncio.Future[Any] = asyncio.Future()

    async def ask(self, request: Request[R]) -> R | None:
        """None if the broker refuses, is silent, or falls silent first. A large answer may take its time."""
        if self.opinion is None:
            return None
        answer = self._connection.ask(request)
        try:
            await asyncio.wait([answer, self._silenced], return_when=asyncio.FIRST_COMPLETED)
            return answer.result() if answer.done() else None
        except KafkaliteError:
            return None
        finally:
            answer.cancel()

    async def run(self) -> None:
        self._connection = self._connect(self.address)
        try:
            while True:
                try:
                    await self._follow()
                except KafkaliteError as error:
                    self.error = error
                    self._fall_silent(wall_ms())
                await asyncio.sleep(_INTERVAL_S)
                if self._connection.is_broken:
                    self._connection = self._connect(self.address)
        finally:
            self._connection.close()
            await self._connection.broken()

    async def _follow(self) -> None:
        while True:
            # One question at a time, so that none pile up on a paused broker.
            overdue = asyncio.get_running_loop().call_later(_PATIENCE_S, self._fall_silent, wall_ms())
            try:
                await self._connection.opened()
                self._hear(await self._connection.ask(MetadataRequest()))
            finally:
                overdue.cancel()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_INTERVAL_S):
                    await self._connection.broken()

    def _hear(self, opinion: Metadata) -> None:
        if opinion != self.opinion:
            if self.opinion:
                self.opinion_changed_ms = wall_ms()
            self.hello, self.opinion, self.is_tried = self._connection.hello, opinion, True
            self.silent_since_ms = self.error = None
            self._changed()

    def _fall_silent(self, since_ms: int) -> None:
        if self.opinion:
            self.silent_since_ms = since_ms
            self._silenced.set_result(None)
            self._silenced = asyncio.Future()
        elif self.is_tried:
            return
        self.opinion, self.opinion_changed_ms, self.is_tried = None, 0, True
        self._changed()
