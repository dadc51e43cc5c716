"""Runs tasks on Spark: finds or starts a session, follows a job, and turns its failure into one sentence."""

import os
import re
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession, is_remote

import kafkalite
from kafkalite import KafkaliteError
from pyspark_kafkalite.ingest import connect
from pyspark_kafkalite.ingest.destination import IngestError
from pyspark_kafkalite.ingest.tasks import Landed, Task
from pyspark_kafkalite.local import local_spark
from pyspark_kafkalite.ranges import DataLossError

_LOCAL = "local[*,3]"  # three attempts at a task; plain local[*] makes one
# The JVM only schedules, so it is tuned to start quickly.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"
_PROGRESS_INTERVAL_S = 0.2
_SPARK_ERRORS = (Py4JError, PySparkException, ConnectionError)


class SparkStartError(IngestError):
    """The JVM's standard error may say more."""


@contextmanager
def spark_session(given: SparkSession | None, master: str | None) -> Iterator[SparkSession]:
    """Stops only a session that it started."""
    if session := given or _running_session():
        running = "Spark Connect" if connect.is_remote(session) else session.sparkContext.master
        if master not in (None, running):
            raise kafkalite.ConfigError(f"Spark already runs on {running}, so it cannot have another master")
        yield session
        return
    master = master or os.environ.get("SPARK_REMOTE") or _LOCAL
    config = {"spark.app.name": "kafkalite ingest", "spark.master": master}
    with ExitStack() as stack:
        try:
            if master.startswith("sc://"):
                session = stack.enter_context(connect.remote_session(master))
            elif master.startswith("local"):
                scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kafkalite-spark-")))
                config["spark.driver.extraJavaOptions"] = QUICK_JVM
                session = stack.enter_context(local_spark(scratch, config))
            else:
                os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
                builder = SparkSession.builder.config(map={"spark.ui.enabled": "false", **config})
                session = stack.enter_context(builder.getOrCreate())
        except (Py4JError, PySparkException) as error:
            raise SparkStartError(f"Spark did not start: {_gist(error)}") from error
        try:
            yield session
        finally:
            # A service manager sends its SIGTERM to the JVM too.
            with suppress(*_SPARK_ERRORS):
                stack.close()


def _running_session() -> SparkSession | None:
    if is_remote():
        with suppress(PySparkException):  # it has been stopped
            return SparkSession.active()
    return SparkSession.builder.getOrCreate() if SparkContext._active_spark_context else None


def slots_of(spark: SparkSession) -> int:
    """How many tasks it runs at once."""
    with _explaining_failures():
        return connect.slots_of(spark) if connect.is_remote(spark) else spark.sparkContext.defaultParallelism


def run_tasks(spark: SparkSession, tasks: list[Task], on_progress: Callable[[int], None]) -> list[Landed]:
    """One result for each task, however many attempts Spark made. `on_progress` gets the offsets read."""
    group, is_connect = f"kafkalite-{uuid.uuid4().hex}", connect.is_remote(spark)
    thread = futures.ThreadPoolExecutor(1, "kafkalite-ingest")
    job = thread.submit(connect.collect if is_connect else _collect, spark, tasks, group)
    try:
        while not futures.wait([job], _PROGRESS_INTERVAL_S).done:
            on_progress(sum(task.offsets_done() for task in tasks))
        with _explaining_failures():
            return job.result()
    finally:
        thread.shutdown(wait=False)
        if not job.done():
            with suppress(*_SPARK_ERRORS):  # the signal that ends this run may have ended the JVM too
                (spark.interruptTag if is_connect else spark.sparkContext.cancelJobGroup)(group)


def _collect(spark: SparkSession, tasks: list[Task], group: str) -> list[Landed]:
    context = spark.sparkContext
    context.setJobGroup(group, f"Ingest {tasks[0].ranges[0].partition.topic}", interruptOnCancel=True)
    return context.parallelize(tasks, len(tasks)).map(Task.run).collect()


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except _SPARK_ERRORS as error:
        raise _cause(error) from error


def _cause(error: Exception) -> KafkaliteError:
    """Spark hands a task's exception over as the text of its traceback."""
    if ours := re.findall(r"^(?:pyspark_)?kafkalite[\w.]*\.(\w+Error): (.*)", _text(error), re.MULTILINE):
        name, message = ours[-1]
        kind = DataLossError if name == DataLossError.__name__ else getattr(kafkalite, name, IngestError)
        return kind(message)
    if re.search(r"No module named '(pyspark_)?kafkalite'", _text(error)):
        return IngestError("Spark's executors lack kafkalite: install kafkalite[spark] in their Python")
    return IngestError(f"Spark failed: {_gist(error)}")


def _gist(error: Exception) -> str:
    if of_grpc := re.search(r'^\s+details = "(.*)"$', _text(error), re.MULTILINE):
        return f"the Spark Connect server does not answer ({of_grpc[1]})"
    lines = [line for line in _text(error).splitlines() if line[:1].strip()]  # stack frames are indented
    lines = [line.removeprefix(": ") for line in lines if not line.startswith("An error occurred while")]
    return " ".join(lines[:3]) or "its JVM has gone"


def _text(error: Exception) -> str:
    try:
        return str(error)
    except (Py4JError, ConnectionError):  # a Java exception asks the JVM for its text
        return ""
