"""Reads an ingest's directory as its users do, and runs an ingest's tasks without a JVM."""

import contextlib
import pickle

import duckdb
from pyarrow import dataset

import pyspark_kafkalite.ingest


def table_in(directory):
    return dataset.dataset(directory, partitioning="hive").to_table()


def places_in(directory):
    """The (partition, offset) of each row, on which pyarrow and DuckDB must agree."""
    table = table_in(directory)
    if not table.num_columns:
        assert not list(directory.rglob("*.parquet"))
        return []
    places = sorted(zip(table["partition"].to_pylist(), table["offset"].to_pylist(), strict=True))
    query = 'select partition, "offset" from read_parquet(?) order by all'
    assert duckdb.execute(query, [f"{directory}/**/*.parquet"]).fetchall() == places
    return places


def run_in_turn(tasks):
    return [pickle.loads(pickle.dumps(task)).run() for task in tasks]


def replace_spark(monkeypatch, run=run_in_turn):
    monkeypatch.setattr(pyspark_kafkalite.ingest, "spark_session", lambda *_: contextlib.nullcontext())
    monkeypatch.setattr(pyspark_kafkalite.ingest.run, "slots_of", lambda _spark: 2)
    monkeypatch.setattr(pyspark_kafkalite.ingest.run, "run_tasks", lambda _spark, tasks, _report: run(tasks))
