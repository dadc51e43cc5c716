"""Ingest into Delta as the command does it: under kills, and beside Spark with Delta's own jars."""

import contextlib
import json
import os
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyspark
import pytest

from kafkalite import Admin, ConfigError, Producer
from pyspark_kafkalite.ingest import ingest
from pyspark_kafkalite.local import local_spark
from tests.apache.jars import classpath, require_maven
from tests.spark.delta.lakes import Lake
from tests.spark.delta.s3 import s3_server
from tests.system.interop.kills import ingest_through_kills

pytestmark = pytest.mark.long

SCHEMA = (
    "n {}, f DOUBLE, price DECIMAL(9,2), s STRING, at TIMESTAMP, local TIMESTAMP_NTZ, day DATE, "
    "tags MAP<STRING, INT>, items ARRAY<STRUCT<sku: STRING>>, raw BINARY, any VARIANT"
)
VALUE = {"f": "NaN", "price": "0.10", "s": "é", "at": "2024-01-31T23:59:59.9999Z", "day": "2024-01-31"}
VALUE |= {
    "local": "2024-01-31T05:00:00",
    "tags": {"a": 1},
    "items": [{"sku": "s"}],
    "raw": "AA==",
    "any": [1],
}


@pytest.fixture(scope="module")
def delta_spark(tmp_path_factory):
    require_maven()
    jars = classpath(f"io.delta:delta-spark_{pyspark.__version__.rpartition('.')[0]}_2.13:4.5.0")
    config = {
        "spark.master": "local[1]",
        # Only Delta's own, since its other jars would hide Spark's newer ones.
        "spark.driver.extraClassPath": os.pathsep.join(map(str, Path(jars).parent.glob("delta-*"))),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.databricks.delta.retentionDurationCheck.enabled": "false",
    }
    with local_spark(tmp_path_factory.mktemp("spark"), config) as session:
        yield session


def test_spark_reads_the_table_and_ingest_goes_on_after_sparks_own_changes(
    delta_spark, cluster, admin, tmp_path
):
    admin.create_topic("t")
    table = f"delta.`{tmp_path / 'table'}`"

    def land(*numbers, kind="INT", **options):
        with Producer(cluster.grpc_servers) as producer:
            for n in numbers:
                producer.send("t", json.dumps(VALUE | {"n": n}).encode(), key=b"%d" % (n % 10))
        options |= {
            "format": "delta",
            "upsert": True,
            "partition_by": "hour(at)",
            "schema": SCHEMA.format(kind),
        }
        return ingest("t", tmp_path / "table", servers=cluster.grpc_servers, spark=delta_spark, **options)

    def sql(text):
        return [tuple(row) for row in delta_spark.sql(text.format(table)).collect()]

    def check(*numbers):
        columns = "n, price, s, string(at), local, day, tags, items[0].sku, raw, to_json(any), at_hour"
        # Each condition would skip the file if a statistic were wrong.
        wanted = "f > 9 and price <= 0.1 and at > '2024-01-31 23:59:59.9995' and s > 'z'"
        rest = (Decimal("0.10"), "é", "2024-01-31 23:59:59.9999", datetime(2024, 1, 31, 5), date(2024, 1, 31))
        rest += ({"a": 1}, "s", b"\0", "[1]", "2024-01-31-23")
        assert sql(f"select {columns} from {{}} where {wanted} order by n") == [(n, *rest) for n in numbers]

    land(1, 2)
    land(3)
    assert land(compact=True).compacted_files == 2
    version = Lake(str(tmp_path / "table")).table().version()
    land(4, 12)
    check(1, 3, 4, 12)

    sql(f"restore table {{}} to version as of {version}")
    assert land().records == 2
    sql("optimize {}")
    sql("vacuum {} retain 0 hours")
    assert land(2**40 + 7, kind="BIGINT").records == 1  # it rewrites the file that Spark made
    check(1, 4, 12, 2**40 + 7)

    sql("alter table {} set tblproperties (delta.enableDeletionVectors = true)")
    sql("delete from {} where n = 1")
    with pytest.raises(ConfigError, match="has deletion vectors"):
        land(14, kind="BIGINT")


@pytest.mark.parametrize("is_on_s3", [False, True])
def test_each_committed_record_lands_once_though_a_driver_a_task_and_a_leader_are_killed(
    cluster, tmp_path, is_on_s3
):
    count = 200_000
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t", partitions=3, replication_factor=3)
    with Producer(cluster.grpc_servers, transactional_id="t") as producer:
        for half in (range(count // 2), range(count // 2, count)):
            with contextlib.suppress(KeyError), producer.transaction():
                producer.send_arrow("t", pa.table({"value": [b"aborted"] * 1000}))
                producer.flush()
                raise KeyError
            with producer.transaction():
                producer.send_arrow("t", pa.table({"value": [b"%d" % n for n in half]}))

    with contextlib.ExitStack() as stack:
        (tmp_path / "s3").mkdir()
        lake = (
            Lake("s3://lake/t", stack.enter_context(s3_server(tmp_path / "s3")))
            if is_on_s3
            else Lake((tmp_path / "t").as_uri())
        )
        arguments = ["--to", lake.url, "--format", "delta", "--servers", cluster.grpc_servers]
        arguments += ["--endpoint", lake.endpoint] * is_on_s3
        leader = cluster.broker(cluster.leader("t", 0))
        ingest_through_kills(
            arguments,
            tmp_path,
            has_files=lambda: any(name.endswith(".parquet") for name in lake.objects()),
            pause_leader=leader.pause,
            kill_leader=leader.kill,
        )

        assert sorted(int(value) for [value] in lake.rows("value")) == list(range(count))
        assert not lake.leftovers()
