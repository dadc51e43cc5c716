"""Finds the placeholder that Debezium writes for a large (TOAST) column which an update did not change."""

import base64
import hashlib
import json
import re
import uuid
from contextlib import suppress
from functools import cache, reduce

import numpy as np
import pyarrow as pa
from pyarrow import compute, types
from pyspark.sql.types import VariantVal

from pyspark_kafkalite.ingest.layout import FileLayout
from pyspark_kafkalite.ingest.schemas import is_variant

_TEXT = "__debezium_unavailable_value"
_BYTES = _TEXT.encode()
# Of text, of bytea in each binary.handling.mode, and of an element of uuid[].
_STRINGS = [
    _TEXT,
    base64.b64encode(_BYTES).decode(),
    _BYTES.hex(),
    str(uuid.UUID(bytes=hashlib.md5(_BYTES, usedforsecurity=False).digest(), version=3)),
]
_ARRAYS = [*([each] for each in _STRINGS), list(_BYTES)]
_HSTORE = {_TEXT: _TEXT}
# A STRING or a VARIANT takes any JSON, so it may hold the form of any other type.
_AS_JSON = [json.dumps(each, separators=(",", ":")) for each in (*_ARRAYS, _HSTORE)]
_IN_JSON = [json.dumps(each) for each in (*_STRINGS, *_AS_JSON)] + _AS_JSON  # each form, as a JSON value
_SIGN = "|".join([*_STRINGS, ",".join(map(str, _BYTES))])  # a pattern that each of those holds
_MEMBER_NAME = re.compile(r'\s*[{,]\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_JSON = json.JSONDecoder(parse_int=str)


def is_placeholder(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """For each cell, and never null."""
    kind = column.type
    if types.is_string(kind):
        return compute.is_in(column, pa.array(_STRINGS + _AS_JSON))
    if types.is_binary(kind):
        return compute.is_in(column, pa.array([_BYTES]))
    if types.is_struct(kind) and is_variant(kind):
        return compute.is_in(compute.struct_field(column, "value"), _variants())
    found = np.zeros(len(column), np.bool_)
    if types.is_map(kind) and types.is_string(kind.key_type):
        return compute.is_valid(compute.map_lookup(column, _TEXT, "first"))
    if types.is_list(kind):
        sizes = compute.list_value_length(column).fill_null(0).to_numpy()
        if len(rows := np.flatnonzero(sizes == 1)):
            found[rows] = is_placeholder(compute.list_flatten(column.take(rows))).to_numpy()
        if len(rows := np.flatnonzero(sizes == len(_BYTES))):  # of numbers, it has one for each byte
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # its elements are no numbers
                numbers = _numbers(compute.list_flatten(column.take(rows))).reshape(len(rows), -1)
                found[rows] = (numbers == list(_BYTES)).all(axis=1)
    return pa.chunked_array([found])


def holds_placeholder(unknown_fields: pa.ChunkedArray) -> pa.ChunkedArray:
    """For each cell, whether it may."""
    return compute.match_substring_regex(unknown_fields, _SIGN).fill_null(False)


def carried_over(unknown_fields: str, earlier: str | None) -> str:
    """With each member that is a placeholder replaced by that of `earlier`, or else left out."""
    members, before = {}, _members(earlier or "")
    for name, text in _members(unknown_fields).items():
        if text not in _IN_JSON:
            members[name] = carried_over(text, before.get(name)) if text.startswith("{") else text
        elif name in before:
            members[name] = before[name]
    return "{" + ",".join(f"{name}:{text}" for name, text in members.items()) + "}"


def marked(rows: pa.Table, values: pa.ChunkedArray, layout: FileLayout) -> pa.Table:
    """Gives each row that has a placeholder its record's value, in rejected_value but with no reason.

    By that mark the driver finds the row, and it needs the value if it has to reject the row after all.
    """
    in_unknown = holds_placeholder(rows[layout.name_of("unknown_fields")])
    is_partial = reduce(compute.or_, (is_placeholder(rows[name]) for name in layout.fields.names), in_unknown)
    place = rows.schema.get_field_index(layout.name_of("rejected_value"))
    return rows.set_column(place, rows.field(place), compute.if_else(is_partial, values, rows[place]))


def _members(text: str) -> dict[str, str]:
    """The names and values of a JSON object, as written."""
    found, end = {}, 0
    while name := _MEMBER_NAME.match(text, end):
        end = _JSON.raw_decode(text, name.end())[1]
        found[name[1]] = text[name.end() : end]
    return found


def _numbers(elements: pa.ChunkedArray) -> np.ndarray:
    if types.is_date(elements.type):
        elements = elements.cast(pa.int32())
    return np.asarray(elements.cast(pa.float64(), safe=False))


@cache
def _variants() -> pa.BinaryArray:
    return pa.array([VariantVal.parseJson(text).value for text in _IN_JSON])
