import json
from datetime import UTC, date, datetime
from decimal import Decimal

import deltalake
import pyarrow as pa
import pytest

from kafkalite import ConfigError, Producer
from pyspark_kafkalite.functions import from_registry
from pyspark_kafkalite.ingest import ingest
from tests.spark.registry.framed import record

LINE = record(("price", {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}), name="Line")
FIELDS = [
    ("id", "int"),
    ("at", {"type": "long", "logicalType": "timestamp-millis"}),
    ("lines", {"type": "map", "values": LINE}),
]
ORDER = {"id": 1, "at": datetime(2024, 1, 31, tzinfo=UTC), "lines": {"a": {"price": Decimal("1.50")}}}
DAY = ("day", {"type": "int", "logicalType": "date"}, {"default": 0})


@pytest.fixture
def send(shared_cluster, shared_admin, orders):
    shared_admin.create_topic(orders.name, partitions=1)

    def send(*values, key=None):
        with Producer(shared_cluster.grpc_servers) as producer:
            for value in values:
                producer.send(orders.name, value, key=key)

    return send


def test_a_dataframe_and_a_stream_decode_each_value_by_its_writer(spark, shared_cluster, orders, send):
    first = orders.avro(record(*FIELDS))(ORDER)
    decoded = from_registry("value", f"{orders.name}-value", shared_cluster.schema_registry_url)
    send(first, None, b"junk", orders.avro(record(*FIELDS, DAY))(ORDER | {"day": date(2024, 2, 1)}))
    options = {
        "servers": shared_cluster.grpc_servers,
        "subscribe": orders.name,
        "startingOffsets": "earliest",
    }

    def rows(source):
        typed = source.format("kafkalite").load(**options).select("offset", decoded.alias("order"))
        return typed.selectExpr("offset", "to_json(order, map('timeZone', 'UTC')) AS text")

    stream = rows(spark.readStream).writeStream.format("memory").queryName("decoded")
    stream.trigger(availableNow=True).start().awaitTermination()

    order = {"id": 1, "at": "2024-01-31T00:00:00.000Z", "lines": {"a": {"price": 1.5}}}
    why = "The value does not begin with a zero byte and a schema's id"
    for frame in (rows(spark.read), spark.table("decoded")):
        assert [text and json.loads(text) for _, text in sorted(frame.collect())] == [
            order,
            None,
            {"rejected_value": "anVuaw==", "rejected_reason": why},
            order | {"unknown_fields": '{"day":"2024-02-01"}'},
        ]


def test_a_subject_or_a_message_that_is_not_there_is_refused_at_once(orders):
    with pytest.raises(ConfigError, match="has no subject nowhere"):
        from_registry("value", "nowhere", orders.client)
    orders.register('syntax = "proto3"; package shop; message Order { int32 id = 1; }', "PROTOBUF")
    with pytest.raises(ConfigError, match=r"must be one of shop\.Order"):
        from_registry("value", f"{orders.name}-value", orders.client, message="der")


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_an_ingested_table_follows_its_subject(spark, shared_cluster, orders, send, tmp_path, format):
    def run():
        servers, url = shared_cluster.grpc_servers, shared_cluster.schema_registry_url
        return ingest(orders.name, tmp_path, servers=servers, spark=spark, schema_registry=url, format=format)

    key = orders.avro("string", subject=f"{orders.name}-key")("shop")
    send(first := orders.avro(record(*FIELDS))(ORDER), first[:-1], None, key=key)
    assert run().rejected == 1
    line = LINE | {"fields": [*LINE["fields"], {"name": "count", "type": "int", "default": 1}]}
    fields = [
        ("id", "long"),
        ("time", FIELDS[1][1], {"aliases": ["at"]}),
        ("lines", {"type": "map", "values": line}),
    ]
    write = orders.avro(record(*fields, ("offset", "int", {"default": -1})))
    send(write({"id": 2**40, "time": ORDER["at"], "lines": {}, "offset": 9}), first, key=key)
    assert run().rejected == 0

    if format == "delta":
        table = pa.table(deltalake.DeltaTable(tmp_path).scan())
    else:
        table = spark.read.parquet(str(tmp_path)).toArrow()
    ordered = sorted(table.to_pylist(), key=lambda row: row["offset"])
    rows = {name: [row[name] for row in ordered] for name in table.column_names}
    assert rows["id"] == [1, None, None, 2**40, 1]
    assert rows["at"] == [ORDER["at"], None, None, ORDER["at"], ORDER["at"]]
    assert [each and each[0][1]["count"] for each in rows["lines"]] == [None, None, None, [], 1]
    assert rows["offset_2"] == [None, None, None, 9, -1]
    assert (rows["key"], rows["kafka_key"]) == (["shop"] * 5, [key] * 5)
    assert rows["rejected_value"] == [None, first[:-1], None, None, None]
