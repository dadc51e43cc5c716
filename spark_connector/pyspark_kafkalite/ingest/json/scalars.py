"""A column of JSON values to a column of one scalar type: whatever converts without loss, and nothing else.

Arrow or numpy converts the usual spellings. Python takes the others, once for each distinct text.
"""

import base64
import decimal
import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from pyarrow import compute, types
from pyspark.errors import PySparkValueError
from pyspark.sql.types import VariantVal

from pyspark_kafkalite.ingest.decoding import NO_YEAR, OUT_OF_RANGE, MisfitError, Vector, masked
from pyspark_kafkalite.ingest.json.cells import Cells
from pyspark_kafkalite.ingest.json.scanner import Kind
from pyspark_kafkalite.ingest.schemas import MAX_DIGITS
from pyspark_kafkalite.ingest.times import DAY_US, FIRST_US, LAST_US, NANOSECONDS

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_ISO_8601 = re.compile(
    r"\d{4}-\d\d-\d\d([Tt ]\d\d(:\d\d(:\d\d([.,]\d+)?)?)?([Zz]|[+-]\d\d(:?\d\d)?)?)?", re.ASCII
)
_EXACT = decimal.Context(2 * MAX_DIGITS, traps=[decimal.Inexact, decimal.InvalidOperation, decimal.Overflow])
_TRIAL_SIZE = 32


def convert(cells: Cells, kind: pa.DataType, epoch_unit: str | None) -> pa.Array:
    """A cell that does not fit is rejected, and what it gives here means nothing."""
    if types.is_string(kind):
        return _strings(cells, cells.kinds > Kind.NULL.value)
    if types.is_binary(kind):
        is_text = cells.expect(Kind.STRING, Kind.ESCAPED, "is not a string in base 64")
        return cells.each(_strings(cells, is_text), kind, _from_base64)
    if types.is_struct(kind):
        return cells.each(cells.texts(cells.kinds > Kind.NULL.value), kind, _variant)
    if types.is_temporal(kind):
        return _times(cells, kind, epoch_unit)
    cells = cells.unquoted()
    if types.is_boolean(kind):
        return masked(cells.are(Kind.TRUE), cells.expect(Kind.FALSE, Kind.TRUE, "is not true or false"))
    if types.is_floating(kind):
        return _floats(cells, kind)
    is_number = cells.expect(Kind.WHOLE, Kind.SCIENTIFIC, "is not a number")
    return (_integers if types.is_integer(kind) else _decimals)(cells, is_number, kind)


def unescape(text: str | bytes) -> str:
    try:
        return str(orjson.loads(text))
    except orjson.JSONDecodeError:
        raise MisfitError("has half of a surrogate pair") from None


def _strings(cells: Cells, chosen: Vector) -> pa.StringArray:
    """Anything but a string gives its JSON text."""
    texts = cells.texts(chosen, without_quotes=True)
    if (escaped := chosen & cells.are(Kind.ESCAPED)).any():
        return compute.coalesce(cells.each(cells.texts(escaped), pa.string(), unescape), texts)
    return texts


def _integers(cells: Cells, is_number: Vector, kind: pa.DataType) -> pa.Array:
    limit = 1 << kind.bit_width - 1
    numbers, is_whole = cells.tokens.numbers.take(cells.places), cells.are(Kind.WHOLE)
    cells.reject(is_whole & ((numbers < -limit) | (numbers > limit - 1)), OUT_OF_RANGE)
    column = masked(numbers.astype(f"i{kind.byte_width}"), is_whole)
    if not (others := is_number & ~is_whole).any():
        return column

    def exactly(text: str) -> int:
        if not -limit <= (number := int(_rescaled(text, 0, "is not a whole number"))) < limit:
            raise MisfitError(OUT_OF_RANGE)
        return number

    return compute.coalesce(column, cells.each(cells.texts(others), kind, exactly))


def _floats(cells: Cells, kind: pa.DataType) -> pa.Array:
    column = cells.texts(cells.expect(Kind.WHOLE, Kind.NOT_FINITE, "is not a number")).cast(kind)
    cells.reject(np.isinf(column.to_numpy(zero_copy_only=False)) & ~cells.are(Kind.NOT_FINITE), OUT_OF_RANGE)
    return column


def _decimals(cells: Cells, is_number: Vector, kind: pa.DataType) -> pa.Array:
    texts = cells.texts(is_number)
    # Arrow's parser can overflow unnoticed, so it gets only what must fit the widest of its types.
    longest = compute.max(compute.binary_length(texts)).as_py() or 0
    if longest <= MAX_DIGITS and not cells.are(Kind.SCIENTIFIC).any():
        widest = pa.decimal256(2 * MAX_DIGITS, MAX_DIGITS)
        if (column := _attempt(lambda some: some.cast(widest).cast(kind), texts)) is not None:
            return column

    def exactly(text: str) -> Decimal:
        number = _rescaled(text, kind.scale, "has more decimals than its type")
        if number and number.adjusted() >= kind.precision - kind.scale:
            raise MisfitError(OUT_OF_RANGE)
        return number

    return cells.each(texts, kind, exactly)


def _rescaled(text: str, scale: int, if_inexact: str) -> Decimal:
    try:
        return _EXACT.quantize(Decimal(text), Decimal((0, (1,), -scale)))
    except decimal.Inexact:
        raise MisfitError(if_inexact) from None
    except decimal.DecimalException:
        raise MisfitError(OUT_OF_RANGE) from None


def _attempt(cast: Callable[[pa.Array], pa.Array], texts: pa.StringArray) -> pa.Array | None:
    """Arrow is slow to refuse many values, so it tries a few first."""
    with suppress(pa.ArrowInvalid):
        cast(texts[:_TRIAL_SIZE])
        return cast(texts)
    return None


def _times(cells: Cells, kind: pa.DataType, epoch_unit: str | None) -> pa.Array:
    zone = "UTC" if types.is_timestamp(kind) and kind.tz else None
    if epoch_unit:
        cells = cells.unquoted()
    texts = _strings(cells, is_text := cells.are(Kind.STRING, Kind.ESCAPED))
    column = _attempt(lambda some: some.cast(pa.timestamp("us", zone)).cast(pa.int64()), texts)
    if column is None:
        column = cells.each(texts, pa.int64(), partial(_from_iso_8601, takes_zone=bool(zone)))

    is_number = cells.are(Kind.WHOLE, Kind.SCIENTIFIC)
    cells.reject(~is_text & ~is_number & (cells.kinds > Kind.NULL.value), "is not a date or time")
    if not epoch_unit:
        cells.reject(is_number, "is a number: give its unit with --epoch-unit (epoch_unit)")
    elif is_number.any():
        convert = partial(_from_epoch, unit_ns=NANOSECONDS[epoch_unit])
        column = compute.coalesce(column, cells.each(cells.texts(is_number), pa.int64(), convert))

    times_us = column.fill_null(0).to_numpy()
    cells.reject((times_us < FIRST_US) | (times_us > LAST_US), NO_YEAR)
    if types.is_date(kind):
        cells.reject(times_us % DAY_US != 0, "has a time of day, which a DATE cannot hold")
    return column.cast(pa.timestamp("us", zone)).cast(kind)


def _from_iso_8601(text: str, *, takes_zone: bool) -> int:
    """Decimals past the sixth are cut."""
    try:
        time = datetime.fromisoformat(text.upper()) if _ISO_8601.fullmatch(text) else None
    except ValueError:
        time = None
    if time is None:
        raise MisfitError(NO_YEAR if text.startswith("0000-") else "is not a date or time in ISO 8601")
    if time.tzinfo and not takes_zone:
        raise MisfitError("has a time zone, which only a TIMESTAMP takes")
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND


def _from_epoch(text: str, *, unit_ns: int) -> int:
    try:
        time_us = _EXACT.multiply(Decimal(text), unit_ns).scaleb(-3, _EXACT)
    except decimal.DecimalException:
        raise MisfitError(OUT_OF_RANGE) from None
    if not FIRST_US <= time_us <= LAST_US:
        raise MisfitError(f"{NO_YEAR}: check --epoch-unit (epoch_unit)")
    return math.floor(time_us)


def _from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise MisfitError("is not a string in base 64") from None


def _variant(text: str) -> dict[str, bytes]:
    """Spark's encoder would drop a repeated name and round a long number, so those are looked for first."""
    json.loads(text, object_pairs_hook=_check_names, parse_float=_check_number, parse_int=_check_number)
    try:
        variant = VariantVal.parseJson(text)
    except UnicodeEncodeError:
        raise MisfitError("has half of a surrogate pair") from None
    except PySparkValueError:
        raise MisfitError("is too large for a VARIANT") from None
    return {"value": variant.value, "metadata": variant.metadata}


def _check_names(members: list[tuple[str, Any]]) -> None:
    if len(dict(members)) < len(members):
        raise MisfitError("has a name twice")


def _check_number(text: str) -> None:
    digits = text.lower().partition("e")[0].removeprefix("-").removeprefix("0").replace(".", "")
    if len(digits) > MAX_DIGITS or math.isinf(float(text)):
        raise MisfitError("has a number that a VARIANT cannot hold")
