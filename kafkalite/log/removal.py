"""Removes a folder of large files without delaying a failover.

Unlinking a gigabyte is one system call of a tenth of a second or more, which no signal interrupts. A broker
that is killed meanwhile keeps its sockets open until the call returns, so nobody can tell that it has died.
"""

import contextlib
import fcntl
import os
import shutil
import signal
import sys
from pathlib import Path

SLICE_BYTES = 8 << 20


def remove_tree(folder: Path) -> None:
    """Frees each large segment a slice at a time, and then unlinks everything."""
    for segment in folder.rglob("*.log"):
        with contextlib.suppress(OSError):  # then the unlink frees it whole
            _shrink(segment)
    shutil.rmtree(folder)


def _shrink(path: Path) -> None:
    """Leaves it whole for whoever else has it: a reply that is being sent, or a backup's hard link."""
    status = path.lstat()
    if sys.platform == "linux" and status.st_size > SLICE_BYTES and status.st_nlink == 1:
        with path.open("r+b", buffering=0) as file:
            # The kernel refuses this lease if the file is open elsewhere. Its usual signal would be fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            for size_bytes in reversed(range(SLICE_BYTES, status.st_size, SLICE_BYTES)):
                os.ftruncate(file.fileno(), size_bytes)
