"""JSON values to typed columns, a whole batch in one call to Arrow's parser, with each bad value set aside.

The values are parsed as one text, a line break after each, so rows must be shown to line up with values.
Only values that begin with { and end with } take part. JSON has no place for `}`, a line break and `{`
within one document, so none spans two values and each value has at least one. If there are as many rows as
values, each has exactly one.
"""

import codecs
import itertools
import re
from collections.abc import Iterator

import pyarrow as pa
from pyarrow import compute, json, types

_PARTS = 4  # into which a stretch is cut when it holds a bad value
_MAX_REASON_LENGTH = 300


class JsonParser:
    def __init__(self, schema: pa.Schema, *, reject_unknown_fields: bool) -> None:
        self._fields = list(schema)
        self._as_read = pa.schema([_relaxed(field, for_parser=True) for field in schema])
        self.schema = pa.schema([_relaxed(field) for field in schema])  # a bad value's row is all null
        self._options = json.ParseOptions(
            explicit_schema=self._as_read,
            unexpected_field_behavior="error" if reject_unknown_fields else "ignore",
        )

    def parse(self, values: pa.BinaryArray) -> tuple[pa.Table, pa.StringArray]:
        """A row for each value, and the reason for each that is bad."""
        texts, is_object = _trimmed(values)
        places = compute.indices_nonzero(is_object)
        objects = texts if len(places) == len(values) else texts.take(places)
        lines = compute.binary_join_element_wise(objects, b"", b"\n")
        tables, faults = [], {}
        for start, outcome in self._sift(lines, 0, len(lines)) if len(lines) else ():
            if isinstance(outcome, str):
                faults[places[start].as_py()] = outcome
            else:
                tables.append(outcome)
        table = pa.concat_tables(tables) if tables else self.schema.empty_table()
        if len(table) == len(values):
            return table, pa.nulls(len(values), pa.string())

        for place in compute.indices_nonzero(compute.invert(is_object)).to_pylist():
            faults[place] = _why_no_object(texts[place].as_py())
        reasons = pa.array(map(faults.get, range(len(values))), pa.string())
        is_good = reasons.is_null()
        rows = compute.subtract(compute.cumulative_sum(is_good.cast(pa.int32())), 1)
        return table.take(compute.if_else(is_good, rows, None)), reasons

    def _sift(self, lines: pa.BinaryArray, start: int, end: int) -> Iterator[tuple[int, pa.Table | str]]:
        """In order: the rows of each good stretch, and the reason of each bad line."""
        try:
            outcome = self._read(lines, start, end)
        except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:
            outcome = str(error)
        if not isinstance(outcome, str):
            yield start, outcome
        elif end - start == 1:
            yield start, outcome.removesuffix(" in row 0")[:_MAX_REASON_LENGTH]
        else:
            for first, last in itertools.pairwise(_cuts(start, end, outcome)):
                yield from self._sift(lines, first, last)

    def _read(self, lines: pa.BinaryArray, start: int, end: int) -> pa.Table:
        _, offsets, content = lines.buffers()
        positions = memoryview(offsets).cast("i")
        text = content[positions[start] : positions[end]]
        one_block = json.ReadOptions(use_threads=False, block_size=len(text) + 1)
        table = json.read_json(pa.BufferReader(text), one_block, self._options)
        if len(table) != end - start:
            raise pa.ArrowInvalid("The value is not exactly one JSON document")
        table.validate(full=True)
        [batch] = table.combine_chunks().to_batches()
        columns = [_fitted(batch[field.name], field, field.name, 0) for field in self._fields]
        return pa.Table.from_arrays(columns, schema=self.schema)


def _cuts(start: int, end: int, error: str) -> list[int]:
    """Where to cut a stretch that failed. A row that the error names is only a hint, and is tried alone."""
    if named := re.fullmatch(r"JSON parse error: Column\(.* in row (\d+)", error):
        suspect = min(start + int(named[1]), end - 1)
        return sorted({start, suspect, suspect + 1, (suspect + 1 + end) // 2, end})
    return sorted({start + (end - start) * n // _PARTS for n in range(_PARTS + 1)})


def _trimmed(values: pa.BinaryArray) -> tuple[pa.BinaryArray, pa.BooleanArray]:
    """Without a byte order mark or white space around them, and whether each then looks like an object."""

    def in_braces(texts: pa.BinaryArray) -> pa.BooleanArray:
        return compute.and_(compute.starts_with(texts, "{"), compute.ends_with(texts, "}")).fill_null(False)

    if (is_object := in_braces(values)).false_count == 0:
        return values, is_object
    unmarked = compute.binary_replace_slice(values, 0, len(codecs.BOM_UTF8), "")
    values = compute.if_else(compute.starts_with(values, codecs.BOM_UTF8), unmarked, values)
    values = compute.ascii_trim(values.view(pa.string()), " \t\r\n").view(pa.binary())
    return values, in_braces(values)


def _why_no_object(text: bytes | None) -> str:
    if text is None:
        return "The value is null"
    return "The value is not a JSON object" if text else "The value is blank"


def _relaxed(field: pa.Field, *, for_parser: bool = False) -> pa.Field:
    """Nullable throughout. The parser gets a wider type where it would be lax, or refuse what is usual."""
    kind = field.type
    if types.is_struct(kind):
        kind = pa.struct([_relaxed(child, for_parser=for_parser) for child in kind])
    elif types.is_list(kind):
        kind = pa.list_(_relaxed(kind.value_field, for_parser=for_parser))
    elif for_parser and (types.is_date(kind) or (types.is_timestamp(kind) and not kind.tz)):
        kind = pa.string()
    elif for_parser and types.is_float32(kind):
        kind = pa.float64()
    elif for_parser and types.is_decimal(kind):
        kind = pa.decimal256(76, 38)
    return pa.field(field.name, kind)


def _fitted(array: pa.Array, field: pa.Field, path: str, null_parents: int) -> pa.Array:
    """From the parser's type to the schema's. Raises if that would change a value."""
    kind = field.type
    if not field.nullable and array.null_count > null_parents:
        raise pa.ArrowInvalid(f"The field {path} is NOT NULL, and is null or missing")
    if types.is_struct(kind):
        children = [
            _fitted(child, each, f"{path}.{each.name}", array.null_count)
            for child, each in zip(array.flatten(), kind, strict=True)
        ]
        return pa.StructArray.from_arrays(children, fields=list(_relaxed(field).type), mask=array.is_null())
    if types.is_list(kind):
        elements = _fitted(array.values, kind.value_field, path, 0)
        return pa.ListArray.from_arrays(array.offsets, elements, _relaxed(field).type, mask=array.is_null())
    if array.type == kind:
        return array
    try:
        fitted = array.cast(kind)
    except pa.ArrowInvalid as error:
        raise pa.ArrowInvalid(f"The field {path} does not fit: {error}") from None
    if types.is_float32(kind) and compute.is_inf(fitted).true_count:
        raise pa.ArrowInvalid(f"The field {path} is too large for a FLOAT")
    return fitted
