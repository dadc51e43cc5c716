"""The one thread on which every client of a process does its I/O.

It keeps sending, fetching and heartbeating whatever the caller's own thread or event loop is doing.
"""

import asyncio
import atexit
import functools
import os
import signal
import threading
from collections.abc import Callable

import uvloop

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)

_last_work: list[Callable[[], None]] = []
_starting = threading.Lock()
_adopted: dict[int, asyncio.AbstractEventLoop] = {}  # by process id


def adopt_running_loop() -> None:
    """From now on this process's clients do their I/O on this loop. None of them may be a blocking one."""
    _adopted[os.getpid()] = asyncio.get_running_loop()


def is_adopted() -> bool:
    return os.getpid() in _adopted


def before_stopping(work: Callable[[], None]) -> None:
    """Runs `work` as Python exits: after every exit handler, and while the I/O thread still runs."""
    _last_work.append(work)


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
        self._thread = threading.Thread(target=_run, args=(self.loop,), name="kafkalite-io", daemon=True)
        self._thread.start()

    def __del__(self) -> None:
        if self._thread.is_alive():  # in a forked child it is not
            for work in _last_work:
                work()
            self.loop.call_soon_threadsafe(self.loop.stop)
            self._thread.join()


def _run(loop: asyncio.AbstractEventLoop) -> None:
    # gRPC's threads inherit the mask. The handler in producer/exits.py works only on a thread of Python's.
    signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)
    loop.run_forever()
