"""`kafkalite ingest`: what a run shows while it works, and when it ends."""

import logging
import os
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from kafkalite.cli import report
from pyspark_kafkalite.ingest import Summary
from pyspark_kafkalite.ingest.job import SparkStartError

_LINE_INTERVAL_S = 5


@contextmanager
def spark_kept_quiet() -> Iterator[None]:
    """The JVM inherits a file as its standard error, which is shown only if it explains a failed start."""
    logging.disable(logging.CRITICAL)  # py4j logs a traceback for each error that it also raises
    warnings.filterwarnings("ignore", category=FutureWarning, module="pyspark")  # of pandas, which is unused
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        open(os.dup(2), "w", buffering=1, errors="backslashreplace") as terminal,
        redirect_stderr(terminal),
    ):
        os.dup2(log.fileno(), 2)
        try:
            yield
        except SparkStartError:
            log.seek(0)
            terminal.writelines([line for line in log if line[:1].strip()][-5:])  # stack frames are indented
            raise
        except KeyboardInterrupt:  # pyspark replaces the command's handler with its own
            raise SystemExit(128 + signal.SIGINT) from None
        finally:
            os.dup2(terminal.fileno(), 2)


@contextmanager
def progress(topic: str) -> Iterator[Callable[[int, int], None]]:
    """On standard error: a bar on a terminal, and otherwise a line now and then."""
    if not sys.stderr.isatty():
        yield _lines(topic)
        return
    name = TextColumn("{task.description}", markup=False)
    columns = (name, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(file=sys.stderr), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(f"{topic}: starting", total=None)
        yield lambda done, total: bar.update(
            task, completed=done, total=total, description=_position(topic, done, total)
        )


def show_summary(summary: Summary) -> None:
    for loss in summary.losses:
        report(f"{loss}.")
    if not summary.records:
        print(f"Nothing is new in {summary.topic}: {summary.directory} is up to date.")
        return
    print(
        f"Landed {_count(summary.records, 'record')} of {summary.topic} in {summary.directory}: "
        f"{_count(summary.files, 'file')}, {decimal(summary.size_bytes)}, {summary.elapsed_s:.1f} s."
    )
    if summary.rejected:
        print(f"Rejected by the schema: {summary.rejected:,}. See rejected_value and rejected_reason.")
    if summary.bad_timestamps:
        print(f"Timestamps beyond Spark's range, landed as null: {summary.bad_timestamps:,}.")


def _lines(topic: str) -> Callable[[int, int], None]:
    due_s = 0.0

    def show(done: int, total: int) -> None:
        nonlocal due_s
        if time.monotonic() >= due_s:
            due_s = time.monotonic() + _LINE_INTERVAL_S
            print(_position(topic, done, total), file=sys.stderr, flush=True)

    return show


def _position(topic: str, done: int, total: int) -> str:
    return f"{topic}: {done:,} of {_count(total, 'offset')}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
