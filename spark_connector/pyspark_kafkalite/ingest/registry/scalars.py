"""The scanner's numbers to Arrow's scalar types, a column at a time, and from those to a column's type."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from pyspark_kafkalite.ingest.decoding import (
    NO_YEAR,
    OUT_OF_RANGE,
    FieldValues,
    MisfitError,
    Vector,
    masked,
    validity,
)
from pyspark_kafkalite.ingest.schemas import MAX_DIGITS, is_wider
from pyspark_kafkalite.ingest.times import DAY_US, FIRST_US, LAST_US

_INEXACT = "is a number that its column cannot hold exactly"
_WIDEST_BYTES = 32  # of Arrow's


def reinterpreted(
    part: FieldValues, numbers: Vector, is_valid: Vector, *, dtype: str, kind: pa.DataType
) -> pa.Array:
    """The lowest bits of each number, as numpy's `dtype`."""
    return masked(numbers.astype(f"u{dtype[1:]}", copy=False).view(dtype), is_valid).cast(kind)


def zigzag(part: FieldValues, numbers: Vector, is_valid: Vector, *, bits: int) -> pa.Array:
    if bits < 64:
        part.reject(numbers >= 1 << bits, OUT_OF_RANGE)
        numbers = numbers.astype(f"u{bits // 8}")
    return masked(((numbers >> 1) ^ -(numbers & 1)).view(f"i{bits // 8}"), is_valid)


def spans(part: FieldValues, numbers: Vector, is_valid: Vector, *, kind: pa.DataType) -> pa.Array:
    """A value that was not written has the number 0, and is empty."""
    halves = numbers.view(np.int64)
    ends = np.maximum.accumulate(halves & 0xFFFF_FFFF)
    found = part.batch.spans(np.where(halves, halves >> 32, ends), ends)
    bitmap = pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    return pa.Array.from_buffers(kind, len(found), [bitmap, *found.buffers()[1:]])


def times(part: FieldValues, counts: pa.Array, *, unit_ns: int, kind: pa.DataType) -> pa.Array:
    """From so many units since 1970. Nanoseconds are cut to microseconds."""
    numbers = counts.fill_null(0).to_numpy().astype(np.int64, copy=False)
    if unit_ns < 1000:
        return masked(numbers // 1000, validity(counts)).view(kind)
    unit_us = unit_ns // 1000
    fits = (numbers >= FIRST_US // unit_us) & (numbers <= LAST_US // unit_us)
    part.reject(~fits, NO_YEAR)
    counted = numbers.astype(np.int32) if types.is_date(kind) else numbers * unit_us
    return masked(counted, fits & validity(counts)).view(kind)


def times_of_day(part: FieldValues, counts: pa.Array, *, unit_ns: int) -> pa.Array:
    """As text, since a Delta table has no such type."""
    numbers, unit_us = counts.fill_null(0).to_numpy().astype(np.int64), unit_ns // 1000
    fits = (numbers >= 0) & (numbers < DAY_US // unit_us)
    part.reject(~fits, "is not a time of day")
    return masked(numbers * unit_us, fits & validity(counts)).view(pa.time64("us")).cast(pa.string())


def decimals(part: FieldValues, unscaled: pa.BinaryArray, *, kind: pa.DataType) -> pa.Array:
    """From big-endian two's complement."""
    count = len(unscaled)
    bounds = np.frombuffer(unscaled.buffers()[1], np.int32, count + 1, 4 * unscaled.offset)
    data, sizes = np.append(np.frombuffer(unscaled.buffers()[2], np.uint8), np.uint8(0)), np.diff(bounds)
    signs = ((data[bounds[:-1]] >= 0x80) & (sizes > 0)) * np.uint8(0xFF)
    wide = np.repeat(signs, _WIDEST_BYTES).reshape(count, _WIDEST_BYTES)
    for place in range(min(sizes.max(initial=0), _WIDEST_BYTES)):
        wide[:, place] = np.where(place < sizes, data.take(bounds[1:] - 1 - place, mode="clip"), signs)
    widest = pa.decimal256(2 * MAX_DIGITS, kind.scale)
    numbers = pa.Array.from_buffers(widest, count, [None, pa.py_buffer(wide)])
    above, below = (pa.scalar(Decimal((sign, (1,), kind.precision - kind.scale)), widest) for sign in (0, 1))
    within = compute.and_(compute.less(numbers, above), compute.greater(numbers, below))
    fits = within.to_numpy(zero_copy_only=False) & (sizes <= _WIDEST_BYTES)
    part.reject(~fits, OUT_OF_RANGE)
    return compute.if_else(fits & validity(unscaled), numbers, None).cast(kind)


def decimal_text(unscaled: bytes, scale: int, max_digits: int) -> str:
    if len(unscaled) > max_digits or abs(scale) > max_digits:
        raise MisfitError(OUT_OF_RANGE)
    return format(Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}"), "f")


def fitted(part: FieldValues, values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Takes whatever converts without loss. None if no value of that type could."""
    given = values.type
    if types.is_binary(given) and types.is_string(kind):
        return part.each(values, kind, _text)
    if given == kind:
        return values
    if is_wider(given, kind) or types.is_string(kind) or (types.is_string(given) and types.is_binary(kind)):
        return values.cast(kind)
    if not (_is_number(given) and _is_number(kind)):
        return None
    if types.is_decimal(given) or types.is_decimal(kind):
        return part.each(values, kind, lambda number: _exactly(number, kind))
    converted = values.cast(kind, safe=False)
    is_same = compute.equal(converted.cast(given, safe=False), values)
    if types.is_floating(given) and types.is_floating(kind):
        is_same = compute.or_(is_same, compute.is_nan(values))
    part.reject(~is_same.fill_null(True).to_numpy(zero_copy_only=False), _INEXACT)
    return converted


def _is_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def _exactly(number: int | float | Decimal, kind: pa.DataType) -> object:
    try:
        python_type = Decimal if types.is_decimal(kind) else int if types.is_integer(kind) else float
        if (converted := pa.scalar(python_type(number), kind).as_py()) == number:
            return converted
    except (ValueError, OverflowError, TypeError):
        pass
    raise MisfitError(_INEXACT)


def _text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise MisfitError("is not UTF-8") from None
