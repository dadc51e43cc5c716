"""Avro values to and from plain JSON: a union is its bare value, and a logical type is readable text."""

import contextlib
import io
import json
import math
import struct
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any

import avro.errors
import avro.io
import orjson

LOGICAL_TYPE = "kafkalite.logicalType"  # under this name the library leaves logical types to this module

_EPOCH = datetime(1970, 1, 1)
_DAY_US = 86_400_000_000
_MAX_PRECISION = 1000  # a decimal with more digits stays bytes
# By logical type and the type under it: the microseconds in one unit.
_TIME_UNITS_US = {
    ("date", "int"): _DAY_US,
    ("time-millis", "int"): 1000,
    ("time-micros", "long"): 1,
    ("timestamp-millis", "long"): 1000,
    ("timestamp-micros", "long"): 1,
    ("local-timestamp-millis", "long"): 1000,
    ("local-timestamp-micros", "long"): 1,
}
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


@dataclass(frozen=True, slots=True)
class DecimalType:
    precision: int
    scale: int

    def __str__(self) -> str:
        return f"decimal({self.precision}, {self.scale})"


def decimal_of(schema: Any) -> DecimalType | None:
    """The specification says to ignore a logical type that is not valid."""
    if schema.type in ("bytes", "fixed") and schema.props.get(LOGICAL_TYPE) == "decimal":
        precision, scale = schema.props.get("precision"), schema.props.get("scale", 0)
        if type(precision) is type(scale) is int and 0 <= scale <= precision <= _MAX_PRECISION and precision:
            return DecimalType(precision, scale)
    return None


def decode(schema: Any, payload: bytes) -> bytes:
    stream = io.BytesIO(payload)
    try:
        value = _Reader(schema).read(avro.io.BinaryDecoder(stream))
        if stream.tell() < len(payload):
            raise ValueError(f"{len(payload) - stream.tell()} bytes are left over")
        return orjson.dumps(value, option=orjson.OPT_UTC_Z)
    except (avro.errors.AvroException, orjson.JSONEncodeError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None


def encode(schema: Any, text: bytes) -> bytes:
    return write(schema, from_json(schema, json.loads(text, parse_float=Decimal), "$"))


def write(schema: Any, value: Any) -> bytes:
    """`value` is what `from_json` gives."""
    stream = io.BytesIO()
    _Writer().write_data(schema, value, avro.io.BinaryEncoder(stream))
    return stream.getvalue()


class _Reader(avro.io.DatumReader):
    def read_data(self, writers_schema: Any, readers_schema: Any, decoder: Any) -> Any:
        if writers_schema.type == "union":  # the library would look for a branch that resembles this one
            if not 0 <= (index := decoder.read_long()) < len(writers_schema.schemas):
                raise ValueError(f"a union has no branch {index}")
            writers_schema = writers_schema.schemas[index]
        value = super().read_data(writers_schema, writers_schema, decoder)
        if isinstance(value, bytes):
            if decimal := decimal_of(writers_schema):
                return format(Decimal(f"{int.from_bytes(value, signed=True)}e-{decimal.scale}"), "f")
            return value.decode("latin-1")
        if isinstance(value, float) and not math.isfinite(value):
            return json.dumps(value)
        if type(value) is int and (unit_us := _time_unit_us(writers_schema)):
            with contextlib.suppress(OverflowError):  # beyond the calendar, it stays a number
                return _time_of(writers_schema.props[LOGICAL_TYPE], value * unit_us)
        return value


class _Writer(avro.io.DatumWriter):
    def write_union(self, writers_schema: Any, datum: Any, encoder: Any) -> None:
        index, value = datum
        encoder.write_long(index)
        self.write_data(writers_schema.schemas[index], value, encoder)


def from_json(schema: Any, value: Any, path: str, *, is_default: bool = False) -> Any:
    """What `_Writer` takes. A default in a schema is written without regard to its logical type."""
    kind = schema.type
    if kind == "union":
        return _branch(schema, value, path, is_default)
    if kind == "record" and isinstance(value, dict):
        return _record(schema, value, path, is_default)
    if kind == "array" and isinstance(value, list):
        return [
            from_json(schema.items, v, f"{path}[{i}]", is_default=is_default) for i, v in enumerate(value)
        ]
    if kind == "map" and isinstance(value, dict):
        return {
            k: from_json(schema.values, v, f"{path}.{k}", is_default=is_default) for k, v in value.items()
        }
    with contextlib.suppress(ValueError, OverflowError, InvalidOperation):
        return _scalar(schema, value if is_default else _underlying(schema, value))
    wanted = decimal_of(schema) or schema.props.get(LOGICAL_TYPE) or getattr(schema, "fullname", kind)
    raise ValueError(f"{path}: {json.dumps(value, default=float)} is not a valid {wanted}")


def _record(schema: Any, value: dict[str, Any], path: str, is_default: bool) -> dict[str, Any]:
    record = {}
    for field in schema.fields:
        where = f"{path}.{field.name}"
        if field.name in value:
            record[field.name] = from_json(field.type, value[field.name], where, is_default=is_default)
        elif field.has_default:
            record[field.name] = from_json(field.type, field.default, where, is_default=True)
        else:
            raise ValueError(f"{where} is missing, and has no default")
    if not is_default and (unknown := value.keys() - record.keys()):
        raise ValueError(f"{path}.{min(unknown)} is not a field of {schema.fullname}")
    return record


def _branch(union: Any, value: Any, path: str, is_default: bool) -> tuple[int, Any]:
    """The first branch that takes the value, unless it names one as Avro's own JSON does: {"int": 1}."""
    branches = list(enumerate(union.schemas))
    # So that a number keeps its digits if any branch can hold them.
    attempts = [(i, each, value) for i, each in sorted(branches, key=lambda pair: pair[1].type == "float")]
    if isinstance(value, dict) and len(value) == 1 and not is_default:
        [(name, inner)] = value.items()
        attempts[:0] = [
            (i, each, inner) for i, each in branches if getattr(each, "fullname", each.type) == name
        ]
    reasons = []
    for index, branch, given in attempts:
        try:
            return index, from_json(branch, given, path, is_default=is_default)
        except ValueError as error:
            if branch.type != "null" or len(branches) == 1:
                reasons.append(str(error))
    raise ValueError("; ".join(reasons[:3]) or f"{path}: an empty union has no value")


def _scalar(schema: Any, value: Any) -> Any:
    kind = schema.type
    if kind in ("bytes", "fixed") and isinstance(value, str):
        value = value.encode("latin-1")
    elif kind in ("float", "double") and (type(value) in (int, float, Decimal) or value in _NOT_FINITE):
        value = float(value)
        struct.pack("<f" if kind == "float" else "<d", value)  # raises if it is out of range
    elif kind != "boolean" and isinstance(value, bool):
        raise ValueError
    if schema.validate(value) is None:
        raise ValueError
    return value


def _underlying(schema: Any, value: Any) -> Any:
    """From a logical type's readable form. Nothing is rounded."""
    if decimal := decimal_of(schema):
        if type(value) not in (str, int, Decimal) or not (number := Decimal(value)).is_finite():
            raise ValueError
        if number and not -decimal.scale <= number.adjusted() < decimal.precision - decimal.scale:
            raise ValueError
        numerator, denominator = number.as_integer_ratio()
        unscaled = _exactly(numerator * 10**decimal.scale, denominator)
        size = schema.size if schema.type == "fixed" else unscaled.bit_length() // 8 + 1
        return unscaled.to_bytes(size, signed=True)
    if isinstance(value, str) and (unit_us := _time_unit_us(schema)):
        return _exactly(_microseconds_of(schema.props[LOGICAL_TYPE], value), unit_us)
    return value


def _exactly(amount: int, unit: int) -> int:
    if amount % unit:
        raise ValueError
    return amount // unit


def _time_unit_us(schema: Any) -> int | None:
    return _TIME_UNITS_US.get((str(schema.props.get(LOGICAL_TYPE)), schema.type))


def _time_of(logical: str, microseconds: int) -> date | time:
    moment = _EPOCH + timedelta(microseconds=microseconds)
    if logical == "date":
        return moment.date()
    if logical.startswith("time-"):
        if not 0 <= microseconds < _DAY_US:
            raise OverflowError
        return moment.time()
    return moment if logical.startswith("local-") else moment.replace(tzinfo=UTC)


def _microseconds_of(logical: str, text: str) -> int:
    moment = datetime.fromisoformat(f"1970-01-01T{text}" if logical.startswith("time-") else text)
    if moment.tzinfo:
        if not logical.startswith("timestamp-"):
            raise ValueError
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return (moment - _EPOCH) // timedelta(microseconds=1)
