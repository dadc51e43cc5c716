"""Lands what is new in a topic as Parquet, exactly once."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql.types import StructType

from kafkalite import Admin, ConfigError, KafkaliteError, Security
from pyspark_kafkalite import check_pyspark
from pyspark_kafkalite.ingest import schemas
from pyspark_kafkalite.ingest.backlog import deal, whats_new
from pyspark_kafkalite.ingest.checkpoint import Checkpoint
from pyspark_kafkalite.ingest.destination import Destination, IngestError, local_path, open_destination
from pyspark_kafkalite.ingest.job import run_tasks, spark_session
from pyspark_kafkalite.ingest.tasks import Landed, Task
from pyspark_kafkalite.options import ReadOptions
from pyspark_kafkalite.planning import plan
from pyspark_kafkalite.ranges import DataLossError, OffsetRange

__all__ = ["DataLossError", "IngestError", "Summary", "ingest"]

TASKS_PER_SLOT = 8  # between commits, which bounds the work that a kill undoes


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """Of one run."""

    topic: str
    directory: Path
    records: int  # the rejected among them
    rejected: int
    bad_timestamps: int  # beyond Spark's range, and so landed as null
    files: int
    size_bytes: int
    offsets: dict[int, int]  # by partition, where the next run starts
    losses: list[str]  # that accept_loss let pass
    elapsed_s: float


def ingest(
    topic: str,
    to: str | os.PathLike[str],
    *,
    servers: str,
    security: Security | None = None,
    spark: SparkSession | None = None,
    master: str | None = None,
    schema: str | os.PathLike[str] | StructType | None = None,
    partition_by_date: bool = False,
    reject_unknown_fields: bool = False,
    accept_loss: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Summary:
    """Lands the committed records that the directory `to` does not hold yet.

    It runs on `spark`, or on the session that is running, or else starts one on `master` or on this machine.
    `schema` is Spark DDL or a file of it, and turns JSON values into typed columns. `on_progress` is called
    in this thread with the offsets that are read and the offsets to read.
    """
    started_s = time.monotonic()
    check_pyspark()
    root = local_path(to)
    if reject_unknown_fields and schema is None:
        raise ConfigError("Unknown fields can be rejected only if there is a schema")
    given = schema if schema is None or isinstance(schema, StructType) else schemas.schema_text(schema)
    with Admin(servers, security=security) as admin:
        admin.describe_topic(topic)  # before a directory is made for a name that is misspelt
        cluster_id = admin.describe_cluster().cluster_id
    options = ReadOptions.parse({"servers": servers, "subscribe": topic})
    options = replace(options, consumer_settings={"security": security})

    try:
        with open_destination(root) as destination, ExitStack() as stack:
            session = cache(lambda: stack.enter_context(spark_session(spark, master)))  # only if needed
            last, logs = destination.checkpoint, plan(options)
            if last:
                last.check_source(cluster_id, topic, logs[0].topic_id)
            ranges, losses = whats_new(logs, last.offsets if last else None, accept_loss=accept_loss)
            start = Checkpoint(
                cluster_id=cluster_id,
                topic=topic,
                topic_id=logs[0].topic_id,
                schema=schemas.resolve(given, last, session),
                schema_text=given if isinstance(given, str) else None,
                partition_by_date=partition_by_date,
                offsets=[each.start for each in ranges],
                moves={},
            )
            if last:
                _check_layout(last, start)
            landed = []
            if any(each.size for each in ranges):
                run = _Run(destination, session(), options, reject_unknown_fields, on_progress)
                landed = run.land(start, ranges)
            elif start != last:
                destination.commit(start, [])
    except OSError as error:
        if isinstance(error, KafkaliteError):
            raise
        raise IngestError(f"Cannot ingest to {root}: {error}") from error

    return Summary(
        topic=topic,
        directory=root,
        records=sum(each.records for each in landed),
        rejected=sum(each.rejected for each in landed),
        bad_timestamps=sum(each.bad_timestamps for each in landed),
        files=sum(len(each.files) for each in landed),
        size_bytes=sum(file.size_bytes for each in landed for file in each.files),
        offsets={each.partition.partition: each.end for each in ranges},
        losses=losses,
        elapsed_s=time.monotonic() - started_s,
    )


def _check_layout(last: Checkpoint, wanted: Checkpoint) -> None:
    advice = "Run it as before, or ingest to a new directory"
    if wanted.schema != last.schema:
        raise ConfigError(
            f"The directory was written with {schemas.describe(last.schema)}, "
            f"and this run has {schemas.describe(wanted.schema)}. {advice}"
        )
    if wanted.partition_by_date != last.partition_by_date:
        was = "with" if last.partition_by_date else "without"
        raise ConfigError(f"The directory was written {was} partitioning by date. {advice}")


@dataclass(frozen=True, slots=True)
class _Run:
    destination: Destination
    spark: SparkSession
    options: ReadOptions
    reject_unknown_fields: bool
    on_progress: Callable[[int, int], None]

    def land(self, start: Checkpoint, ranges: list[OffsetRange]) -> list[Landed]:
        """In rounds, each one Spark job and one commit."""
        slots = self.spark.sparkContext.defaultParallelism
        tasks = [
            Task(
                ranges=share,
                options=self.options,
                staging=self.destination.staging,
                schema=start.schema,
                reject_unknown_fields=self.reject_unknown_fields,
                partition_by_date=start.partition_by_date,
            )
            for share in deal(ranges, slots)
        ]
        offsets, total, landed = list(start.offsets), sum(each.size for each in ranges), []

        def report(uncommitted: int) -> None:
            self.on_progress(sum(offsets) - sum(start.offsets) + uncommitted, total)

        report(0)
        for first in range(0, len(tasks), step := slots * TASKS_PER_SLOT):
            results = run_tasks(self.spark, tasks[first : first + step], report)
            for task in tasks[first : first + step]:
                for each in task.ranges:
                    offsets[each.partition.partition] = each.end
            files = [file for result in results for file in result.files]
            self.destination.commit(replace(start, offsets=list(offsets)), files)
            landed += results
            report(0)
        return landed
