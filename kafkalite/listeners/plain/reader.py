"""The consumer of a read or a subscription. It decodes in the broker's memory, so a little at a time."""

import functools
from collections.abc import Iterable
from typing import Any

from grpc import StatusCode

from kafkalite.aio import Consumer
from kafkalite.client.consumer.arguments import as_seconds
from kafkalite.client.consumer.core import exclusive
from kafkalite.client.consumer.decoding import Step, take_records
from kafkalite.client.consumer.inbox import Portion
from kafkalite.listeners.plain.status import Refusal
from kafkalite.records.reader import Record

MAX_POLL_RECORDS = 5000  # their encoding holds up the broker's loop
_POLL_BYTES = 1 << 20
_MAX_HELD_BYTES = 128 << 20


class Reader(Consumer):
    def __init__(self, *, held_bytes: dict["Reader", int], **arguments: Any) -> None:
        """`held_bytes` is shared by a broker's readers: what each has decoded, and is yet to send."""
        super().__init__(**arguments)
        self._held_bytes = held_bytes
        self._has_more_decoded = False

    @exclusive
    async def poll_some(self, timeout_s: float | None, max_records: int) -> list[Record]:
        take = functools.partial(self._take, min(max_records, MAX_POLL_RECORDS))
        records, self._reading.returned = await self._poll(as_seconds(timeout_s), take)
        return records

    def on_all_sent(self) -> None:
        if not self._has_more_decoded:
            self._held_bytes.pop(self, None)

    def _take(self, max_records: int, portions: Iterable[Portion]) -> tuple[list[Record], list[Step]]:
        """It refuses here, where no position has moved, so a subscription commits nothing unsent."""
        if not (portions := list(portions)):
            return [], []
        others = sum(self._held_bytes.values()) - self._held_bytes.get(self, 0)
        if others >= _MAX_HELD_BYTES and not portions[0].decoded:
            raise Refusal(
                StatusCode.RESOURCE_EXHAUSTED,
                f"This broker holds {others} bytes that other streams are yet to read: try again later",
            )
        records, steps = take_records(portions, max_records, self._config, _POLL_BYTES)
        if records:
            self._held_bytes[self] = sum(step.portion.decoded_bytes for step in steps)
            self._has_more_decoded = steps[-1].decoded is not None
        return records, steps

    async def _close(self, *, failed: bool) -> None:
        self._held_bytes.pop(self, None)
        await super()._close(failed=failed)
