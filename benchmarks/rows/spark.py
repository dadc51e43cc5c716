"""Spark jobs: our connector on kafkalite, and spark-sql-kafka on Apache Kafka.

Three rows share one session and one topic for each side's run: what is written is what is then read.
In `ingest-kafka` both connectors read one topic of one Apache Kafka, in one session.
"""

import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import TYPE_CHECKING, Any

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import PARTITIONS, Deployment, Setup
from tests.apache import classpath

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

RECORDS = 10_000_000
SMALL_RECORDS = 1_000
SMALL_READS = 9
REHEARSAL = 10  # each job first runs on this fraction of the records, for the JIT and the Python workers
RECORD_BYTES = 120
CODEC = "snappy"
SESSION = {"spark.master": "local[*]", "spark.driver.memory": "2g"}
PEER_WRITE = {"kafka.linger.ms": 50, "kafka.batch.size": 512 << 10, "kafka.buffer.memory": 128 << 20}
PEER_WRITE |= {"kafka.send.buffer.bytes": -1}
PEER_READ = {"kafka.max.poll.records": 50_000, "kafka.max.partition.fetch.bytes": 8 << 20}
PEER_READ |= {"kafka.receive.buffer.bytes": -1, "kafka.isolation.level": "read_committed"}
SETTINGS = {"spark": SESSION, "peer_write": PEER_WRITE, "peer_read": PEER_READ, "parquet": CODEC}
# Cheap for Spark to make, so that the sink is what is timed. No two values are alike.
KEY = f"concat('key-', id * 7919 % {workloads.KEY_COUNT})"
VALUE = "substring(binary(repeat(string(xxhash64(id)), 10)), 1, 100)"  # cutting text would walk it


class Jobs:
    def __init__(self, spark: "SparkSession", cluster: Deployment, scratch: Path) -> None:
        from benchmarks.ours import Ours

        self.spark = spark
        self.parquet = scratch / "parquet"
        self._servers = cluster.grpc_servers if isinstance(cluster, Ours) else cluster.bootstrap_servers
        self.is_ours = cluster.side == "ours"

    @property
    def _format(self) -> str:
        return "kafkalite" if self.is_ours else "kafka"

    def rows(self, count: int) -> "DataFrame":
        ids = self.spark.range(count, numPartitions=PARTITIONS)
        return ids.selectExpr(f"binary({KEY}) AS key", f"{VALUE} AS value")

    def write(self, topic: str, count: int) -> None:
        options = {"kafka.bootstrap.servers": self._servers, **({} if self.is_ours else PEER_WRITE)}
        self.rows(count).write.format(self._format).mode("append").save(topic=topic, **options)

    def load(self, topic: str) -> "DataFrame":
        options = {"kafka.bootstrap.servers": self._servers, **({} if self.is_ours else PEER_READ)}
        return self.spark.read.format(self._format).load(subscribe=topic, **options)

    def scan(self, topic: str, expected: tuple[int, int]) -> None:
        workloads.check(digest(self.load(topic)) == expected, "The records read are not those written")

    def ingest(self, topic: str, **options: Any) -> None:
        from pyspark_kafkalite.ingest import ingest

        if self.is_ours:
            ingest(topic, self.parquet, servers=self._servers, spark=self.spark, **options)
        else:
            self.load(topic).write.parquet(str(self.parquet), compression=CODEC)

    def check_and_remove_parquet(self, expected: tuple[int, int]) -> None:
        landed = self.spark.read.parquet(str(self.parquet))
        workloads.check(digest(landed) == expected, "The records in Parquet are not those written")
        shutil.rmtree(self.parquet)


def digest(frame: "DataFrame") -> tuple[int, int]:
    """How many rows, and a sum over every key and value."""
    [(count, total)] = frame.selectExpr("count(*)", "sum(crc32(key) + crc32(value))").collect()
    return count, total


def seconds_of(job: Callable[..., None], *arguments: object) -> float:
    began = perf_counter()
    job(*arguments)
    return perf_counter() - began


def bulk_rates(jobs: Jobs, topic: str, count: int) -> dict[str, float]:
    expected = digest(jobs.rows(count))
    workloads.warm_page_cache(count * RECORD_BYTES)
    write_rate = count / seconds_of(jobs.write, topic, count)
    return {"spark-write": write_rate} | read_rates(jobs, topic, expected)


def read_rates(jobs: Jobs, topic: str, expected: tuple[int, int]) -> dict[str, float]:
    count, seconds = expected[0], {"spark-read": seconds_of(jobs.scan, topic, expected)}
    workloads.warm_page_cache(count * RECORD_BYTES // 4)
    seconds["ingest"] = seconds_of(jobs.ingest, topic)
    jobs.check_and_remove_parquet(expected)
    return {row: count / taken for row, taken in seconds.items()}


def small_read_ms(jobs: Jobs, topic: str) -> float:
    expected = digest(jobs.rows(SMALL_RECORDS))
    jobs.write(topic, SMALL_RECORDS)
    jobs.scan(topic, expected)
    return 1000 * median(seconds_of(jobs.scan, topic, expected) for _ in range(SMALL_READS))


@contextmanager
def open_jobs(
    turn: Turn, *, topics: int, peer_jars: Sequence[Path] = (), peer_config: Mapping[str, str] | None = None
) -> Iterator[tuple[Jobs, list[str]]]:
    import pyspark

    from pyspark_kafkalite.local import local_spark

    cluster, config = turn.cluster, dict(SESSION)
    if cluster.side == "peer":
        jars = Path(classpath(f"org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}")).parent
        added = [str(jar) for pattern in ("*kafka*", "commons-pool2*") for jar in jars.glob(pattern)]
        config["spark.driver.extraClassPath"] = os.pathsep.join([*added, *map(str, peer_jars)])
        config |= peer_config or {}
    cluster.warm_up(turn.warm_up_seconds)
    with ExitStack() as stack:
        # The topics outlive the session, whose cached Kafka producer would keep asking for a deleted one.
        names = [stack.enter_context(cluster.topic()) for _ in range(topics)]
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        yield Jobs(stack.enter_context(local_spark(scratch, config)), cluster, scratch), names


def run_jobs(turn: Turn) -> dict[str, float]:
    count = turn.scaled(RECORDS)
    with open_jobs(turn, topics=3) as (jobs, (rehearsal, small, large)):
        bulk_rates(jobs, rehearsal, count // REHEARSAL + 1)
        return {"small": small_read_ms(jobs, small)} | bulk_rates(jobs, large, count)


def measure(row: str, target: float, turn: Turn) -> Iterator[Figure]:
    if "spark" not in turn.shared:
        turn.shared["spark"] = run_jobs(turn)
    found = turn.shared["spark"]
    yield Figure("10 M records", found[row], "records/s", target, settings=SETTINGS)
    if row == "spark-read":
        yield Figure("1,000 records", found["small"], "ms", target=1, settings=SETTINGS)


def measure_on_kafka(turn: Turn) -> Iterator[Figure]:
    """It takes our turn, so that the figures are ours and the baseline's. Our cluster stands idle."""
    from benchmarks.peer import deploy

    count = turn.scaled(RECORDS)
    with deploy(Setup.DEFAULT) as kafka, open_jobs(replace(turn, cluster=kafka), topics=2) as (jobs, topics):
        for topic, size in zip(topics, (count // REHEARSAL + 1, count), strict=True):
            jobs.is_ours, expected, rates = False, digest(jobs.rows(size)), {}
            jobs.write(topic, size)
            for jobs.is_ours in (True, False) if turn.run % 2 else (False, True):
                rates[jobs.is_ours] = read_rates(jobs, topic, expected)
    for is_ours, found in rates.items():
        for case, row, target in ("to Parquet", "ingest", 3), ("into a query", "spark-read", None):
            yield Figure(
                f"10 M records {case}",
                found[row],
                "records/s",
                target,
                settings=SETTINGS,
                is_baseline=not is_ours,
            )


READ = [Part(functools.partial(measure, "spark-read", 2))]
WRITE = [Part(functools.partial(measure, "spark-write", 2))]
INGEST = [Part(functools.partial(measure, "ingest", 5))]
INGEST_KAFKA = [Part(measure_on_kafka, peer=None)]
