"""How a command that fails tells a scheduler why: by its exit code, and for an ingest by a line of JSON."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import click

from kafkalite.cli.terminal import FAILED, MISUSED, show_json

# By the names of the errors, since their module needs the spark extra.
_CAUSES = {
    "DestinationBusyError": ("destination_busy", 4),
    "DataLossError": ("data_loss", 5),
    "TooManyRejectedError": ("too_many_rejected", 6),
    "TimedOutError": ("unavailable", FAILED),
    "UnavailableError": ("unavailable", FAILED),
    "ConfigError": ("refused", FAILED),
}


class Signalled(KeyboardInterrupt):
    """Of this kind so that a producer does not wait out a cluster that is down. It holds the signal."""


@dataclass(slots=True)
class Committed:
    records: int = 0


def exit_code(error: BaseException | None) -> int:
    return _cause(error)[1]


def _cause(error: BaseException | None) -> tuple[str, int]:
    # The code is the shell's for that signal. Not every interrupt is ours: pyspark sets its own handler.
    if isinstance(error, KeyboardInterrupt):
        return "interrupted", 128 + int(error.args[0] if isinstance(error, Signalled) else signal.SIGINT)
    if isinstance(error, click.UsageError):
        return "usage", MISUSED
    return next(
        (_CAUSES[k.__name__] for k in type(error).__mro__ if k.__name__ in _CAUSES), ("other", FAILED)
    )


def show_failure(error: BaseException, *, records: int) -> None:
    cause, code = _cause(error)
    message = error.format_message() if isinstance(error, click.UsageError) else str(error)
    if isinstance(error, KeyboardInterrupt):
        message = f"Ended by {signal.Signals(code - 128).name}"
    show_json({"status": "failed", "cause": cause, "message": message, "exit_code": code, "records": records})


@contextmanager
def failing_in_json(*, is_wanted: bool) -> Iterator[Committed]:
    """The block counts what it commits, which a failure does not undo."""
    committed = Committed()
    try:
        yield committed
    except (Exception, KeyboardInterrupt) as error:
        if is_wanted and not isinstance(error, BrokenPipeError):
            show_failure(error, records=committed.records)
        raise
