"""Consumed records, as the bytes of the messages that carry them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kafkalite.client.consumer.decoding import size_of
from kafkalite.records.reader import Record

_MAX_MESSAGE_BYTES = 3 << 20  # gRPC's clients refuse more than 4 MiB by default


def messages_of(
    records: Sequence[Record], most_bytes: int, empty: Callable[[], tuple[Any, Any]]
) -> Iterator[bytes]:
    """The records have `most_bytes` at most. `empty` gives a new message, and its field for them."""
    message, field = empty()
    add, room = field.add, _MAX_MESSAGE_BYTES
    sizes = map(size_of, records) if most_bytes > room else itertools.repeat(0)
    for record, size in zip(records, sizes, strict=False):
        if size > room and field:
            yield message.SerializeToString()
            message, field = empty()
            add, room = field.add, _MAX_MESSAGE_BYTES
        room -= size
        added = add(offset=record.offset, timestamp_ms=record.timestamp, key=record.key, value=record.value)
        for key, value in record.headers:
            added.headers.add(key=key, value=value)
    yield message.SerializeToString()
