"""One implementation for the blocking and the asyncio clients.

An operation is a coroutine that runs where its caller is, and waits through `_run` or `_wait`. Under
`Awaiting` that suspends the caller's task. Under `Blocking` it blocks, so the coroutine ends in one step.
"""

import asyncio
import concurrent.futures
import functools
import inspect
import os
import queue
import sys
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from kafkalite.api.errors import InvalidRequestError
from kafkalite.client.io_thread import io_loop
from kafkalite.client.router import Router
from kafkalite.wire.grpc.identity import DEFAULT_CLIENT_ID
from kafkalite.wire.grpc.security import Security

P = ParamSpec("P")
R = TypeVar("R")

_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()


class Client:
    """What the producer, the consumer and the admin client share."""

    _reads_kafka: ClassVar[bool] = False  # its servers may speak Kafka's protocol

    def __init__(
        self,
        servers: str | list[str],
        *,
        request_timeout_ms: int,
        security: Security | None = None,
        client_id: str = DEFAULT_CLIENT_ID,
    ) -> None:
        # It is used on the I/O thread only.
        self._router = Router(
            servers, request_timeout_ms / 1000, security, client_id, reads_kafka=self._reads_kafka
        )
        self._loop = io_loop()
        self._closed = self._is_inherited = False
        _clients.add(self)

    async def _wait(self, future: concurrent.futures.Future[R]) -> R:
        raise NotImplementedError

    async def _call_back(self, callback: Callable[..., object], *arguments: object) -> None:
        """Runs the user's code where the user is."""
        raise NotImplementedError

    async def _run(self, work: Coroutine[Any, Any, R]) -> R:
        """Runs `work` on the I/O thread. An interrupted caller cancels it."""
        raise NotImplementedError

    async def _close(self, *, failed: bool) -> None:
        """`failed` says that an exception is leaving the client's `with` block."""
        await self._run(self._router.close())

    async def _close_once(self, *, failed: bool) -> None:
        if not self._closed:
            try:
                await self._close(failed=failed)
            finally:
                self._closed = True

    def _check_open(self) -> None:
        if self._closed:
            why = (
                "belongs to the process that this one was forked from" if self._is_inherited else "is closed"
            )
            raise InvalidRequestError(f"This {type(self).__name__} {why}")

    def _disown(self) -> None:
        """In a forked child, which has no I/O thread. It takes no lock: the holder may be gone too."""
        self._closed = self._is_inherited = True


def _disown_clients() -> None:
    for client in _clients:
        client._disown()


os.register_at_fork(after_in_child=_disown_clients)


def finish(work: Coroutine[Any, Any, R]) -> R:
    """The result of a coroutine that blocks and never suspends."""
    try:
        work.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("An operation of a blocking client was suspended")


class Blocking(Client):
    async def _wait(self, future: concurrent.futures.Future[R]) -> R:
        return future.result()

    async def _run(self, work: Coroutine[Any, Any, R]) -> R:
        if sys.is_finalizing():
            work.close()
            raise InvalidRequestError(f"Python is exiting, so this {type(self).__name__} can do no more")
        # Not through a concurrent Future: a Ctrl-C can leave its lock held, which would stop the I/O thread.
        started: list[asyncio.Task[R]] = []
        ended: queue.SimpleQueue[asyncio.Task[R]] = queue.SimpleQueue()

        def start() -> None:
            started.append(asyncio.create_task(work))
            started[0].add_done_callback(ended.put)

        try:
            self._loop.call_soon_threadsafe(start)
            task = ended.get()
        except BaseException:
            self._loop.call_soon_threadsafe(lambda: started and started[0].cancel())
            raise
        return task.result()

    async def _call_back(self, callback: Callable[..., object], *arguments: object) -> None:
        callback(*arguments)

    def close(self) -> None:
        finish(self._close_once(failed=False))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        finish(self._close_once(failed=kind is not None))


class Awaiting(Client):
    async def _wait(self, future: concurrent.futures.Future[R]) -> R:
        return await asyncio.wrap_future(future)

    async def _run(self, work: Coroutine[Any, Any, R]) -> R:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return await self._wait(future)
        finally:
            future.cancel()

    async def _call_back(self, callback: Callable[..., object], *arguments: object) -> None:
        if inspect.isawaitable(result := callback(*arguments)):
            await result

    async def close(self) -> None:
        await self._close_once(failed=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._close_once(failed=kind is not None)


class operation(Generic[P, R]):
    """A public method: plain on a Blocking client, and awaited on an Awaiting one."""

    def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]) -> None:
        @functools.wraps(method)
        async def awaiting(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> R:
            client._check_open()
            return await method(client, *args, **kwargs)

        @functools.wraps(method)
        def blocking(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> R:
            return finish(awaiting(client, *args, **kwargs))

        self._awaiting, self._blocking = awaiting, blocking

    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, client: Awaiting, owner: type) -> Callable[P, Awaitable[R]]: ...
    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...
    def __get__(self, client: Client | None, owner: type) -> Any:
        method: Any = self._blocking if issubclass(owner, Blocking) else self._awaiting
        return method.__get__(client, owner)
