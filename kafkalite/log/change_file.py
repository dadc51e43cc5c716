"""A file of changes to one value, each a line of JSON behind its CRC-32C. The first line is the whole value.

Zeros follow the last line, and the next is written over them. So a change needs no free space, and its sync
has no file size to store. When the zeros run out, the file is written afresh with the whole value.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from crc32c import crc32c

from kafkalite.log.files import Disk


class ChangeFile:
    def __init__(self, path: Path, disk: Disk, *, sync: bool) -> None:
        self.path = path
        self._disk = disk
        self._sync = sync
        self._position = self._size_bytes = 0

    def read(self) -> list[Any]:
        """The changes before the first line that is torn or damaged."""
        content = self.path.read_bytes() if self.path.exists() else b""
        changes, self._position = [], 0
        for line in content.split(b"\n")[:-1]:
            if line + b"\n" != _line(body := line.partition(b" ")[2]):
                break
            changes.append(json.loads(body))
            self._position += len(line) + 1
        self._size_bytes = 0 if content[self._position :].strip(b"\0") else len(content)
        return changes

    def append(self, change: Any, whole: Callable[[], Any]) -> None:
        """`whole` gives the value with this change in it. The change is durable after `sync`."""
        line = _encode(change)
        if self._position + len(line) > self._size_bytes:
            self.replace(whole())
            return
        size_bytes, self._size_bytes = self._size_bytes, 0  # after a failure, no later line may follow
        with self._disk.open(self.path, "r+b") as file:
            file.seek(self._position)
            file.write(line)
        self._position, self._size_bytes = self._position + len(line), size_bytes

    def replace(self, whole: Any) -> None:
        line, self._size_bytes = _encode(whole), 0
        content = line + bytes(max(self._disk.change_room_bytes, 2 * len(line)))
        self._disk.replace_file(self.path, content, sync=self._sync)
        self._position, self._size_bytes = len(line), len(content)

    def sync(self) -> None:
        """Makes the file durable. Any thread may call it."""
        self._disk.sync(self.path)


def _encode(change: Any) -> bytes:
    return _line(json.dumps(change, separators=(",", ":")).encode())


def _line(body: bytes) -> bytes:
    return b"%08x %b\n" % (crc32c(body), body)
