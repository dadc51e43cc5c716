"""Debezium's ways of writing real columns: placeholders for unchanged values, times and decimals."""

import base64
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyspark.sql import types
from pyspark.sql.types import StructType

from kafkalite import Producer
from pyspark_kafkalite.ingest import backlog
from pyspark_kafkalite.ingest.delta import rewriting, unchanged

pytestmark = pytest.mark.usefixtures("empty_topic")
UNCHANGED = "__debezium_unavailable_value"
IN_BASE64 = base64.b64encode(UNCHANGED.encode()).decode()
TEXTS = StructType().add("n", "long").add("a", "string").add("b", "string")


def event(after, op="u", columns=None):
    payload = {"op": op, "after": after}
    if columns:
        fields = [{"field": name, **column} for name, column in columns.items()]
        schema = {"fields": [{"field": part, "fields": fields} for part in ("before", "after")]}
        payload = {"schema": schema, "payload": payload}
    return json.dumps(payload).encode()


@pytest.fixture
def land(run):
    return lambda schema, **options: run(upsert=True, schema=schema, **{"envelope": "debezium"} | options)


@pytest.mark.parametrize("envelope", ["debezium", None])
def test_each_form_of_the_placeholder_keeps_the_earlier_value(land, send, lake, envelope):
    text, blob = types.StringType(), types.BinaryType()
    columns = {
        "text": (text, "long", UNCHANGED),
        "blob": (blob, "AAE=", IN_BASE64),
        "blob_as_text": (text, "AAE=", IN_BASE64),
        "texts": (types.ArrayType(text), ["x"], [UNCHANGED]),
        "blobs": (types.ArrayType(blob), ["AAE="], [IN_BASE64]),
        "numbers": (types.ArrayType(types.IntegerType()), list(range(28)), list(UNCHANGED.encode())),
        "days": (types.ArrayType(types.DateType()), ["2024-01-31"], list(UNCHANGED.encode())),
        "map": (types.MapType(text, text), {"k": "v"}, {UNCHANGED: UNCHANGED}),
        "hstore": (text, '{"k":"v"}', f'{{"{UNCHANGED}":"{UNCHANGED}"}}'),
        "jsonb": (types.VariantType(), '{"k": 1}', UNCHANGED),
    }
    if not envelope:  # only there are numbers days
        del columns["days"]
    schema = StructType([types.StructField(name, each[0]) for name, each in columns.items()]).add("n", "long")

    def written(n):
        row = {name: each[n] for name, each in columns.items()} | {"n": n}
        send(event(row) if envelope else json.dumps(row).encode(), key=b"k")
        assert not land(schema, envelope=envelope).rejected
        return pa.table(lake.table().scan([*schema.names, "rejected_value"])).to_pylist()

    [whole] = written(1)
    assert written(2) == [whole | {"n": 2}]


def test_the_table_equals_the_source_whichever_columns_each_update_leaves_out(
    land, lake, shared_cluster, topic, monkeypatch
):
    monkeypatch.setattr(backlog, "MAX_TASK_OFFSETS", 60)
    monkeypatch.setattr(rewriting, "_MAX_BATCH_ROWS", 16)
    monkeypatch.setattr(unchanged, "_SLICE_ROWS", 5)
    chance, source = random.Random(1), {}
    with Producer(shared_cluster.grpc_servers) as producer:
        for n in range(1, 451):
            key = b"%d" % chance.randrange(30)
            changed = {name: f"{name}{n}" for name in "ab" if key not in source or chance.random() < 0.3}
            source[key] = source.get(key, {}) | changed | {"n": n}
            value = event({"a": UNCHANGED, "b": UNCHANGED, "n": n} | changed)
            if chance.random() < 0.1:
                del source[key]
                value = None
            producer.send(topic, value, key=key, partition=chance.randrange(2), timestamp=n)
            if n % 150 == 0:
                producer.flush()
                land(TEXTS)
                expected = [(key, row["n"], row["a"], row["b"], None) for key, row in source.items()]
                assert lake.rows("key", "n", "a", "b", "rejected_value") == sorted(expected, key=repr)
    assert not lake.leftovers()


def test_a_field_that_has_no_column_keeps_its_earlier_value_too(land, send, lake):
    send(b'{"op":"c","after":{"n":1,"c":{"x": 1.10},"d":[7]}}', key=b"k")
    land(TEXTS)
    for n in (2, 3):
        send(event({"n": n, "c": UNCHANGED, "d": [UNCHANGED], "e": UNCHANGED, "f": n}), key=b"k")
    land(TEXTS)

    assert lake.rows("n", "unknown_fields", "rejected_value") == [
        (3, '{"c":{"x": 1.10},"d":[7],"f":3}', None)
    ]


def test_an_event_whose_earlier_value_is_not_known_is_kept_with_that_reason(land, send, lake):
    for key in (b"deleted", b"after a reject", b"new column"):
        send(event({"n": 1, "a": "old", "b": "old"}, "c"), key=key)
    land(StructType(TEXTS[:2].fields))
    send(None, key=b"deleted")
    send(event({"n": "two", "a": "new", "b": "new"}), key=b"after a reject")
    partial = {
        key: event({"n": 3, "a": "a", "b": "b", name: UNCHANGED})
        for key, name in [
            (b"after a reject", "a"),
            (b"deleted", "a"),
            (b"never seen", "a"),
            (b"new column", "b"),
        ]
    }
    for key, value in partial.items():
        send(value, key=key)

    summary = land(TEXTS)

    rows = lake.rows("key", "n", "a", "b", "rejected_value", "rejected_reason")
    assert [row[:5] for row in rows if "placeholder" in (row[5] or "")] == [
        (key, None, None, None, value) for key, value in partial.items()
    ]
    assert [row[:3] for row in rows if not row[5]] == [
        (b"after a reject", 1, "old"),
        (b"new column", 1, "old"),
    ]
    assert (summary.rejected, [each.count for each in summary.rejections]) == (5, [3, 1, 1])


@pytest.mark.parametrize("describes_the_event", [False, True])
def test_times_and_decimals_are_read_as_each_events_own_schema_says(land, send, lake, describes_the_event):
    def decimal(scale):
        return {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": str(scale)}}

    time, money = datetime(2024, 1, 31, 12, tzinfo=UTC), types.DecimalType(12, 3)
    seconds = int(time.timestamp())
    columns = {
        "day": ("date", {"name": "io.debezium.time.Date"}, 19753, date(2024, 1, 31)),
        "ms": ("timestamp", {"name": "io.debezium.time.Timestamp"}, seconds * 10**3, time),
        "us": ("timestamp", {"name": "io.debezium.time.MicroTimestamp"}, seconds * 10**6, time),
        "zoned": (
            "timestamp",
            {"name": "io.debezium.time.ZonedTimestamp"},
            "2024-01-31T14:00:00+02:00",
            time,
        ),
        "price": (money, decimal(2), "1234", Decimal("-26588.24")),  # base 64 that looks like a number
        "numeric": (money, decimal(2), 12.5, Decimal("12.5")),
        "prices": (types.ArrayType(money), {"items": decimal(1)}, ["AQ==", None], [Decimal("0.1"), None]),
        "free": (
            "double",
            {"name": "io.debezium.data.VariableScaleDecimal"},
            {"scale": 1, "value": "Dw=="},
            1.5,
        ),
    }
    schema = StructType()
    for name, each in columns.items():
        schema.add(name, each[0])
    if describes_the_event:
        schema = StructType().add("payload", StructType().add("op", "string").add("after", schema))
    described, row, expected = ({name: each[n] for name, each in columns.items()} for n in (1, 2, 3))
    send(event(row, columns=described), key=b"1")
    send(None, key=b"0")
    send(event(row, columns=described | {"price": decimal(3)}), key=b"2")
    send(event(row, columns=described | {"price": decimal(9)}), key=b"3")
    send(event(row | {"price": "?"}, columns=described), key=b"4")

    summary = land(schema, epoch_unit="us")

    assert lake.rows("key", *columns)[:2] == [
        (b"1", *expected.values()),
        (b"2", *(expected | {"price": Decimal("-2658.824")}).values()),
    ]
    assert sorted(each.reason.partition("price ")[2] for each in summary.rejections) == [
        "has more decimals than its type",
        "is not a decimal in base 64",
    ]


def test_without_its_schema_an_event_has_dates_in_days_and_what_is_in_doubt_is_rejected(land, send, lake):
    schema = StructType().add("day", "date").add("at", "timestamp").add("price", types.DecimalType(9, 2))
    send(event({"day": 19753, "at": 1706659200 * 10**6, "price": "12.50"}), key=b"1")
    send(event({"day": -1, "at": 0}), key=b"2")
    send(event({"at": 1706659200 * 10**3}), key=b"3")
    send(event({"price": "BOI="}), key=b"4")

    summary = land(schema, epoch_unit="us")

    assert lake.rows("key", "day", "at", "price")[:2] == [
        (b"1", date(2024, 1, 31), datetime(2024, 1, 31, tzinfo=UTC), Decimal("12.50")),
        (b"2", date(1969, 12, 31), datetime(1970, 1, 1, tzinfo=UTC), None),
    ]
    assert [each.reason[:26] for each in summary.rejections] == [
        "The field at is so near 19",
        "The field price is not a n",
    ]


@pytest.mark.parametrize("string_decimals", [False, True])
def test_a_bare_string_that_is_also_base_64_is_a_number_only_if_the_user_says_so(
    land, send, lake, string_decimals
):
    for n, price in enumerate(["123", "12.5", 1234, "1234", "1e+2"]):
        send(event({"price": price}), key=b"%d" % n)

    summary = land(StructType().add("price", types.DecimalType(9, 2)), string_decimals=string_decimals)

    in_doubt = [1234, 100] if string_decimals else [None, None]
    assert [price for _, price in lake.rows("key", "price")] == [123, 12.5, 1234, *in_doubt]
    assert ["base 64" in each.reason for each in summary.rejections] == [True] * (not string_decimals)
