"""Folders by the date or the hour of a column."""

import json

import duckdb
import pytest
from pyspark.sql import types

from kafkalite import ConfigError, Producer
from pyspark_kafkalite.ingest import ingest
from tests.spark.landed import replace_spark, table_in

SCHEMA = types.StructType().add("Paid at", "timestamp").add("day", "date").add("n", "long")
SCHEMA.add("_trip", types.StructType().add("end", types.TimestampNTZType()))


@pytest.fixture
def run(shared_cluster, shared_admin, fresh_name, tmp_path, monkeypatch):
    replace_spark(monkeypatch)
    shared_admin.create_topic(fresh_name)
    values = [
        {"n": 0, "Paid at": "2024-02-01T01:30:00+02:00", "day": "9999-12-31"},
        {"n": 1, "Paid at": "1969-12-31T23:59:59.9Z", "_trip": {"end": "2024-01-31T05:00:00"}},
        {"n": 2},
    ]
    with Producer(shared_cluster.grpc_servers) as producer:
        for value in values:
            producer.send(fresh_name, json.dumps(value).encode(), timestamp=3_600_000 * value["n"])
    return lambda **options: ingest(
        fresh_name, tmp_path, servers=shared_cluster.grpc_servers, schema=SCHEMA, **options
    )


@pytest.mark.parametrize(
    ("by", "column", "folders"),
    [
        ("date(`paid AT`)", "Paid_at_date", ["2024-01-31", "1969-12-31", "0001-01-01"]),
        ("hour(Paid at)", "Paid_at_hour", ["2024-01-31-23", "1969-12-31-23", "0001-01-01-00"]),
        ("date(day)", "day_date", ["9999-12-31", "0001-01-01", "0001-01-01"]),
        ("hour(_trip.end)", "trip_end_hour", ["0001-01-01-00", "2024-01-31-05", "0001-01-01-00"]),
        ("hour(timestamp)", "hour", ["1970-01-01-00", "1970-01-01-01", "1970-01-01-02"]),
    ],
)
def test_a_row_goes_to_the_folder_of_its_time_in_utc(run, tmp_path, by, column, folders):
    run(partition_by=by)

    assert table_in(tmp_path).sort_by("n")[column].to_pylist() == folders
    query = f'select "{column}"::text from read_parquet(?) order by n'
    assert [row[0] for row in duckdb.execute(query, [f"{tmp_path}/*/*.parquet"]).fetchall()] == folders


def test_partitioning_needs_a_time_and_cannot_change(run):
    with pytest.raises(
        ConfigError, match=r"n is no column of dates or times\. Those are Paid at, day, _trip"
    ):
        run(partition_by="date(n)")
    with pytest.raises(ConfigError, match="a DATE has no hour"):
        run(partition_by="hour(day)")

    run(partition_by_date=True)

    assert run(partition_by="date(timestamp)").records == 0
    with pytest.raises(ConfigError, match=r"with partitioning by date\(timestamp\)"):
        run(partition_by="date(day)")
