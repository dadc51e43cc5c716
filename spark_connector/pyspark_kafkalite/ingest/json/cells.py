"""One column of a batch while it is still JSON, and what decoding has found wrong with the batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa

from pyspark_kafkalite.ingest.json.scanner import Kind, Tokens, scan

Vector: TypeAlias = np.ndarray[Any, Any]


class MisfitError(ValueError):
    """Why a value cannot go in its column. The text follows "The field x", and never quotes the value."""


class JsonBatch:
    """The bytes of some values, one after another, and the first reason to reject each."""

    def __init__(self, data: bytes, size: int) -> None:
        self.data = data
        self.reasons: list[str | None] = [None]
        self.verdicts = np.zeros(size, np.int32)  # each value's place in `reasons`
        # Fields that the schema lacks: their names, and for each occurrence its name's place and its row.
        self.unknown: list[tuple[list[str], Vector, Vector]] = []

    def reject(self, rows: Vector, reasons: Sequence[str], which: Vector | int = 0) -> None:
        """`which` gives each row's place in `reasons`."""
        earlier = self.verdicts[rows]
        self.verdicts[rows] = np.where(earlier, earlier, len(self.reasons) + which)
        self.reasons += reasons

    def texts(self, starts: Vector, ends: Vector) -> pa.StringArray:
        """Of spans that are in order."""
        bounds = np.zeros(2 * len(starts) + 1, np.int32)
        bounds[1::2], bounds[2::2] = starts, ends
        with_gaps = pa.StringArray.from_buffers(len(bounds) - 1, *map(pa.py_buffer, (bounds, self.data)))
        return with_gaps.take(np.arange(1, len(with_gaps), 2))


@dataclass(frozen=True)
class Cells:
    """The values of one field, in the order in which they lie in the batch."""

    batch: JsonBatch
    path: str  # the field's name in messages
    tokens: Tokens
    places: Vector  # of each in `tokens`, and so 0 for one that is missing
    rows: Vector  # the row of the batch that each is part of

    @cached_property
    def kinds(self) -> Vector:
        kinds: Vector = self.tokens.kinds.take(self.places)
        return kinds

    def are(self, first: Kind, last: Kind | None = None) -> Vector:
        return (self.kinds >= first.value) & (self.kinds <= (last or first).value)

    def reject(self, chosen: Vector, complaint: str) -> None:
        if chosen.any():
            self.batch.reject(self.rows[chosen], [f"The field {self.path} {complaint}"])

    def expect(self, first: Kind, last: Kind, complaint: str) -> Vector:
        """Which are of these kinds. Any other is rejected, unless it is null."""
        fits = self.are(first, last)
        self.reject(~fits & (self.kinds > Kind.NULL.value), complaint)
        return fits

    def spans(self, chosen: Vector, *, without_quotes: bool = False) -> tuple[Vector, Vector]:
        places = self.places[chosen]
        starts, ends = self.tokens.starts.take(places), self.tokens.ends.take(places)
        if without_quotes:
            quotes = self.are(Kind.STRING, Kind.ESCAPED)[chosen]
            return starts + quotes, ends - quotes
        return starts, ends

    def texts(self, chosen: Vector, *, without_quotes: bool = False) -> pa.StringArray:
        """As written, and null where not chosen."""
        return spread(self.batch.texts(*self.spans(chosen, without_quotes=without_quotes)), chosen)

    def unquoted(self) -> Self:
        """With each string that holds a number, true or false replaced by that."""
        if not (quoted := self.are(Kind.STRING)).any():
            return self
        inner = scan(self.batch.data, *self.spans(quoted, without_quotes=True))
        found = np.flatnonzero((inner.kinds >= Kind.FALSE.value) & (inner.kinds <= Kind.NOT_FINITE.value))
        places = self.places[quoted][found - 1]
        # No other field has these tokens, so they can change in place.
        for column in ("kinds", "starts", "ends", "numbers"):
            getattr(self.tokens, column)[places] = getattr(inner, column)[found]
        return replace(self)

    def each(self, texts: pa.StringArray, kind: pa.DataType, convert: Callable[[str], object]) -> pa.Array:
        """Converts in Python, once for each distinct text. `convert` raises MisfitError."""
        encoded = texts.dictionary_encode()
        results: list[object] = []
        complaints: dict[str, int] = {}
        misfits = np.full(len(encoded.dictionary) + 1, -1)
        for text in encoded.dictionary.to_pylist():
            try:
                results.append(convert(text))
            except MisfitError as error:
                misfits[len(results)] = complaints.setdefault(str(error), len(complaints))
                results.append(None)
        places = encoded.indices.fill_null(len(results)).to_numpy()
        for complaint, number in complaints.items():
            self.reject(misfits[places] == number, complaint)
        return pa.array([*results, None], kind).take(places)


def spread(values: pa.Array, chosen: Vector) -> pa.Array:
    """The values in the chosen places, and null in the others."""
    return values if len(values) == len(chosen) else values.take(pa.array(chosen.cumsum() - 1, mask=~chosen))
