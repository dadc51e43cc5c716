"""A Protobuf message as shapes."""

import base64
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from pyarrow import compute

from pyspark_kafkalite.ingest.decoding import (
    OUT_OF_RANGE,
    FieldValues,
    Vector,
    masked,
)
from pyspark_kafkalite.ingest.registry import scalars
from pyspark_kafkalite.ingest.registry.nodes import Wire
from pyspark_kafkalite.ingest.registry.shapes import Field, Form, Read, Refine, Shape
from pyspark_kafkalite.ingest.times import NANOSECONDS

_INSTANT = pa.timestamp("us", "UTC")
_UINT64 = pa.decimal128(20, 0)
_AS_JSON = {f"google.protobuf.{name}" for name in ("Struct", "Value", "ListValue")}
_WRAPPERS_FILE = "google/protobuf/wrappers.proto"
_MAX_DECIMAL_DIGITS = 1000


def _booleans(part: FieldValues, numbers: Vector, is_valid: Vector) -> pa.Array:
    return masked(numbers > 0, is_valid)


def _in_32_bits(part: FieldValues, numbers: Vector, is_valid: Vector) -> pa.Array:
    """Protobuf's own parsers would cut a larger number. A negative one is written in 64 bits, or in 32."""
    signed = numbers.view(np.int64)
    part.reject((signed < -(1 << 31)) | (signed >= 1 << 32), OUT_OF_RANGE)
    return masked(signed.astype(np.int32), is_valid)


def _bits(wire: Wire, size: int, dtype: str, kind: pa.DataType) -> tuple[Wire, int, pa.DataType, Read]:
    return wire, size, kind, partial(scalars.reinterpreted, dtype=dtype, kind=kind)


_SCALARS: dict[str, tuple[Wire, int, pa.DataType, Read]] = {
    "bool": (Wire.VARINT, 0, pa.bool_(), _booleans),
    "int32": (Wire.VARINT, 0, pa.int32(), _in_32_bits),
    "sint32": (Wire.VARINT, 0, pa.int32(), partial(scalars.zigzag, bits=32)),
    "sint64": (Wire.VARINT, 0, pa.int64(), partial(scalars.zigzag, bits=64)),
    "int64": _bits(Wire.VARINT, 0, "i8", pa.int64()),
    "uint32": _bits(Wire.VARINT, 0, "i8", pa.int64()),
    "uint64": _bits(Wire.VARINT, 0, "u8", _UINT64),
    "sfixed32": _bits(Wire.BITS, 4, "i4", pa.int32()),
    "sfixed64": _bits(Wire.BITS, 8, "i8", pa.int64()),
    "fixed32": _bits(Wire.BITS, 4, "i8", pa.int64()),
    "fixed64": _bits(Wire.BITS, 8, "u8", _UINT64),
    "float": _bits(Wire.BITS, 4, "f4", pa.float32()),
    "double": _bits(Wire.BITS, 8, "f8", pa.float64()),
    "string": (Wire.STRING, 0, pa.string(), partial(scalars.spans, kind=pa.string())),
    "bytes": (Wire.BYTES, 0, pa.binary(), partial(scalars.spans, kind=pa.binary())),
}
_NAME_OF_TYPE = {getattr(FieldDescriptor, f"TYPE_{name.upper()}"): name for name in _SCALARS}


def _symbols(part: FieldValues, numbers: pa.Array, *, names: dict[int, str]) -> pa.Array:
    """A number that the enum lacks stays a number, as in Protobuf's JSON."""
    return part.each(numbers, pa.string(), lambda number: names.get(number, str(number)))


def _timestamps(part: FieldValues, values: pa.StructArray) -> pa.Array:
    seconds, nanos = values.flatten()
    nanos = nanos.fill_null(0).to_numpy()
    part.reject((nanos < 0) | (nanos >= NANOSECONDS["s"]), OUT_OF_RANGE)
    whole = scalars.times(part, seconds, unit_ns=NANOSECONDS["s"], kind=_INSTANT)
    return compute.add(whole, pa.array(nanos.astype(np.int64) // 1000, pa.duration("us")))


def _durations(part: FieldValues, values: pa.StructArray) -> pa.Array:
    seconds, nanos = values.flatten()
    fraction = compute.multiply(nanos, pa.scalar(Decimal("1e-9")))
    return compute.add(seconds, fraction).cast(pa.decimal128(29, 9))


def _unwrapped(part: FieldValues, values: pa.StructArray) -> pa.Array:
    return values.flatten()[0]


def _decimals(part: FieldValues, values: pa.StructArray) -> pa.Array:
    """As text, since each value has a scale of its own."""
    unscaled, _, scales = values.flatten()
    pairs = compute.binary_join_element_wise(scales.cast(pa.string()).cast(pa.binary()), unscaled, b":")

    def text(pair: bytes) -> str:
        scale, _, digits = pair.partition(b":")
        return scalars.decimal_text(digits, int(scale), _MAX_DECIMAL_DIGITS)

    return part.each(pairs, pa.string(), text)


# By a message's full name: the fields that it must have, and what it becomes.
_WELL_KNOWN: dict[str, tuple[list[str], pa.DataType, Refine]] = {
    "google.protobuf.Timestamp": (["int64", "int32"], _INSTANT, _timestamps),
    "google.protobuf.Duration": (["int64", "int32"], pa.decimal128(29, 9), _durations),
    "confluent.type.Decimal": (["bytes", "uint32", "int32"], pa.string(), _decimals),
}


def shape_of(message: Any) -> Shape:
    """`message` is a descriptor."""
    return _Shapes().of(message)


def outermost_messages(schema: Any) -> list[Any]:
    """The messages of a file that are no other's field. `schema` is what `SchemaCodec.schema` gives."""
    messages = list(schema.pool.FindFileByName(schema.file.name).message_types_by_name.values())
    inner = {field.message_type for each in messages for field in each.fields if field.message_type != each}
    return [each for each in messages if each not in inner] or messages[:1]


class _Shapes:
    def __init__(self) -> None:
        self._messages: dict[tuple[str, Wire], Shape] = {}

    def of(self, message: Any, wire: Wire = Wire.MESSAGE) -> Shape:
        if known := self._messages.get((message.full_name, wire)):
            return known
        shape = Shape(message.name, Form.STRUCT, wire, to_json=partial(_to_json, message))
        if message.full_name in _AS_JSON:
            return replace(shape, form=Form.SCALAR, kind=pa.string())
        self._messages[message.full_name, wire] = shape
        shape.fields += map(self._field, message.fields)
        types, kind, refine = _WELL_KNOWN.get(message.full_name, (None, None, None))
        if message.file.name == _WRAPPERS_FILE and len(shape.fields) == 1:
            kind, refine = shape.fields[0].shape.kind, _unwrapped
        elif types != [each.shape.name for each in shape.fields]:
            return shape
        shape = replace(shape, form=Form.SCALAR, kind=kind, plain=shape, refine=refine)
        self._messages[message.full_name, wire] = shape
        return shape

    def _field(self, field: Any) -> Field:
        default = field.default_value if field.has_default_value and not field.containing_oneof else None
        if field.message_type:
            is_group = field.type == FieldDescriptor.TYPE_GROUP
            shape = self.of(field.message_type, Wire.GROUP if is_group else Wire.MESSAGE)
        elif field.enum_type:
            names = {each.number: each.name for each in reversed(field.enum_type.values)}
            shape, default = _scalar("int32"), names.get(default)
            refine = partial(_symbols, names=names)
            shape = replace(shape, name="enum", kind=pa.string(), read=None, plain=shape, refine=refine)
        else:
            shape = _scalar(_NAME_OF_TYPE[field.type])
        # Newer releases have only the first, and older ones only the second.
        if field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED:
            is_map = field.message_type and field.message_type.GetOptions().map_entry
            shape = Shape(
                "repeated", Form.MAP if is_map else Form.LIST, Wire.ARRAY, fields=[Field("", shape)]
            )
        is_in_entry = field.containing_type.GetOptions().map_entry and not field.message_type
        return Field(
            field.name,
            shape,
            frozenset([f"{field.containing_type.name}#{field.number}"]),
            number=field.number,
            oneof=field.containing_oneof and field.containing_oneof.name,
            is_zero_if_unset=is_in_entry or not field.has_presence,
            if_unset=default,
        )


def _scalar(name: str) -> Shape:
    wire, size, kind, read = _SCALARS[name]
    return Shape(name, Form.SCALAR, wire, size, kind=kind, read=read)


def _to_json(descriptor: Any, payload: bytes) -> bytes:
    """Protobuf's own JSON. Each field that the message's type lacks is listed under its number."""
    try:
        message = message_factory.GetMessageClass(descriptor).FromString(payload)
        fields = json_format.MessageToDict(
            message, preserving_proto_field_name=True, descriptor_pool=descriptor.file.pool
        )
        _add_unknown(message, fields)
        return orjson.dumps(fields)
    except (DecodeError, json_format.Error, TypeError) as error:  # the last for an Any of unknown type
        raise ValueError(error) from None


def _add_unknown(message: Any, fields: Any) -> None:
    if message.DESCRIPTOR.file.package == "google.protobuf":  # their JSON does not follow their fields
        size = message.ByteSize()
        message.DiscardUnknownFields()
        if message.ByteSize() < size:
            raise ValueError("a well-known type has unknown fields")
        return
    fields |= _by_number(UnknownFieldSet(message))
    for field, value in message.ListFields():
        if not field.message_type:
            continue
        written = fields[f"[{field.full_name}]" if field.is_extension else field.name]
        if field.message_type.GetOptions().map_entry:
            if field.message_type.fields_by_name["value"].message_type:
                for key in value:
                    _add_unknown(value[key], written[str(key).lower() if type(key) is bool else str(key)])
        elif hasattr(value, "DESCRIPTOR"):
            _add_unknown(value, written)
        else:
            for pair in zip(value, written, strict=True):
                _add_unknown(*pair)


def _by_number(unknown: Any) -> dict[str, list[Any]]:
    """Each occurrence is a number, bytes in base 64, or a group."""
    found: dict[str, list[Any]] = {}
    for each in unknown:
        value = each.data
        if not isinstance(value, int):
            value = base64.b64encode(value).decode() if isinstance(value, bytes) else _by_number(value)
        found.setdefault(str(each.field_number), []).append(value)
    return found
