"""Disk space that a broker holds back, because even deleting records begins by writing a checkpoint."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from kafkalite.log.files import Disk

_LOAN_BYTES = 128 << 10  # for the small files that one change writes


class Reserve:
    """A file that shrinks while a change needs room on a full disk, and then grows back.

    Any thread may use it. Appends never do, so they cannot use it up.
    """

    def __init__(self, path: Path, disk: Disk) -> None:
        self._path = path
        self._disk = disk
        self._lock = threading.Lock()
        self._loans = 0

    def fill(self) -> None:
        """Grows the file back to its full size, as far as there is room."""
        with self._lock, contextlib.suppress(OSError):
            if not self._loans:
                with self._disk.open(self._path, "ab") as file:
                    file.write(bytes(max(0, self._disk.reserve_bytes - file.tell())))

    def can_spare(self, size_bytes: int) -> bool:
        """Whether half would be left for checkpoints, if a loan of this size were not paid back at once."""
        with contextlib.suppress(FileNotFoundError):
            return self._path.stat().st_size - size_bytes >= self._disk.reserve_bytes // 2
        return False

    @contextlib.contextmanager
    def lending(self, size_bytes: int = 0) -> Iterator[None]:
        """Leaves room for that many bytes, and for a few small files."""
        wanted = size_bytes + _LOAN_BYTES
        if self._disk.space(self._path.parent)[0] >= wanted:
            yield
            return
        with self._lock, contextlib.suppress(FileNotFoundError):
            self._loans += 1
            os.truncate(self._path, max(0, self._path.stat().st_size - wanted))
        try:
            yield
        finally:
            with self._lock:
                self._loans -= 1
            self.fill()
