"""Keeps a run landing: a pass at each interval, through outages, until its end or until it is stopped."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from kafkalite import (
    ConfigError,
    KafkaliteError,
    RegistryError,
    TimedOutError,
    UnavailableError,
    UnknownTopicError,
)
from pyspark_kafkalite.ingest.bounds import Bound
from pyspark_kafkalite.ingest.run import Run
from pyspark_kafkalite.ranges import DataLossError

DEFAULT_INTERVAL_S = 10
MAX_INTERVAL_S = 86_400
# A broker that has just started may not know a topic yet, and a pattern's topic may go during a pass.
UNKNOWN_TOPIC_PATIENCE_S = 60


@dataclass(slots=True, kw_only=True)
class Follower:
    interval_s: float  # from the start of one pass to the start of the next
    stop: threading.Event
    on_retry: Callable[[KafkaliteError], None]
    _unknown_since_s: float | None = None  # every pass since then has missed a topic

    def check(self, end: Bound | None) -> None:
        if not 0 < self.interval_s <= MAX_INTERVAL_S:
            raise ConfigError(f"The interval must be over 0 and at most a day, not {self.interval_s} seconds")
        offsets = end.values() if isinstance(end, dict) else [end]
        if any(isinstance(each, str) or (isinstance(each, int) and each < 0) for each in offsets):
            raise ConfigError("A run that follows ends only at a time or an offset, since a log's ends move")

    def follow(self, run: Run) -> None:
        with suppress(KeyboardInterrupt):
            while True:
                due_s = time.monotonic() + self.interval_s
                if self._land(run) or self.stop.wait(max(0, due_s - time.monotonic())):
                    return

    def _land(self, run: Run) -> bool:
        try:
            is_last = run.land_what_is_new()
        except KafkaliteError as error:
            if not self._may_pass(error, run):
                raise
            self.on_retry(error)
            run.destination.finish()  # the tasks that did end have left files in staging
            return False
        self._unknown_since_s = None
        return is_last

    def _may_pass(self, error: KafkaliteError, run: Run) -> bool:
        """Whether the next pass could go on without anyone's help."""
        if isinstance(error, UnknownTopicError):
            self._unknown_since_s = self._unknown_since_s or time.monotonic()
            return time.monotonic() - self._unknown_since_s < UNKNOWN_TOPIC_PATIENCE_S
        self._unknown_since_s = None
        if isinstance(error, DataLossError):  # a log was cut during the pass, and the next plans from the cut
            return run.source.accept_loss
        if isinstance(error, RegistryError):  # as from a proxy in front of one that is down
            return error.status >= 500
        return isinstance(error, TimedOutError | UnavailableError)
