import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies
from pyspark.sql import types

from kafkalite import ConfigError
from pyspark_kafkalite.ingest import schemas
from pyspark_kafkalite.ingest.json_values import JsonParser

INSTANT = pa.timestamp("us", "UTC")
NESTED = pa.list_(pa.struct([pa.field("day", pa.date32(), nullable=False)]))


def parse(values, kind, *, nullable=True, reject_unknown_fields=False):
    """For each value, its field `a` and the reason why it is bad."""
    parser = JsonParser(
        pa.schema([pa.field("a", kind, nullable)]), reject_unknown_fields=reject_unknown_fields
    )
    table, reasons = parser.parse(pa.array(values, pa.binary()))
    return list(zip(table["a"].to_pylist(), reasons.to_pylist(), strict=True))


@pytest.mark.parametrize(
    "value", [b'{"a":\r\n7\n}', b'\xef\xbb\xbf{"a":7}', b' \t{"a":7}\r\n', b'{"x":{"a":[1,"}\\n{"]},"a":7}']
)
def test_line_breaks_a_byte_order_mark_and_unknown_fields_do_no_harm(value):
    assert parse([b'{"a":1}', value, b"{}"], pa.int32()) == [(1, None), (7, None), (None, None)]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (None, "is null"),
        (b"", "blank"),
        (b" \n", "blank"),
        (b"null", "not a JSON object"),
        (b'[{"a":2}]', "not a JSON object"),
        ('{"a":2}'.encode("utf-16"), "not a JSON object"),
        (b'{"a":2}\n{"a":2}', "one JSON document"),
        (b'{"a":2} {"x":{}', "JSON"),
        (b'{"a":2,"a":2}', "twice"),
        (b'{"a":"2"}', "/a"),
        (b'{"a":2.5}', "2.5"),
        (b'{"a":2147483648}', "2147483648"),
        (b'{"x":' + b"[" * 500 + b"}", "JSON"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_value_gets_a_reason_and_leaves_its_neighbours_in_place(value, reason):
    first, (field, why), last = parse([b'{"a":1}', value, b'{"a":3}'], pa.int32())

    assert (first, field, last) == ((1, None), None, (3, None))
    assert reason in why


def test_a_document_across_two_values_does_not_make_up_for_two_in_one():
    rows = parse([b'{"x":[{}', b'{}],"a":1}', b'{"a":2}{"a":3}', b'{"a":4}'], pa.int32())

    assert [(field, bool(why)) for field, why in rows] == [(None, True)] * 3 + [(4, False)]


@pytest.mark.parametrize(
    ("kind", "text", "expected", "misfits"),
    [
        (pa.int64(), b"9223372036854775807", 2**63 - 1, [b"9223372036854775808", b"true"]),
        (pa.float32(), b"1.5", 1.5, [b"1e39"]),
        (pa.string(), '"é\\n"'.encode(), "é\n", [b'"\xff"', b"1", b"{}"]),
        (pa.decimal128(4, 2), b"12.340", Decimal("12.34"), [b"123", b"1.234", b"1e30", b"1e300"]),
        (pa.date32(), b'"2024-02-29"', date(2024, 2, 29), [b'"2023-02-29"', b"5"]),
        (INSTANT, b'"2024-01-01T01:00:00+01:00"', datetime(2024, 1, 1, tzinfo=UTC), [b'"noon"', b"5"]),
        (pa.timestamp("us"), b'"2024-01-01 00:00"', datetime(2024, 1, 1), [b'"2024-01-01T00:00:00+01:00"']),
        (NESTED, b'[null,{"day":"2024-01-01"}]', [None, {"day": date(2024, 1, 1)}], [b"[{}]", b"[1]", b"{}"]),
    ],
)
def test_a_field_is_typed_exactly_or_rejected(kind, text, expected, misfits):
    *bad, null, good = parse([b'{"a":%s}' % each for each in [*misfits, b"null", text]], kind)

    assert (null, good) == ((None, None), (expected, None))
    assert all(field is None and why for field, why in bad)


def test_missing_and_unknown_fields_are_rejected_where_that_is_asked_for():
    assert "NOT NULL" in parse([b"{}"], pa.int32(), nullable=False)[0][1]
    assert "unexpected" in parse([b'{"a":1,"b":2}'], pa.int32(), reject_unknown_fields=True)[0][1]


PIECES = [b"{", b"}", b'"a":1', b'"x":', b"[", b"]", b",", b'"', b"\n", b"{}", b"\\", b"null", b'{"a":7}']
SCRAPS = strategies.lists(strategies.sampled_from(PIECES), max_size=5).map(b"".join)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(strategies.lists(SCRAPS | SCRAPS.map(lambda scrap: b"{%s}" % scrap), min_size=1, max_size=9))
def test_each_row_is_what_python_makes_of_that_value_alone(values):
    def alone(value):
        try:
            return json.loads(value).get("a"), False
        except (ValueError, AttributeError):
            return None, True

    assert [(field, bool(why)) for field, why in parse(values, pa.int32())] == list(map(alone, values))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_schema_file_is_read_as_editors_save_it(tmp_path, encoding):
    (path := tmp_path / "my schema.ddl").write_bytes("`é` INT,\r\nb STRING;\r\n\r\n".encode(encoding))

    assert schemas.schema_text(str(path)) == schemas.schema_text(path) == "`é` INT,\r\nb STRING"


@pytest.mark.parametrize(("schema", "cause"), [("absent.ddl", "Cannot read"), (" ", "empty"), ("", "empty")])
def test_a_schema_that_is_not_there_is_refused(schema, cause):
    with pytest.raises(ConfigError, match=cause):
        schemas.schema_text(schema)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (types.StructType().add("a", "integer").add("A", "integer"), "more than case"),
        (types.StructType().add("a", types.ArrayType(types.BinaryType())), "The field a is binary"),
    ],
)
def test_a_schema_that_json_cannot_fill_is_refused(schema, cause):
    with pytest.raises(ConfigError, match=cause):
        schemas.resolve(schema, None, start_spark=None)
