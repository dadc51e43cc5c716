"""Turns an Arrow table into batches, placing its rows as `send` would. Imported on first use, for pyarrow."""

import time
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from kafkalite.api.errors import InvalidRequestError
from kafkalite.client.producer.accumulator import Accumulator, TopicQueues
from kafkalite.client.producer.settings import Settings
from kafkalite.records.arrow import encode_table
from kafkalite.records.builder import BatchBuilder

_SLICE_ROWS = 4096  # bounds the Python objects that a partitioner is shown
_MIN_BATCH_BYTES = 16 << 10


def as_table(data: Any) -> Any:
    """Reads anything with Arrow's stream interface to its end, since every row is checked before any goes."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return data
    if not hasattr(data, "__arrow_c_stream__"):
        raise InvalidRequestError(
            f"expected a pyarrow Table or RecordBatch, or an Arrow stream, not {type(data).__name__}"
        )
    try:
        table = pa.RecordBatchReader.from_stream(data).read_all()
    except pa.ArrowException as error:
        raise InvalidRequestError(f"the {type(data).__name__} cannot be read as a table: {error}") from error
    # pandas adds such a column for row labels that have no name, as after a filter.
    return table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])


def batches_of(
    table: Any, topic: TopicQueues, accumulator: Accumulator, settings: Settings
) -> Iterator[tuple[int, BatchBuilder, int]]:
    """Checks every row now, and then encodes lazily."""
    count, first_partition = topic.partition_count, topic.turn

    def encode(rows: Any) -> Iterator[tuple[int, BatchBuilder, int]]:
        return encode_table(
            rows,
            max(count, topic.partition_count),
            # A batch for each partition is open at once, outside the buffer.
            batch_bytes=min(settings.batch_size, max(settings.buffer_memory // count, _MIN_BATCH_BYTES)),
            max_record_bytes=topic.max_bytes,
            now_ms=time.time_ns() // 1_000_000,
            first_partition=first_partition,
        )

    batches = encode(table)
    if settings.partitioner == "murmur2":
        topic.turn = (first_partition + _count_unplaced(table)) % count
        return batches
    chosen = [
        _choose(table.slice(start, _SLICE_ROWS), topic, accumulator, settings)
        for start in range(0, table.num_rows, _SLICE_ROWS)
    ]
    others = pa.table(table).select([name for name in table.schema.names if name != "partition"])
    return encode(others.append_column("partition", pa.chunked_array(chosen, pa.int32()).combine_chunks()))


def _count_unplaced(table: Any) -> int:
    """The rows that take a turn, since they have neither a key nor a partition."""
    columns = [table.column(name) for name in ("key", "partition") if name in table.schema.names]
    if len(columns) == 2 and all(column.null_count for column in columns):
        return int(columns[1].filter(columns[0].is_null()).null_count)
    return min((int(column.null_count) for column in columns), default=table.num_rows)


def _choose(rows: Any, topic: TopicQueues, accumulator: Accumulator, settings: Settings) -> pa.Array:
    def column(name: str, kind: pa.DataType, *, wanted: bool) -> Any:
        is_read = wanted and name in rows.schema.names
        return rows.column(name).cast(kind).to_pylist() if is_read else [None] * rows.num_rows

    is_own = not isinstance(settings.partitioner, str)
    keys, values = (column(name, pa.large_binary(), wanted=is_own) for name in ("key", "value"))
    partitions = [
        accumulator.choose(topic, key, value) if named is None else named
        for named, key, value in zip(column("partition", pa.int32(), wanted=True), keys, values, strict=True)
    ]
    return pa.array(partitions, pa.int32())
