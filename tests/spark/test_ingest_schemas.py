"""A directory whose schema changes, as each of its readers sees it."""

import json
import os
import re
import shutil
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas
import pyarrow as pa
import pytest
from pyarrow import compute, parquet
from pyspark.sql.types import StructType

from kafkalite import ConfigError, Producer
from pyspark_kafkalite.ingest import IngestError, ingest
from pyspark_kafkalite.ingest.json import scanner
from tests.spark.landed import places_in, replace_spark, table_in
from tests.support.flights import FLIGHT_COUNT, flights

# As version 0.1 landed a={"id":1}, b={"id":2}, a tombstone for a, and c=oops, under the schema 'id INT'.
RELEASED = Path(__file__).with_name("ingested_by_0_1")
MANUAL = Path(__file__).parents[2] / "docs" / "ingest.md"


@pytest.fixture
def land(spark, shared_cluster, shared_admin, fresh_name, tmp_path, monkeypatch):
    """Sends some values and ingests them. The session only parses the DDL."""
    replace_spark(monkeypatch)
    shared_admin.create_topic(fresh_name)
    with Producer(shared_cluster.grpc_servers) as producer:

        def land(schema, *values, timestamp=0, key=None, **options):
            for value in values:
                producer.send(fresh_name, value and value.encode(), key=key, timestamp=timestamp)
            producer.flush()
            return ingest(fresh_name, tmp_path, servers=shared_cluster.grpc_servers, schema=schema, **options)

        yield land


def as_each_reads(spark, directory, columns):
    """In the ways that the manual shows, which must agree."""
    newest = parquet.read_schema(directory / "_common_metadata")
    rows = parquet.read_table(directory, schema=newest).sort_by("offset").select(columns).to_pylist()
    frame = pandas.read_parquet(directory, schema=newest, dtype_backend="pyarrow")
    assert pa.table(frame).sort_by("offset").select(columns).to_pylist() == rows
    in_duckdb = duckdb.read_parquet(f"{directory}/**/*.parquet", union_by_name=True).order('"offset"')
    assert in_duckdb.to_arrow_table().select(columns).to_pylist() == rows
    in_spark = spark.read.parquet(str(directory)).select("offset", *columns).collect()
    assert [{name: row.asDict(True)[name] for name in columns} for row in sorted(in_spark)] == rows
    return [list(row.values()) for row in rows]


@pytest.mark.parametrize("by_date", [False, True])
def test_a_schema_gains_fields_and_widens_types_and_every_reader_sees_them(land, spark, tmp_path, by_date):
    first = "id INT NOT NULL, n INT, price DECIMAL(3,1), day DATE, items ARRAY<STRUCT<sku: TINYINT>>"
    wider = "id BIGINT, n DOUBLE, price DECIMAL(5,2), day TIMESTAMP_NTZ, items ARRAY<STRUCT<sku: INT%s>>"
    old = '{"id":1,"n":1,"price":1.5,"day":"2024-01-31","items":[{"sku":1}],"coupon":"EARLY"}'
    land(first, old, partition_by_date=by_date)
    land(wider % "", '{"id":5000000000,"n":1.5,"price":100.25}', partition_by_date=by_date)
    before = {path: path.stat().st_ino for path in tmp_path.rglob("*.parquet")}
    newest = '{"coupon":"SPRING","items":[{"sku":1000,"size":"L"}]}'
    land("coupon STRING, " + wider % ", size: STRING", newest, timestamp=10**9, partition_by_date=by_date)

    assert {path: path.stat().st_ino for path in before} == before  # a new field rewrites nothing
    assert as_each_reads(
        spark, tmp_path, ["id", "n", "price", "day", "items", "coupon", "unknown_fields"]
    ) == [
        [1, 1, Decimal("1.5"), datetime(2024, 1, 31), [{"sku": 1, "size": None}], None, '{"coupon":"EARLY"}'],
        [5 * 10**9, 1.5, Decimal("100.25"), None, None, None, None],
        [None, None, None, None, [{"sku": 1000, "size": "L"}], "SPRING", None],
    ]
    # A reader that is told nothing gets no value wrong.
    assert duckdb.sql(f"select sum(n) from '{tmp_path}/**/*.parquet'").fetchall() == [(2.5,)]
    assert pandas.read_parquet(tmp_path)["n"].sum() == compute.sum(table_in(tmp_path)["n"]).as_py() == 2.5
    assert spark.read.parquet(str(tmp_path), mergeSchema=True).selectExpr("sum(n)").first() == (2.5,)


def test_fields_may_change_places(land, spark, tmp_path):
    land("a INT, p STRUCT<x: INT, y: INT>", '{"a":1,"p":{"x":2,"y":3}}')
    land("p STRUCT<y: INT, x: INT>, a INT", '{"a":4,"p":{"x":5,"y":6}}')

    assert as_each_reads(spark, tmp_path, ["a", "p"]) == [[1, {"x": 2, "y": 3}], [4, {"x": 5, "y": 6}]]


def test_a_change_that_the_landed_files_would_not_fit_is_refused(land):
    land("id BIGINT, p STRUCT<x: DECIMAL(4,2)>", "{}")

    for schema, cause in {
        "id BIGINT": "p cannot be removed",
        "ID BIGINT, p STRUCT<x: DECIMAL(4,2)>": "id cannot be removed or renamed",
        "id DOUBLE, p STRUCT<x: DECIMAL(4,2)>": "id may only become wider",
        "id BIGINT, p STRUCT<x: DECIMAL(4,3)>": "p.x may only become wider",
        "id BIGINT, p ARRAY<DECIMAL(4,2)>": "p may only become wider",
        "id BIGINT NOT NULL, p STRUCT<x: DECIMAL(4,2)>": "id cannot be NOT NULL",
        "id BIGINT, p STRUCT<x: DECIMAL(4,2), y: INT NOT NULL>": "p.y cannot be NOT NULL",
        "id BIGINT, p STRUCT<x: DECIMAL(4,2)>, Key STRING": "has a column key already",
    }.items():
        with pytest.raises(ConfigError, match=cause):
            land(schema)


def test_a_widening_that_is_interrupted_is_finished_by_the_next_run(land, spark, tmp_path, monkeypatch):
    land("n INT", '{"n":1}')
    land("n INT", '{"n":2}')
    first, _ = sorted(tmp_path.glob("*.parquet"))
    compacted = tmp_path / "_compacted"  # by Spark, which has another type for times and adds a checksum
    spark.read.parquet(str(first)).write.parquet(str(compacted))
    for path in compacted.glob("*part-*"):
        path.rename(tmp_path / path.name)
    shutil.rmtree(compacted)
    first.unlink()
    replace = os.replace

    def fill_the_disk(source, target):
        if str(target).endswith("snappy.parquet"):
            raise OSError(28, "No space left on device")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(IngestError, match="No space left"):
        patch.setattr(os, "replace", fill_the_disk)
        land("n DOUBLE", '{"n":2.5}')

    assert land("n DOUBLE").records == 0
    assert as_each_reads(spark, tmp_path, ["n"]) == [[1], [2], [2.5]]
    assert {parquet.read_schema(path).field("n").type for path in tmp_path.glob("*.parquet")} == {
        pa.float64()
    }


def test_a_directory_of_version_0_1_goes_on(land, spark, shared_admin, fresh_name, tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    path, [file] = tmp_path / "_kafkalite" / "checkpoint.json", RELEASED.glob("*.parquet")
    source = {
        "cluster_id": shared_admin.describe_cluster().cluster_id,
        "topic": fresh_name,
        "topic_id": shared_admin.describe_topic(fresh_name).id,
    }
    path.write_text(json.dumps(json.loads(path.read_text()) | source))

    assert land("id INT", *["landed"] * 4, '{"id":3,"coupon":"x"}', key=b"d").records == 1
    assert (tmp_path / file.name).read_bytes() == file.read_bytes()
    assert len(places_in(tmp_path)) == len(pandas.read_parquet(tmp_path)) == 5
    assert json.loads(path.read_text())["topics"][fresh_name]["leader_epochs"] == [0]

    land("id BIGINT, coupon STRING", '{"id":5000000000,"coupon":"y"}', None, key=b"e")
    assert as_each_reads(spark, tmp_path, ["id", "coupon", "unknown_fields", "tombstone"]) == [
        *[[number, None, None, None] for number in (1, 2, None, None)],
        [3, None, '{"coupon":"x"}', False],
        [5 * 10**9, "y", None, False],
        [None, None, None, True],
    ]
    duckdb.read_parquet(f"{tmp_path}/*.parquet", union_by_name=True).create_view("orders")
    [present] = re.findall(r"```sql\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    assert duckdb.sql(present).select("key, id").order("key").fetchall() == [(b"b", 2), (b"d", 3)]
    spark.read.parquet(str(tmp_path)).createOrReplaceTempView("orders")
    assert sorted(spark.sql(present).select("key", "id").collect()) == [(b"b", 2), (b"d", 3)]
    spark.catalog.dropTempView("orders")


def test_spark_reads_maps_binaries_and_variants_beside_rejected_rows(land, spark, tmp_path):
    schema = "m MAP<STRING, INT>, b BINARY, v VARIANT, s STRUCT<vs: ARRAY<VARIANT>, v: VARIANT>, n INT"
    good = '{"m":{"k":1},"b":"AP8=","v":{"x":[1,"y"]},"s":{"vs":[1,null],"v":true},"n":%s}'
    land(schema, good % "1", good % "[]", "{}", None)
    land(schema.replace("n INT", "n BIGINT"))

    rows = (
        spark.read.parquet(str(tmp_path)).selectExpr("m", "hex(b)", "v:x[1]::string", "to_json(s)").collect()
    )

    assert list(map(tuple, rows)) == [({"k": 1}, "00FF", "y", '{"vs":[1,null],"v":true}'), *[(None,) * 4] * 3]
    assert len(places_in(tmp_path)) == len(pandas.read_parquet(tmp_path)) == 4


def test_flights_exported_by_pandas_land_whole_under_an_int_schema(
    shared_cluster, shared_admin, fresh_name, tmp_path, monkeypatch
):
    assert not scanner.__file__.endswith(".py"), "interpreted, it would take minutes"
    replace_spark(monkeypatch)
    expected, schema = flights(), StructType()
    lines = expected.to_pandas().to_json(orient="records", lines=True).splitlines()
    assert '"dep_time":517.0,' in lines[0]
    for field in expected.schema:
        schema.add(field.name, "integer" if field.type == pa.int64() else "string")
    shared_admin.create_topic(fresh_name, replication_factor=1)
    with Producer(shared_cluster.grpc_servers) as producer:
        producer.send_arrow(fresh_name, pa.table({"value": lines}))

    summary = ingest(fresh_name, tmp_path, servers=shared_cluster.grpc_servers, schema=schema)

    assert (summary.records, summary.rejected, summary.unknown_fields) == (FLIGHT_COUNT, 0, {})
    assert (
        table_in(tmp_path)
        .sort_by("offset")
        .select(expected.column_names)
        .cast(expected.schema)
        .equals(expected)
    )
