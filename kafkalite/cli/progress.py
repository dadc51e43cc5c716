"""A bar on standard error, for a terminal."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from kafkalite.cli.terminal import printable

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE_S = 0.5


class Bar:
    """It appears, and rich is imported, only once the work has lasted for `delay_s`."""

    def __init__(self, stack: ExitStack, delay_s: float) -> None:
        self._stack = stack
        self._due_s = time.monotonic() + delay_s
        self._progress: Progress | None = None

    def show(self, description: str, done: int = 0, total: int | None = None) -> None:
        if time.monotonic() >= self._due_s:
            progress = self._progress = self._progress or self._start()
            progress.update(
                progress.task_ids[0], completed=done, total=total, description=printable(description)
            )

    def _start(self) -> "Progress":
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

        name = TextColumn("{task.description}", markup=False)
        columns = (name, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
        progress = Progress(*columns, console=Console(file=sys.stderr), transient=True, redirect_stdout=False)
        progress.add_task("", total=None)
        return self._stack.enter_context(progress)


@contextmanager
def progress_bar(*, wanted: bool = True, delay_s: float = _PATIENCE_S) -> Iterator[Bar]:
    with ExitStack() as stack:
        yield Bar(stack, delay_s if wanted and sys.stderr.isatty() else float("inf"))
