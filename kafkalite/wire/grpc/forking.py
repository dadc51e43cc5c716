"""Keeps gRPC from aborting the programs that this process starts.

gRPC's fork handlers restart its threads in a forked child. When `subprocess` then closes their descriptors,
they abort the child before its exec. That can befall any Popen with a preexec_fn, as PySpark's JVM has.
"""

import ctypes
import functools
import os
import signal
import sys
import threading

import grpc

_FORK_SUPPORT = "GRPC_ENABLE_FORK_SUPPORT"
_CRASHES = (signal.SIGABRT, signal.SIGSEGV)


@functools.cache
def start_grpc() -> None:
    """Call it before making a channel or its credentials. gRPC reads its settings once, as it starts."""
    if _FORK_SUPPORT not in os.environ:
        os.environ[_FORK_SUPPORT] = "0"
        try:
            grpc.insecure_channel("127.0.0.1").close()  # it never connects
        finally:
            del os.environ[_FORK_SUPPORT]


class _CrashGuard:
    """For a process whose gRPC started before ours, with its handlers on.

    In a child of `subprocess`, a thread that crashes sleeps instead. The exec ends that thread, and restores
    the usual actions. The parent sets this up, as the child's threads start before any Python runs there.
    """

    def __init__(self) -> None:
        self._libc = ctypes.PyDLL(None)
        # Each has room for any system's struct sigaction.
        self._usual = {number: ctypes.create_string_buffer(512) for number in _CRASHES}
        self._forking = threading.RLock()
        self._is_set = False

    def before_fork(self) -> None:
        self._forking.acquire()
        caller = sys._getframe().f_back
        self._is_set = bool(caller and caller.f_globals.get("__name__") == "subprocess")
        if self._is_set:
            for number, usual in self._usual.items():
                self._libc.sigaction(number, None, usual)
                self._libc.signal(number, self._libc.pause)

    def in_parent(self) -> None:
        if self._is_set:
            for number, usual in self._usual.items():
                self._libc.sigaction(number, usual, None)
        self._forking.release()

    def in_child(self) -> None:
        self._forking = threading.RLock()


_guard = _CrashGuard()
os.register_at_fork(
    before=_guard.before_fork, after_in_parent=_guard.in_parent, after_in_child=_guard.in_child
)
