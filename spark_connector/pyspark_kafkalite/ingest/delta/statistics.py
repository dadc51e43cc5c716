"""What Delta's log says of a file's columns, so that a query can skip the file.

A reader trusts a bound, so one that it could misread is left out.
"""

import json
import math
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from pyspark_kafkalite.ingest.staging import Draft

_COLUMNS = 32  # the first so many, as by Delta's default
_MAX_TEXT_LENGTH = 64
_EXACT_DIGITS = 15  # of a decimal that is read as a double


def of(draft: Draft) -> str:
    """The statistics of a closed draft, as JSON."""
    footer = parquet.read_metadata(draft.sink)
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    columns = [footer.schema.column(number) for number in range(footer.num_columns)]
    places = {column.name: number for number, column in enumerate(columns) if column.path == column.name}
    nulls, lows, highs = {}, {}, {}
    for field in list(draft.schema)[:_COLUMNS]:
        if field.name not in places:  # it is nested
            continue
        parts = [group.column(places[field.name]).statistics for group in groups]
        if not all(part and part.has_null_count for part in parts):
            continue
        nulls[field.name] = sum(part.null_count for part in parts)
        parts = [part for part in parts if part.num_values]
        if parts and all(part.has_min_max for part in parts) and field.name not in draft.with_nan:
            low, high = min(part.min for part in parts), max(part.max for part in parts)
            if bounds := _bounds(low, high, field.type):
                lows[field.name], highs[field.name] = bounds
    found = {"numRecords": footer.num_rows, "minValues": lows, "maxValues": highs, "nullCount": nulls}
    return json.dumps(found, separators=(",", ":"))


def _bounds(low: Any, high: Any, kind: pa.DataType) -> tuple[Any, Any] | None:
    match low:
        case bool():
            return None
        case int() | float():
            return (low, high) if math.isfinite(low) and math.isfinite(high) else None
        case Decimal():
            return (float(low), float(high)) if kind.precision <= _EXACT_DIGITS else None
        case str():
            return (low, high) if max(len(low), len(high)) <= _MAX_TEXT_LENGTH else None
        case datetime() if high.date() < date.max:  # in whole milliseconds, rounded outwards
            first, last = (
                time.replace(tzinfo=None).isoformat(timespec="milliseconds") + "Z" * bool(kind.tz)
                for time in (low, high + timedelta(microseconds=999))
            )
            return first, last
        case date() if not isinstance(low, datetime):
            return str(low), str(high)
    return None
