"""What a connection has yet to send: bytes in memory, and ranges of segment files that go by sendfile."""

import os
import socket
from collections import deque
from typing import Any

from kafkalite.log.log import LogSlice
from kafkalite.log.removal import release
from kafkalite.wire.kafka.codec.writer import Buffers

# Below this, a read that shares one write with its neighbours costs less CPU than a sendfile of its own.
SENDFILE_MIN_BYTES = 256 << 10
_MAX_OPEN_RANGES = 80  # in the process, so that slow readers cannot use up its descriptors
_MAX_BUFFERS_PER_WRITE = 512
_MORE_FOLLOWS = getattr(socket, "MSG_MORE", 0)  # only Linux has it


class FileRange:
    """It has a descriptor of its own, so it outlasts the closing or deletion of its segment."""

    __slots__ = ("descriptor", "position", "size_bytes")
    open_count = 0

    def __init__(self, descriptor: int, position: int, size_bytes: int) -> None:
        self.descriptor = descriptor
        self.position = position
        self.size_bytes = size_bytes
        FileRange.open_count += 1

    def __len__(self) -> int:
        return self.size_bytes

    def __del__(self) -> None:
        FileRange.open_count -= 1
        (os.close if os.fstat(self.descriptor).st_nlink else release)(self.descriptor)


def load(piece: LogSlice) -> Any:
    """The records of a fetch, in the form that is cheapest to send."""
    if piece.size_bytes < SENDFILE_MIN_BYTES or FileRange.open_count >= _MAX_OPEN_RANGES:
        return piece.read()
    piece.check()
    segment = piece.fileno()
    try:
        return FileRange(os.dup(segment), piece.position, piece.size_bytes)
    except OSError:  # no descriptor is free, which must not pass for a fault of the disk
        return piece.read()


class Outbox:
    """The replies that one connection has yet to send, in order."""

    def __init__(self, peer: socket.socket) -> None:
        self.size_bytes = 0
        self.file_bytes = 0  # the part of that which takes no memory
        self._socket = peer
        self._pieces: deque[Any] = deque()

    def add(self, buffers: Buffers) -> None:
        self._pieces.extend(buffers)
        self.size_bytes += sum(map(len, buffers))
        if FileRange.open_count:
            self.file_bytes += sum([len(each) for each in buffers if type(each) is FileRange])

    def clear(self) -> None:
        self._pieces.clear()
        self.size_bytes = self.file_bytes = 0

    def send(self) -> None:
        """Sends what the socket takes without waiting. Raises OSError if the rest can never be sent."""
        pieces = self._pieces
        try:
            while pieces and (self._send_file() if type(pieces[0]) is FileRange else self._send_memory()):
                pass
        except BlockingIOError:
            pass

    def _send_file(self) -> bool:
        piece = self._pieces[0]
        sent = os.sendfile(self._socket.fileno(), piece.descriptor, piece.position, piece.size_bytes)
        if not sent:
            raise OSError("a segment was truncated while it was being sent")
        self.size_bytes -= sent
        self.file_bytes -= sent
        piece.position += sent
        piece.size_bytes -= sent
        if piece.size_bytes:
            return False
        self._pieces.popleft()
        return True

    def _send_memory(self) -> bool:
        pieces = self._pieces
        buffers: Buffers = []
        flags = 0
        for piece in pieces:
            if type(piece) is FileRange or len(buffers) == _MAX_BUFFERS_PER_WRITE:
                flags = _MORE_FOLLOWS
                break
            buffers.append(piece)
        sent = self._socket.sendmsg(buffers, (), flags)
        self.size_bytes -= sent
        if not self.size_bytes:
            pieces.clear()
            return True
        for buffer in buffers:
            if sent < len(buffer):
                pieces[0] = memoryview(buffer)[sent:]
                return False
            sent -= len(pieces.popleft())
        return True
