"""A sparse index file in Kafka's format: appended with write, searched through a mapping."""

import os
import struct
from bisect import bisect_right

from crc32c import crc32c

from kafkalite.log.files import OpenFiles

OFFSET_ENTRY = struct.Struct(">ii")  # a batch's last offset, less the segment's base; its position
TIME_ENTRY = struct.Struct(">qi")  # the largest timestamp so far; the relative last offset of its batch


class Index:
    """Pairs that rise in both columns. The newest wait in `pending` until `flush`."""

    __slots__ = ("_entry", "_files", "crc", "path", "pending", "unsynced", "written_bytes")

    def __init__(self, path: str, entry: struct.Struct, files: OpenFiles) -> None:
        self.path = path
        self._entry = entry
        self._files = files
        self.pending = bytearray()
        self.written_bytes = 0
        self.crc = 0  # of the written bytes; the checkpoint keeps it, since the format has no room for it
        self.unsynced = False

    def __len__(self) -> int:
        return (self.written_bytes + len(self.pending)) // self._entry.size

    def __getitem__(self, slot: int) -> tuple[int, int]:
        position = slot * self._entry.size
        if position >= self.written_bytes:
            return self._entry.unpack_from(self.pending, position - self.written_bytes)
        return self._entry.unpack_from(self._files.mapping(self.path, self.written_bytes), position)

    def add(self, first: int, second: int) -> None:
        self.pending += self._entry.pack(first, second)

    def count_up_to(self, value: int, column: int = 0) -> int:
        """How many entries hold at most `value` in the column."""
        size, unpack = self._entry.size, self._entry.unpack_from
        skipped = self.written_bytes // size
        entries: bytearray | memoryview = self.pending
        if skipped and not (entries and unpack(entries)[column] <= value):
            entries, skipped = memoryview(self._files.mapping(self.path, self.written_bytes)), 0
        positions = range(0, len(entries), size)
        return skipped + bisect_right(positions, value, key=lambda at: unpack(entries, at)[column])

    def flush(self) -> None:
        if self.pending:
            with self._files.disk.open(self.path, "r+b") as file:
                file.seek(self.written_bytes)
                file.write(self.pending)
            self.crc = crc32c(self.pending, self.crc)
            self.written_bytes += len(self.pending)
            self.pending.clear()
            self.unsynced = True

    def keep(self, count: int) -> None:
        """Drop all but the first `count` entries. With none kept, this also makes a missing file."""
        size_bytes = count * self._entry.size
        if size_bytes > self.written_bytes:
            del self.pending[size_bytes - self.written_bytes :]
            return
        self.pending.clear()
        self._files.forget(self.path)
        with self._files.disk.open(self.path, "a+b") as file:
            file.truncate(size_bytes)
            self.crc = crc32c(os.pread(file.fileno(), size_bytes, 0))
        self.written_bytes = size_bytes

    def fit_file(self) -> bool:
        """Cut what was written after the checkpoint. False if the file lacks what was written before it."""
        size_bytes = os.path.getsize(self.path) if os.path.exists(self.path) else -1
        if size_bytes > self.written_bytes:
            os.truncate(self.path, self.written_bytes)
        return size_bytes >= self.written_bytes

    def is_intact(self) -> bool:
        if not self.written_bytes:
            return True
        return self.fit_file() and crc32c(self._files.mapping(self.path, self.written_bytes)) == self.crc
