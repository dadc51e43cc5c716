"""Lands what is new in some topics as Parquet files or a Delta table, exactly once.

`Source`, `ValueFormat` and `Target` each check their own options, and a `Run` takes records from the first,
through the second, to the third.
"""

import logging
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql.types import StructType

from kafkalite import ConfigError, KafkaliteError, RegistryClient, Security
from pyspark_kafkalite import check_pyspark
from pyspark_kafkalite.ingest.bounds import Place
from pyspark_kafkalite.ingest.destination import DestinationBusyError, IngestError
from pyspark_kafkalite.ingest.follow import DEFAULT_INTERVAL_S, Follower
from pyspark_kafkalite.ingest.job import spark_session
from pyspark_kafkalite.ingest.json.inference import infer
from pyspark_kafkalite.ingest.run import Run
from pyspark_kafkalite.ingest.sampling import sample
from pyspark_kafkalite.ingest.schemas import ddl
from pyspark_kafkalite.ingest.source import Source
from pyspark_kafkalite.ingest.summary import Summary, Totals
from pyspark_kafkalite.ingest.tally import Rejection, RejectionLimit, TooManyRejectedError
from pyspark_kafkalite.ingest.target import Target
from pyspark_kafkalite.ingest.transactions import HeldBack
from pyspark_kafkalite.ingest.value_format import INFER, ValueFormat
from pyspark_kafkalite.ranges import DataLossError

__all__ = [
    "DataLossError",
    "DestinationBusyError",
    "HeldBack",
    "IngestError",
    "Rejection",
    "Summary",
    "TooManyRejectedError",
    "infer_schema",
    "ingest",
]


def _log_retry(error: KafkaliteError) -> None:
    logging.getLogger("pyspark_kafkalite").warning("The ingest will try again: %s", error)


def ingest(
    topic: str | Sequence[str] | re.Pattern[str],
    to: str | os.PathLike[str],
    *,
    servers: str,
    security: Security | None = None,
    kafka_config: Mapping[str, str] | None = None,
    start: Place | None = None,
    end: Place | None = None,
    accept_loss: bool = False,
    schema: str | os.PathLike[str] | StructType | None = None,
    schema_registry: str | RegistryClient | None = None,
    reject_unknown_fields: bool = False,
    epoch_unit: str | None = None,
    max_rejected_percent: float | None = None,
    format: str = "parquet",
    partition_by: str | None = None,
    partition_by_date: bool = False,
    upsert: bool = False,
    envelope: str | None = None,
    string_decimals: bool = False,
    compact: bool = False,
    endpoint: str | None = None,
    storage_options: Mapping[str, str] | None = None,
    spark: SparkSession | None = None,
    master: str | None = None,
    follow: bool = False,
    interval_s: float | None = None,
    stop: threading.Event | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    on_landed: Callable[[Summary], None] = lambda summary: None,
    on_retry: Callable[[KafkaliteError], None] = _log_retry,
) -> Summary:
    """Lands the committed records that the destination `to` does not hold yet.

    `topic` is a name, several, or a compiled pattern. It runs on `spark`, or on the session that is running,
    or else starts one on `master` or on this machine. `schema` is Spark DDL, a file of it or "infer", and
    turns JSON values into typed columns. With `follow` it makes a pass every `interval_s`, and returns at
    `end`, on a KeyboardInterrupt, or after the pass in which `stop` is set.

    The callbacks are called in this thread: `on_progress` with the offsets that a pass has read and has to
    read, `on_landed` after each pass that committed, and `on_retry` with an error that `follow` waits out.
    """
    totals = Totals()
    check_pyspark()
    source = Source.parse(
        topic,
        servers=servers,
        security=security,
        kafka_config=kafka_config,
        start=start,
        end=end,
        accept_loss=accept_loss,
    )
    values = ValueFormat(
        schema, schema_registry, reject_unknown_fields=reject_unknown_fields, epoch_unit=epoch_unit
    )
    if max_rejected_percent is not None and not values.is_typed:
        raise ConfigError("A limit on rejections needs a schema")
    if string_decimals and not envelope:
        raise ConfigError("--string-decimals is for change events: add --envelope debezium")
    limit = RejectionLimit(max_rejected_percent)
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
    follower = None
    if follow:
        interval_s = DEFAULT_INTERVAL_S if interval_s is None else interval_s
        follower = Follower(interval_s=interval_s, stop=stop or threading.Event(), on_retry=on_retry)
        follower.check(source.end)
    elif interval_s is not None or stop:
        raise ConfigError("An interval and a stop are for a run that follows: add --follow (follow=True)")
    source.check_topics(on_retry if follow else None)

    with _explaining_os_errors(target.location), target.open() as destination, ExitStack() as stack:
        run = Run(
            source=source,
            values=values,
            limit=limit,
            string_decimals=string_decimals,
            waits_for_schema=follow and (schema == INFER or schema_registry is not None),
            target=target,
            destination=destination,
            session=cache(lambda: stack.enter_context(spark_session(spark, master))),
            on_progress=on_progress,
            on_landed=on_landed,
            totals=totals,
        )
        if follower:
            follower.follow(run)
        else:
            run.land_what_is_new()
    return run.summary()


def infer_schema(
    topic: str | Sequence[str] | re.Pattern[str],
    *,
    servers: str,
    security: Security | None = None,
    kafka_config: Mapping[str, str] | None = None,
    start: Place | None = None,
    end: Place | None = None,
) -> str:
    """Proposes DDL for `ingest`, from a sample of the JSON values. It needs no Spark session."""
    source = Source.parse(
        topic,
        servers=servers,
        security=security,
        kafka_config=kafka_config,
        start=start,
        end=end,
        accept_loss=True,
    )
    source.check_topics()
    return ddl(infer(sample(source.options, source.survey(None).ranges)["value"]))


@contextmanager
def _explaining_os_errors(location: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, KafkaliteError | BrokenPipeError):  # the second is a callback's
            raise
        raise IngestError(f"Cannot ingest to {location}: {error}") from error
