"""Calls to the bytes of a Frame."""

import operator
from typing import Any

import cython

from kafkalite.api.ids import Records
from kafkalite.wire.grpc.codec.fields import FLOAT

if not cython.compiled:
    from kafkalite.records.raw import address, blank, bytes_at, copy, int32, int64, uint64
    from kafkalite.wire.grpc.codec.fields import (
        BOOL,
        CALL_TAG,
        DOUBLE,
        ID_TAG,
        INT32,
        MESSAGE,
        RECORDS_TAG,
        SIZED,
        STRING,
        UINT32,
        Field,
        Layout,
    )


@cython.final
@cython.no_gc
@cython.cclass
class EncodedCall:
    """`call` is a Frame that holds just this call: protobuf merges messages that are laid end to end."""

    call = cython.declare(bytes, visibility="readonly")
    records = cython.declare(list, visibility="readonly")
    size_bytes = cython.declare(cython.Py_ssize_t, visibility="readonly")  # with its records
    elements = cython.declare(cython.Py_ssize_t, visibility="readonly")  # of repeated fields, at all depths


@cython.final
@cython.no_gc
@cython.cclass
class _Writer:
    """Writes from the last byte to the first, so that each size is known by the time that it is written."""

    store: bytearray
    data: cython.p_uchar
    start: cython.Py_ssize_t  # of what is written
    size: cython.Py_ssize_t  # likewise
    records: list[Records]  # the last first
    elements: cython.Py_ssize_t

    @cython.cfunc
    def begin(self) -> cython.int:
        self.store = blank(256)
        self.data = address(self.store)
        self.start, self.size, self.elements = len(self.store), 0, 0
        self.records = []
        return 0

    @cython.cfunc
    def extend(self, size: cython.Py_ssize_t) -> cython.int:
        """Adds so many bytes at `start`, for the caller to fill."""
        if size > self.start:
            start: cython.Py_ssize_t = size + self.size
            store: bytearray = blank(start + self.size)
            data: cython.p_uchar = address(store)
            copy(data, start, self.data, self.start, self.size)
            self.store = store
            self.data = data
            self.start = start
        self.start -= size
        self.size += size
        return 0

    @cython.cfunc
    def varint(self, number: cython.ulonglong) -> cython.int:
        size: cython.Py_ssize_t = 1
        while size < 10 and number >> 7 * size:
            size += 1
        self.extend(size)
        index: cython.Py_ssize_t
        for index in range(size):
            self.data[self.start + index] = number >> 7 * index & 0x7F | (0x80 if index < size - 1 else 0)
        return 0

    @cython.cfunc
    def raw(self, content: bytes) -> cython.int:
        self.extend(len(content))
        copy(self.data, self.start, address(content), 0, len(content))
        return 0

    @cython.cfunc
    def message(self, layout: Layout, value: Any) -> cython.int:
        end: cython.Py_ssize_t = self.size
        parts: Any = value if layout.is_tuple else None if layout.split is None else layout.split(value)
        place: cython.Py_ssize_t
        for place in range(len(layout.fields) - 1, -1, -1):
            field: Field = layout.fields[place]
            part = getattr(value, field.name) if parts is None else parts[place]
            if part is None:
                continue
            if field.holder is not None:
                if part:
                    self.repeated(field, list(part.items() if field.holder is dict else part))
                continue
            if field.is_records:
                self.records.append(part)
                part = len(part)
            # protobuf leaves out a zero. Comparing by identity lets a value of the wrong type be refused.
            if part is not layout.zeros[place]:
                self.value(field, part)
                self.varint(field.tag)
        return self.varint(self.size - end)

    @cython.cfunc
    def repeated(self, field: Field, items: list[Any]) -> cython.int:
        end: cython.Py_ssize_t = self.size
        is_packed: cython.bint = field.tag & 7 != SIZED
        self.elements += len(items)
        for item in reversed(items):
            self.value(field, item)
            if not is_packed:
                self.varint(field.tag)
        if is_packed:
            self.varint(self.size - end)
            self.varint(field.tag >> 3 << 3 | SIZED)
        return 0

    @cython.cfunc
    def value(self, field: Field, value: Any) -> cython.int:
        kind: cython.int = field.kind
        if kind == MESSAGE:
            return self.message(field.layout, value)
        if kind == DOUBLE:
            return self.raw(FLOAT.pack(value))
        if field.tag & 7 == SIZED:
            if not isinstance(value, str if kind == STRING else bytes):
                raise TypeError(f"{field.name} cannot be {type(value).__name__}")
            content: bytes = value.encode() if isinstance(value, str) else bytes(value)
            self.raw(content)
            return self.varint(len(content))
        if kind == BOOL:
            return self.varint(1 if value else 0)
        number: cython.longlong = value if type(value) is int else operator.index(value)
        if (
            int64(uint64(number)) != number
            or (kind == INT32 and int32(number) != number)
            or (kind == UINT32 and number >> 32)
        ):
            raise OverflowError(f"{field.name} cannot be {number}")
        return self.varint(uint64(number))


def encode(call_id: cython.ulonglong, field: Field, body: object) -> EncodedCall:
    """`field` is the Call's for that kind of body."""
    writer: _Writer = _Writer.__new__(_Writer)
    writer.begin()
    writer.message(field.layout, body)
    writer.varint(field.tag)
    if call_id:
        writer.varint(call_id)
        writer.varint(ID_TAG)
    writer.varint(writer.size)
    writer.varint(CALL_TAG)
    writer.records.reverse()
    encoded: EncodedCall = EncodedCall.__new__(EncodedCall)
    encoded.call = bytes_at(writer.data, writer.start, writer.size)
    encoded.records, encoded.size_bytes, encoded.elements = writer.records, writer.size, writer.elements
    for piece in writer.records:
        encoded.size_bytes += len(piece)
    return encoded


def join_frame(calls: list[EncodedCall]) -> bytes:
    """It is here that records are copied, and nowhere else."""
    pieces: list[Records] = [b""]
    size: cython.Py_ssize_t = 0
    call: EncodedCall
    for call in calls:
        pieces += call.records
        size += call.size_bytes - len(call.call)
    if len(calls) == 1 and not size:
        return call.call
    for call in calls:
        pieces.append(call.call)
    writer: _Writer = _Writer.__new__(_Writer)
    writer.begin()
    writer.varint(size)
    writer.varint(RECORDS_TAG)
    pieces[0] = bytes_at(writer.data, writer.start, writer.size)
    return b"".join(pieces)
