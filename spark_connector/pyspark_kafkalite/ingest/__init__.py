"""Lands what is new in a topic as Parquet, exactly once."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql.types import StructType

from kafkalite import Admin, ConfigError, KafkaliteError, Security
from pyspark_kafkalite import check_pyspark
from pyspark_kafkalite.ingest import schemas
from pyspark_kafkalite.ingest.backlog import Backlog, check_source, deal, refusal, whats_new
from pyspark_kafkalite.ingest.checkpoint import Checkpoint
from pyspark_kafkalite.ingest.destination import Destination, DestinationBusyError, IngestError
from pyspark_kafkalite.ingest.job import run_tasks, spark_session
from pyspark_kafkalite.ingest.json.decoder import JsonDecoder
from pyspark_kafkalite.ingest.layout import FileLayout, check_change
from pyspark_kafkalite.ingest.tally import Rejection, RunCounts, TooManyRejectedError
from pyspark_kafkalite.ingest.target import Target
from pyspark_kafkalite.ingest.tasks import Landed, Task
from pyspark_kafkalite.ingest.times import NANOSECONDS
from pyspark_kafkalite.ingest.transactions import HeldBack, held_back
from pyspark_kafkalite.options import ReadOptions
from pyspark_kafkalite.planning import plan
from pyspark_kafkalite.ranges import DataLossError

__all__ = [
    "DataLossError",
    "DestinationBusyError",
    "HeldBack",
    "IngestError",
    "Rejection",
    "Summary",
    "TooManyRejectedError",
    "ingest",
]

TASKS_PER_SLOT = 8  # between commits, which bounds the work that a kill undoes


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """Of one run."""

    topic: str
    directory: Path | str  # a URL, on an object store
    records: int  # the rejected and the tombstones among them
    rejected: int
    rejections: list[Rejection]  # the commonest first
    tombstones: int  # counted only under a schema
    unknown_fields: dict[str, int]  # how often each was kept, by its path, the commonest first
    bad_timestamps: int  # outside the years 1 to 9999, and so landed as null
    files: int
    size_bytes: int
    compacted_files: int  # small ones that were merged
    offsets: dict[int, int]  # by partition, where the next run starts
    losses: list[str]  # that accept_loss let pass
    held_back: list[HeldBack]  # by open transactions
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
    format: str = "parquet",
    partition_by: str | None = None,
    partition_by_date: bool = False,
    upsert: bool = False,
    envelope: str | None = None,
    compact: bool = False,
    endpoint: str | None = None,
    storage_options: Mapping[str, str] | None = None,
    reject_unknown_fields: bool = False,
    epoch_unit: str | None = None,
    max_rejected_percent: float | None = None,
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
    target = Target.parse(
        to,
        format=format,
        partition_by=partition_by,
        partition_by_date=partition_by_date,
        upsert=upsert,
        envelope=envelope,
        compact=compact,
        endpoint=endpoint,
        storage_options=storage_options,
    )
    _check_options(schema is not None, reject_unknown_fields, epoch_unit, max_rejected_percent)
    given = schema if schema is None or isinstance(schema, StructType) else schemas.schema_text(schema)
    options = ReadOptions.parse({"servers": servers, "subscribe": topic})
    options = replace(options, consumer_settings={"security": security})

    with ExitStack() as stack:
        admin = stack.enter_context(Admin(servers, security=security))
        admin.describe_topic(topic)  # before a directory is made for a name that is misspelt
        cluster_id = admin.describe_cluster().cluster_id
        stack.enter_context(_explaining_os_errors(target.location))
        destination = stack.enter_context(target.open())
        session = cache(lambda: stack.enter_context(spark_session(spark, master)))  # only if needed
        last, logs = destination.checkpoint, plan(options)
        if last:
            check_source(last, cluster_id, topic, logs[0].topic_id)
        backlog = whats_new(logs, last.positions if last else None, options)
        if backlog.losses and not accept_loss:
            raise refusal(backlog.losses)
        held = held_back(admin, options, logs)
        start = Checkpoint(
            cluster_id=cluster_id,
            topic_ids={topic: logs[0].topic_id},
            schema=schemas.resolve(given, last, session),
            schema_text=given if isinstance(given, str) else None,
            partition_by_date=partition_by_date,
        ).at(backlog.starts)
        start = target.shape(start)
        if last:
            start = replace(start, is_widening=check_change(last, start))
        landed = []
        if any(each.size for each in backlog.ranges):
            layout, decoder = FileLayout.of(start), None
            if start.schema:
                decoder = JsonDecoder(
                    layout.fields, reject_unknown_fields=reject_unknown_fields, epoch_unit=epoch_unit
                )
            task = Task(
                ranges=[],
                options=options,
                staging=destination.staging,
                layout=layout,
                decoder=decoder,
                accept_loss=accept_loss,
            )
            landed = _Run(destination, session(), task, max_rejected_percent, on_progress).land(
                start, backlog
            )
        elif start != last:
            destination.commit(start, [])
        compacted_files = destination.finish()

    tally = _total(landed)
    return Summary(
        topic=topic,
        directory=target.location,
        records=tally.records,
        rejected=tally.rejected,
        rejections=tally.rejections(),
        tombstones=tally.tombstones,
        unknown_fields=dict(tally.unknown_fields.most_common()),
        bad_timestamps=tally.bad_timestamps,
        files=sum(len(each.files) for each in landed),
        size_bytes=sum(file.size_bytes for each in landed for file in each.files),
        compacted_files=compacted_files,
        offsets={each.partition.partition: each.end for each in backlog.ranges},
        losses=backlog.losses + [loss for each in landed for loss in each.losses],
        held_back=held,
        elapsed_s=time.monotonic() - started_s,
    )


def _check_options(
    has_schema: bool, reject_unknown_fields: bool, epoch_unit: str | None, max_rejected_percent: float | None
) -> None:
    if not has_schema and (reject_unknown_fields or epoch_unit or max_rejected_percent is not None):
        raise ConfigError(
            "Rejecting unknown fields, an epoch unit and a limit on rejections each need a schema"
        )
    if epoch_unit not in (None, *NANOSECONDS):
        raise ConfigError(f"The epoch unit must be one of {', '.join(NANOSECONDS)}, not {epoch_unit!r}")
    if not 0 <= (max_rejected_percent or 0) <= 100:
        raise ConfigError(
            f"The limit on rejections is a percentage from 0 to 100, not {max_rejected_percent}"
        )


@contextmanager
def _explaining_os_errors(root: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, KafkaliteError):
            raise
        raise IngestError(f"Cannot ingest to {root}: {error}") from error


def _total(landed: list[Landed]) -> RunCounts:
    total = RunCounts()
    for each in landed:
        total.add(each.tally)
    return total


@dataclass(frozen=True, slots=True)
class _Run:
    destination: Destination
    spark: SparkSession
    task: Task  # what all have in common
    max_rejected_percent: float | None
    on_progress: Callable[[int, int], None]

    def land(self, start: Checkpoint, backlog: Backlog) -> list[Landed]:
        """In rounds, each one Spark job and one commit."""
        slots = self.spark.sparkContext.defaultParallelism
        tasks = [replace(self.task, ranges=share) for share in deal(backlog.ranges, slots)]
        positions, total, landed = {**start.positions}, sum(each.size for each in backlog.ranges), []

        def report(uncommitted: int) -> None:
            self.on_progress(
                sum(at.offset - start.positions[p].offset for p, at in positions.items()) + uncommitted, total
            )

        report(0)
        for first in range(0, len(tasks), step := slots * TASKS_PER_SLOT):
            results = run_tasks(self.spark, tasks[first : first + step], report)
            _total(results).check(self.max_rejected_percent)
            for task in tasks[first : first + step]:
                for each in task.ranges:
                    positions[each.partition] = each.position_at(each.end)
            self.destination.commit(start.at(positions), [file for each in results for file in each.files])
            start = replace(start, is_widening=False)
            landed += results
            report(0)
        return landed
