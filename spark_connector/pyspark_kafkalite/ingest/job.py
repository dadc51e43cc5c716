"""Runs tasks on Spark: finds or starts a session, follows a job, and turns its failure into one sentence."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager
from pathlib import Path

from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

import kafkalite
from kafkalite import KafkaliteError
from pyspark_kafkalite.ingest.destination import IngestError
from pyspark_kafkalite.ingest.tasks import Landed, Task
from pyspark_kafkalite.local import local_spark
from pyspark_kafkalite.ranges import DataLossError

_LOCAL = "local[*,3]"  # three attempts at a task; plain local[*] makes one
# The JVM only schedules, so it is tuned to start quickly.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"
_PROGRESS_INTERVAL_S = 0.2


class SparkStartError(IngestError):
    """The JVM's standard error may say more."""


@contextmanager
def spark_session(given: SparkSession | None, master: str | None) -> Iterator[SparkSession]:
    """Stops only a session that it started."""
    if given or SparkContext._active_spark_context:
        session = given or SparkSession.builder.getOrCreate()
        if master not in (None, running := session.sparkContext.master):
            raise kafkalite.ConfigError(f"Spark already runs on {running}, so master cannot be {master}")
        yield session
        return
    config = {"spark.app.name": "kafkalite ingest", "spark.master": master or _LOCAL}
    with ExitStack() as stack:
        try:
            if config["spark.master"].startswith("local"):
                scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kafkalite-spark-")))
                config["spark.driver.extraJavaOptions"] = QUICK_JVM
                session = stack.enter_context(local_spark(scratch, config))
            else:
                os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
                builder = SparkSession.builder.config(map={"spark.ui.enabled": "false", **config})
                session = stack.enter_context(builder.getOrCreate())
        except (Py4JError, PySparkException) as error:
            raise SparkStartError(f"Spark did not start: {_gist(error)}") from error
        yield session


def run_tasks(spark: SparkSession, tasks: list[Task], on_progress: Callable[[int], None]) -> list[Landed]:
    """One result for each task, however many attempts Spark made. `on_progress` gets the offsets read."""
    context, group = spark.sparkContext, tasks[0].staging.name

    def collect() -> list[Landed]:
        context.setJobGroup(group, f"Ingest {tasks[0].ranges[0].partition.topic}", interruptOnCancel=True)
        return context.parallelize(tasks, len(tasks)).map(Task.run).collect()

    thread = futures.ThreadPoolExecutor(1, "kafkalite-ingest")
    job = thread.submit(collect)
    try:
        while not futures.wait([job], _PROGRESS_INTERVAL_S).done:
            on_progress(sum(task.offsets_done() for task in tasks))
        return job.result()
    except (Py4JError, PySparkException, ConnectionError) as error:
        raise _cause(error) from error
    finally:
        thread.shutdown(wait=False)
        if not job.done():
            context.cancelJobGroup(group)


def _cause(error: Exception) -> KafkaliteError:
    """Spark hands a task's exception over as the text of its traceback."""
    if ours := re.findall(r"^(?:pyspark_)?kafkalite[\w.]*\.(\w+Error): (.*)", _text(error), re.MULTILINE):
        name, message = ours[-1]
        kind = DataLossError if name == DataLossError.__name__ else getattr(kafkalite, name, IngestError)
        return kind(message)
    return IngestError(f"Spark failed: {_gist(error)}")


def _gist(error: Exception) -> str:
    lines = [line for line in _text(error).splitlines() if line[:1].strip()]  # stack frames are indented
    lines = [line.removeprefix(": ") for line in lines if not line.startswith("An error occurred while")]
    return " ".join(lines[:3]) or "its JVM has gone"


def _text(error: Exception) -> str:
    try:
        return str(error)
    except (Py4JError, ConnectionError):  # a Java exception asks the JVM for its text
        return ""
