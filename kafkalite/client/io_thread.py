"""The one thread on which every client of a process does its I/O.

It keeps sending, fetching and heartbeating whatever the caller's own thread or event loop is doing.
"""

import asyncio
import functools
import os
import threading

import uvloop

from kafkalite.rpc.stream import recycle_large_buffers

_starting = threading.Lock()
_adopted: dict[int, asyncio.AbstractEventLoop] = {}  # by process id


def adopt_running_loop() -> None:
    """From now on this process's clients do their I/O on this loop. None of them may be a blocking one."""
    _adopted[os.getpid()] = asyncio.get_running_loop()


def io_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _adopted.get(os.getpid()) or _start(os.getpid())


@functools.cache
def _start(pid: int) -> asyncio.AbstractEventLoop:
    recycle_large_buffers()
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="kafkalite-io", daemon=True).start()
    return loop
