"""Bytes that grow at their end, and can be written without the GIL."""

from collections.abc import Callable
from typing import Any

import cython

if not cython.compiled:
    from kafkalite.records.raw import address, blank, copy

COMPILED: bool = cython.compiled


def allocate(size: cython.Py_ssize_t) -> bytearray:
    """Bytes with any content. Compiled, the pages that are never written cost nothing."""
    return blank(size)


class Buffer:
    """The first `size` of the `capacity` bytes at `data` are written. `store` owns them."""

    def __init__(self, allocator: Callable[[int], Any] = allocate) -> None:
        self.allocator = allocator
        self.store: Any = b""
        self.data = address(self.store)
        self.size = 0
        self.capacity = 0

    def grow(self, extra: cython.Py_ssize_t) -> cython.int:
        """Makes room for `extra` more bytes, at least doubling. `data` moves."""
        with cython.gil:
            self.resize(max(self.size + extra, 2 * self.capacity, 256))
        return 0

    def resize(self, capacity: cython.Py_ssize_t) -> cython.int:
        store = self.allocator(capacity)
        data: cython.p_uchar = address(store)
        copy(data, 0, self.data, 0, self.size)
        self.store = store
        self.data = data
        self.capacity = capacity
        return 0

    def write(self, source: cython.p_uchar, start: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.int:
        if size > 0:
            if self.size + size > self.capacity:
                self.grow(size)
            copy(self.data, self.size, source, start, size)
            self.size += size
        return 0

    def take(self) -> bytearray:
        """Hands over what was written to a bytearray store, and leaves the buffer empty."""
        written: bytearray = self.store or bytearray()
        del written[self.size :]
        self.store = b""
        self.data = address(self.store)
        self.size = self.capacity = 0
        return written
