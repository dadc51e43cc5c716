"""What every decoder gives, and how it keeps track of the values that it rejects."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

Vector: TypeAlias = np.ndarray[Any, Any]

OUT_OF_RANGE = "is out of its type's range"
NO_YEAR = "is outside the years 1 to 9999"
_SLICE_BYTES = 1 << 20  # what is made of it then stays in the processor's cache
_SLICE_ROWS = 16_384
_SLICE_CELLS = 1 << 21


class Decoded(NamedTuple):
    """A row for each value. It is all null for a null value, and has only its reason for a rejected one."""

    columns: list[pa.Array]
    unknown_fields: pa.StringArray
    reasons: pa.StringArray
    unknown_counts: Counter[str]
    deletes: pa.BooleanArray | None = None  # the rows that count as tombstones, if not just the null values


class Decoder(Protocol):
    """It is pickled, and so sent to each task."""

    def decode(self, values: pa.BinaryArray, keys: pa.BinaryArray) -> Iterator[Decoded]:
        """A column for each field of the table's schema, in slices, which bound the memory."""


class MisfitError(ValueError):
    """Why a value cannot go in its column. The text follows "The field x", and never quotes the value."""


class Batch:
    """The bytes of some values, one after another, and the first reason to reject each."""

    def __init__(self, values: pa.BinaryArray) -> None:
        bounds = _bounds(values)
        self.data: bytes = values.buffers()[2][bounds[0] : bounds[-1]].to_pybytes()
        self.bounds = bounds - bounds[0]  # value i lies from bounds[i] to bounds[i + 1]
        self.reasons: list[str | None] = [None]
        self.verdicts = np.zeros(len(values), np.int32)  # each value's place in `reasons`
        # Fields that the schema lacks: their names, and for each occurrence its name's place and its row.
        self.unknown: list[tuple[list[str], Vector, Vector]] = []

    def reject(self, rows: Vector, reasons: Sequence[str], which: Vector | int = 0) -> None:
        """`which` gives each row's place in `reasons`."""
        earlier = self.verdicts[rows]
        self.verdicts[rows] = np.where(earlier, earlier, len(self.reasons) + which)
        self.reasons += reasons

    def spans(self, starts: Vector, ends: Vector) -> pa.BinaryArray:
        """They must be in order."""
        bounds = np.zeros(2 * len(starts) + 1, np.int32)
        bounds[1::2], bounds[2::2] = starts, ends
        buffers = [None, pa.py_buffer(bounds), pa.py_buffer(self.data)]
        with_gaps = pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers)
        return with_gaps.take(np.arange(1, len(with_gaps), 2))

    def texts(self, starts: Vector, ends: Vector) -> pa.StringArray:
        """Of spans that are known to be UTF-8."""
        return self.spans(starts, ends).view(pa.string())

    def reason_of_each(self) -> pa.StringArray:
        return pa.array(self.reasons, pa.string()).take(self.verdicts)

    def unknown_counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for paths, name_ids, rows in self.unknown:
            for name_id, count in enumerate(np.bincount(name_ids[self.verdicts[rows] == 0]).tolist()):
                if count:
                    counts[paths[name_id]] += count
        return counts


@dataclass(frozen=True)
class FieldValues:
    """Stands for the values of one field, in the order in which they lie in the batch."""

    batch: Batch
    path: str  # the field's name in messages
    rows: Vector  # the row of the batch that each is part of

    def reject(self, chosen: Vector, complaint: str) -> None:
        if chosen.any():
            self.batch.reject(self.rows[chosen], [reason(self.path, complaint)])

    def each(self, values: pa.Array, kind: pa.DataType, convert: Callable[[Any], object]) -> pa.Array:
        """Converts in Python, once for each distinct value. `convert` raises MisfitError."""
        encoded = values.dictionary_encode()
        results: list[object] = []
        complaints: dict[str, int] = {}
        misfits = np.full(len(encoded.dictionary) + 1, -1)
        for value in encoded.dictionary.to_pylist():
            try:
                results.append(convert(value))
            except MisfitError as error:
                misfits[len(results)] = complaints.setdefault(str(error), len(complaints))
                results.append(None)
        places = encoded.indices.fill_null(len(results)).to_numpy()
        for complaint, number in complaints.items():
            self.reject(misfits[places] == number, complaint)
        return pa.array([*results, None], kind).take(places)


def reason(path: str, complaint: str) -> str:
    return f"The field {path} {complaint}" if path else f"The value {complaint}"


def slices(values: pa.BinaryArray, width: int = 1) -> Iterator[slice]:
    """`width` is how many columns a value fills, however short it is."""
    bounds, first = _bounds(values), 0
    rows = max(1, min(_SLICE_ROWS, _SLICE_CELLS // width))
    while first < len(values):
        last = int(np.searchsorted(bounds, int(bounds[first]) + _SLICE_BYTES))
        last = min(last, first + rows, len(values))
        yield slice(first, last)
        first = last


def spread(values: pa.Array, chosen: Vector) -> pa.Array:
    """The values in the chosen places, and null in the others."""
    return values if len(values) == len(chosen) else values.take(masked(chosen.cumsum() - 1, chosen))


def masked(values: Vector, is_valid: Vector) -> pa.Array:
    """Far quicker than `pa.array` with a mask."""
    array = pa.array(values)
    validity = pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    return pa.Array.from_buffers(array.type, len(array), [validity, array.buffers()[1]])


def validity(array: pa.Array) -> Vector:
    is_valid: Vector = array.is_valid().to_numpy(zero_copy_only=False)
    return is_valid


def is_repeated(numbers: Vector) -> Vector:
    _, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    return counts[places] > 1


def reject_repeated_keys(entries: FieldValues, keys: pa.Array, owners: Vector) -> None:
    """`owners` gives the map of each entry."""
    key_ids = keys.dictionary_encode().indices.to_numpy()
    entries.reject(is_repeated(owners * len(keys) + key_ids), "has a key twice")


def _bounds(values: pa.BinaryArray) -> Vector:
    return np.frombuffer(values.buffers()[1], np.int32, len(values) + 1, 4 * values.offset)
