"""Closes the producers that are still open when their process ends, and says what they lost.

A process ends in three ways that can be seen from inside. Python's own exit runs `atexit`. A forked child,
such as a worker of `multiprocessing`, skips that and calls `os._exit`, so that function is wrapped. And a
signal can end it, as SIGTERM from `Pool.terminate` does.

A handler from `signal.signal` would not do for the last. Only the main thread can set one, and it runs only
when that thread is back in Python, so a worker that was just about to wait for a lock would never end.
`faulthandler` has a handler in C that writes to a file. That file is a pipe, which the I/O thread reads.
"""

import asyncio
import concurrent.futures
import contextlib
import faulthandler
import functools
import logging
import os
import signal
import sys
import threading
from typing import Any, NoReturn, Protocol

from kafkalite.client.io_thread import ENDING_SIGNALS, before_stopping, io_loop

GRACE_S = 5.0  # for the flush, when the process is told to end or ends in failure
_UNFLUSHED_STATUS = 120  # Python's own, for output that it could not flush as it exited

_log = logging.getLogger("kafkalite.producer")
_exit_at_once = os._exit


class Unclosed(Protocol):
    def _close_at_exit(self) -> None:
        """Python is exiting: closes it, and waits for that."""

    def _begin_last_flush(self, *, is_abrupt: bool) -> tuple[concurrent.futures.Future[None], float]:
        """Closes it on the I/O thread, within the seconds that it gives."""


class _Process:
    """This process's open producers. While there are none, signals act as they would without kafkalite."""

    def __init__(self) -> None:
        self.producers: set[Unclosed] = set()
        self.is_signalled = False
        self.has_failed = False  # a last flush has, so the process must not end with status 0
        self.lock = threading.Lock()
        self.pipes: dict[signal.Signals, int] = {}  # the end that each signal's handler writes to
        self.deaths: set[asyncio.Task[None]] = set()


_process = _Process()


def watch(producer: Unclosed) -> None:
    with _process.lock:
        if not _process.pipes:
            _hook_process()
        _process.producers.add(producer)
        for number in _restore_signals():
            if os.getpid() != 1:  # a container's first process ignores a signal that has no handler
                faulthandler.register(number, _process.pipes[number], all_threads=False)


def forget(producer: Unclosed) -> None:
    """On the I/O thread, once every record of it is settled."""
    with _process.lock:
        _process.producers.discard(producer)
        if not _process.producers:
            _restore_signals()


def is_signalled() -> bool:
    """Whether a signal will end the process as soon as its producers are closed."""
    return _process.is_signalled


def report_loss(message: str) -> None:
    """Nobody is left to raise it to, and logging may be silenced or buffered, so stderr gets it too."""
    with contextlib.suppress(OSError):
        os.write(2, f"kafkalite, process {os.getpid()}: {message}\n".encode(errors="backslashreplace"))
    if _log.hasHandlers():
        _log.error("%s", message)


def fail(message: str) -> None:
    """Reports a loss as the process ends, and has its exit status show it."""
    _process.has_failed = True
    report_loss(message)


class _UnflushableStderr:
    """Standard error, except that Python's last flush of it fails, for which Python exits with status 120.

    An exit handler has no other way to set the status but `os._exit`, which would lose what open files hold.
    """

    closed = False  # or Python would not flush it

    def __init__(self) -> None:
        self._stream = sys.stderr

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self) -> None:
        self._stream.flush()
        if sys.is_finalizing():
            raise OSError("a producer could not be flushed")


@functools.cache
def _wrap_exit() -> None:
    """Once: a forked child inherits the wrapper."""
    global _exit_at_once
    _exit_at_once, os._exit = os._exit, _flush_and_exit


def _hook_process() -> None:
    _wrap_exit()
    before_stopping(_close_late_producers)
    loop = io_loop()
    for number in ENDING_SIGNALS:
        reader, _process.pipes[number] = os.pipe()
        os.set_blocking(_process.pipes[number], False)
        loop.call_soon_threadsafe(loop.add_reader, reader, _on_signal, number, reader)


def _restore_signals() -> list[signal.Signals]:
    """Gives those that the program neither handles nor ignores. Its own handler has replaced ours."""
    unhandled = [number for number in ENDING_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        faulthandler.unregister(number)
    return unhandled


def _close_late_producers() -> None:
    """Python does not run an exit handler that another one has registered."""
    for producer in list(_process.producers):
        producer._close_at_exit()
    if _process.has_failed:
        sys.stderr = _UnflushableStderr()


def _flush_and_exit(status: int) -> NoReturn:
    """`os._exit`, after a flush of the producers that are open."""
    try:
        flushes = [each._begin_last_flush(is_abrupt=status != 0) for each in list(_process.producers)]
        for flush, limit_s in flushes:
            # A signal's handler may have come here from inside a send, whose lock the I/O thread needs.
            if concurrent.futures.wait([flush], limit_s + GRACE_S).not_done:
                fail("A producer could not be flushed at exit, so its last records may be lost")
    finally:
        _exit_at_once(status or (_UNFLUSHED_STATUS if _process.has_failed else 0))


def _on_signal(number: signal.Signals, reader: int) -> None:
    asyncio.get_running_loop().remove_reader(reader)
    _process.is_signalled = True
    _process.deaths.add(asyncio.create_task(_flush_and_die(number)))


async def _flush_and_die(number: signal.Signals) -> None:
    try:
        flushes = [each._begin_last_flush(is_abrupt=True)[0] for each in list(_process.producers)]
        await asyncio.gather(*map(asyncio.wrap_future, flushes), return_exceptions=True)
    finally:
        faulthandler.unregister(number)
        os.kill(os.getpid(), number)


_forking = threading.local()


def _before_fork() -> None:
    """Until the child has dropped the handlers, a signal for it would be written to its parent's pipe."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _after_fork_in_child() -> None:
    global _process
    if _process.producers:
        _restore_signals()
    _process = _Process()
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
