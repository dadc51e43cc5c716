"""Flights as JSON into typed Parquet: our ingest, and spark-sql-kafka with `from_json`.

Half of the dirty values need coercing, since they have pandas's `2013.0` for an integer, and half have a word
there and are rejected. `from_json` takes neither, and keeps both in its column for corrupt records.
"""

import shutil
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyarrow import compute

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.rows.spark import CODEC, SETTINGS, Jobs, open_jobs, seconds_of
from benchmarks.sides import Tuning
from tests.support.flights import flight_records, flights

REPEATS = 6  # of the flights, which makes 2 M records
CASES = {
    "JSON, clean": (0, 3),
    "JSON, 1% dirty": (100, 2),
    "JSON, all dirty": (1, 1),
}  # one in so many; target
CORRUPT = "rejected_value"


def schema() -> str:
    kinds = {field.name: "INT" if field.type == pa.int64() else "STRING" for field in flights().schema}
    return ", ".join(
        f"{name} {kind}" for name, kind in {"id": "INT", **kinds, "time_hour": "TIMESTAMP"}.items()
    )


def soiled(records: pa.Table, one_in: int) -> tuple[pa.Table, int, int]:
    """With how many need coercing, and how many fit no INT."""
    values, counts = records["value"], []
    for remainder, year in ((0, "2013.0"), (one_in, '"unknown"')):
        chosen = (
            np.arange(len(records)) % (2 * one_in) == remainder if one_in else np.zeros(len(records), bool)
        )
        changed = compute.replace_substring(values, '"year":2013,', f'"year":{year},')
        values = compute.if_else(chosen, changed, values)
        counts.append(int(chosen.sum()))
    return records.set_column(1, "value", values), counts[0], counts[1]


def land(jobs: Jobs, topic: str, ddl: str) -> None:
    from pyspark.sql import functions

    if jobs.is_ours:
        jobs.ingest(topic, schema=ddl, max_rejected_percent=100)
        return
    records = jobs.load(topic)
    options = {"columnNameOfCorruptRecord": CORRUPT}
    flight = functions.from_json(records.value.cast("string"), f"{ddl}, {CORRUPT} STRING", options)
    typed = records.withColumn("flight", flight).select("flight.*", "*").drop("flight", "value")
    typed.write.parquet(str(jobs.parquet), compression=CODEC)


def rate(turn: Turn, jobs: Jobs, topic: str, ddl: str, one_in: int, repeats: int) -> float:
    total = turn.scaled(repeats * len(flight_records()))
    repeats = min(repeats, -(-total // len(flight_records())))
    records, coerced, misfits = soiled(flight_records()[: total // repeats], one_in)
    with turn.cluster.writer(Tuning.THROUGHPUT) as writer:
        for _ in range(repeats):
            writer.send_table(topic, records)
            writer.flush()
    workloads.warm_page_cache(repeats * records.nbytes // 8)

    seconds = seconds_of(land, jobs, topic, ddl)

    distance = f"coalesce(distance, int(get_json_object(string({CORRUPT}), '$.distance')))"
    landed = jobs.spark.read.parquet(str(jobs.parquet))
    found = landed.selectExpr("count(*)", f"count({CORRUPT})", "count(year)", f"sum({distance})").first()
    rejected = misfits if jobs.is_ours else misfits + coerced
    expected = len(records), rejected, len(records) - rejected, distance_of(len(records))
    workloads.check(found == tuple(repeats * each for each in expected), f"{found} is not what was sent")
    shutil.rmtree(jobs.parquet)
    return repeats * len(records) / seconds


def distance_of(count: int) -> int:
    return int(compute.sum(flights()["distance"][:count]).as_py())


def measure(turn: Turn) -> Iterator[Figure]:
    ddl = schema()
    with open_jobs(turn, topics=2 * len(CASES)) as (jobs, topics):
        for case, (one_in, target) in CASES.items():
            rate(turn, jobs, topics.pop(), ddl, one_in, 1)  # for the JIT and the Python workers
            found = rate(turn, jobs, topics.pop(), ddl, one_in, REPEATS)
            yield Figure(case, found, "records/s", target, settings=SETTINGS)


PARTS = [Part(measure)]
