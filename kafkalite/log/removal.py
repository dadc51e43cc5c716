"""Removes large files without delaying a failover.

Unlinking a gigabyte is one system call of a tenth of a second or more, which no signal interrupts. A broker
that is killed meanwhile keeps its sockets open until the call returns, so nobody can tell that it has died.
"""

import contextlib
import fcntl
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

SLICE_BYTES = 8 << 20
_REST_RATIO = 4  # so freeing takes a fifth of a core. Every replica frees at once, perhaps on one machine

_is_stopping = threading.Event()


def stop_resting() -> None:
    """For a process that is stopping, and waits for what it has begun to free."""
    _is_stopping.set()


def remove_tree(folder: Path) -> None:
    """Frees each large segment a slice at a time, and then unlinks everything."""
    for segment in folder.rglob("*.log"):
        if (descriptor := _open_if_large(segment)) is not None:
            _shrink_and_close(descriptor, own_links=1)
    shutil.rmtree(folder)


@contextlib.contextmanager
def freeing_later(path: Path) -> Iterator[None]:
    """Holds a large file open, so that the block unlinks or replaces it quickly, and then releases it."""
    descriptor = _open_if_large(path)
    try:
        yield
    finally:
        if descriptor is not None:
            release(descriptor)


def release(descriptor: int) -> None:
    """Closes an unlinked file in a thread, which frees it a slice at a time if nobody else has it."""
    threading.Thread(target=_shrink_and_close, args=(descriptor, 0), name="free-segment", daemon=True).start()


def _open_if_large(path: Path) -> int | None:
    with contextlib.suppress(OSError):  # then the unlink frees it whole
        if path.lstat().st_size > SLICE_BYTES:
            return os.open(path, os.O_RDONLY)
    return None


def _shrink_and_close(descriptor: int, own_links: int) -> None:
    """Leaves it whole for whoever else has it: a reply that is being sent, or a backup's hard link."""
    with contextlib.suppress(OSError), open(descriptor, "rb", buffering=0) as given:
        status = os.fstat(descriptor)
        if sys.platform != "linux" or status.st_nlink != own_links:
            return
        # It is opened afresh, since a lease would take duplicates of the descriptor for its own.
        with open(f"/proc/self/fd/{descriptor}", "r+b", buffering=0) as file:
            given.close()
            # The kernel refuses this lease if the file is open elsewhere. Its usual signal would be fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            for size_bytes in reversed(range(SLICE_BYTES, status.st_size, SLICE_BYTES)):
                began_s = time.thread_time()
                os.ftruncate(file.fileno(), size_bytes)
                _is_stopping.wait((time.thread_time() - began_s) * _REST_RATIO)
