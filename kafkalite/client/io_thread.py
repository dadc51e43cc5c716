"""The one thread on which every client of a process does its I/O.

It keeps sending, fetching and heartbeating whatever the caller's own thread or event loop is doing.
"""

import asyncio
import atexit
import functools
import os
import threading

import uvloop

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
    bytes(24 << 20)  # once it is freed, glibc reuses blocks up to its size, and does not map each frame anew
    running = _Running()
    # atexit lets go of its arguments after the last handler has run, so users' handlers still have the loop.
    atexit.register(id, running)
    return running.loop


class _Running:
    """Stops the loop when it is let go of. A timer that fired after Python ended would crash it."""

    def __init__(self) -> None:
        self.loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, name="kafkalite-io", daemon=True)
        self._thread.start()

    def __del__(self) -> None:
        if self._thread.is_alive():  # in a forked child it is not
            self.loop.call_soon_threadsafe(self.loop.stop)
            self._thread.join()
