"""Proposes a schema under which some JSON values land whole, and none that is an object is rejected."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pyspark.sql import types
from pyspark.sql.pandas import types as conversions

from kafkalite import ConfigError
from pyspark_kafkalite.ingest import schemas
from pyspark_kafkalite.ingest.json.decoder import JsonDecoder

MAX_FIELDS = 500  # of one object. The rarest of any more stay unknown fields
_MAX_DEPTH = 24  # deeper values are JSON text
_DOUBLE_DIGITS = 17  # the most that a program writes for a double
_FEW_NAMES = 20
_ID_LIKE = re.compile(r"-?\d.*|[0-9a-fA-F-]{16,}", re.DOTALL)
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d[:.,\d]*([Zz]|[+-][\d:]+)?", re.ASCII)


def infer(
    values: pa.ChunkedArray, last: dict[str, Any] | None = None, taken: Collection[str] = ()
) -> dict[str, Any]:
    """In Spark's JSON form. It only adds fields to `last`, and none with a name that is `taken`."""
    objects = [each for each in _documents(values) if isinstance(each, dict)]
    schema = _struct(objects, 0)
    if last:
        landed = types.StructType.fromJson(last)
        others = {name.lower() for name in taken} - {name.lower() for name in landed.names}
        schema = _grown(landed, types.StructType([f for f in schema if f.name.lower() not in others]))
    if not schema.names:
        if any(value and value[0] == 0 for value in values[:100].to_pylist()):
            raise ConfigError("The values begin with a zero byte, as a schema registry's do: give its URL")
        raise ConfigError(
            f"No schema can be inferred from {len(values):,} records: none is a JSON object with a field "
            "that is not null"
        )
    return dict(schema.jsonValue())


def _documents(values: pa.ChunkedArray) -> Iterator[Any]:
    for value in values.drop_null().to_pylist():
        with suppress(ValueError, ArithmeticError, RecursionError):
            yield json.loads(value.decode("utf-8-sig"), parse_float=Decimal, parse_int=_integer)


def _integer(text: str) -> int | Decimal:
    """Python refuses an int of thousands of digits."""
    return int(text) if len(text) <= 2 * schemas.MAX_DIGITS else Decimal(text)


def _type_of(values: list[Any], depth: int) -> Any:
    """None while the values say nothing of it, so that a later run is free to choose."""
    values = [each for each in values if each is not None]
    kinds = set(map(type, values))
    if not kinds:
        return None
    if kinds == {dict} and depth < _MAX_DEPTH:
        if _is_map(values):
            inner = _type_of([each for value in values for each in value.values()], depth + 1)
            return None if inner is None else types.MapType(types.StringType(), inner)
        return struct if (struct := _struct(values, depth + 1)).names else None
    if kinds == {list} and depth < _MAX_DEPTH:
        inner = _type_of([each for value in values for each in value], depth + 1)
        return None if inner is None else types.ArrayType(inner)
    if kinds == {bool}:
        return types.BooleanType()
    if kinds <= {int, Decimal, float}:  # a float is NaN or an infinity
        return _number_type(set(values))
    return _text_type(set(values)) if kinds == {str} else types.StringType()


def _struct(objects: list[dict[str, Any]], depth: int) -> types.StructType:
    """Names that differ only by case are one field, in its commonest spelling."""
    spellings: dict[str, Counter[str]] = {}
    members: dict[str, list[Any]] = {}
    for each in objects:
        for name, value in each.items():
            if (lower := name.lower()) not in members:
                spellings[lower], members[lower] = Counter(), []
            spellings[lower][name] += 1
            members[lower].append(value)
    commonest = set(sorted(members, key=lambda name: -len(members[name]))[:MAX_FIELDS])
    struct = types.StructType()
    for name, values in members.items():
        if (
            name in commonest
            and name
            and name.isprintable()
            and (kind := _type_of(values, depth)) is not None
        ):
            struct.add(spellings[name].most_common(1)[0][0], kind)
    return struct


def _is_map(objects: list[dict[str, Any]]) -> bool:
    """Whether the names are data: they look like ids or dates, or are many and seldom come again."""
    counts = Counter(name for each in objects for name in each)
    if counts and all(map(_ID_LIKE.fullmatch, counts)):
        return True
    return len(counts) > MAX_FIELDS or (
        len(counts) > _FEW_NAMES and 10 * max(counts.values()) <= len(objects)
    )


def _number_type(numbers: set[Any]) -> Any:
    """Of those that hold every number, the plainest. Failing all, its text."""
    if all(type(each) is int and -(1 << 63) <= each < 1 << 63 for each in numbers):
        return types.LongType()
    exact = [Decimal(each) for each in numbers if type(each) is not float]
    integers = [each for each in numbers if type(each) is int]
    if all(abs(each) <= 1 << 53 for each in integers) and all(map(_is_double, exact)):
        return types.DoubleType()
    scale = max(0, *(-int(each.as_tuple().exponent) for each in exact))
    if (
        len(exact) == len(numbers)
        and max(0, *(each.adjusted() + 1 for each in exact)) + scale <= schemas.MAX_DIGITS
    ):
        return types.DecimalType(schemas.MAX_DIGITS, scale)
    return types.StringType()


def _is_double(number: Decimal) -> bool:
    nearest = float(number)
    return number in (Decimal(repr(nearest)), Decimal(f"{nearest:.{_DOUBLE_DIGITS}g}"))


def _text_type(texts: set[str]) -> Any:
    """Digits in a string stay a string: they may be a postcode."""
    kind: Any = types.StringType()
    if all(map(_DATE.fullmatch, texts)):
        kind = types.DateType()
    elif all(times := [_TIME.fullmatch(each) for each in texts]):
        zoned = {bool(each and each[1]) for each in times}
        kind = kind if len(zoned) > 1 else types.TimestampType() if zoned.pop() else types.TimestampNTZType()
    return kind if isinstance(kind, types.StringType) or _all_fit(texts, kind) else types.StringType()


def _all_fit(texts: set[str], kind: Any) -> bool:
    """Such as 0000-00-00, which does not."""
    schema = pa.schema({"text": conversions.to_arrow_type(kind, timezone="UTC")})
    decoder = JsonDecoder(schema, reject_unknown_fields=False, epoch_unit=None)
    reasons = decoder.decode_slice(pa.array(map(json.dumps, texts), pa.binary()), into="text").reasons
    return bool(reasons.null_count == len(texts))


def _grown(old: Any, new: Any) -> Any:
    """With the fields that only `new` has, and its decimals where they are wider."""
    if isinstance(old, types.StructType) and isinstance(new, types.StructType):
        added = {each.name.lower(): each for each in new}
        fields = []
        for each in old:
            other = added.pop(each.name.lower(), each)
            fields.append(
                types.StructField(
                    each.name, _grown(each.dataType, other.dataType), each.nullable, each.metadata
                )
            )
        return types.StructType([*fields, *added.values()])
    if isinstance(old, types.ArrayType) and isinstance(new, types.ArrayType):
        return types.ArrayType(_grown(old.elementType, new.elementType), old.containsNull)
    if isinstance(old, types.MapType) and isinstance(new, types.MapType):
        return types.MapType(old.keyType, _grown(old.valueType, new.valueType), old.valueContainsNull)
    before, after = (conversions.to_arrow_type(each, timezone="UTC") for each in (old, new))
    return new if isinstance(new, types.DecimalType) and schemas.is_wider(before, after) else old
