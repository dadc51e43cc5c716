# cython: annotation_typing=False
"""The handle that `send` returns."""

import asyncio
from collections.abc import Generator
from typing import Any

import cython

from kafkalite.api.errors import KafkaliteError, TimedOutError
from kafkalite.client.producer.batch import Receipt, RecordMetadata


@cython.no_gc  # one is made for every record
@cython.cclass
class Delivery:
    """One record's fate. Block on `result()`, or `await` it."""

    _receipt: Receipt
    _index: int
    _timestamp_ms: int

    def done(self) -> bool:
        return self._receipt.settled.done()

    def result(self, timeout: float | None = None) -> RecordMetadata:
        """Where the record was stored, or its error. A `timeout`, in seconds, does not withdraw it."""
        error, result = self._outcome(timeout)
        if result is None:
            assert error
            raise error
        return result

    def exception(self, timeout: float | None = None) -> KafkaliteError | None:
        return self._outcome(timeout)[0]

    def __await__(self) -> Generator[Any, None, RecordMetadata]:
        if not self.done():
            yield from asyncio.wrap_future(self._receipt.settled).__await__()
        return self.result()

    def _outcome(self, timeout: Any) -> tuple[KafkaliteError | None, RecordMetadata | None]:
        try:
            self._receipt.settled.result(timeout)
        except TimeoutError:
            raise TimedOutError(
                f"The record for {self._receipt.partition} is still being sent after {timeout:g} s"
            ) from None
        return self._receipt.outcome(self._index, self._timestamp_ms)
