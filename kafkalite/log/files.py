"""Durable file operations, and the bound on what a directory keeps open."""

import mmap
import os
import resource
import threading
from collections import OrderedDict
from pathlib import Path

_SLOW_UNLINK_BYTES = 8 << 20
_sync_data = getattr(os, "fdatasync", os.fsync)  # macOS has no fdatasync


def sync_path(path: str | Path, *, folder: bool = False) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        (os.fsync if folder else _sync_data)(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(root: Path) -> None:
    for folder, _, names in os.walk(root, topdown=False):
        for name in names:
            sync_path(f"{folder}/{name}")
        sync_path(folder, folder=True)


def replace_file(path: Path, content: bytes, *, sync: bool, draft: Path | None = None) -> None:
    """After a crash the file has its old content or its new, never a mixture."""
    draft = draft or path.with_name(path.name + ".tmp")
    draft.write_bytes(content)
    if sync:
        sync_path(draft)
    os.replace(draft, path)
    if sync:
        sync_path(path.parent, folder=True)


def free_later(path: Path) -> int | None:
    """Hold a large file open, so that unlinking it is quick. Pass the result to `release`."""
    return os.open(path, os.O_RDONLY) if path.exists() and path.stat().st_size > _SLOW_UNLINK_BYTES else None


def release(descriptor: int | None) -> None:
    """The last close of an unlinked file frees its blocks, which is too slow for the caller's thread."""
    if descriptor is not None:
        threading.Thread(target=os.close, args=(descriptor,), name="free-segment", daemon=True).start()


class OpenFiles:
    """The most recently used descriptors and mappings. One is valid until the next is asked for."""

    def __init__(self) -> None:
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
