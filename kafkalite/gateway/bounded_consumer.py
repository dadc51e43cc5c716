"""Polls for a read or a subscription. It decodes in the broker's memory, so a little at a time."""

from grpc import StatusCode

from kafkalite.aio import Consumer
from kafkalite.client.consumer.decoding import size_of
from kafkalite.gateway.status import Refusal
from kafkalite.records.reader import Record

MAX_POLL_RECORDS = 5000  # their encoding holds up the broker's loop
_POLL_BYTES = 1 << 20
_MAX_HELD_BYTES = 128 << 20


class BoundedConsumer:
    """A consumer, and its share of the memory that a broker gives to all of them."""

    def __init__(self, consumer: Consumer, held_bytes: dict[object, int]) -> None:
        """`held_bytes` is shared: what each has decoded, and is yet to send."""
        self.consumer = consumer
        self.polled_bytes = 0  # of the last records that it gave
        self._held_bytes = held_bytes
        self._kept_bytes = 0  # decoded by the consumer, which its next polls will give

    async def poll_some(self, timeout_s: float | None, max_records: int) -> list[Record]:
        records = await self.consumer.poll(
            timeout_s, min(max_records, MAX_POLL_RECORDS), max_bytes=_POLL_BYTES
        )
        if records and not self._kept_bytes:  # what was kept has been let in already
            await self._admit(records)
        self._kept_bytes = await self.consumer.decoded_bytes()
        if records:
            self.polled_bytes = sum(map(size_of, records))
            self._held_bytes[self] = max(self.polled_bytes, self._kept_bytes)
        return records

    def on_all_sent(self) -> None:
        if not self._kept_bytes:
            self._held_bytes.pop(self, None)

    async def close(self) -> None:
        self._held_bytes.pop(self, None)
        await self.consumer.close()

    async def _admit(self, records: list[Record]) -> None:
        """Before it refuses, it moves the positions back, so that a subscription commits nothing unsent."""
        others = sum(self._held_bytes.values()) - self._held_bytes.get(self, 0)
        if others >= _MAX_HELD_BYTES:
            starts = {(each.topic, each.partition): each.offset for each in reversed(records)}
            records.clear()
            for partition, offset in starts.items():
                await self.consumer.seek(partition, offset)
            raise Refusal(
                StatusCode.RESOURCE_EXHAUSTED,
                f"This broker holds {others} bytes that other streams are yet to read: try again later",
            )
