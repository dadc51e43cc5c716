"""Which folder a row goes to: that of the UTC date or hour of one of its columns."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

import pyarrow as pa
from pyarrow import compute, types

from kafkalite import ConfigError

_EPOCH = datetime(1970, 1, 1)
_HOURS_IN = {"date": 24, "hour": 1}
_HOUR_US = 3_600_000_000


def parse(text: str) -> tuple[str, str]:
    """The unit and the field."""
    if not (found := re.fullmatch(r"\s*(date|hour)\s*\(\s*(\S.*?)\s*\)\s*", text, re.IGNORECASE)):
        raise ConfigError(f"Partitioning is by date(FIELD) or hour(FIELD), not by {text!r}")
    return found[1].lower(), found[2].replace("`", "")


@dataclass(frozen=True, slots=True)
class Partitioning:
    unit: str  # date or hour
    path: tuple[str, ...]  # of the field, through any structs
    name: str  # of the column that the folders make

    @classmethod
    def of(cls, text: str, schema: pa.Schema, name_of: Callable[[str], str]) -> Self:
        unit, wanted = parse(text)
        times = {".".join(path).lower(): (path, kind) for path, kind in _times(pa.struct(schema), ())}
        if wanted.lower() not in times:
            raise ConfigError(
                f"Cannot partition by {text}: {wanted} is no column of dates or times. "
                f"Those are {', '.join('.'.join(path) for path, _ in times.values())}"
            )
        path, kind = times[wanted.lower()]
        if unit == "hour" and types.is_date(kind):
            raise ConfigError(f"Cannot partition by {text}: a DATE has no hour")
        # It names folders, so it must need no escaping, and readers skip a leading underscore.
        name = re.sub(r"[^A-Za-z0-9]+", "_", "_".join([*path, unit])).lstrip("_")
        return cls(unit, path, name_of(unit if path == (name_of("timestamp"),) else name))

    def __str__(self) -> str:
        return f"{self.unit}({'.'.join(self.path)})"

    @property
    def column(self) -> pa.Field:
        return pa.field(self.name, pa.date32() if self.unit == "date" else pa.string())

    def split(self, table: pa.Table) -> Iterator[tuple[str | None, pa.Table]]:
        """Each value of the column, such as 2024-01-31 or 2024-01-31-13, with its rows in their order."""
        times = table[self.path[0]].combine_chunks()
        for name in self.path[1:]:
            times = compute.struct_field(times, [name])
        micros, hours = times.cast(pa.timestamp("us")).cast(pa.int64()), _HOURS_IN[self.unit]
        units = pa.array(
            micros.fill_null(0).to_numpy() // (hours * _HOUR_US), mask=micros.is_null().to_numpy(False)
        )
        if len(units.unique()) > 1:
            order = compute.sort_indices(units)  # stable
            table, units = table.take(order), units.take(order)
        runs, start = compute.run_end_encode(units), 0
        for count, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
            yield (
                None if count is None else self.value_at(_EPOCH + timedelta(hours=count * hours)),
                table[start:end],
            )
            start = end

    def value_at(self, time: datetime) -> str:
        return str(time.date()) if self.unit == "date" else time.isoformat("-", "hours")


def _times(struct: pa.StructType, parent: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], pa.DataType]]:
    for field in struct:
        if types.is_struct(field.type):
            yield from _times(field.type, (*parent, field.name))
        elif types.is_timestamp(field.type) or types.is_date(field.type):
            yield (*parent, field.name), field.type
