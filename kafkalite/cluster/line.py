"""A socket pair that carries pickled messages, and that Ctrl-C cannot garble.

A signal's handler can raise between any two system calls. So one call moves a whole message, with its
size and any descriptor. A message of over 4 KB may take several calls, so an interruption amid one hangs up,
which ends the process at the other end.
"""

import array
import contextlib
import pickle
import select
import socket
import struct
from collections.abc import Iterator, Sequence
from typing import Any

_SIZE = struct.Struct(">Q")
_ATOMIC_BYTES = 4096  # the kernel may move a larger message in parts
_DESCRIPTOR_SPACE = socket.CMSG_SPACE(array.array("i").itemsize)


class Line:
    """One end of the pair. Once the other has gone, it raises EOFError or OSError."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)  # whatever socket.setdefaulttimeout says

    def __del__(self) -> None:
        self.close()  # a start that fails or is interrupted may drop an end that nobody owns yet

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: object, descriptor: int | None = None) -> None:
        body = pickle.dumps(message)
        frame = memoryview(_SIZE.pack(len(body)) + body)
        with self._moving(len(frame)):
            if descriptor is not None:
                frame = frame[socket.send_fds(self._socket, [frame], [descriptor]) :]
            if frame:
                self._socket.sendall(frame)

    def has_message(self, timeout_s: float) -> bool:
        if self.fileno() < 0:
            raise EOFError
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(timeout_s * 1000))

    def receive(self) -> tuple[Any, Sequence[int]]:
        """The next message, and the descriptor that came with it, if any."""
        if len(header := self._socket.recv(_SIZE.size, socket.MSG_PEEK | socket.MSG_WAITALL)) < _SIZE.size:
            raise EOFError
        size = _SIZE.size + _SIZE.unpack(header)[0]
        frame, descriptors = bytearray(), array.array("i")
        with self._moving(size):
            while len(frame) < size:
                part, attached, _, _ = self._socket.recvmsg(
                    size - len(frame), _DESCRIPTOR_SPACE, socket.MSG_WAITALL
                )
                if not part:
                    raise EOFError
                frame += part
                for _, _, data in attached:
                    descriptors.frombytes(data)
        return pickle.loads(memoryview(frame)[_SIZE.size :]), descriptors

    def close(self) -> None:
        self._socket.close()

    @contextlib.contextmanager
    def _moving(self, size: int) -> Iterator[None]:
        """Hangs up if a large message is interrupted, since nobody could tell where the next one starts."""
        try:
            yield
        except BaseException:
            if size > _ATOMIC_BYTES:
                with contextlib.suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
            raise


def line_pair() -> tuple[Line, Line]:
    ours, theirs = socket.socketpair()
    return Line(ours.detach()), Line(theirs.detach())
