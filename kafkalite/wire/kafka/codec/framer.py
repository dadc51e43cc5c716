"""Cuts a stream of bytes into length-prefixed frames, with no socket."""

import mmap
import struct
from collections.abc import Callable

from kafkalite.api.errors import InvalidRequestError
from kafkalite.records.buffer import allocate

SHARED_BYTES = 64 * 1024

# A large frame's own buffer comes from the heap, where it costs no page faults but is committed at once.
# So the peer must first send a share of it, and past _HEAP_BYTES it is mapped and committed as it fills.
# So is any while memory is short.
_CLAIM_PER_BYTE_SENT = 32
_HEAP_BYTES = _CLAIM_PER_BYTE_SENT * SHARED_BYTES

_length_at = struct.Struct(">i").unpack_from


def _uncommitted(size: int) -> memoryview:
    return memoryview(mmap.mmap(-1, size, access=mmap.ACCESS_COPY))


class Framer:
    """One connection's frames. `get_buffer` and `buffer_updated` serve those of asyncio.BufferedProtocol.

    Small frames arrive together in a shared buffer and are copied out. A frame too large for that gets a
    buffer of its own, into which its remainder is received directly. Either way a frame is writable and
    belongs to the caller for good. Take frames until `next_frame` gives None, or else pause reading.
    """

    def __init__(
        self,
        *,
        max_frame_bytes: int,
        may_commit: Callable[[], bool] = lambda: True,
        heap_bytes: int = _HEAP_BYTES,
    ) -> None:
        self._heap_bytes = heap_bytes
        self._may_commit = may_commit
        self._max_frame_bytes = max_frame_bytes
        self._shared = _uncommitted(SHARED_BYTES)
        self._start = 0  # the bytes of _shared that are not yet taken run from _start to _end
        self._end = 0
        self._large = memoryview(b"")  # comes before all that is in _shared
        self._missing = 0  # from the end of _large
        self._is_committed = False  # all of _large takes memory, and not only what has arrived

    @property
    def held_bytes(self) -> int:
        """The memory that frames take before they are given out."""
        return self._end - self._start + len(self._large) - (0 if self._is_committed else self._missing)

    @property
    def is_in_large_frame(self) -> bool:
        return self._missing > 0

    def get_buffer(self) -> memoryview:
        """Where the next bytes from the peer go."""
        if self._missing:
            return self._large[-self._missing :]
        if self._start:
            held = self._end - self._start
            if held:
                self._shared[:held] = self._shared[self._start : self._end]
            self._start, self._end = 0, held
        return self._shared[self._end :]

    def buffer_updated(self, size: int) -> None:
        """`size` bytes were put at the start of the latest `get_buffer`."""
        if self._missing:
            self._missing -= size
        else:
            self._end += size

    def next_frame(self) -> memoryview | None:
        """The next whole frame without its length, or None until more bytes come.

        A bad length raises InvalidRequestError, once the frames before it have been taken.
        """
        if self._large:
            if self._missing:
                return None
            frame, self._large = self._large, memoryview(b"")
            return frame
        body = self._start + 4
        if body > self._end:
            return None
        (size,) = _length_at(self._shared, self._start)
        if not 0 <= size <= self._max_frame_bytes:
            raise InvalidRequestError(
                f"A frame claims {size} bytes, outside the limits of 0 and {self._max_frame_bytes}"
            )
        if body + size <= self._end:
            self._start = body + size
            return memoryview(bytearray(self._shared[body : self._start]))
        sent = self._end - self._start
        if 4 + size > SHARED_BYTES and min(size, _HEAP_BYTES) <= sent * _CLAIM_PER_BYTE_SENT:
            self._begin_large(size, self._shared[body : self._end])
        return None

    def _begin_large(self, size: int, head: memoryview) -> None:
        self._is_committed = size <= self._heap_bytes and self._may_commit()
        self._large = memoryview(allocate(size)) if self._is_committed else _uncommitted(size)
        self._large[: len(head)] = head
        self._missing = size - len(head)
        self._start = self._end = 0
        if not self._is_committed:
            self._shared = _uncommitted(SHARED_BYTES)  # which frees the pages of the head
