"""A message's fields as the reader and the writer follow them, and protobuf's numbers for their types."""

import struct
from collections.abc import Callable
from typing import Any

# A field's type, as descriptor.proto numbers them.
DOUBLE = 1
INT64 = 3
UINT64 = 4
INT32 = 5
BOOL = 8
STRING = 9
MESSAGE = 11
BYTES = 12
UINT32 = 13

# Wire types, which are the low three bits of a tag.
VARINT = 0
FIXED64 = 1
SIZED = 2
FIXED32 = 5

# The tags of stream.proto's Frame and Call.
RECORDS_TAG = 1 << 3 | 2
CALL_TAG = 2 << 3 | 2
ID_TAG = 1 << 3 | 0

FLOAT = struct.Struct("<d")
_ZEROS = {DOUBLE: 0.0, BOOL: False, STRING: "", BYTES: b"", MESSAGE: None}


class Field:
    """One field of a message, and the attribute that holds it.

    `holder` is `tuple` for a repeated field and `dict` for a map. An optional field that is absent is None.
    A field that `is_records` holds only their size: the bytes travel at the head of the frame.
    """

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
        self.place = 0  # among its layout's fields
        is_sized = kind in (STRING, BYTES, MESSAGE)
        self.tag = number << 3 | (SIZED if is_sized else FIXED64 if kind == DOUBLE else VARINT)


class Layout:
    """A message, and the dataclass or tuple that stands for it. Any other class needs `join` and `split`."""

    def __init__(
        self,
        kind: Any,
        fields: list[Field],
        join: Callable[..., object] | None = None,
        split: Callable[[Any], tuple[Any, ...]] | None = None,
    ) -> None:
        self.kind, self.fields, self.join, self.split = kind, fields, join, split
        self.is_tuple = issubclass(kind, tuple)
        self.by_number: list[Field | None] = []
        self.zeros: list[Any] = []  # what each field is when it is absent
        field: Field
        for field in fields:
            field.place = len(self.zeros)
            self.zeros.append(None if field.is_optional or field.holder else _ZEROS.get(field.kind, 0))
            while len(self.by_number) <= int(field.tag >> 3):
                self.by_number.append(None)
            self.by_number[field.tag >> 3] = field
