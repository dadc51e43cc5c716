"""The columns of the Parquet files, and a consumer's records in their shape."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import compute

from pyspark_kafkalite.columns import spark_batches
from pyspark_kafkalite.ingest.decoding import Decoded, Decoder
from pyspark_kafkalite.ingest.layout import FileLayout
from pyspark_kafkalite.ingest.tally import RunCounts
from pyspark_kafkalite.ingest.times import FIRST_US, LAST_US

BAD_TIMESTAMP_HEADER = "kafkalite.timestamp"
_EXAMPLE_BYTES = 300
_EXAMPLE_COLUMNS = ["topic", "partition", "offset", "value"]


class FileRecords:
    """Keeps a tally of what it has shaped."""

    def __init__(self, layout: FileLayout, decoder: Decoder | None) -> None:
        self.tally = RunCounts()
        self._schema, self._decoder = layout.schema, decoder

    def shape(self, records: pa.Table) -> Iterator[pa.Table]:
        self.tally.records += len(records)
        for batch in spark_batches(self._without_bad_timestamps(records), include_headers=True):
            if not self._decoder:
                yield pa.Table.from_arrays(batch.columns, schema=self._schema)
                continue
            for decoded in self._decoder.decode(batch["value"], batch["key"]):
                size = len(decoded.reasons)
                yield self._typed(batch[:size], decoded)
                batch = batch[size:]

    def _typed(self, batch: pa.RecordBatch, decoded: Decoded) -> pa.Table:
        values, reasons = batch["value"], decoded.reasons
        tombstones = values.is_null() if decoded.deletes is None else decoded.deletes
        self.tally.add(RunCounts(tombstones=tombstones.true_count, unknown_fields=decoded.unknown_counts))
        rejected = pa.nulls(len(values), pa.binary())
        if reasons.null_count < len(reasons):
            rejected = compute.if_else(reasons.is_valid(), values, None)
            self.tally.add(count_rejections(batch, reasons))
        own = [
            *batch.drop_columns("value").columns,
            rejected,
            reasons,
            decoded.unknown_fields,
            tombstones,
        ]
        return pa.Table.from_arrays([*decoded.columns, *own], schema=self._schema)

    def _without_bad_timestamps(self, records: pa.Table) -> pa.Table:
        """One such record would otherwise stop every run, or a reader. A header keeps the number."""
        times_ms = records["timestamp"].cast(pa.int64())
        is_bad = compute.or_(
            compute.less(times_ms, FIRST_US // 1000), compute.greater(times_ms, LAST_US // 1000)
        )
        if not (count := compute.sum(is_bad).as_py()):
            return records
        self.tally.bad_timestamps += count
        headers = records["headers"].to_pylist()
        for row in compute.indices_nonzero(is_bad).to_pylist():
            headers[row].append({"key": BAD_TIMESTAMP_HEADER, "value": b"%d" % times_ms[row].as_py()})
        changed = {
            "timestamp": compute.if_else(is_bad, None, records["timestamp"]),
            "headers": pa.array(headers, records["headers"].type),
        }
        return pa.table({name: changed.get(name, records[name]) for name in records.column_names})


def count_rejections(records: pa.RecordBatch | pa.Table, reasons: pa.StringArray) -> RunCounts:
    """`reasons` has one for each record, which is null if it is not rejected."""
    tally = RunCounts(rejected=len(reasons) - reasons.null_count)
    distinct, counts = reasons.drop_null().value_counts().flatten()
    examples = records.select(_EXAMPLE_COLUMNS).take(compute.index_in(distinct, value_set=reasons))
    for reason, count, record in zip(
        *(each.to_pylist() for each in (distinct, counts, examples)), strict=True
    ):
        tally.reasons[reason], tally.examples[reason] = count, _example(record)
    return tally


def _example(record: dict[str, Any]) -> str:
    value = record["value"] or b""  # a tombstone can be rejected for its key
    shown = repr(value[:_EXAMPLE_BYTES].decode(errors="replace")) + "..." * (len(value) > _EXAMPLE_BYTES)
    return f"offset {record['offset']} of {record['topic']}-{record['partition']}: {shown}"
