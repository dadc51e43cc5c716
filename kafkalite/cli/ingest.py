"""`kafkalite ingest`: what a run shows while it works, and when it ends."""

import logging
import os
import re
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr
from dataclasses import asdict
from typing import Any

from pyspark.accumulators import AccumulatorTCPServer
from rich.filesize import decimal

from kafkalite.api.errors import KafkaliteError
from kafkalite.cli.outcome import Committed
from kafkalite.cli.progress import progress_bar
from kafkalite.cli.terminal import counted, printable, report, say, show_json, show_result
from pyspark_kafkalite.ingest import Summary, infer_schema, ingest
from pyspark_kafkalite.ingest.job import SparkStartError
from pyspark_kafkalite.ingest.tally import REASONS_SHOWN

_LINE_INTERVAL_S = 5
_NAMES_SHOWN = 10


def propose_schema(topics: Sequence[str] | re.Pattern[str], *, as_json: bool, **options: Any) -> None:
    ddl = infer_schema(topics, **options)
    show_result({"status": "done", "schema": ddl}, ddl, as_json=as_json)


def run_ingest(
    topics: Sequence[str] | re.Pattern[str],
    committed: Committed,
    *,
    as_json: bool,
    follow: bool,
    **options: Any,
) -> None:
    name = topics.pattern if isinstance(topics, re.Pattern) else _listed(list(topics))
    shown_schema = None

    def on_landed(summary: Summary) -> None:
        nonlocal shown_schema
        committed.records += summary.records
        if options["schema"] == "infer" and not as_json and summary.schema != shown_schema:
            say(f"Schema: {(shown_schema := summary.schema)}")
        for loss in summary.losses:
            report(f"{loss}.")
        if follow and (summary.records or summary.losses):
            _show("landed", summary, as_json=as_json)

    def on_retry(error: KafkaliteError) -> None:
        report(f"Will try again: {error}")
        if as_json:
            show_json({"status": "retrying", "message": str(error)})
            sys.stdout.flush()

    # A bar would be drawn over the lines that each pass prints.
    with spark_kept_quiet(), nullcontext(_lines(name)) if follow else progress(name) as on_progress:
        summary = ingest(
            topics, follow=follow, on_progress=on_progress, on_landed=on_landed, on_retry=on_retry, **options
        )
    if follow and not as_json:
        say(f"Stopped, after landing {counted(summary.records, 'record')} in {summary.directory}.")
    else:
        _show("done", summary, as_json=as_json)


def _show(status: str, summary: Summary, *, as_json: bool) -> None:
    if as_json:
        show_json({"status": status} | asdict(summary) | {"directory": str(summary.directory)})
    else:
        show_summary(summary)
    sys.stdout.flush()


@contextmanager
def spark_kept_quiet() -> Iterator[None]:
    """The JVM inherits a file as its standard error, which is shown only if it explains a failed start."""
    logging.disable(logging.CRITICAL)  # py4j logs a traceback for each error that it also raises
    warnings.filterwarnings("ignore", module="pyspark")  # of pandas' version, and of a JVM that has gone
    # Or it prints a traceback when the JVM ends first.
    AccumulatorTCPServer.handle_error = lambda *_: None  # type: ignore[method-assign]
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
        finally:
            os.dup2(terminal.fileno(), 2)
            logging.disable(logging.NOTSET)


@contextmanager
def progress(topic: str) -> Iterator[Callable[[int, int], None]]:
    """On standard error: a bar on a terminal, and otherwise a line now and then."""
    if not sys.stderr.isatty():
        yield _lines(topic)
        return
    with progress_bar(delay_s=0) as bar:
        bar.show(f"{topic}: starting")
        yield lambda done, total: bar.show(_position(topic, done, total), done, total)


def show_summary(summary: Summary) -> None:
    topics = _listed(list(summary.topic_offsets)) or "the topics"
    if summary.records:
        say(
            f"Landed {counted(summary.records, 'record')} of {topics} in {summary.directory}: "
            f"{counted(summary.files, 'file')}, {decimal(summary.size_bytes)}, {summary.elapsed_s:.1f} s."
        )
    elif summary.held_back:
        say(f"Nothing of {topics} can land yet.")
    elif summary.offsets_past_end:
        say(f"Nothing is new in {topics} before the end.")
    else:
        say(f"Nothing is new in {topics}: {summary.directory} is up to date.")
    if summary.start_ignored:
        print("--start was not used: the destination goes on from its checkpoint.")
    if summary.offsets_past_end:
        print(f"Left for a later run by --end: {counted(summary.offsets_past_end, 'offset')}.")
    if summary.compacted_files:
        print(f"Small files merged: {summary.compacted_files:,}.")
    if summary.rejected:
        print(f"Rejected by the schema: {summary.rejected:,}. See rejected_value and rejected_reason.")
        for rejection in summary.rejections[:REASONS_SHOWN]:
            say(f"  {rejection}")
    if fields := [f"{name} ({count:,})" for name, count in summary.unknown_fields.items()]:
        say(f"Not in the schema, and kept in unknown_fields: {_listed(fields)}.")
    if summary.tombstones:
        print(f"Tombstones: {summary.tombstones:,}.")
    if summary.bad_timestamps:
        print(f"Timestamps outside the years 1 to 9999, landed as null: {summary.bad_timestamps:,}.")
    for held in summary.held_back:
        holders = f", of {_listed(held.transactional_ids)}" * bool(held.transactional_ids)
        say(
            f"Held back by an open transaction{holders}: {counted(held.offsets, 'offset')} of "
            f"{held.topic}-{held.partition}."
        )


def _listed(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {more:,} more" * (more > 0)


def _lines(topic: str) -> Callable[[int, int], None]:
    due_s = 0.0

    def show(done: int, total: int) -> None:
        nonlocal due_s
        if time.monotonic() >= due_s:
            due_s = time.monotonic() + _LINE_INTERVAL_S
            print(printable(_position(topic, done, total)), file=sys.stderr, flush=True)

    return show


def _position(topic: str, done: int, total: int) -> str:
    return f"{topic}: {done:,} of {counted(total, 'offset')}"
