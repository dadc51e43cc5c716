"""One column of a batch while it is still JSON."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from pyspark_kafkalite.ingest.decoding import FieldValues, Vector, spread
from pyspark_kafkalite.ingest.json.scanner import Kind, Tokens, scan


@dataclass(frozen=True)
class Cells(FieldValues):
    tokens: Tokens
    places: Vector  # of each in `tokens`, and so 0 for one that is missing

    @cached_property
    def kinds(self) -> Vector:
        kinds: Vector = self.tokens.kinds.take(self.places)
        return kinds

    def are(self, first: Kind, last: Kind | None = None) -> Vector:
        return (self.kinds >= first.value) & (self.kinds <= (last or first).value)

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
