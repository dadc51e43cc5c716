"""Waiting for the outcomes of several appends at once."""

import asyncio

from kafkalite.api.data import Appended
from kafkalite.api.errors import ErrorCode, KafkaliteError, error_for


def without_frames(error: KafkaliteError) -> KafkaliteError:
    """Drops an error's traceback and causes, whose frames would keep all that was decompressed."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


def refused(error: KafkaliteError) -> asyncio.Future[Appended]:
    outcome: asyncio.Future[Appended] = asyncio.get_running_loop().create_future()
    outcome.set_result(Appended(error=without_frames(error)))
    return outcome


async def settled(writes: list[asyncio.Future[Appended]], timeout_ms: int) -> tuple[Appended, ...]:
    if waiting := [write for write in writes if not write.done()]:
        timer = asyncio.get_running_loop().call_later(timeout_ms / 1000, _time_out, waiting)
        try:
            for write in waiting:
                await write
        finally:
            timer.cancel()
    return tuple([write.result() for write in writes])


def _time_out(writes: list[asyncio.Future[Appended]]) -> None:
    error = error_for(ErrorCode.REQUEST_TIMED_OUT, "The in-sync replicas did not store the batch in time")
    for write in writes:
        if not write.done():
            write.set_result(Appended(error=error))
