"""Durable file operations, and the bound on what a directory keeps open."""

import errno
import fcntl
import mmap
import os
import resource
import shutil
from collections import OrderedDict
from pathlib import Path
from typing import IO

from kafkalite.random_id import random_id


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def sync_path(path: str | Path, *, folder: bool = False) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if hasattr(fcntl, "F_FULLFSYNC"):
            _sync_on_macos(descriptor, fcntl.F_FULLFSYNC)
        else:
            (os.fsync if folder else os.fdatasync)(descriptor)
    finally:
        os.close(descriptor)


def _sync_on_macos(descriptor: int, full_sync: int) -> None:
    """There, fsync leaves the data in the drive's cache. It is all that some network file systems have."""
    try:
        fcntl.fcntl(descriptor, full_sync)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
            raise
        os.fsync(descriptor)


class Disk:
    """The real disk. The simulation gives each broker a subclass, which can fail, fill up and lose power.

    Whatever takes space or makes something durable goes through it. Reading, renaming and unlinking need not.
    """

    reserve_bytes = 4 << 20  # what a log directory holds back on it
    change_room_bytes = 64 << 10  # the least that a ChangeFile keeps after its first line
    writev = staticmethod(os.writev)

    def open(self, path: str | Path, mode: str) -> IO[bytes]:
        """Opens a file for writing, in a binary mode."""
        return open(path, mode)

    def mkdir(self, path: Path) -> None:
        path.mkdir(mode=0o700, exist_ok=True)

    def sync(self, path: str | Path, *, folder: bool = False) -> None:
        sync_path(path, folder=folder)

    def space(self, path: Path) -> tuple[int, int]:
        """How many bytes are free, and of how many."""
        usage = shutil.disk_usage(path)
        return usage.free, usage.total

    def modified_ms(self, path: str | Path) -> int:
        return os.stat(path).st_mtime_ns // 1_000_000

    def random_id(self) -> str:
        """A name that is never used twice."""
        return random_id()

    def write_file(self, path: str | Path, content: bytes) -> None:
        with self.open(path, "wb") as file:
            file.write(content)

    def replace_file(self, path: Path, content: bytes, *, sync: bool, draft: Path | None = None) -> None:
        """Replaces a file's content.

        After a crash the file has its old content or its new, never a mixture.
        """
        draft = draft or path.with_name(path.name + ".tmp")
        self.write_file(draft, content)
        if sync:
            self.sync(draft)
        os.replace(draft, path)
        if sync:
            self.sync(path.parent, folder=True)

    def sync_tree(self, root: Path) -> None:
        for folder, _, names in os.walk(root, topdown=False):
            for name in names:
                self.sync(f"{folder}/{name}")
            self.sync(folder, folder=True)


replace_file = Disk().replace_file  # for files that are no part of a log directory


class OpenFiles:
    """The most recently used descriptors and mappings. One is valid until the next is asked for."""

    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._capacity = 4096 if allowed == resource.RLIM_INFINITY else min(4096, max(8, allowed // 4))
        self._descriptors: OrderedDict[str, int] = OrderedDict()
        self._mappings: OrderedDict[str, mmap.mmap] = OrderedDict()

    def descriptor(self, path: str) -> int:
        descriptor = self._descriptors.get(path)
        if descriptor is not None:
            self._descriptors.move_to_end(path)
            return descriptor
        if len(self._descriptors) >= self._capacity:
            os.close(self._descriptors.popitem(last=False)[1])
        descriptor = self._descriptors[path] = os.open(path, os.O_RDWR | os.O_APPEND)
        return descriptor

    def mapping(self, path: str, size_bytes: int) -> mmap.mmap:
        """Read-only and never past the file's end, so that a full disk cannot fault through it."""
        mapping = self._mappings.get(path)
        if mapping is not None and len(mapping) == size_bytes:
            self._mappings.move_to_end(path)
            return mapping
        self.forget(path)
        if len(self._mappings) >= self._capacity // 4:  # each mapping holds a descriptor of its own
            self._mappings.popitem(last=False)[1].close()
        with open(path, "rb", buffering=0) as file:
            mapping = self._mappings[path] = mmap.mmap(file.fileno(), size_bytes, access=mmap.ACCESS_READ)
        return mapping

    def forget(self, path: str) -> None:
        if path in self._descriptors:
            os.close(self._descriptors.pop(path))
        if path in self._mappings:
            self._mappings.pop(path).close()
