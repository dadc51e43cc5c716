"""`cluster.aio`: the cluster's blocking calls for asyncio, each on a thread so that the loop goes on."""

import asyncio
import functools
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar

R = TypeVar("R")


async def in_thread(work: Callable[[], R]) -> R:
    """Unlike `asyncio.to_thread`, it has no pool that waits could fill, and does not hold up the exit."""
    outcome: Future[R] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=run, name="kafkalite-call", daemon=True).start()
    return await asyncio.wrap_future(outcome)


class Awaited:
    """Stands for a cluster, a process, a fault or a run of chaos. Its methods are awaited."""

    def __init__(self, blocking: Any) -> None:
        self._blocking = blocking

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._blocking, name)
        if name == "broker":  # it only picks a handle
            return lambda id: Awaited(member(id))
        if name == "brokers":
            return [Awaited(each) for each in member]
        if name == "local_zookeeper":
            return member and Awaited(member)
        if callable(member):
            return lambda *arguments, **options: _Call(functools.partial(member, *arguments, **options))
        return member

    async def __aenter__(self) -> Self:
        await in_thread(self._blocking.__enter__)
        return self

    async def __aexit__(self, *raised: object) -> None:
        await in_thread(lambda: self._blocking.__exit__(*raised))

    def __repr__(self) -> str:
        return repr(self._blocking)


class _Call:
    """It is awaited, or if it gives a fault, may be used in `async with`."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self._work = work

    async def _result(self) -> Any:
        result = await in_thread(self._work)
        is_handle = isinstance(result, AbstractContextManager) or hasattr(result, "kill")
        return Awaited(result) if is_handle else result

    def __await__(self) -> Generator[Any, None, Any]:
        return self._result().__await__()

    async def __aenter__(self) -> Any:
        self._entered = await self
        return await self._entered.__aenter__()

    async def __aexit__(self, *raised: object) -> None:
        await self._entered.__aexit__(*raised)
