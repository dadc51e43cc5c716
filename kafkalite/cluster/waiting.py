"""Polls until a condition holds or the timeout passes."""

import time
from collections.abc import Callable
from typing import TypeVar

from kafkalite.api.errors import TimedOutError, UnavailableError

R = TypeVar("R")


def wait_for(find: Callable[[], R | None], timeout_s: float, what: str) -> R:
    started = time.monotonic()
    while (found := find()) is None:
        if (waited_s := time.monotonic() - started) > timeout_s:
            raise TimedOutError(f"Waited {timeout_s:g} s for {what}")
        time.sleep(min(0.02, 0.001 + waited_s / 50))
    return found


def insist(attempt: Callable[[], R], timeout_s: float, what: str) -> R:
    """Repeats `attempt` while it finds the cluster unavailable. A timeout gives the last cause."""
    cause = ""

    def find() -> tuple[R] | None:
        nonlocal cause
        try:
            return (attempt(),)
        except (UnavailableError, TimedOutError) as error:
            cause = str(error)
            return None

    try:
        return wait_for(find, timeout_s, what)[0]
    except TimedOutError as error:
        raise TimedOutError(f"{error}: {cause}") from None
