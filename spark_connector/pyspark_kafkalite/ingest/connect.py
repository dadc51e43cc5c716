"""Spark Connect, which has no RDDs: a task is a row of a DataFrame, and so is its result."""

import os
import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import pyarrow as pa
from pyspark.sql import SparkSession, functions

from kafkalite import ConfigError
from pyspark_kafkalite.ingest.tasks import Landed, Task

_MODE_VARIABLE = "SPARK_CONNECT_MODE_ENABLED"  # pyspark sets it, and then starts no classic session
_MAX_SLOTS = 1 << 16
_RETRIES = 5  # about six seconds of them


def is_remote(spark: SparkSession) -> bool:
    """By its module's name, which only a client with Spark Connect's packages could import."""
    return type(spark).__module__.startswith("pyspark.sql.connect.")


@contextmanager
def remote_session(url: str) -> Iterator[SparkSession]:
    try:
        from pyspark.sql.connect.client.retries import DefaultPolicy
    except ImportError as error:
        raise ConfigError(
            f"Spark Connect needs more packages: pip install 'pyspark[connect]' ({error})"
        ) from None
    was_remote = _MODE_VARIABLE in os.environ
    spark = SparkSession.builder.remote(url).create()
    # The client would try a server that is gone for ten minutes, even in order to end after SIGTERM.
    spark.client.set_retry_policies([DefaultPolicy(max_retries=_RETRIES, max_backoff=2000)])
    try:
        _ = spark.version  # the first call
        yield spark
    finally:
        if not was_remote:
            del os.environ[_MODE_VARIABLE]
        spark.stop()


def slots_of(spark: SparkSession) -> int:
    """A client is not told the default parallelism, but a range is cut into that many partitions."""
    [[last]] = (
        spark.range(_MAX_SLOTS).select(functions.spark_partition_id().alias("n")).agg({"n": "max"}).collect()
    )
    return int(last) + 1


def collect(spark: SparkSession, tasks: list[Task], tag: str) -> list[Landed]:
    packed = [pickle.dumps(task) for task in tasks]

    def run(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in numbers:
            for number in batch["id"].to_pylist():
                landed = pickle.dumps(pickle.loads(packed[number]).run())
                yield pa.record_batch({"id": [number], "landed": [landed]})

    spark.addTag(tag)  # for this thread alone
    numbers = spark.range(len(tasks), numPartitions=len(tasks))
    rows = numbers.mapInArrow(cast(Any, run), "id BIGINT, landed BINARY").collect()
    return [pickle.loads(landed) for _, landed in sorted(rows)]
