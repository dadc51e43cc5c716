"""Flights into typed files: our ingest, and spark-sql-kafka with `from_json`, `from_avro` and Delta's writer.

Half of the dirty values need coercing, since they have pandas's `2013.0` for an integer, and half have a word
there and are rejected. `from_json` takes neither, and keeps both in its column for corrupt records.

`from_avro` knows no registry, so it is given the schema and the bytes after the id, and looks nothing up.
"""

import io
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import fastavro
import numpy as np
import pyarrow as pa
from pyarrow import compute

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.rows.spark import CODEC, SETTINGS, Jobs, open_jobs, seconds_of
from benchmarks.sides import Tuning
from kafkalite import Admin, RegistryClient
from kafkalite.api.ids import SCHEMAS_TOPIC
from kafkalite.registry import Schema
from kafkalite.registry.server import RegistryServer
from tests.apache import classpath
from tests.support.flights import flight_records, flights

REPEATS = 6  # of the flights, which makes 2 M records
CASES = {
    "JSON, clean": (0, 3),
    "JSON, 1% dirty": (100, 2),
    "JSON, all dirty": (1, 1),
}  # one in so many; target
AVRO_CASES = {"Avro": "parquet", "Avro, into Delta": "delta"}
CORRUPT = "rejected_value"
HEADER = b"\0\0\0\0\1"  # the first id of a new registry
DELTA = "io.delta:delta-spark_4.3_2.13:4.5.0"
DELTA_SESSION = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.databricks.delta.snapshotPartitions": "2",  # the default, 50, is for a large table's log
}


@cache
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


@cache
def avro_flights() -> tuple[str, pa.Table]:
    """The schema, and the records."""
    table = flights().add_column(0, "id", pa.array(range(len(flight_records()))))
    fields = []
    for name, column in zip(table.column_names[:-1], table.columns, strict=False):
        kind = "int" if column.type == pa.int64() else "string"
        fields.append({"name": name, "type": ["null", kind] if column.null_count else kind})
    fields.append({"name": "time_hour", "type": {"type": "long", "logicalType": "timestamp-millis"}})
    hours = table["time_hour"].cast(pa.timestamp("ms", "UTC")).cast(pa.int64())
    schema = {"type": "record", "name": "Flight", "fields": fields}
    parsed, values = fastavro.parse_schema(schema), []
    for batch in table.drop_columns("time_hour").append_column("time_hour", hours).to_batches():
        for flight in batch.to_pylist():
            fastavro.schemaless_writer(stream := io.BytesIO(), parsed, flight)
            values.append(HEADER + stream.getvalue())
    return json.dumps(schema), flight_records().set_column(1, "value", pa.array(values, pa.binary()))


def land_json(jobs: Jobs, topic: str) -> None:
    from pyspark.sql import functions

    if jobs.is_ours:
        jobs.ingest(topic, schema=schema(), max_rejected_percent=100)
        return
    records = jobs.load(topic)
    options = {"columnNameOfCorruptRecord": CORRUPT}
    flight = functions.from_json(records.value.cast("string"), f"{schema()}, {CORRUPT} STRING", options)
    typed = records.withColumn("flight", flight).select("flight.*", "*").drop("flight", "value")
    typed.write.parquet(str(jobs.parquet), compression=CODEC)


def land_avro(jobs: Jobs, topic: str, registry: RegistryClient | None, format: str) -> None:
    from pyspark.sql.avro.functions import from_avro

    if registry:
        jobs.ingest(topic, schema_registry=registry, format=format)
        return
    records = jobs.load(topic)
    flight = from_avro(records.value.substr(len(HEADER) + 1, 1 << 30), avro_flights()[0])
    typed = records.withColumn("flight", flight).select("flight.*", "*").drop("flight", "value")
    typed.write.format(format).save(str(jobs.parquet), compression=CODEC)


def share(turn: Turn, records: pa.Table, repeats: int) -> tuple[pa.Table, int]:
    """The records to send at this scale, and how many times."""
    total = turn.scaled(repeats * len(records))
    repeats = min(repeats, -(-total // len(records)))
    return records[: total // repeats], repeats


def rate(turn: Turn, topic: str, records: pa.Table, repeats: int, land: Callable[[], None]) -> float:
    with turn.cluster.writer(Tuning.THROUGHPUT) as writer:
        for _ in range(repeats):
            writer.send_table(topic, records)
            writer.flush()
    workloads.warm_page_cache(repeats * records.nbytes // 8)
    return repeats * len(records) / seconds_of(land)


def check_and_remove(jobs: Jobs, repeats: int, expected: dict[str, int]) -> None:
    """`expected` has what each sum in SQL gives for one repeat."""
    found = jobs.spark.read.parquet(str(jobs.parquet)).selectExpr(*expected).first()
    wanted = tuple(repeats * each for each in expected.values())
    workloads.check(found == wanted, f"{found} is not what was sent")
    shutil.rmtree(jobs.parquet)


def json_rate(turn: Turn, jobs: Jobs, topic: str, one_in: int, repeats: int) -> float:
    records, repeats = share(turn, flight_records(), repeats)
    records, coerced, misfits = soiled(records, one_in)
    found = rate(turn, topic, records, repeats, partial(land_json, jobs, topic))

    distance = f"coalesce(distance, int(get_json_object(string({CORRUPT}), '$.distance')))"
    count, rejected = len(records), misfits if jobs.is_ours else misfits + coerced
    expected = {"count(*)": count, f"count({CORRUPT})": rejected, "count(year)": count - rejected}
    check_and_remove(jobs, repeats, expected | {f"sum({distance})": sum_of("distance", count)})
    return found


def avro_rate(
    turn: Turn, jobs: Jobs, topic: str, registry: RegistryClient | None, format: str, repeats: int
) -> float:
    text, records = avro_flights()
    if registry:
        registry.register(f"{topic}-value", Schema(text))
    records, repeats = share(turn, records, repeats)
    found = rate(turn, topic, records, repeats, partial(land_avro, jobs, topic, registry, format))

    count = len(records)
    expected = {f"sum({name})": sum_of(name, count) for name in ("distance", "arr_delay")}
    check_and_remove(jobs, repeats, expected | {"count(*)": count, "count_if(year(time_hour) > 2011)": count})
    return found


def sum_of(name: str, count: int) -> int:
    return int(compute.sum(flights()[name][:count]).as_py())


@contextmanager
def open_registry(turn: Turn) -> Iterator[RegistryClient | None]:
    if turn.cluster.side == "peer":
        yield None
        return
    with RegistryServer(turn.cluster.grpc_servers) as server:
        yield RegistryClient(server.url)
    with Admin(turn.cluster.grpc_servers) as admin:
        admin.delete_topic(SCHEMAS_TOPIC)


def peer_jars() -> list[Path]:
    import pyspark

    found = {"spark-avro*": f"org.apache.spark:spark-avro_2.13:{pyspark.__version__}", "delta-*": DELTA}
    return [jar for pattern, each in found.items() for jar in Path(classpath(each)).parent.glob(pattern)]


def measure(turn: Turn) -> Iterator[Figure]:
    """Each case first runs on a sixth of the records, for the JIT and the Python workers."""
    jars, count = peer_jars() if turn.cluster.side == "peer" else [], 2 * (len(CASES) + len(AVRO_CASES))
    settings = SETTINGS | {"peer_delta": {"jar": DELTA, **DELTA_SESSION}}
    with (
        open_jobs(turn, topics=count, peer_jars=jars, peer_config=DELTA_SESSION) as (jobs, topics),
        open_registry(turn) as registry,
    ):
        for case, (one_in, target) in CASES.items():
            rates = [json_rate(turn, jobs, topics.pop(), one_in, repeats) for repeats in (1, REPEATS)]
            yield Figure(case, rates[-1], "records/s", target, settings=settings)
        for case, format in AVRO_CASES.items():
            rates = [avro_rate(turn, jobs, topics.pop(), registry, format, each) for each in (1, REPEATS)]
            yield Figure(case, rates[-1], "records/s", target=3, settings=settings)


PARTS = [Part(measure)]
