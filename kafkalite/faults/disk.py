"""Makes a local broker's disk misbehave, from below its log. Nothing is hooked until a fault needs it."""

import errno
import itertools
import os
import sys
from typing import Any

from kafkalite.faults.armed import Faults
from kafkalite.log.files import Disk


class DiskFaults:
    def __init__(self, faults: Faults, directory: str) -> None:
        self._faults = faults
        self._directory = f"{directory}/"
        self._is_hooked = False
        self._crash: tuple[int, str] | None = None
        self._changes = itertools.count(1)

    def hook(self) -> None:
        """For good, since an audit hook cannot be removed."""
        if not self._is_hooked:
            self._is_hooked = True
            sys.addaudithook(self._audit)
            writev = Disk.writev  # only a segment's append uses it

            def append(*arguments: Any) -> int:
                self._need_room()
                return writev(*arguments)

            Disk.writev = staticmethod(append)

    def crash_before_change(self, number: int, folder: str) -> None:
        self._crash, self._changes = (number, folder), itertools.count(1)
        self.hook()

    def cancel_crash(self) -> None:
        self._crash = None

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.mkdir" or (event == "open" and arguments[2] & os.O_CREAT):
            if str(arguments[0]).startswith(self._directory):
                self._need_room()
        elif event in ("os.rename", "os.remove") and self._crash:
            number, folder = self._crash
            if folder in str(arguments[0]) and next(self._changes) == number:
                os._exit(1)

    def _need_room(self) -> None:
        if self._faults.is_disk_full():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
