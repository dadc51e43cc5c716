"""Reads records as changes to the rows of a table, for an upsert: plain values, or Debezium's events.

A change that cannot be applied is rejected, and so is kept as a row of its own. What is left says what to do:
a row with a key replaces that key's, a tombstone with a key deletes it, and one with none truncates.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import compute

from pyspark_kafkalite.ingest.decoding import Decoded, Decoder
from pyspark_kafkalite.ingest.json.connect import ConnectDecoder
from pyspark_kafkalite.ingest.json.decoder import JsonDecoder
from pyspark_kafkalite.ingest.layout import FileLayout

_NO_KEY = "The record has no key, which an upsert needs"
_NO_EVENT = "The value is not a Debezium event with the op c, u, r, d or t"
_NO_ROW = "The Debezium event has no row in after"
_WRITES = pa.array(["c", "u", "r"])
# A STRING takes any JSON as its text. The parts that are not used are named so that they are passed over.
_EVENT = [
    (name, pa.string())
    for name in ("op", "after", "before", "source", "transaction", "ts_ms", "ts_us", "ts_ns")
]
_WRAPPED = pa.schema([*_EVENT, ("schema", pa.string()), ("payload", pa.struct(_EVENT))])
_ROW_PATH = r"(?:payload\.)?(?:before|after)\."  # in a schema of the whole event
_ENVELOPE = JsonDecoder(_WRAPPED, reject_unknown_fields=False, epoch_unit=None)
_WRAPPED_NULL = pa.scalar(b'{"schema":null,"payload":null}')  # a tombstone, as older converters write it


@dataclass(frozen=True, slots=True)
class ChangeDecoder:
    inner: Decoder  # by the checkpoint's schema
    layout: FileLayout
    string_decimals: bool  # the user says that no decimal is in base 64

    def decode(self, values: pa.BinaryArray, keys: pa.BinaryArray) -> Iterator[Decoded]:
        if not self.layout.envelope:
            return self._plain(values, keys)
        values = compute.if_else(compute.equal(values, _WRAPPED_NULL), None, values)
        return self._from_columns(values, keys) if self.layout.event else self._from_json(values, keys)

    def _plain(self, values: pa.BinaryArray, keys: pa.BinaryArray) -> Iterator[Decoded]:
        for decoded, part in _parts(self.inner.decode(values, keys)):
            yield _judged(decoded, _first((keys[part].is_null(), _NO_KEY)), values[part].is_null())

    def _from_json(self, values: pa.BinaryArray, keys: pa.BinaryArray) -> Iterator[Decoded]:
        """The schema is that of a row, so the row's text is cut out of the event and then decoded."""
        for events, outer in _parts(_ENVELOPE.decode(values, keys)):
            bare, wrapped = events.columns, events.columns[-1].flatten()
            op, after = (compute.coalesce(bare[place], wrapped[place]) for place in (0, 1))
            reasons, deletes = _read_ops(op, after, values[outer], keys[outer])
            reasons = compute.coalesce(events.reasons, reasons)
            rows = compute.if_else(compute.or_(reasons.is_valid(), deletes), None, after.view(pa.binary()))
            for decoded, part in _parts(self._as_described(events, rows, keys[outer], "")):
                yield _judged(decoded, reasons[part], deletes[part])

    def _from_columns(self, values: pa.BinaryArray, keys: pa.BinaryArray) -> Iterator[Decoded]:
        """The schema is that of an event, as a registry's is, so the row is one of the decoded columns."""
        assert self.layout.event
        for decoded, part in _parts(self._whole_events(values, keys)):
            whole = pa.StructArray.from_arrays(decoded.columns, self.layout.event.columns)
            op, after = (
                compute.struct_field(whole, [*self.layout.event.path, name]) for name in ("op", "after")
            )
            reasons, deletes = _read_ops(op, after, values[part], keys[part])
            yield _judged(decoded._replace(columns=after.flatten()), reasons, deletes)

    def _whole_events(self, values: pa.BinaryArray, keys: pa.BinaryArray) -> Iterator[Decoded]:
        if not isinstance(self.inner, JsonDecoder):
            yield from self.inner.decode(values, keys)
            return
        for events, part in _parts(_ENVELOPE.decode(values, keys)):
            yield from self._as_described(events, values[part], keys[part], _ROW_PATH)

    def _as_described(
        self, events: Decoded, values: pa.BinaryArray, keys: pa.BinaryArray, prefix: str
    ) -> Iterator[Decoded]:
        """Decodes JSON by the `schema` in each of its `events`, a run of equal schemas at a time."""
        if not isinstance(self.inner, JsonDecoder):
            yield from self.inner.decode(values, keys)
            return
        # A tombstone has no schema, and must not end a run.
        schemas = compute.fill_null_forward(events.columns[_WRAPPED.get_field_index("schema")])
        runs = compute.run_end_encode(schemas)
        ends = runs.run_ends.to_pylist()
        for schema, first, end in zip(runs.values.to_pylist(), [0, *ends], ends, strict=False):
            decoder = ConnectDecoder(self.inner, schema, prefix, string_decimals=self.string_decimals)
            yield from decoder.decode(values[first:end])


def _read_ops(
    op: pa.StringArray, after: pa.Array, values: pa.BinaryArray, keys: pa.BinaryArray
) -> tuple[pa.StringArray, pa.BooleanArray]:
    """Why each event cannot be applied, and whether it removes rows."""
    op = compute.if_else(values.is_null(), "d", op).fill_null("")
    is_write, is_truncate = compute.is_in(op, _WRITES), compute.equal(op, "t")
    deletes = compute.or_(compute.equal(op, "d"), is_truncate)
    reasons = _first(
        (compute.invert(compute.or_(is_write, deletes)), _NO_EVENT),
        (compute.and_(is_write, after.is_null()), _NO_ROW),
        (compute.and_not(keys.is_null(), is_truncate), _NO_KEY),
        (compute.and_(keys.is_valid(), is_truncate), "The Debezium event truncates, and yet has a key"),
    )
    return reasons, deletes


def _first(*rules: tuple[pa.BooleanArray, str]) -> pa.StringArray:
    """For each row, the reason of the first rule that it breaks."""
    is_broken, reasons = zip(*rules, strict=True)
    return compute.case_when(compute.make_struct(*is_broken), *reasons)


def _judged(decoded: Decoded, reasons: pa.StringArray, deletes: pa.BooleanArray) -> Decoded:
    """With these reasons to reject rows, after the decoder's own."""
    columns = [*decoded.columns, decoded.unknown_fields]
    if reasons.null_count < len(reasons):
        places = compute.if_else(reasons.is_valid(), None, pa.array(range(len(reasons))))
        columns = [column.take(places) for column in columns]
    reasons = compute.coalesce(decoded.reasons, reasons)
    return Decoded(
        columns[:-1], columns[-1], reasons, decoded.unknown_counts, compute.and_(deletes, reasons.is_null())
    )


def _parts(slices: Iterator[Decoded]) -> Iterator[tuple[Decoded, slice]]:
    """Each with its place among the values."""
    first = 0
    for decoded in slices:
        yield decoded, slice(first, first := first + len(decoded.reasons))
