"""Arrow columns as JSON text, a whole column at a time and with no value rounded."""

import base64
import uuid
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import orjson
import pyarrow as pa
from pyarrow import compute, types

from kafkalite.api.errors import InvalidRecordError

_TEXT = pa.large_string()
_DECIMALS_OF = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def json_lines(names: Sequence[str], texts: Sequence[pa.Array]) -> bytes:
    """An object and a line for each row. `texts` are the columns as JSON."""
    lines = _joined(_objects(names, texts), "\n")
    whole = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    return bytes(compute.binary_join(whole, pa.scalar("", _TEXT))[0].as_buffer())


def json_text(column: pa.Array, in_nanos: pa.Array | None = None) -> pa.Array:
    """A null stays a null.

    No Arrow type holds both the range and the digits of INT96. So `column` has such timestamps in
    microseconds, and `in_nanos` is the same column with them in nanoseconds, which may have wrapped round.
    """
    kind = column.type
    in_nanos = column if in_nanos is None else in_nanos
    if types.is_dictionary(kind):
        return json_text(column.dictionary, in_nanos.dictionary).take(column.indices)
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            return _each(column.storage, lambda value: f'"{uuid.UUID(bytes=value)}"')
        return json_text(column.storage, getattr(in_nanos, "storage", in_nanos))
    if types.is_nested(kind):
        return compute.if_else(column.is_valid(), _nested(column, in_nanos), None)
    if types.is_floating(kind):  # JSON has no such numbers, and these are Spark's words for them
        column = column.cast(pa.float32()) if types.is_float16(kind) else column
        text = compute.replace_substring_regex(column.cast(_TEXT), "^(-?)inf$", r'"\1Infinity"')
        return compute.replace_substring_regex(text, "^-?nan$", '"NaN"')
    if types.is_integer(kind) or types.is_decimal(kind) or types.is_boolean(kind) or types.is_null(kind):
        return column.cast(_TEXT)
    if types.is_timestamp(kind):
        text = compute.replace_substring(column.cast(pa.timestamp(kind.unit)).cast(_TEXT), " ", "T")
        if in_nanos.type != kind:
            text = _joined(text, _last_decimals(column, in_nanos))
        return _joined('"', text, 'Z"' if kind.tz else '"')
    if types.is_duration(kind):
        decimals = _DECIMALS_OF[kind.unit]
        return _each(column.cast(pa.int64()), lambda count: f'"PT{Decimal(count).scaleb(-decimals):f}S"')
    if "binary" in str(kind):
        return _each(column, lambda value: f'"{base64.b64encode(value).decode()}"')
    text = column.cast(_TEXT)
    text.validate(full=True)  # Parquet's reader does not check that it is UTF-8
    if compute.any(compute.match_substring_regex(text, r'[\x00-\x1f"\\]')).as_py():
        return _each(text, orjson.dumps)
    return _joined('"', text, '"')


def _last_decimals(micros: pa.Array, nanos: pa.Array) -> pa.Array:
    """The three digits after the microseconds, unless they are zeros. The product wraps as `nanos` did."""
    rest = compute.subtract(nanos.cast(pa.int64()), compute.multiply(micros.cast(pa.int64()), 1000))
    return compute.replace_substring(compute.utf8_lpad(rest.cast(_TEXT), 3, "0"), "000", "")


def _nested(column: pa.Array, in_nanos: pa.Array) -> pa.Array:
    kind = column.type
    if types.is_struct(kind):
        return _objects(
            [field.name for field in kind], list(map(json_text, column.flatten(), in_nanos.flatten()))
        )
    if types.is_map(kind):
        keys = json_text(column.keys, in_nanos.keys)
        keys = compute.if_else(compute.starts_with(keys, '"'), keys, json_text(keys))
        items, brackets = _joined(keys, ":", json_text(column.items, in_nanos.items).fill_null("null")), "{}"
    else:
        column, in_nanos = (each.cast(pa.large_list(each.type.value_type)) for each in (column, in_nanos))
        items, brackets = json_text(column.values, in_nanos.values).fill_null("null"), "[]"
    lists = pa.LargeListArray.from_arrays(column.offsets.cast(pa.int64()), items)
    return _joined(brackets[0], compute.binary_join(lists, pa.scalar(",", _TEXT)), brackets[1])


def _objects(names: Sequence[str], texts: Sequence[pa.Array]) -> pa.Array:
    parts: list[str | pa.Array] = []
    for number, (name, text) in enumerate(zip(names, texts, strict=True)):
        if name in names[:number]:
            raise InvalidRecordError(f"it has more than one column named {name!r}")
        parts += [("," if parts else "{") + orjson.dumps(name).decode() + ":", text.fill_null("null")]
    return _joined(*parts, "}")


def _joined(*parts: str | pa.Array) -> pa.Array:
    arguments = [pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in (*parts, "")]
    return compute.binary_join_element_wise(*arguments)


def _each(column: pa.Array, as_text: Callable[[Any], str | bytes]) -> pa.Array:
    return pa.array([None if value is None else as_text(value) for value in column.to_pylist()], _TEXT)
