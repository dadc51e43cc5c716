"""Records to and from Arrow tables. This is the only module of the package that imports pyarrow."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyarrow import types

from kafkalite.api.errors import InvalidRequestError
from kafkalite.records.buffer import Buffer
from kafkalite.records.builder import BatchBuilder
from kafkalite.records.compression import MAX_UNCOMPRESSED_BYTES
from kafkalite.records.cursor import Allowance
from kafkalite.records.from_columns import Column, RowPartitioner, Rows
from kafkalite.records.to_columns import BinaryColumn, ColumnChunk, Fetched, decode_chunks

_HEADER = pa.struct([("key", pa.string()), ("value", pa.binary())])
SCHEMA = pa.schema(
    [
        ("topic", pa.string()),
        ("partition", pa.int32()),
        ("offset", pa.int64()),
        ("timestamp", pa.timestamp("ms", "UTC")),
        ("key", pa.binary()),
        ("value", pa.binary()),
        ("headers", pa.list_(_HEADER)),
    ]
)
SCHEMA_WITH_TIMESTAMP_TYPE = SCHEMA.append(pa.field("timestamp_type", pa.int32()))

_SENT_COLUMNS = ("value", "key", "partition", "timestamp", "headers")
_SLICE_ROWS = 1 << 16  # bounds the copy of a column that has to be cast
_TICKS_PER_MS = {"us": 1_000, "ns": 1_000_000}
_OFFSET_WIDTHS = {pa.binary(): 4, pa.string(): 4, pa.large_binary(): 8, pa.large_string(): 8}
_TEXT_TYPES = ("string", "large_string", "string_view")


def decode_table(
    fetches: Sequence[Fetched], *, timestamp_type: bool = False, allowance: Allowance | None = None
) -> pa.Table:
    """The records of each (topic, partition, batches, start offset, end offset or None), in that order.

    `timestamp_type` adds that column: 0 for CreateTime and 1 for LogAppendTime.
    """
    schema = SCHEMA_WITH_TIMESTAMP_TYPE if timestamp_type else SCHEMA
    batches = [
        pa.RecordBatch.from_arrays(_arrays(chunk)[: len(schema)], schema=schema)
        for chunk in decode_chunks(fetches, pa.allocate_buffer, allowance)
    ]
    return pa.Table.from_batches(batches, schema)


def encode_table(
    table: pa.Table | pa.RecordBatch,
    partition_count: int,
    *,
    batch_bytes: int,
    max_record_bytes: int,
    now_ms: int,
    first_partition: int = 0,
) -> Iterator[tuple[int, BatchBuilder, int]]:
    """Checks every row now, then lazily gives (partition, unfinished batch, record count).

    A row goes to its `partition`, or else by its key, or else round robin from `first_partition`. Rows
    keep their order within a partition. A row with no timestamp gets `now_ms`. A batch passes
    `batch_bytes` only to hold one large record, and never passes `max_record_bytes`.
    """
    _check_names(table)
    limit = min(max_record_bytes, MAX_UNCOMPRESSED_BYTES)
    router = RowPartitioner(partition_count, first_partition, batch_bytes, limit, now_ms)
    for rows in _slices(table):
        router.check(rows)
    return router.encode(_slices(table))


def _arrays(chunk: ColumnChunk) -> list[pa.Array]:
    length = chunk.values.length

    def numbers(name: str, buffer: Buffer) -> pa.Array:
        kind = SCHEMA_WITH_TIMESTAMP_TYPE.field(name).type
        return pa.Array.from_buffers(kind, length, [None, _written(buffer)], 0)

    fields = [_binary_array(pa.string(), chunk.header_keys), _binary_array(pa.binary(), chunk.header_values)]
    headers = pa.Array.from_buffers(_HEADER, chunk.header_keys.length, [None], 0, children=fields)
    offsets = _written(chunk.header_offsets)
    return [
        _binary_array(pa.string(), chunk.topics),
        numbers("partition", chunk.partitions),
        numbers("offset", chunk.offsets),
        numbers("timestamp", chunk.timestamps),
        _binary_array(pa.binary(), chunk.keys),
        _binary_array(pa.binary(), chunk.values),
        pa.Array.from_buffers(pa.list_(_HEADER), length, [None, offsets], 0, children=[headers]),
        numbers("timestamp_type", chunk.timestamp_types),
    ]


def _binary_array(kind: pa.DataType, column: BinaryColumn) -> pa.Array:
    validity = _written(column.validity) if column.null_count else None
    buffers = [validity, _written(column.offsets), _written(column.content)]
    return pa.Array.from_buffers(kind, column.length, buffers, column.null_count)


def _written(buffer: Buffer) -> pa.Buffer:
    return buffer.store.slice(0, buffer.size) if buffer.size else pa.allocate_buffer(0)


def _check_names(table: Any) -> None:
    if not isinstance(table, pa.Table | pa.RecordBatch):
        raise InvalidRequestError(f"expected a pyarrow Table or RecordBatch, not {type(table).__name__}")
    names = table.schema.names
    if "value" not in names:
        raise InvalidRequestError(f"the table needs a column named 'value', and has only {names}")
    for name in names:
        if name not in SCHEMA_WITH_TIMESTAMP_TYPE.names:
            raise InvalidRequestError(
                f"column {name!r} would not be sent: a record has only {', '.join(_SENT_COLUMNS)}. "
                "Drop the column, or encode it into the value"
            )
        if names.count(name) > 1:
            raise InvalidRequestError(f"the table has more than one column named {name!r}")


def _slices(table: pa.Table | pa.RecordBatch) -> Iterator[Rows]:
    sent = table.select([name for name in _SENT_COLUMNS if name in table.schema.names])
    for batch in sent.to_batches() if isinstance(sent, pa.Table) else [sent]:
        for start in range(0, batch.num_rows, _SLICE_ROWS):
            try:
                rows = _rows(batch.slice(start, _SLICE_ROWS))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise InvalidRequestError(f"a column of the table cannot be converted: {error}") from error
            yield rows


def _rows(batch: pa.RecordBatch) -> Rows:
    columns = {}
    ticks_per_ms = 1
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        if types.is_null(array.type):
            columns[name] = Column()
        elif name in ("key", "value"):
            columns[name] = _bytes_column(name, array)
        elif name == "headers":
            columns |= _header_columns(array)
        elif name == "timestamp" and types.is_timestamp(_decoded_type(array)):
            unit = _decoded_type(array).unit
            ticks_per_ms = _TICKS_PER_MS.get(unit, 1)
            ticks = array.cast(pa.timestamp("ms" if unit == "s" else unit, _decoded_type(array).tz))
            columns[name] = _integer_column(ticks.view(pa.int64()))
        elif types.is_integer(_decoded_type(array)):
            columns[name] = _integer_column(array)
        else:
            allowed = "timestamps, or integer milliseconds" if name == "timestamp" else "integers"
            raise InvalidRequestError(f"column {name!r} must hold {allowed}, not {array.type}")
    return Rows(batch.num_rows, columns, ticks_per_ms)


def _decoded_type(array: pa.Array) -> pa.DataType:
    return array.type.value_type if types.is_dictionary(array.type) else array.type


def _integer_column(array: pa.Array) -> Column:
    if array.type not in (pa.int32(), pa.int64()):
        array = array.cast(pa.int64())
    return Column(array.buffers(), array.offset, len(array), array.type.byte_width)


def _bytes_column(name: str, array: pa.Array) -> Column:
    indices = None
    if types.is_dictionary(array.type):
        indices, array = _integer_column(array.indices), array.dictionary
    kind = array.type
    if types.is_null(kind):
        return Column()
    if types.is_fixed_size_binary(kind) or str(kind) in ("binary_view", "string_view"):
        array = array.cast(pa.large_binary())
    elif kind not in _OFFSET_WIDTHS:
        raise InvalidRequestError(f"column {name!r} must hold bytes or strings, not {kind}")
    return Column(array.buffers(), array.offset, len(array), _OFFSET_WIDTHS[array.type], indices)


def _header_columns(array: pa.Array) -> dict[str, Column]:
    kind = array.type
    if types.is_map(kind):
        array = array.cast(pa.list_(pa.struct([("key", kind.key_type), ("value", kind.item_type)])))
    pairs = array.flatten() if hasattr(array, "value_lengths") else None
    if pairs is not None and len(pairs) == 0:
        return {}
    if (
        pairs is None
        or not types.is_struct(pairs.type)
        or sorted(f.name for f in pairs.type) != ["key", "value"]
    ):
        raise InvalidRequestError(
            f"column 'headers' must be a map or a list of struct<key, value>, not {kind}"
        )
    fields = dict(zip([field.name for field in pairs.type], pairs.flatten(), strict=True))
    if str(_decoded_type(fields["key"])) not in _TEXT_TYPES:
        raise InvalidRequestError(f"the keys in column 'headers' must be strings, not {fields['key'].type}")
    return {
        "header_count": _integer_column(array.value_lengths()),
        "header_key": _bytes_column("headers.key", fields["key"]),
        "header_value": _bytes_column("headers.value", fields["value"]),
    }
