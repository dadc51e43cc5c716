"""Values to protobuf's wire format and back, with no message object or dictionary between them.

It follows the layouts that layouts.py makes from the protos. It trusts no byte: every read is bounds-checked.
"""

import operator
import struct
from collections.abc import Callable
from typing import Any

import cython

from kafkalite.api.errors import InvalidRequestError
from kafkalite.api.ids import Records

if not cython.compiled:
    from kafkalite.records.raw import address, blank, bytes_at, copy, int32, int64, uint64

# A field's type, as descriptor.proto numbers them.
_DOUBLE = cython.declare(cython.int, 1)
_INT64 = cython.declare(cython.int, 3)
_UINT64 = cython.declare(cython.int, 4)
_INT32 = cython.declare(cython.int, 5)
_BOOL = cython.declare(cython.int, 8)
_STRING = cython.declare(cython.int, 9)
_MESSAGE = cython.declare(cython.int, 11)
_BYTES = cython.declare(cython.int, 12)
_UINT32 = cython.declare(cython.int, 13)

# Wire types, which are the low three bits of a tag.
_VARINT = cython.declare(cython.uint, 0)
_FIXED64 = cython.declare(cython.uint, 1)
_SIZED = cython.declare(cython.uint, 2)
_FIXED32 = cython.declare(cython.uint, 5)

# The tags of stream.proto's Frame and Call.
_RECORDS_TAG = cython.declare(cython.ulonglong, 1 << 3 | 2)
_CALL_TAG = cython.declare(cython.ulonglong, 2 << 3 | 2)
_ID_TAG = cython.declare(cython.ulonglong, 1 << 3 | 0)

_FLOAT = struct.Struct("<d")
_ZEROS = {_DOUBLE: 0.0, _BOOL: False, _STRING: "", _BYTES: b"", _MESSAGE: None}
_new_object, _new_tuple, _set_frozen = object.__new__, tuple.__new__, object.__setattr__


@cython.final
@cython.cclass
class Field:
    """One field of a message, and the attribute that holds it.

    `holder` is `tuple` for a repeated field and `dict` for a map. An optional field that is absent is None.
    A field that `is_records` holds only their size: the bytes travel at the head of the frame.
    """

    name: str
    tag: cython.ulonglong
    kind: cython.int
    layout: "Layout"
    holder: Any
    is_optional: cython.bint
    is_records: cython.bint
    place: cython.Py_ssize_t  # among its layout's fields

    def __init__(
        self,
        name: str,
        number: int,
        kind: int,
        layout: Any = None,
        holder: Any = None,
        is_optional: bool = False,
        is_records: bool = False,
    ) -> None:
        self.name, self.kind, self.layout, self.holder = name, kind, layout, holder
        self.is_optional, self.is_records = is_optional, is_records
        is_sized = kind in (_STRING, _BYTES, _MESSAGE)
        self.tag = number << 3 | (_SIZED if is_sized else _FIXED64 if kind == _DOUBLE else _VARINT)


@cython.final
@cython.cclass
class Layout:
    """A message, and the dataclass or tuple that stands for it. Any other class needs `join` and `split`."""

    kind: Any
    fields: list[Field]
    by_number: list[Field | None]
    zeros: list[Any]  # what each field is when it is absent
    is_tuple: cython.bint
    join: Any
    split: Any

    def __init__(
        self,
        kind: Any,
        fields: list[Field],
        join: Callable[..., object] | None = None,
        split: Callable[[Any], tuple[Any, ...]] | None = None,
    ) -> None:
        self.kind, self.fields, self.join, self.split = kind, fields, join, split
        self.is_tuple = issubclass(kind, tuple)
        self.by_number, self.zeros = [], []
        field: Field
        for field in fields:
            field.place = len(self.zeros)
            self.zeros.append(None if field.is_optional or field.holder else _ZEROS.get(field.kind, 0))
            while uint64(len(self.by_number)) <= field.tag >> 3:
                self.by_number.append(None)
            self.by_number[field.tag >> 3] = field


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
        is_packed: cython.bint = field.tag & 7 != _SIZED
        self.elements += len(items)
        for item in reversed(items):
            self.value(field, item)
            if not is_packed:
                self.varint(field.tag)
        if is_packed:
            self.varint(self.size - end)
            self.varint(field.tag >> 3 << 3 | _SIZED)
        return 0

    @cython.cfunc
    def value(self, field: Field, value: Any) -> cython.int:
        kind: cython.int = field.kind
        if kind == _MESSAGE:
            return self.message(field.layout, value)
        if kind == _DOUBLE:
            return self.raw(_FLOAT.pack(value))
        if field.tag & 7 == _SIZED:
            if not isinstance(value, str if kind == _STRING else bytes):
                raise TypeError(f"{field.name} cannot be {type(value).__name__}")
            content: bytes = value.encode() if isinstance(value, str) else bytes(value)
            self.raw(content)
            return self.varint(len(content))
        if kind == _BOOL:
            return self.varint(1 if value else 0)
        number: cython.longlong = value if type(value) is int else operator.index(value)
        if (
            int64(uint64(number)) != number
            or (kind == _INT32 and int32(number) != number)
            or (kind == _UINT32 and number >> 32)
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
        writer.varint(_ID_TAG)
    writer.varint(writer.size)
    writer.varint(_CALL_TAG)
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
    writer.varint(_RECORDS_TAG)
    pieces[0] = bytes_at(writer.data, writer.start, writer.size)
    return b"".join(pieces)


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
        if tag < 8 or wire_type not in (_VARINT, _FIXED64, _SIZED, _FIXED32):
            raise ValueError(f"{tag} is not a tag")
        if wire_type == _VARINT:
            self.varint()
        else:
            size: cython.ulonglong = (
                self.varint() if wire_type == _SIZED else 8 if wire_type == _FIXED64 else 4
            )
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
            if tag == _RECORDS_TAG:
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
            if tag == _ID_TAG:
                call_id = self.varint()
            elif tag & 7 == _SIZED and tag >> 3 in bodies:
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
            if field.holder is not None and (tag == field.tag or tag & 7 == _SIZED):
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
        number: cython.ulonglong = 8 if kind == _DOUBLE else self.varint()
        if kind == _INT32:
            return int32(number)
        if kind == _INT64:
            return int64(number)
        if kind == _BOOL:
            return number != 0
        if field.tag & 7 == _VARINT:
            return number & 0xFFFFFFFF if kind == _UINT32 else number
        end: cython.Py_ssize_t = self.end_after(number)
        if kind == _MESSAGE:
            return self.message(field.layout, end)
        content: bytes = bytes_at(self.data, self.position, end - self.position)
        self.position = end
        return (
            content.decode() if kind == _STRING else content if kind == _BYTES else _FLOAT.unpack(content)[0]
        )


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
            if tag == _CALL_TAG:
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
