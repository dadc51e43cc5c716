# cython: wraparound=False, initializedcheck=False
# mypy: disable-error-code="type-arg, valid-type, index, assignment, arg-type, has-type"
"""The tree that the scanner fills: a node for each place in a writer's schema, with a number for each value.

mypy cannot read the types of Cython's array views, such as `cython.uchar[::1]`.
"""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import cython
import numpy as np
import pyarrow as pa


class Wire(IntEnum):
    """How a value is written, and the number that its node keeps for it."""

    VARINT = 0  # unsigned
    BITS = 1  # `size` bytes, little-endian
    BYTES = 2  # a length and then the bytes. It keeps their span, as start << 32 | end
    STRING = 3  # the same, in UTF-8
    FIXED = 4  # `size` bytes. It keeps their span
    RECORD = 5  # each child in turn
    UNION = 6  # an index into `branches`, and then that child. The other children are null
    MESSAGE = 7  # Protobuf's fields. Those that are not in `by_number` go to the last child, with their tags
    GROUP = 8  # the same, up to a closing tag
    ARRAY = 9  # it keeps how many values its child has so far
    SPAN = 10  # Avro: passes over `branches[0]`, and keeps its span
    PIECES = 11  # Protobuf: as ARRAY, and the child keeps the span of each occurrence of the field


_ARRAY = cython.declare(cython.int, Wire.ARRAY)
_SPAN = cython.declare(cython.int, Wire.SPAN)
_PIECES = cython.declare(cython.int, Wire.PIECES)


class Node:
    """One place in a schema. The nodes that keep their values form a tree. The others may form cycles."""

    def __init__(self, wire: int, path: str, size: int = 0, keeps: bool = True) -> None:
        self.wire, self.path, self.size, self.keeps = wire, path, size, keeps
        self.children: list[Any] = []
        self.branches: list[Any] = []  # None is Avro's null
        self.by_number: dict[int, Any] = {}
        self.rivals: list[Any] = []  # the other members of its oneof
        self.count = 0

    def add(self, child: Node | None, number: int = 0, rivals: Any = ()) -> None:
        """A child with a Protobuf field's `number` displaces its `rivals` when it is set."""
        self.branches.append(child)
        if child is not None and self.wire != _SPAN:
            self.children.append(child)
            self.by_number[number] = child
            child.rivals = [each for each in rivals if each is not child]

    def kept(self) -> tuple[Any, Any]:
        """The numbers of the last scan, and which of them stand for a value."""
        return np.asarray(self.numbers)[: self.count], np.asarray(self.is_valid)[: self.count].view(bool)

    def release(self) -> None:
        """Or each writer that a task has met would hold a batch's numbers."""
        self.start(1)

    def start(self, capacity: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Returns how many nodes the tree has."""
        self.count = 0
        self.reserve(capacity)
        width: cython.Py_ssize_t = 1
        child: Node
        for child in self.children:
            width += child.start(capacity)
        return width

    def reserve(self, capacity: cython.Py_ssize_t) -> cython.int:
        numbers: cython.ulonglong[::1] = memoryview(pa.allocate_buffer(8 * capacity)).cast("Q")
        is_valid: cython.uchar[::1] = memoryview(pa.allocate_buffer(capacity)).cast("B")
        if self.count:
            numbers[: self.count] = self.numbers[: self.count]
            is_valid[: self.count] = self.is_valid[: self.count]
        self.numbers, self.is_valid = numbers, is_valid
        return 0

    def put(self, number: cython.ulonglong, is_valid: cython.bint) -> cython.int:
        if self.keeps:
            if self.count == len(self.is_valid):
                self.reserve(2 * self.count)
            self.numbers[self.count] = number
            self.is_valid[self.count] = is_valid
            self.count += 1
        return 0

    def set_last(self, number: cython.ulonglong) -> cython.int:
        self.numbers[self.count - 1] = number
        self.is_valid[self.count - 1] = True
        return 0

    def put_null(self) -> cython.Py_ssize_t:
        """Returns how many places that took."""
        child: Node
        if self.wire in (_ARRAY, _PIECES):
            child = self.children[0]
            return 1 + self.put(child.count, False)
        places: cython.Py_ssize_t = 1 + self.put(0, False)
        if self.keeps:
            for child in self.children:
                places += child.put_null()
        return places

    def truncate(self, count: cython.Py_ssize_t) -> cython.int:
        self.count = count
        if count and self.wire in (_ARRAY, _PIECES):
            count = self.numbers[count - 1]
        child: Node
        for child in self.children:
            child.truncate(count)
        return 0
