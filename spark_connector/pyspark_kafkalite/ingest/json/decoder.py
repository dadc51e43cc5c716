"""Sorts the members of JSON objects into a schema's columns, and keeps those that it has no column for."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyarrow import types

from pyspark_kafkalite.ingest.decoding import (
    Batch,
    Decoded,
    Vector,
    is_repeated,
    reason,
    reject_repeated_keys,
    slices,
    validity,
)
from pyspark_kafkalite.ingest.json import scalars
from pyspark_kafkalite.ingest.json.cells import Cells
from pyspark_kafkalite.ingest.json.scanner import MAX_DEPTH, Kind, Tokens, scan
from pyspark_kafkalite.ingest.schemas import is_variant, stored_type
from pyspark_kafkalite.ingest.unknown_fields import Sorted, in_arrays, in_objects, joined, members, offsets_of

_MAX_NAME_LENGTH = 200
_NO_OBJECT = {
    Kind.BLANK: "is blank",
    Kind.INVALID: "is not exactly one JSON document",
    Kind.TOO_DEEP: f"is nested more than {MAX_DEPTH} deep",
}
_WHY_NO_OBJECT = [_NO_OBJECT.get(kind, "is not a JSON object") for kind in Kind]


class JsonDecoder:
    def __init__(self, schema: pa.Schema, *, reject_unknown_fields: bool, epoch_unit: str | None) -> None:
        self._kind = pa.struct(schema)
        self._reject_unknown_fields = reject_unknown_fields
        self._epoch_unit = epoch_unit

    def decode(self, values: pa.BinaryArray, keys: pa.BinaryArray | None = None) -> Iterator[Decoded]:
        return (self.decode_slice(values[each]) for each in slices(values))

    def decode_slice(self, values: pa.BinaryArray, into: str = "") -> Decoded:
        """With `into`, a value is not an object of the schema's fields, but is itself that one field."""
        size, batch = len(values), Batch(values)
        # One more row, which is missing, stands in for each that is rejected.
        is_read = np.append(validity(values), False)
        if len(garbled := _not_utf8(values, batch.data)):
            batch.reject(garbled, [reason(into, "is not UTF-8")])
            is_read[garbled] = False
        rows = np.flatnonzero(is_read)
        container = Kind.MISSING if into else Kind.OBJECT
        tokens = scan(batch.data, batch.bounds[rows], batch.bounds[rows + 1], container)
        kinds = tokens.kinds[1 : 1 + len(rows)]
        if (others := kinds >= Kind.BLANK.value if into else kinds != Kind.OBJECT.value).any():
            reasons = [reason(into, complaint) for complaint in _WHY_NO_OBJECT]
            batch.reject(rows[others], reasons, kinds[others].astype(np.int32))

        cells = Cells(batch, into, np.arange(size + 1), tokens, is_read.cumsum() * is_read)
        if into:
            whole, unknown = self._column(cells, self._kind.field(into))
            columns = [whole if each.name == into else pa.nulls(size + 1, each.type) for each in self._kind]
        else:
            columns, unknown = self._fields(cells, is_read, tokens, self._kind)
        columns.append(pa.nulls(size + 1, pa.string()) if unknown is None else unknown)
        if batch.verdicts.any():
            chosen = pa.array(np.where(batch.verdicts, size, np.arange(size)))
            columns = [column.take(chosen) for column in columns]
        *columns, unknown = (column[:size] for column in columns)
        return Decoded(columns, unknown, batch.reason_of_each(), batch.unknown_counts())

    def _column(self, cells: Cells, field: pa.Field, is_expected: Vector | bool = True) -> Sorted:
        kind = field.type
        if not field.nullable:
            cells.reject(
                is_expected & (cells.kinds <= Kind.NULL.value), "is NOT NULL, and is null or missing"
            )
        if not types.is_nested(kind) or is_variant(kind):
            return Sorted(self._scalars(cells, kind))
        container = Kind.ARRAY if types.is_list(kind) else Kind.OBJECT
        present = cells.expect(container, container, f"is not an {container.name.lower()}")
        tokens = scan(cells.batch.data, *cells.spans(present), container)
        if not types.is_struct(kind):
            return self._collection(cells, present, tokens, kind)
        columns, unknown = self._fields(cells, present, tokens, kind)
        fields = list(stored_type(kind))
        return Sorted(pa.StructArray.from_arrays(columns, fields=fields, mask=pa.array(~present)), unknown)

    def _scalars(self, cells: Cells, kind: pa.DataType) -> pa.Array:
        return scalars.convert(cells, kind, self._epoch_unit)

    def _collection(self, cells: Cells, present: Vector, tokens: Tokens, kind: pa.DataType) -> Sorted:
        """An array or a map."""
        places, owners = _members(tokens, present)
        inner = Cells(cells.batch, cells.path, cells.rows[owners], tokens, places)
        offsets, mask = offsets_of(owners, len(present)), pa.array(~present)
        if types.is_list(kind):
            elements, unknown = self._column(inner, kind.value_field)
            values = pa.ListArray.from_arrays(offsets, elements, stored_type(kind), mask=mask)
            return Sorted(values, None if unknown is None else in_arrays(unknown, owners, len(present)))

        names = pa.array(tokens.names, pa.string()).take(tokens.name_ids[places])
        keys = inner.each(names, pa.string(), scalars.unescape).fill_null("")
        reject_repeated_keys(inner, keys, owners)
        items, unknown = self._column(inner, kind.item_field)
        values = pa.MapArray.from_arrays(offsets, keys, items, stored_type(kind), mask=mask)
        if unknown is None:
            return Sorted(values)
        parts = joined(names, ":", unknown).drop_null()
        return Sorted(values, in_objects([(parts, owners[validity(unknown)])], len(present)))

    def _fields(
        self, cells: Cells, present: Vector, tokens: Tokens, kind: pa.StructType
    ) -> tuple[list[pa.Array], pa.StringArray | None]:
        """A column for each field, and for each object what is left of it. `tokens` are the objects'."""
        batch, prefix = cells.batch, f"{cells.path}." if cells.path else ""
        places, owners = _members(tokens, present)
        names = [json.loads(name) for name in tokens.names]
        name_ids = tokens.name_ids[len(tokens.kinds) - len(places) :]
        slots, repeats, strays = _match(
            [field.name for field in kind], names, name_ids, places, owners, present
        )

        def reject(chosen: Vector, complaint: str) -> None:
            reasons = [f"The field {prefix}{_shown(name)} {complaint}" for name in names]
            batch.reject(cells.rows[owners[chosen]], reasons, name_ids[chosen])

        if len(repeats):
            reject(repeats, "is there twice")
        columns, left = [], []
        if len(strays) and self._reject_unknown_fields:
            reject(strays, "is not in the schema")
        elif len(strays):
            written = batch.texts(tokens.name_starts[places[strays]], tokens.ends[places[strays]])
            left.append((written, owners[strays]))
            paths = [prefix + _shown(name) for name in names]
            batch.unknown.append((paths, name_ids[strays], cells.rows[owners[strays]]))
        for field, its_places in zip(kind, slots, strict=True):
            its_cells = Cells(batch, prefix + field.name, cells.rows, tokens, its_places)
            values, unknown = self._column(its_cells, field, present)
            columns.append(values)
            if unknown is not None:
                left.append(members(field.name, unknown))
        return columns, in_objects(left, len(present)) if left else None


def _match(
    fields: list[str], names: list[str], name_ids: Vector, places: Vector, owners: Vector, present: Vector
) -> tuple[Vector, Vector, Vector]:
    """For each field the token of each object, then the members that are repeats, and those left over."""
    size = len(present)

    def slots_by(known: list[str], given: list[str], members: Vector | slice) -> Vector:
        """A row past the last field's takes the members that have none."""
        numbers = {name: number for number, name in enumerate(known)}
        rows = np.array([numbers.get(name, len(known)) * size for name in given], np.intp)
        found: Vector = rows.take(name_ids[members]) + owners[members]
        return found

    slots, limit = np.zeros((len(fields) + 1) * size, np.intp), len(fields) * size
    wanted = slots_by(fields, names, slice(None))
    slots[wanted] = places
    strays = np.flatnonzero(wanted >= limit)
    repeats = strays[:0]
    if np.count_nonzero(slots[:limit]) + len(strays) < len(places):
        repeats = np.flatnonzero((wanted < limit) & (slots[wanted] != places))

    # A name in another case counts if its object has no other spelling of that field.
    wanted = slots_by([name.lower() for name in fields], [name.lower() for name in names], strays)
    is_meant = (wanted < limit) & (slots[wanted] == 0)
    is_meant[is_meant] = ~is_repeated(wanted[is_meant])
    slots[wanted[is_meant]] = places[strays[is_meant]]
    return slots[:limit].reshape(len(fields), size), repeats, strays[~is_meant]


def _members(tokens: Tokens, present: Vector) -> tuple[Vector, Vector]:
    """The token of each member of the cells that are present, and the cell that it belongs to."""
    cells = np.flatnonzero(present)
    return np.arange(1 + len(cells), len(tokens.kinds)), cells.take(tokens.parents[1 + len(cells) :])


def _not_utf8(values: pa.BinaryArray, data: bytes) -> Vector:
    rows = []
    try:
        if not data.isascii():
            values.cast(pa.string())
    except pa.ArrowInvalid:
        for row, value in enumerate(values.fill_null(b"").to_pylist()):
            try:
                value.decode()
            except UnicodeDecodeError:
                rows.append(row)
    return np.array(rows, np.intp)


def _shown(name: str) -> str:
    return name[:_MAX_NAME_LENGTH].encode(errors="backslashreplace").decode()
