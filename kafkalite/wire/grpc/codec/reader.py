"""The bytes of a Frame to its calls. It trusts no byte: every read is bounds-checked."""

from typing import Any

import cython

from kafkalite.api.errors import InvalidRequestError
from kafkalite.wire.grpc.codec.fields import FLOAT

if not cython.compiled:
    from kafkalite.records.raw import address, bytes_at, int32, int64, uint64
    from kafkalite.wire.grpc.codec.fields import (
        BOOL,
        BYTES,
        CALL_TAG,
        DOUBLE,
        FIXED32,
        FIXED64,
        ID_TAG,
        INT32,
        INT64,
        MESSAGE,
        RECORDS_TAG,
        SIZED,
        STRING,
        UINT32,
        VARINT,
        Field,
        Layout,
    )

_new_object, _new_tuple, _set_frozen = object.__new__, tuple.__new__, object.__setattr__


@cython.final
@cython.no_gc
@cython.cclass
class _Reader:
    """`position <= limit <= len(frame)`, where `limit` is the end of the message that is being read."""

    frame: bytes
    data: cython.p_uchar
    position: cython.Py_ssize_t
    limit: cython.Py_ssize_t
    view: Any  # of the frame, once records have been taken from it
    records_start: cython.Py_ssize_t  # of those that no call has taken yet
    records_end: cython.Py_ssize_t
    elements: cython.Py_ssize_t
    max_elements: cython.Py_ssize_t

    @cython.cfunc
    @cython.exceptval(0, check=True)
    def varint(self) -> cython.ulonglong:
        number: cython.ulonglong = 0
        shift: cython.int = 0
        while shift < 70 and self.position < self.limit:
            byte: cython.ulonglong = self.data[self.position]
            self.position += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return uint64(number)
            shift += 7
        raise ValueError("a number does not end")

    @cython.cfunc
    def end_after(self, size: cython.ulonglong) -> cython.Py_ssize_t:
        if size > uint64(self.limit - self.position):
            raise ValueError("a field is cut short")
        return self.position + int64(size)

    @cython.cfunc
    def skip(self, tag: cython.ulonglong) -> cython.int:
        """A field that this version does not know."""
        wire_type: cython.uint = tag & 7
        if tag < 8 or wire_type not in (VARINT, FIXED64, SIZED, FIXED32):
            raise ValueError(f"{tag} is not a tag")
        if wire_type == VARINT:
            self.varint()
        else:
            size: cython.ulonglong = self.varint() if wire_type == SIZED else 8 if wire_type == FIXED64 else 4
            self.position = self.end_after(size)
        return 0

    @cython.cfunc
    def count_element(self) -> cython.int:
        self.elements += 1
        if self.elements > self.max_elements:
            raise too_many_elements(self.max_elements)
        return 0

    @cython.cfunc
    def find_records(self, max_bytes: cython.Py_ssize_t) -> cython.int:
        """protobuf allows a writer any order of fields, so they may come after their calls."""
        self.records_start = self.records_end = 0
        while self.position < self.limit:
            tag: cython.ulonglong = self.varint()
            if tag == RECORDS_TAG:
                self.records_end = self.end_after(self.varint())
                self.records_start, self.position = self.position, self.records_end
            else:
                self.skip(tag)
            if self.position - (self.records_end - self.records_start) > max_bytes:
                raise too_many_bytes(self.limit - (self.records_end - self.records_start), max_bytes)
        self.position = 0
        return 0

    @cython.cfunc
    def take_records(self, size: cython.Py_ssize_t) -> Any:
        start: cython.Py_ssize_t = self.records_start
        if not 0 <= size <= self.records_end - start:
            raise InvalidRequestError("A Frame holds fewer bytes of records than its calls claim")
        if not size:
            return b""
        if self.view is None:
            self.view = memoryview(self.frame)
        self.records_start += size
        return self.view[start : self.records_start]

    @cython.cfunc
    def call(self, bodies: dict[int, Field]) -> tuple[int, Any]:
        outer: cython.Py_ssize_t = self.limit
        self.limit = self.end_after(self.varint())
        call_id: cython.ulonglong = 0
        body = None
        while self.position < self.limit:
            tag: cython.ulonglong = self.varint()
            if tag == ID_TAG:
                call_id = self.varint()
            elif tag & 7 == SIZED and tag >> 3 in bodies:
                body = self.value(bodies[tag >> 3])
            else:
                self.skip(tag)
        if body is None:
            raise InvalidRequestError("A Call has no body that this version knows")
        self.limit = outer
        return call_id, body

    @cython.cfunc
    def message(self, layout: Layout, end: cython.Py_ssize_t) -> Any:
        outer: cython.Py_ssize_t = self.limit
        self.limit = end
        parts: list[Any] = layout.zeros[:]
        field: Field
        while self.position < end:
            tag: cython.ulonglong = self.varint()
            known: Any = layout.by_number[tag >> 3] if tag >> 3 < uint64(len(layout.by_number)) else None
            if known is None:
                self.skip(tag)
                continue
            field = known
            if field.holder is not None and (tag == field.tag or tag & 7 == SIZED):
                if parts[field.place] is None:
                    parts[field.place] = []
                self.repeated(field, parts[field.place], tag != field.tag)
            elif tag == field.tag:
                parts[field.place] = self.value(field)
            else:
                self.skip(tag)
        for field in layout.fields:
            part = parts[field.place]
            if field.holder is tuple:
                parts[field.place] = () if part is None else tuple(part)
            elif field.holder is dict:
                parts[field.place] = {} if part is None else dict(part)
            elif field.is_records:
                parts[field.place] = self.take_records(part)
            elif part is None and not field.is_optional:
                parts[field.place] = self.message(field.layout, end)  # nothing is left, so it has only zeros
        self.limit = outer
        return _build(layout, parts)

    @cython.cfunc
    def repeated(self, field: Field, items: list[Any], is_packed: cython.bint) -> cython.int:
        if not is_packed:
            self.count_element()
            items.append(self.value(field))
            return 0
        outer: cython.Py_ssize_t = self.limit
        self.limit = self.end_after(self.varint())
        while self.position < self.limit:
            self.repeated(field, items, False)
        self.limit = outer
        return 0

    @cython.cfunc
    def value(self, field: Field) -> Any:
        kind: cython.int = field.kind
        number: cython.ulonglong = 8 if kind == DOUBLE else self.varint()
        if kind == INT32:
            return int32(number)
        if kind == INT64:
            return int64(number)
        if kind == BOOL:
            return number != 0
        if field.tag & 7 == VARINT:
            return number & 0xFFFFFFFF if kind == UINT32 else number
        end: cython.Py_ssize_t = self.end_after(number)
        if kind == MESSAGE:
            return self.message(field.layout, end)
        content: bytes = bytes_at(self.data, self.position, end - self.position)
        self.position = end
        return content.decode() if kind == STRING else content if kind == BYTES else FLOAT.unpack(content)[0]


@cython.cfunc
def _build(layout: Layout, parts: list[Any]) -> Any:
    if layout.kind is tuple:
        return tuple(parts)
    if layout.is_tuple:
        return _new_tuple(layout.kind, parts)
    if layout.join is not None:
        return layout.join(*parts)
    value = _new_object(layout.kind)  # a frozen dataclass's own __init__ takes longer than all the rest
    field: Field
    for field in layout.fields:
        _set_frozen(value, field.name, parts[field.place])
    return value


def decode(
    frame: bytes, bodies: dict[int, Field], max_bytes: cython.Py_ssize_t, max_elements: cython.Py_ssize_t
) -> list[tuple[int, Any]]:
    """Each call's id and body, whose records are views of the frame. `bodies` is by field number."""
    reader: _Reader = _Reader.__new__(_Reader)
    reader.frame, reader.view = frame, None
    reader.data = address(frame)
    reader.position, reader.limit = 0, len(frame)
    reader.elements, reader.max_elements = -1, max_elements  # the first call is free
    calls = []
    try:
        reader.find_records(max_bytes)
        while reader.position < reader.limit:
            tag: cython.ulonglong = reader.varint()
            if tag == CALL_TAG:
                reader.count_element()
                calls.append(reader.call(bodies))
            else:
                reader.skip(tag)
    except InvalidRequestError:
        raise
    except ValueError as error:
        raise InvalidRequestError(f"Not a Frame: {error}") from None
    return calls


def too_many_bytes(size_bytes: int, limit: int) -> InvalidRequestError:
    return InvalidRequestError(
        f"A request has {size_bytes} bytes besides its records, and the limit is {limit}"
    )


def too_many_elements(limit: int) -> InvalidRequestError:
    return InvalidRequestError(f"A request has more than the limit of {limit} elements")
