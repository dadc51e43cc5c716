import struct
import subprocess
import sys

import pyarrow as pa
import pytest

from kafkalite.api.errors import InvalidRecordError, InvalidRequestError, RecordTooLargeError
from kafkalite.records import from_columns, to_columns
from kafkalite.records.arrow import SCHEMA, decode_table, encode_table
from kafkalite.records.batch import HEADER, LOG_APPEND_TIME
from kafkalite.records.compression import Compression
from kafkalite.records.partitioner import partition_for_key
from tests.records.samples import altered, batch_of, random_rows, rows_in

NOW = 777


def encoded(table, partitions=1, batch_bytes=20_000):
    return encode_table(table, partitions, batch_bytes=batch_bytes, max_record_bytes=100_000, now_ms=NOW)


def sent(table, partitions=1):
    rows = [[] for _ in range(partitions)]
    for partition, builder, count in encoded(table, partitions):
        assert builder.size_bytes <= 20_000 or count == 1
        batch = rows_in(builder.finish())
        assert len(batch) == count
        rows[partition] += batch
    return rows


def rows_of(table):
    table.validate(full=True)
    headers = [[(pair["key"], pair["value"]) for pair in pairs] for pairs in table["headers"].to_pylist()]
    columns = (table["timestamp"].cast(pa.int64()), table["key"], table["value"])
    return list(zip(*(column.to_pylist() for column in columns), headers, strict=True))


@pytest.mark.parametrize("codec", Compression)
@pytest.mark.parametrize("chunk_bytes", [50_000, to_columns.CHUNK_BYTES])
def test_records_survive_the_trip_through_a_table(codec, chunk_bytes, monkeypatch):
    monkeypatch.setattr(to_columns, "CHUNK_BYTES", chunk_bytes)
    first, second = random_rows(int(codec)), random_rows(9)
    table = decode_table([("a", 1, batch_of(first, codec), 3, 20), ("bb", 0, batch_of(second), 0, None)])
    assert table.schema == SCHEMA
    assert (table["value"].num_chunks > 1) == (chunk_bytes == 50_000)
    assert rows_of(table) == first[3:20] + second
    assert table["topic"].to_pylist() == ["a"] * 17 + ["bb"] * 30
    assert table["offset"].to_pylist() == [*range(3, 20), *range(30)]
    assert sent(table, 2) == [second, first[3:20]]
    assert sent(table.slice(19), 2) == [second[2:], []]


def test_nothing_decodes_to_an_empty_table_and_back():
    assert decode_table([]) == SCHEMA.empty_table()
    assert sent(decode_table([])) == [[]]


def test_the_timestamp_type_is_a_column_on_request():
    rows = [(1, None, None, [])]
    records = batch_of(rows) + batch_of(rows, base_offset=1, attributes=LOG_APPEND_TIME, max_timestamp=8)
    table = decode_table([("t", 0, records, 0, None)], timestamp_type=True)
    assert table["timestamp_type"].to_pylist() == [0, 1]
    assert [row[0] for row in sent(table)[0]] == [1, 8]


def test_a_header_key_that_is_not_utf8_is_repaired_in_both_readers():
    batch = batch_of([(0, None, None, [("a?", None)])])
    batch = altered(batch, batch[HEADER.size :].replace(b"?", b"\xff"))
    expected = [(0, None, None, [("a\ufffd", None)])]
    assert rows_of(decode_table([("t", 0, batch, 0, None)])) == rows_in(batch) == expected


@pytest.mark.parametrize(
    "kind",
    [
        *(pa.binary(), pa.string(), pa.large_binary(), pa.large_string(), pa.binary_view(), pa.string_view()),
        *(pa.binary(2), pa.dictionary(pa.int8(), pa.string())),
    ],
    ids=str,
)
def test_every_kind_of_bytes_column_is_sent_when_sliced_and_chunked(kind):
    array = pa.array(["xx", "ab", None, "cd", "ab"], kind)
    column = pa.chunked_array([array[1:], array[:0], array[2:4]])
    (rows,) = sent(pa.table({"key": column, "value": column}))
    assert rows == [(NOW, value, value, []) for value in (b"ab", None, b"cd", b"ab", None, b"cd")]


def test_null_typed_columns_are_as_good_as_absent():
    columns = {name: pa.nulls(1) for name in ("key", "value", "partition", "timestamp", "headers")}
    assert sent(pa.record_batch(columns)) == [[(NOW, None, None, [])]]


@pytest.mark.parametrize(
    ("unit", "ticks"), [("s", 5), ("ms", 5000), ("us", 5_000_999), ("ns", 5_000_999_999)]
)
def test_timestamps_of_any_unit_become_milliseconds(unit, ticks):
    for column in (
        pa.array([0, ticks, None], pa.timestamp(unit, "Asia/Tokyo")),
        pa.array([0, 5000, None], "u2"),
    ):
        (rows,) = sent(pa.table({"value": ["a"] * 3, "timestamp": column}).slice(1))
        assert [row[0] for row in rows] == [5000, NOW]


PAIR = pa.struct([("key", pa.string()), ("value", pa.string())])


@pytest.mark.parametrize("kind", [pa.map_(pa.string(), pa.string()), pa.large_list(PAIR), pa.list_view(PAIR)])
def test_headers_may_be_a_map_or_any_list(kind):
    headers = pa.array([[("x", "x")], [("a", "1"), ("b", None)], None, [], [("c", "")]], kind)
    (rows,) = sent(pa.table({"value": ["v"] * 5, "headers": headers}).slice(1))
    assert [row[3] for row in rows] == [[("a", b"1"), ("b", None)], [], [], [("c", b"")]]


def test_a_row_goes_by_its_partition_then_by_its_key_then_in_turn():
    keys = [b"abc", b"abc", *[None] * 24]
    table = pa.table({"key": keys, "value": [b""] * 26, "partition": [7, *[None] * 25]})
    expected = [2 + (partition in (7, partition_for_key(b"abc", 12))) for partition in range(12)]
    assert [len(rows) for rows in sent(table, 12)] == expected


def test_open_batches_are_given_out_before_they_hold_too_much(monkeypatch):
    monkeypatch.setattr(from_columns, "MAX_OPEN_BYTES", 20_000)
    batches = encoded(pa.table({"value": [bytes(1000)] * 1000}), partitions=100)
    assert [count for _, _, count in batches] == [1] * 1000


OVERRUN = pa.Array.from_buffers(
    pa.binary(), 2, [None, *map(pa.py_buffer, (struct.pack("3i", 0, 99, 1), b"a"))]
)


@pytest.mark.parametrize(
    ("columns", "error", "cause"),
    [
        ({"value": [1, 2]}, InvalidRequestError, "'value' must hold bytes or strings, not int64"),
        ({"value": OVERRUN}, InvalidRequestError, "malformed"),
        ({"value": [b"", bytes(100_000)]}, RecordTooLargeError, "row 1 takes"),
        ({"price": [1, 2]}, InvalidRequestError, "'price' would not be sent"),
        ({"partition": [0, 1]}, InvalidRequestError, "row 1 names partition 1"),
        ({"partition": [0, -1]}, InvalidRequestError, "row 1 names partition -1"),
        ({"partition": pa.array([0, 2**63], "u8")}, InvalidRequestError, "cannot be converted"),
        ({"partition": [0.0, 0.0]}, InvalidRequestError, "must hold integers"),
        ({"timestamp": ["a", "b"]}, InvalidRequestError, "must hold timestamps"),
        ({"timestamp": [0, -2]}, InvalidRecordError, "row 1 has a timestamp before 1970"),
        ({"headers": [["a"], []]}, InvalidRequestError, "list of struct"),
        ({"headers": pa.array([[], [(None, "")]], pa.list_(PAIR))}, InvalidRecordError, "row 1 has a header"),
    ],
)
def test_a_bad_table_is_refused_before_anything_is_given_out(columns, error, cause):
    with pytest.raises(error, match=cause):
        encoded(pa.table({"value": [b"a", b"b"]} | columns))


def test_a_table_needs_values():
    with pytest.raises(InvalidRequestError, match="needs a column named 'value'"):
        encoded(pa.table({"key": [b""]}))


def test_neither_direction_needs_numpy_or_pandas():
    script = """
import sys
sys.modules["numpy"] = sys.modules["pandas"] = None
from kafkalite.records import arrow, builder
table = arrow.decode_table([("t", 0, builder.build_batch([(b"k", b"v")], 1), 0, None)])
print(len(list(arrow.encode_table(table, 1, batch_bytes=99, max_record_bytes=99, now_ms=0))))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"
