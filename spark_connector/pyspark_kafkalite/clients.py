"""Keeps a client connected between one task and the next, since Spark reuses its Python workers."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from kafkalite import Admin, Consumer

C = TypeVar("C", Admin, Consumer)

_IDLE_S = 10  # then it is closed, so that a waiting worker costs the brokers nothing

_lock = threading.Lock()
_idle: dict[Hashable, tuple[Any, threading.Timer]] = {}


@contextmanager
def borrowed(
    kind: Callable[..., C], servers: str, settings: Mapping[str, Any], *, scope: Hashable = None
) -> Iterator[C]:
    """The borrower's alone. An exception closes it, so a client that is kept is in a known state."""
    key = (os.getpid(), kind, servers, frozenset(settings.items()), scope)
    client = _take(key) or kind(servers, **settings)
    with ExitStack() as stack:
        stack.enter_context(client)
        yield client
        timer = threading.Timer(_IDLE_S, _retire, [key])
        timer.daemon = True
        with _lock:
            if key not in _idle:
                _idle[key] = client, timer
                timer.start()
                stack.pop_all()


def _take(key: Hashable) -> Any:
    with _lock:
        client, timer = _idle.pop(key, (None, None))
    if timer:
        timer.cancel()
    return client


def _retire(key: Hashable) -> None:
    if client := _take(key):
        client.close()
