"""Where a story is told. This one prints plain lines, for a pipe or a file."""

import contextlib
import time
from collections.abc import Iterator

from kafkalite.cli.demo.audit import Verdict
from kafkalite.ui.watch import Watcher


class Screen:
    by_step = False  # whether any step may wait for as long as the viewer likes

    def __init__(self) -> None:
        self._started_s = time.monotonic()

    @contextlib.contextmanager
    def showing(self, watcher: Watcher) -> Iterator[None]:
        """The cluster is drawn meanwhile, where that is possible."""
        yield

    def step(self, title: str) -> None:
        print(f"\n{title}", flush=True)

    def say(self, sentence: str) -> None:
        print(f"{time.monotonic() - self._started_s:5.1f} s  {sentence}", flush=True)

    def await_(self, what: str) -> None:
        """Names what the story waits for, until the next sentence."""

    def linger(self, seconds: float) -> None:
        """Gives a viewer time to see. No outcome may depend on it."""

    def conclude(self, verdict: Verdict) -> None:
        for name, found in verdict.findings.items():
            self.say(f"Audit of {name}: {found.acknowledged:,} acknowledged, {found.rows:,} read, {found}.")
        print(f"\n{verdict}", flush=True)
