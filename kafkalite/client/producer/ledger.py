"""Accounts for finished batches: their handles, callbacks and memory, and what `flush` must report."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from kafkalite.api.data import Appended
from kafkalite.api.errors import KafkaliteError
from kafkalite.client.producer.accumulator import Accumulator
from kafkalite.client.producer.batch import Batch, Receipt, promise

_log = logging.getLogger("kafkalite.producer")


class _Due(NamedTuple):
    """A link in the queue of receipts whose callbacks are due, which a thread or a task can wait on."""

    receipt: Receipt
    following: "Future[_Due | None]"


class Ledger:
    """Lives on the I/O thread, but for `run_callbacks` and `is_clear`."""

    def __init__(self, accumulator: Accumulator, loop: asyncio.AbstractEventLoop) -> None:
        self._accumulator = accumulator
        self._loop = loop
        self._progress = asyncio.Event()
        self._failed = self._reported = 0  # records, since the producer began
        self._first_failure: KafkaliteError | None = None
        self.failure: KafkaliteError | None = None  # the first since `forgive`, reported or not
        self._callback_error: BaseException | None = None
        self._uncalled: set[Receipt] = set()  # settled, and holding their memory until their callbacks run
        self._uncalled_bytes = 0
        self._next_due: Future[_Due | None] = promise()
        self._last_due = self._next_due

    def settle(self, batch: Batch, outcome: Appended) -> None:
        receipt = batch.receipt
        if outcome.error:
            if self._failed == self._reported:
                self._first_failure = outcome.error
            self.failure = self.failure or outcome.error
            self._failed += batch.builder.count
        if not receipt.add(batch.builder.count, outcome):
            return
        receipt.settled.set_result(None)
        if receipt.callbacks:
            self._uncalled.add(receipt)
            self._uncalled_bytes += receipt.size_bytes
            due, self._last_due = self._last_due, promise()
            due.set_result(_Due(receipt, self._last_due))
        else:
            self._accumulator.release(receipt)
        self._progress.set()

    def used_bytes(self, *, by_callback: bool) -> int:
        """A callback that sends cannot wait for the memory of callbacks that run after it."""
        return self._accumulator.used_bytes - (self._uncalled_bytes if by_callback else 0)

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._progress.clear()
            await self._progress.wait()

    async def drain(self, *, callbacks: bool) -> None:
        """Waits for the records that are held now."""
        held = self._accumulator.held()

        def is_drained() -> bool:
            while held and held[-1].settled.done() and not (callbacks and held[-1] in self._uncalled):
                held.pop()
            return not held

        await self.until(is_drained)

    @property
    def is_clear(self) -> bool:
        """Whether a flush has nothing to wait for or to raise. Any thread may ask.

        A failure is noted before its receipt is released, so the receipts are looked at first.
        """
        return not self._accumulator.held() and self._failed == self._reported and not self._callback_error

    @property
    def reported(self) -> int:
        return self._reported

    def report(self, since: int) -> BaseException | None:
        """What to raise. Flushes that overlap began from the same `reported`, so each learns of a loss."""
        lost, self._reported = self._failed - since, self._failed
        if lost and (first := self._first_failure):
            records = "1 record was" if lost == 1 else f"{lost} records were"
            return type(first)(f"{records} not delivered. The first: {first}", first.code)
        error, self._callback_error = self._callback_error, None
        return error

    def forgive(self) -> None:
        """The records that failed were an aborted transaction's, so they are no loss to report."""
        self.failure, self._reported = None, self._failed

    def close(self) -> None:
        if not self._last_due.done():  # the process may end while another thread closes the producer
            self._last_due.set_result(None)

    async def run_callbacks(
        self, wait: Callable[[Future[Any]], Awaitable[Any]], call_back: Callable[..., Awaitable[None]]
    ) -> None:
        """Runs where the user's code may, until `close`. If it is cancelled, it can be run again."""
        while due := await wait(self._next_due):
            receipt = due.receipt
            pending = iter(receipt.callbacks)
            try:
                for callback, index, timestamp_ms in pending:
                    try:
                        await call_back(callback, *receipt.outcome(index, timestamp_ms))
                    except (asyncio.CancelledError, GeneratorExit, KeyboardInterrupt):
                        raise
                    except BaseException as error:
                        self._loop.call_soon_threadsafe(self._on_callback_error, error)
            finally:
                receipt.callbacks = list(pending)
            self._next_due = due.following
            self._loop.call_soon_threadsafe(self._on_called, receipt)

    def _on_callback_error(self, error: BaseException) -> None:
        if self._callback_error is None:
            self._callback_error = error
        else:
            _log.error("Another on_delivery callback raised", exc_info=error)

    def _on_called(self, receipt: Receipt) -> None:
        self._uncalled.remove(receipt)
        self._uncalled_bytes -= receipt.size_bytes
        self._accumulator.release(receipt)
        self._progress.set()
