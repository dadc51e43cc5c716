"""Decodes the dates, times and decimals of a Debezium row, as Kafka Connect's JSON writes them."""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa
from pyarrow import compute, types

from pyspark_kafkalite.ingest.decoding import MisfitError, validity
from pyspark_kafkalite.ingest.json import scalars
from pyspark_kafkalite.ingest.json.cells import Cells
from pyspark_kafkalite.ingest.json.decoder import JsonDecoder
from pyspark_kafkalite.ingest.json.scanner import Kind
from pyspark_kafkalite.ingest.times import DAY_US

_UNITS = {
    "io.debezium.time.Date": "days",
    "io.debezium.time.Timestamp": "ms",
    "io.debezium.time.MicroTimestamp": "us",
    "io.debezium.time.NanoTimestamp": "ns",
    "org.apache.kafka.connect.data.Date": "days",
    "org.apache.kafka.connect.data.Timestamp": "ms",
}
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_NEAR_1970_US = 90 * DAY_US  # any time up to the year 2200, if its unit is taken for the next finer one
_WRONG_UNIT = "is so near 1970 that its unit is probably not --epoch-unit: send events with their schema"
_NUMBER_OR_BASE64 = r'^"([0-9eE+]{4})+"$'
_IN_DOUBT = (
    "may be a number or a decimal in base 64: send events with their schema, or set "
    "decimal.handling.mode=string and give --string-decimals (string_decimals=True)"
)


class _Encoding(NamedTuple):
    """Of one column, or of the elements of an array. If neither is set, the event does not say."""

    unit: str | None = None  # of an epoch number
    is_decimal: bool = False  # its digits are a whole number in base 64
    scale: int = 0  # of a decimal that does not carry its own


class ConnectDecoder(JsonDecoder):
    """Decodes as `plain` does, but reads a row's columns as the events' `schema`, if any, describes them.

    `prefix` is a pattern for what comes before a column's name in its path.
    """

    def __init__(self, plain: JsonDecoder, schema: str | None, prefix: str, *, string_decimals: bool) -> None:
        vars(self).update(vars(plain))
        self._encodings = _encodings_in(schema)
        self._may_hide_base64 = schema is None and not string_decimals
        self._column_path = re.compile(f"{prefix}(.*)", re.DOTALL)

    def _scalars(self, cells: Cells, kind: pa.DataType) -> pa.Array:
        if not (column := self._column_path.fullmatch(cells.path)):
            return super()._scalars(cells, kind)
        encoding = self._encodings.get(column[1].lower(), _Encoding())
        is_numeric = types.is_decimal(kind) or types.is_floating(kind) or types.is_integer(kind)
        if encoding.is_decimal and is_numeric:
            return _respelled(cells, kind, partial(_decimal_text, scale=encoding.scale))
        if is_numeric and self._may_hide_base64 and (quoted := cells.are(Kind.STRING)).any():
            is_both = compute.match_substring_regex(cells.texts(quoted), _NUMBER_OR_BASE64)
            cells.reject(is_both.fill_null(False).to_numpy(zero_copy_only=False), _IN_DOUBT)
        if not types.is_temporal(kind):
            return super()._scalars(cells, kind)
        unit = encoding.unit or ("days" if types.is_date(kind) else self._epoch_unit)
        if unit == "days":
            return _respelled(cells, kind, _seconds_text)
        times = scalars.convert(cells, kind, unit)
        if not encoding.unit and unit in ("us", "ns"):  # Debezium picks each column's unit by its precision
            away_us = np.abs(times.cast(pa.int64()).fill_null(0).to_numpy())
            cells.reject(cells.are(Kind.WHOLE) & (away_us > 0) & (away_us < _NEAR_1970_US), _WRONG_UNIT)
        return times


def _respelled(cells: Cells, kind: pa.DataType, respell: Callable[[str], str]) -> pa.Array:
    """Decodes the JSON that `respell` gives for each cell's. A time there is in seconds."""
    texts = cells.each(cells.texts(cells.kinds > Kind.NULL.value), pa.string(), respell)
    decoder = JsonDecoder(pa.schema([(cells.path, kind)]), reject_unknown_fields=False, epoch_unit="s")
    decoded = decoder.decode_slice(texts.view(pa.binary()), into=cells.path)
    reasons = compute.dictionary_encode(decoded.reasons.drop_null())
    rejected = cells.rows[validity(decoded.reasons)]
    cells.batch.reject(rejected, reasons.dictionary.to_pylist(), reasons.indices.to_numpy())
    return decoded.columns[0]


@lru_cache(64)
def _encodings_in(schema: str | None) -> dict[str, _Encoding]:
    """By the column's name in lower case. Empty if `schema` is not that of an event."""
    found = {}
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        [row] = (part for part in orjson.loads(schema or "")["fields"] if part["field"] == "after")
        for column in row["fields"]:
            kind = column.get("items", column)
            if (name := kind.get("name")) in _UNITS:
                found[column["field"].lower()] = _Encoding(unit=_UNITS[name])
            elif name in (_DECIMAL, _VARIABLE_DECIMAL):
                scale = int(kind["parameters"]["scale"]) if name == _DECIMAL else 0
                found[column["field"].lower()] = _Encoding(is_decimal=True, scale=scale)
    return found


def _decimal_text(written: str, scale: int) -> str:
    """The JSON number for a string in base 64, or for an object of `scale` and `value`."""
    if written[0] not in '"{':  # the converter has decimal.format=NUMERIC
        return written
    try:
        value = orjson.loads(written)
        if isinstance(value, dict):
            scale, value = value["scale"], value["value"]
        digits = int.from_bytes(base64.b64decode(value, validate=True), signed=True)
        return f"{Decimal(digits)}e{-scale:d}"
    except (ValueError, TypeError, KeyError):
        raise MisfitError("is not a decimal in base 64") from None


def _seconds_text(days: str) -> str:
    return str(int(days) * DAY_US // 10**6) if re.fullmatch(r"-?\d{1,18}", days) else days
