"""An Avro schema as shapes."""

import uuid
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pyspark_kafkalite.ingest.decoding import FieldValues, Vector, masked
from pyspark_kafkalite.ingest.registry import scalars
from pyspark_kafkalite.ingest.registry.nodes import Wire
from pyspark_kafkalite.ingest.registry.shapes import Field, Form, Read, Refine, Shape
from pyspark_kafkalite.ingest.schemas import MAX_DIGITS
from pyspark_kafkalite.ingest.times import DAY_US, NANOSECONDS


def _booleans(part: FieldValues, numbers: Vector, is_valid: Vector) -> pa.Array:
    part.reject(numbers > 1, "is not true or false")
    return masked(numbers > 0, is_valid)


def _symbols(part: FieldValues, numbers: Vector, is_valid: Vector, *, symbols: pa.Array) -> pa.Array:
    fits = (numbers & 1 == 0) & (numbers < 2 * len(symbols))
    part.reject(is_valid & ~fits, "is not a symbol of its enum")
    return symbols.take(masked((numbers >> 1).view(np.int64), is_valid & fits))


def _uuids(part: FieldValues, values: pa.Array) -> pa.Array:
    return part.each(values, pa.string(), lambda value: str(uuid.UUID(bytes=value)))


def _long_decimals(part: FieldValues, values: pa.Array, *, precision: int, scale: int) -> pa.Array:
    return part.each(values, pa.string(), partial(scalars.decimal_text, scale=scale, max_digits=precision))


def _times(unit_ns: int, kind: pa.DataType) -> tuple[pa.DataType, Refine]:
    return kind, partial(scalars.times, unit_ns=unit_ns, kind=kind)


_SCALARS: dict[str, tuple[Wire, int, pa.DataType, Read]] = {
    "boolean": (Wire.BITS, 1, pa.bool_(), _booleans),
    "int": (Wire.VARINT, 0, pa.int32(), partial(scalars.zigzag, bits=32)),
    "long": (Wire.VARINT, 0, pa.int64(), partial(scalars.zigzag, bits=64)),
    "float": (Wire.BITS, 4, pa.float32(), partial(scalars.reinterpreted, dtype="f4", kind=pa.float32())),
    "double": (Wire.BITS, 8, pa.float64(), partial(scalars.reinterpreted, dtype="f8", kind=pa.float64())),
    "string": (Wire.STRING, 0, pa.string(), partial(scalars.spans, kind=pa.string())),
    "bytes": (Wire.BYTES, 0, pa.binary(), partial(scalars.spans, kind=pa.binary())),
}
# By logical type and the type under it. The specification says to ignore any other.
_LOGICAL: dict[tuple[object, str], tuple[pa.DataType, Refine]] = {
    ("date", "int"): _times(1000 * DAY_US, pa.date32()),
    ("time-millis", "int"): (pa.string(), partial(scalars.times_of_day, unit_ns=NANOSECONDS["ms"])),
    ("time-micros", "long"): (pa.string(), partial(scalars.times_of_day, unit_ns=NANOSECONDS["us"])),
    **{
        (f"{prefix}timestamp-{word}", "long"): _times(NANOSECONDS[unit], pa.timestamp("us", zone))
        for word, unit in (("millis", "ms"), ("micros", "us"), ("nanos", "ns"))
        for prefix, zone in (("", "UTC"), ("local-", None))
    },
}


def shape_of(schema: Any) -> Shape:
    """`schema` is what `SchemaCodec.schema` gives."""
    return _Shapes(schema).of(schema.parsed)


class _Shapes:
    def __init__(self, schema: Any) -> None:
        self._schema = schema
        self._records: dict[str, Shape] = {}

    def of(self, part: Any) -> Shape:
        shape = self._records.get(part.fullname) if part.type == "record" else None
        if shape is None:
            shape = self._record(part) if part.type == "record" else self._other(part)
            shape.to_json = partial(self._schema.to_json, part=part)
        return shape

    def _record(self, part: Any) -> Shape:
        aliases = frozenset(alias.rpartition(".")[2] for alias in part.props.get("aliases", ()))
        shape = self._records[part.fullname] = Shape(part.name, Form.STRUCT, aliases=aliases)
        for each in part.fields:
            aliases = frozenset(each.props.get("aliases", ()))
            shape.fields.append(Field(each.name, self.of(each.type), aliases, self._schema.default_of(each)))
        return shape

    def _other(self, part: Any) -> Shape:
        match part.type:
            case "null":
                shape = Shape("null", Form.UNION, Wire.UNION)
                shape.fields.append(Field("null", shape))
                return shape
            case "union":
                shapes = [self.of(each) for each in part.schemas]
                names = [each.name for each in shapes]
                branches = [
                    Field(shape.name, shape, shape.aliases)
                    if names.count(shape.name) == 1
                    else Field(getattr(each, "fullname", each.type).replace(".", "_"), shape)
                    for each, shape in zip(part.schemas, shapes, strict=True)
                ]
                return Shape("union", Form.UNION, Wire.UNION, size=1, fields=branches)
            case "array":
                return Shape("array", Form.LIST, Wire.ARRAY, fields=[Field("", self.of(part.items))])
            case "map":
                pair = [Field("key", _scalar("string")), Field("value", self.of(part.values))]
                entry = Shape("entry", Form.STRUCT, fields=pair)
                return Shape("map", Form.MAP, Wire.ARRAY, fields=[Field("", entry)])
            case "enum":
                read = partial(_symbols, symbols=pa.array(part.symbols, pa.string()))
                return Shape(part.name, Form.SCALAR, Wire.VARINT, kind=pa.string(), read=read)
            case "fixed":
                return self._logical(
                    part, replace(_scalar("bytes"), name=part.name, wire=Wire.FIXED, size=part.size)
                )
        return self._logical(part, _scalar(part.type))

    def _logical(self, part: Any, plain: Shape) -> Shape:
        logical = self._schema.logical_type(part)
        refine: Refine | None
        if decimal := self._schema.decimal_type(part):
            if decimal.precision <= MAX_DIGITS:
                kind = pa.decimal128(decimal.precision, decimal.scale)
                refine = partial(scalars.decimals, kind=kind)
            else:
                kind = pa.string()
                refine = partial(_long_decimals, precision=decimal.precision, scale=decimal.scale)
        elif logical == "uuid" and plain.size == 16:
            kind, refine = pa.string(), _uuids
        else:
            kind, refine = _LOGICAL.get((logical, part.type), (None, None))
        return replace(plain, kind=kind, read=None, plain=plain, refine=refine) if refine else plain


def _scalar(name: str) -> Shape:
    wire, size, kind, read = _SCALARS[name]
    return Shape(name, Form.SCALAR, wire, size, kind=kind, read=read)
