"""Lets blocking code hold something that lives on the clients' I/O thread."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import TypeVar

from kafkalite.client.io_thread import io_loop

T = TypeVar("T")


@contextlib.contextmanager
def in_background(manager: contextlib.AbstractAsyncContextManager[T]) -> Iterator[T]:
    stack = contextlib.AsyncExitStack()
    try:
        yield asyncio.run_coroutine_threadsafe(stack.enter_async_context(manager), io_loop()).result()
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), io_loop()).result()
