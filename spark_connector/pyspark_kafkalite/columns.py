"""The columns of Spark's Kafka connector, and a consumer's table in their shape."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pyspark.sql import types

from kafkalite import InvalidRecordError

if TYPE_CHECKING:
    import pyarrow as pa


def spark_schema(include_headers: bool) -> types.StructType:
    schema = (
        types.StructType()
        .add("key", types.BinaryType())
        .add("value", types.BinaryType())
        .add("topic", types.StringType())
        .add("partition", types.IntegerType())
        .add("offset", types.LongType())
        .add("timestamp", types.TimestampType())
        .add("timestampType", types.IntegerType())
    )
    if include_headers:
        header = types.StructType().add("key", types.StringType()).add("value", types.BinaryType())
        schema.add("headers", types.ArrayType(header))
    return schema


def spark_batches(table: "pa.Table", include_headers: bool) -> Iterator["pa.RecordBatch"]:
    """Keys and values are not copied."""
    import pyarrow as pa

    schema = _arrow_schema(include_headers)
    for batch in table.to_batches():
        columns = {name: batch[name] for name in ("key", "value", "topic", "partition", "offset")}
        try:
            columns["timestamp"] = batch["timestamp"].cast(schema.field("timestamp").type)
        except pa.ArrowInvalid as error:
            offsets = f"offsets {batch['offset'][0]} to {batch['offset'][-1]}"
            where = f"{batch['topic'][0]}-{batch['partition'][0]}, in {offsets}"
            raise InvalidRecordError(f"A timestamp of {where}, is too large for Spark: {error}") from None
        columns["timestampType"] = batch["timestamp_type"]
        if include_headers:
            columns["headers"] = _null_where_empty(batch["headers"], schema.field("headers").type)
        yield pa.RecordBatch.from_pydict(columns, schema=schema)


@functools.cache
def _arrow_schema(include_headers: bool) -> "pa.Schema":
    from pyspark.sql.pandas.types import to_arrow_schema

    return to_arrow_schema(spark_schema(include_headers), timezone="UTC")


def _null_where_empty(lists: "pa.ListArray", kind: "pa.DataType") -> "pa.ListArray":
    """As Spark's Kafka connector gives a record that has no headers."""
    import pyarrow as pa
    from pyarrow import compute

    is_empty = compute.invert(lists.value_lengths().cast(pa.bool_()))
    return pa.ListArray.from_arrays(lists.offsets, lists.values, kind, mask=is_empty)
