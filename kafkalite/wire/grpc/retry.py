"""The one retry policy: quick at first, because a failover takes a fraction of a second."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import tenacity

from kafkalite.api.errors import TimedOutError, UnavailableError

R = TypeVar("R")


def backoff_s(failing_for_s: float) -> float:
    """The pause before the next attempt adds about a tenth to an outage."""
    return min(0.5, max(0.005, failing_for_s / 10))


async def retry(
    attempt: Callable[[], Awaitable[R]],
    timeout_s: float | None,
    doing: str,
    backoff: Callable[[float], float] = backoff_s,
) -> R:
    """Repeats `attempt` while it raises UnavailableError. `doing` completes "Gave up ..."."""
    cause = "no answer came"

    def pause(state: tenacity.RetryCallState) -> float:
        nonlocal cause
        assert state.outcome
        cause = str(state.outcome.exception())
        return backoff(now_s() - failed_s)

    limit = asyncio.timeout(timeout_s)
    try:
        async with limit:
            try:  # outside tenacity, which costs more than a whole request that succeeds
                return await attempt()
            except UnavailableError as error:
                cause = str(error)
            now_s = asyncio.get_running_loop().time
            failed_s = now_s()
            async for trial in tenacity.AsyncRetrying(
                retry=tenacity.retry_if_exception_type(UnavailableError), wait=pause
            ):
                with trial:
                    result = await attempt()
    except TimeoutError:
        if not limit.expired():
            raise
        raise TimedOutError(f"Gave up {doing} after {timeout_s:g} s: {cause}") from None
    return result
