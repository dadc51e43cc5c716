# cython: wraparound=False, initializedcheck=False
# mypy: disable-error-code="type-arg, valid-type, index, assignment, arg-type, no-any-return"
"""Walks Avro's and Protobuf's bytes, in Cython's pure-Python mode, and notes one number for each value.

`exceptval(-1)` spares a call to the interpreter each time that a function returns.
mypy cannot read the types of Cython's array views, such as `cython.int[::1]`.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np

from pyspark_kafkalite.ingest.registry.nodes import Node, Wire

MAX_DEPTH = 256
# A null or an empty record takes a place in each of its columns, and few bytes or none. So a value may take
# this many places for each of its bytes and each of its table's columns.
_PLACES_EACH = cython.declare(cython.Py_ssize_t, 64)


_VARINT = cython.declare(cython.int, Wire.VARINT)
_BITS = cython.declare(cython.int, Wire.BITS)
_STRING = cython.declare(cython.int, Wire.STRING)
_FIXED = cython.declare(cython.int, Wire.FIXED)
_RECORD = cython.declare(cython.int, Wire.RECORD)
_UNION = cython.declare(cython.int, Wire.UNION)
_GROUP = cython.declare(cython.int, Wire.GROUP)
_ARRAY = cython.declare(cython.int, Wire.ARRAY)
_SPAN = cython.declare(cython.int, Wire.SPAN)
_PIECES = cython.declare(cython.int, Wire.PIECES)
_MAX_DEPTH = cython.declare(cython.int, MAX_DEPTH)

# The low three bits of a Protobuf tag.
_TAG_VARINT = cython.declare(cython.int, 0)
_TAG_64_BITS = cython.declare(cython.int, 1)
_TAG_LENGTH = cython.declare(cython.int, 2)
_TAG_OPEN = cython.declare(cython.int, 3)
_TAG_CLOSE = cython.declare(cython.int, 4)
_TAG_32_BITS = cython.declare(cython.int, 5)

_CUT_SHORT = "is cut short"
_MALFORMED = "is malformed"
_TOO_DEEP = f"is nested more than {MAX_DEPTH} deep"
_TOO_MANY = "has too many empty parts for its size"


@cython.final
@cython.cclass
class Scanner:
    """A method that reads starts at `at`, and leaves `at` just past what it read. False is a fault."""

    text: bytes
    data: cython.p_uchar
    at: cython.Py_ssize_t
    end: cython.Py_ssize_t  # of the value, or of the Protobuf message in it. No byte is read at or past it
    number: cython.ulonglong  # the last that was read
    places_left: cython.Py_ssize_t
    complaint: str
    path: str  # of the innermost node around the fault

    def __init__(self, text: bytes) -> None:
        self.text = text
        self.data = text
        self.number = 0

    def scan(self, root: Node, bounds: Any, is_protobuf: bool) -> tuple[Any, list[tuple[str, str]]]:
        """Fills the tree with a value for each span between two bounds. One that is at fault is null.

        Returns the place of each value's fault, or -1, and the path and the complaint of each fault.
        """
        limits: cython.int[::1] = memoryview(np.ascontiguousarray(bounds, np.int32))
        verdicts = np.full(len(bounds) - 1, -1, np.int32)
        faults: dict[tuple[str, str], int] = {}
        width: cython.Py_ssize_t = root.start(len(bounds))
        row: cython.Py_ssize_t
        for row in range(len(verdicts)):
            self._enter(limits[row], limits[row + 1])
            self.places_left = _PLACES_EACH * (width + self.end - self.at)
            if self._whole_message(root) if is_protobuf else self._avro(root, 0):
                if self.at == self.end:
                    continue
                self._fail("has bytes left over at its end")
            verdicts[row] = faults.setdefault((self.path, self.complaint), len(faults))
            root.truncate(row)
            root.put_null()
        return verdicts, list(faults)

    def after_indexes(self, bounds: Any) -> Any:
        """Where each Protobuf message begins, after the indexes of its type. They may be cut short."""
        limits: cython.int[::1] = memoryview(np.ascontiguousarray(bounds, np.int32))
        starts: cython.int[::1] = memoryview(np.empty(len(bounds) - 1, np.int32))
        row: cython.Py_ssize_t
        for row in range(len(starts)):
            self._enter(limits[row], limits[row + 1])
            left: cython.ulonglong = self.number >> 1 if self._varint() else 0
            while left and self._varint():
                left -= 1
            starts[row] = self.at
        return np.asarray(starts)

    @cython.cfunc
    @cython.exceptval(-1)
    def _enter(self, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.int:
        if not 0 <= start <= end <= len(self.text):
            raise IndexError("The spans must lie within the data")
        self.at, self.end = start, end
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def _fail(self, complaint: str) -> cython.bint:
        self.complaint, self.path = complaint, ""
        return False

    @cython.cfunc
    @cython.exceptval(check=False)
    def _blame(self, node: Node) -> cython.bint:
        self.path = self.path or node.path
        return False

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _varint(self) -> cython.bint:
        number: cython.ulonglong = 0
        shift: cython.int = 0
        while self.at < self.end:
            byte: cython.ulonglong = self.data[self.at]
            self.at += 1
            if shift == 63 and byte > 1:
                return self._fail(_MALFORMED)
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                self.number = number
                return True
            shift += 7
        return self._fail(_CUT_SHORT)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _span(self, size: cython.ulonglong) -> cython.bint:
        if size > cython.cast(cython.ulonglong, self.end - self.at):
            return self._fail(_CUT_SHORT)
        self.at += size
        self.number = _packed(self.at - size, self.at)
        return True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _bits(self, size: cython.Py_ssize_t) -> cython.bint:
        if not self._span(size):
            return False
        number: cython.ulonglong = 0
        back: cython.Py_ssize_t
        for back in range(size):
            number = number << 8 | self.data[self.at - 1 - back]
        self.number = number
        return True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1)
    def _bytes(self, node: Node, size: cython.ulonglong) -> cython.bint:
        start: cython.Py_ssize_t = self.at
        if not self._span(size):
            return False
        seen: cython.uchar = 0
        at: cython.Py_ssize_t
        if node.wire == _STRING:
            for at in range(start, self.at):
                seen |= self.data[at]
        return seen < 0x80 or self._is_utf8(start)

    @cython.cfunc
    def _is_utf8(self, start: cython.Py_ssize_t) -> cython.bint:
        try:
            self.text[start : self.at].decode()
        except UnicodeDecodeError:
            return self._fail("is not UTF-8")
        return True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _natural(self) -> cython.bint:
        """Avro's lengths and indexes are zigzag numbers, whose lowest bit is the sign."""
        if not self._varint():
            return False
        if self.number & 1:
            return self._fail(_MALFORMED)
        self.number >>= 1
        return True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1)
    def _avro(self, node: Node, depth: cython.int) -> cython.bint:
        self.places_left -= 1
        is_read: cython.bint
        if node.wire == _VARINT:
            is_read = self._varint()
        elif node.wire == _BITS:
            is_read = self._bits(node.size)
        elif node.wire <= _STRING:
            is_read = self._natural() and self._bytes(node, self.number)
        elif node.wire == _FIXED:
            is_read = self._span(node.size)
        else:
            is_read = self._avro_container(node, depth + (node.wire != _UNION))
        if not is_read:
            return self._blame(node)
        node.put(self.number, True)
        return True

    @cython.cfunc
    @cython.exceptval(-1)
    def _avro_container(self, node: Node, depth: cython.int) -> cython.bint:
        if depth > _MAX_DEPTH or self.places_left < 0:
            return self._fail(_TOO_DEEP if depth > _MAX_DEPTH else _TOO_MANY)
        child: Node
        if node.wire == _RECORD:
            for child in node.children:  # noqa: SIM110 (a generator would be slow)
                if not self._avro(child, depth):
                    return False
            return True
        if node.wire == _ARRAY:
            return self._avro_blocks(node.children[0], depth)
        if node.wire == _SPAN:
            start: cython.Py_ssize_t = self.at
            if not self._avro(node.branches[0], depth):
                return False
            self.number = _packed(start, self.at)
            return True
        index: cython.ulonglong = 0
        if node.size:  # Avro's plain null is a union that needs no index
            if not self._natural():
                return False
            index = self.number
        if index >= cython.cast(cython.ulonglong, len(node.branches)):
            return self._fail("names a branch that its union does not have")
        chosen = node.branches[index]
        for child in node.children:
            if child is not chosen:
                self.places_left -= child.put_null() if node.keeps else 0
            elif not self._avro(child, depth):
                return False
        return True

    @cython.cfunc
    @cython.exceptval(-1)
    def _avro_blocks(self, element: Node, depth: cython.int) -> cython.bint:
        while self._varint():
            left: cython.ulonglong = (self.number >> 1) + (self.number & 1)
            if not left:
                self.number = element.count
                return True
            if self.number & 1 and not self._natural():  # a negative count is followed by a size in bytes
                return False
            while left:
                if self.places_left < 0:
                    return self._fail(_TOO_MANY)
                if not self._avro(element, depth):
                    return False
                left -= 1
        return False

    @cython.cfunc
    @cython.exceptval(-1)
    def _whole_message(self, root: Node) -> cython.bint:
        """A RECORD here only gives the message a name."""
        root.put_null()
        root.set_last(0)
        message: Node = root.children[0] if root.wire == _RECORD else root
        if message.wire == _PIECES:
            return self._span(self.end - self.at) and self._piece(message)
        message.set_last(0)
        return self._fields(message, 0, 0) or self._blame(message)

    @cython.cfunc
    @cython.exceptval(-1)
    def _fields(self, message: Node | None, group: cython.ulonglong, depth: cython.int) -> cython.bint:
        """Into the last place of each child, so that a field which comes again replaces or adds to it.

        They end with the tag that closes `group`, if that is not 0, and `self.number` is then where it
        begins. With no `message` they are passed over.
        """
        if depth > _MAX_DEPTH:
            return self._fail(_TOO_DEEP)
        while self.at < self.end:
            start: cython.Py_ssize_t = self.at
            if self.places_left < 0:
                return self._fail(_TOO_MANY)
            if not self._varint():
                return False
            number: cython.ulonglong = self.number >> 3
            tag: cython.int = self.number & 7
            if not 0 < number < 1 << 29 or tag > _TAG_32_BITS or (tag == _TAG_CLOSE and number != group):
                return self._fail(_MALFORMED)
            if tag == _TAG_CLOSE:
                self.number = start
                return True
            field: Node = message.by_number.get(number) if message is not None else None
            if field is not None and _takes(field, tag):
                if not self._field(field, tag, number, depth + 1):
                    return self._blame(field)
            elif not self._pass_over(tag, number, depth + 1):
                return False
            elif message is not None:
                self.number = _packed(start, self.at)
                self._piece(message.children[len(message.children) - 1])
        return not group or self._fail(_CUT_SHORT)

    @cython.cfunc
    def _pass_over(self, tag: cython.int, number: cython.ulonglong, depth: cython.int) -> cython.bint:
        """Leaves in `self.number` the span of a message's or a group's fields."""
        start: cython.Py_ssize_t = self.at
        if tag == _TAG_OPEN:
            if not self._fields(None, number, depth):
                return False
            self.number = _packed(start, self.number)
            return True
        if tag == _TAG_LENGTH:
            return self._varint() and self._span(self.number)
        if not (self._varint() if tag == _TAG_VARINT else self._span(8 if tag == _TAG_64_BITS else 4)):
            return False
        self.number = _packed(start, self.at)
        return True

    @cython.cfunc
    def _piece(self, pieces: Node) -> cython.bint:
        """Adds the span that was read last."""
        spans: Node = pieces.children[0]
        spans.put(self.number, True)
        pieces.set_last(spans.count)
        return True

    @cython.cfunc
    @cython.exceptval(-1)
    def _field(self, node: Node, tag: cython.int, number: cython.ulonglong, depth: cython.int) -> cython.bint:
        rival: Node
        for rival in node.rivals:
            if rival.is_valid[rival.count - 1]:
                rival.truncate(rival.count - 1)
                self.places_left -= rival.put_null()
        is_read: cython.bint
        if node.wire == _PIECES:
            return self._pass_over(tag, number, depth) and self._piece(node)
        if node.wire == _ARRAY:
            return self._elements(node, tag, number, depth)
        if node.wire == _VARINT:
            is_read = self._varint()
        elif node.wire == _BITS:
            is_read = self._bits(node.size)
        elif node.wire <= _STRING:
            is_read = self._varint() and self._bytes(node, self.number)
        elif node.wire == _GROUP:
            is_read = self._fields(node, number, depth)
        else:
            end: cython.Py_ssize_t = self.end
            is_read = self._narrow() and self._fields(node, 0, depth)
            self.end = end
        node.set_last(self.number)
        return is_read

    @cython.cfunc
    @cython.exceptval(-1)
    def _elements(
        self, array: Node, tag: cython.int, number: cython.ulonglong, depth: cython.int
    ) -> cython.bint:
        element: Node = array.children[0]
        is_packed: cython.bint = tag == _TAG_LENGTH and element.wire <= _BITS
        end: cython.Py_ssize_t = self.end
        if is_packed and not self._narrow():
            return False
        while not is_packed or self.at < self.end:
            self.places_left -= element.put_null()
            if not self._field(element, tag, number, depth):
                return False
            if not is_packed:
                break
        self.end = end
        array.set_last(element.count)
        return True

    @cython.cfunc
    @cython.exceptval(check=False)
    def _narrow(self) -> cython.bint:
        """Reads a length, and moves `end` to where that ends."""
        if not (self._varint() and self._span(self.number)):
            return False
        self.at, self.end = self.number >> 32, self.at
        return True


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _packed(start: cython.ulonglong, end: cython.ulonglong) -> cython.ulonglong:
    return start << 32 | end


@cython.cfunc
@cython.exceptval(-1)
def _takes(field: Node, tag: cython.int) -> cython.bint:
    """To Protobuf, a field that is written in another way than its type's is an unknown one."""
    if field.wire == _ARRAY:
        element: Node = field.children[0]
        return (tag == _TAG_LENGTH and element.wire <= _BITS) or _takes(element, tag)
    if field.wire == _PIECES:
        return True
    if field.wire == _BITS:
        return tag == (_TAG_64_BITS if field.size == 8 else _TAG_32_BITS)
    if field.wire == _VARINT:
        return tag == _TAG_VARINT
    return tag == (_TAG_OPEN if field.wire == _GROUP else _TAG_LENGTH)
