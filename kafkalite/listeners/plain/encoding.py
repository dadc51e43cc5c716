"""Consumed records, as the bytes of the messages that carry them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kafkalite.records.reader import Record

MAX_POLL_RECORDS = 5000  # their encoding holds up the broker's loop
_MAX_MESSAGE_BYTES = 3 << 20  # gRPC's clients refuse more than 4 MiB by default


def messages_of(records: Sequence[Record], empty: Callable[[], tuple[Any, Any]]) -> Iterator[bytes]:
    """`empty` gives a new message, and its field for the records."""
    message, field = empty()
    add = field.add
    for record in records:
        added = add(offset=record.offset, timestamp_ms=record.timestamp, key=record.key, value=record.value)
        for key, value in record.headers:
            added.headers.add(key=key, value=value)
    data = message.SerializeToString()
    if len(data) <= _MAX_MESSAGE_BYTES or len(records) == 1:
        yield data
        return
    # Only large or compressed batches come to this, so the loop above does not pay to count bytes.
    count = max(1, len(records) * _MAX_MESSAGE_BYTES // len(data) // 2)
    del message, field, add, added, data
    for start in range(0, len(records), count):
        yield from messages_of(records[start : start + count], empty)
