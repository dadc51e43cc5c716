"""The columns of the Parquet files, and a consumer's records in their shape."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import compute
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from pyspark_kafkalite.columns import spark_batches, spark_schema
from pyspark_kafkalite.ingest.json_values import JsonParser

_MAX_TIMESTAMP_MS = (2**63 - 1) // 1000  # Spark counts microseconds in 64 bits
_REJECTION = [pa.field("rejected_value", pa.binary()), pa.field("rejected_reason", pa.string())]


class Rows:
    """Counts what it has shaped."""

    def __init__(self, schema: dict[str, Any] | None, *, reject_unknown_fields: bool) -> None:
        self.count = self.rejected = self.bad_timestamps = 0
        self._parser = None
        typed, own = [], list(to_arrow_schema(spark_schema(include_headers=True), timezone="UTC"))
        if schema:
            wanted = to_arrow_schema(StructType.fromJson(schema), timezone="UTC")
            self._parser = JsonParser(wanted, reject_unknown_fields=reject_unknown_fields)
            typed = list(self._parser.schema)
            own = [field for field in own if field.name != "value"] + _REJECTION
        self._taken = {field.name.lower() for field in typed}
        self.schema = pa.schema(typed + [field.with_name(self.name_of(field.name)) for field in own])

    def name_of(self, own_column: str) -> str:
        """A field of the schema keeps its name, and the record's own column gives way."""
        while own_column.lower() in self._taken:
            own_column = f"kafka_{own_column}"
        return own_column

    def shape(self, records: pa.Table) -> Iterator[pa.Table]:
        self.count += len(records)
        for batch in spark_batches(self._without_bad_timestamps(records), include_headers=True):
            columns = batch.columns
            if self._parser:
                values = batch["value"]
                typed, reasons = self._parser.parse(values)
                self.rejected += len(reasons) - reasons.null_count
                rejected = compute.if_else(reasons.is_valid(), values, None)
                columns = [*typed.columns, *batch.drop_columns("value").columns, rejected, reasons]
            yield pa.Table.from_arrays(columns, schema=self.schema)

    def _without_bad_timestamps(self, records: pa.Table) -> pa.Table:
        """One such record would otherwise stop every run, or every query of the files."""
        times = records["timestamp"]
        times_ms = times.cast(pa.int64())
        if all(abs(end.as_py() or 0) <= _MAX_TIMESTAMP_MS for end in compute.min_max(times_ms).values()):
            return records
        fits = compute.and_(
            compute.less_equal(times_ms, _MAX_TIMESTAMP_MS), compute.greater(times_ms, -_MAX_TIMESTAMP_MS)
        )
        kept = compute.if_else(fits, times, None)
        self.bad_timestamps += kept.null_count - times.null_count
        return records.set_column(records.schema.get_field_index("timestamp"), "timestamp", kept)
