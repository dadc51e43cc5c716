"""Sorts the members of JSON objects into a schema's columns, and keeps those that it has no column for."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from pyspark_kafkalite.ingest.json import scalars
from pyspark_kafkalite.ingest.json.cells import Cells, JsonBatch, Vector, spread
from pyspark_kafkalite.ingest.json.scanner import MAX_DEPTH, Kind, Tokens, scan
from pyspark_kafkalite.ingest.schemas import is_variant, stored_type

_SLICE_BYTES = 1 << 20  # its tokens then stay in the processor's cache
_SLICE_ROWS = 16_384
_MAX_NAME_LENGTH = 200
_NO_OBJECT = {
    Kind.BLANK: "The value is blank",
    Kind.INVALID: "The value is not exactly one JSON document",
    Kind.TOO_DEEP: f"The value is nested more than {MAX_DEPTH} deep",
}
_WHY_NO_OBJECT = [_NO_OBJECT.get(kind, "The value is not a JSON object") for kind in Kind]


class Decoded(NamedTuple):
    """A row for each value. It is all null for a null value, and has only its reason for a rejected one."""

    columns: list[pa.Array]
    unknown_fields: pa.StringArray
    reasons: pa.StringArray
    unknown_counts: Counter[str]


class _Column(NamedTuple):
    values: pa.Array
    unknown: pa.StringArray | None = None  # for each value, as JSON, the parts of it that have no column


class JsonDecoder:
    def __init__(self, schema: pa.Schema, *, reject_unknown_fields: bool, epoch_unit: str | None) -> None:
        self._kind = pa.struct(schema)
        self._reject_unknown_fields = reject_unknown_fields
        self._epoch_unit = epoch_unit

    def decode(self, values: pa.BinaryArray) -> Iterator[Decoded]:
        """In slices, which bound the memory."""
        bounds, first = _bounds(values), 0
        while first < len(values):
            last = int(np.searchsorted(bounds, int(bounds[first]) + _SLICE_BYTES))
            last = min(last, first + _SLICE_ROWS, len(values))
            yield self._decode(values[first:last])
            first = last

    def _decode(self, values: pa.BinaryArray) -> Decoded:
        size, bounds = len(values), _bounds(values)
        batch = JsonBatch(values.buffers()[2][bounds[0] : bounds[-1]].to_pybytes(), size)
        # One more row, which is missing, stands in for each that is rejected.
        is_read = np.append(values.is_valid().to_numpy(zero_copy_only=False), False)
        if len(garbled := _not_utf8(values, batch.data)):
            batch.reject(garbled, ["The value is not UTF-8"])
            is_read[garbled] = False
        rows, bounds = np.flatnonzero(is_read), bounds - bounds[0]
        tokens = scan(batch.data, bounds[rows], bounds[rows + 1], Kind.OBJECT)
        kinds = tokens.kinds[1 : 1 + len(rows)]
        if (others := kinds != Kind.OBJECT.value).any():
            batch.reject(rows[others], _WHY_NO_OBJECT, kinds[others].astype(np.int32))

        cells = Cells(batch, "", tokens, is_read.cumsum() * is_read, np.arange(size + 1))
        columns, unknown = self._fields(cells, is_read, tokens, self._kind)
        columns.append(pa.nulls(size + 1, pa.string()) if unknown is None else unknown)
        if batch.verdicts.any():
            chosen = pa.array(np.where(batch.verdicts, size, np.arange(size)))
            columns = [column.take(chosen) for column in columns]
        *columns, unknown = (column[:size] for column in columns)
        reasons = pa.array(batch.reasons, pa.string()).take(batch.verdicts)
        return Decoded(columns, unknown, reasons, _unknown_counts(batch))

    def _column(self, cells: Cells, field: pa.Field, is_expected: Vector | bool = True) -> _Column:
        kind = field.type
        if not field.nullable:
            cells.reject(
                is_expected & (cells.kinds <= Kind.NULL.value), "is NOT NULL, and is null or missing"
            )
        if not types.is_nested(kind) or is_variant(kind):
            return _Column(scalars.convert(cells, kind, self._epoch_unit))
        container = Kind.ARRAY if types.is_list(kind) else Kind.OBJECT
        present = cells.expect(container, container, f"is not an {container.name.lower()}")
        tokens = scan(cells.batch.data, *cells.spans(present), container)
        if not types.is_struct(kind):
            return self._collection(cells, present, tokens, kind)
        columns, unknown = self._fields(cells, present, tokens, kind)
        fields = list(stored_type(kind))
        return _Column(pa.StructArray.from_arrays(columns, fields=fields, mask=pa.array(~present)), unknown)

    def _collection(self, cells: Cells, present: Vector, tokens: Tokens, kind: pa.DataType) -> _Column:
        """An array or a map."""
        places, owners = _members(tokens, present)
        members = Cells(cells.batch, cells.path, tokens, places, cells.rows[owners])
        offsets, mask = _offsets(owners, len(present)), pa.array(~present)
        if types.is_list(kind):
            elements, unknown = self._column(members, kind.value_field)
            values = pa.ListArray.from_arrays(offsets, elements, stored_type(kind), mask=mask)
            if unknown is None:
                return _Column(values)
            has_none = np.bincount(owners[_is_valid(unknown)], minlength=len(present)) == 0
            lists = pa.ListArray.from_arrays(offsets, unknown.fill_null("null"), mask=pa.array(has_none))
            return _Column(values, _joined("[", compute.binary_join(lists, ","), "]"))

        names = pa.array(tokens.names, pa.string()).take(tokens.name_ids[places])
        keys = members.each(names, pa.string(), scalars.unescape).fill_null("")
        key_ids = keys.dictionary_encode().indices.to_numpy()
        members.reject(_is_repeated(owners * len(keys) + key_ids), "has a key twice")
        items, unknown = self._column(members, kind.item_field)
        values = pa.MapArray.from_arrays(offsets, keys, items, stored_type(kind), mask=mask)
        if unknown is None:
            return _Column(values)
        parts = _joined(names, ":", unknown).drop_null()
        return _Column(values, _objects([(parts, owners[_is_valid(unknown)])], len(present)))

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
            its_cells = Cells(batch, prefix + field.name, tokens, its_places, cells.rows)
            values, unknown = self._column(its_cells, field, present)
            columns.append(values)
            if unknown is not None:
                parts = _joined(json.dumps(field.name, ensure_ascii=False), ":", unknown.drop_null())
                left.append((parts, np.flatnonzero(_is_valid(unknown))))
        return columns, _objects(left, len(present)) if left else None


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
    is_meant[is_meant] = ~_is_repeated(wanted[is_meant])
    slots[wanted[is_meant]] = places[strays[is_meant]]
    return slots[:limit].reshape(len(fields), size), repeats, strays[~is_meant]


def _members(tokens: Tokens, present: Vector) -> tuple[Vector, Vector]:
    """The token of each member of the cells that are present, and the cell that it belongs to."""
    cells = np.flatnonzero(present)
    return np.arange(1 + len(cells), len(tokens.kinds)), cells.take(tokens.parents[1 + len(cells) :])


def _objects(members: list[tuple[pa.StringArray, Vector]], size: int) -> pa.StringArray:
    """Joins `"name":value` texts into an object for each owner. It is null for one that has none."""
    owners = np.concatenate([each for _, each in members])
    order = np.argsort(owners, kind="stable")
    has_some = np.bincount(owners, minlength=size) > 0
    offsets = _offsets(owners, size)[np.append(has_some, True)]
    lists = pa.ListArray.from_arrays(offsets, pa.concat_arrays([each for each, _ in members]).take(order))
    return spread(_joined("{", compute.binary_join(lists, ","), "}"), has_some)


def _offsets(owners: Vector, size: int) -> Vector:
    return np.append(0, np.bincount(owners, minlength=size).cumsum()).astype(np.int32)


def _joined(*parts: pa.StringArray | str) -> pa.StringArray:
    return compute.binary_join_element_wise(*parts, "")


def _is_valid(array: pa.Array) -> Vector:
    is_valid: Vector = array.is_valid().to_numpy(zero_copy_only=False)
    return is_valid


def _is_repeated(numbers: Vector) -> Vector:
    _, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    return counts[places] > 1


def _bounds(values: pa.BinaryArray) -> Vector:
    return np.frombuffer(values.buffers()[1], np.int32, len(values) + 1, 4 * values.offset)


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


def _unknown_counts(batch: JsonBatch) -> Counter[str]:
    counts: Counter[str] = Counter()
    for paths, name_ids, rows in batch.unknown:
        for name_id, count in enumerate(np.bincount(name_ids[batch.verdicts[rows] == 0]).tolist()):
            if count:
                counts[paths[name_id]] += count
    return counts
