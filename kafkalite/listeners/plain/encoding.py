"""Consumed records, as the bytes of the messages that carry them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kafkalite.client.consumer.decoding import size_of
from kafkalite.records.reader import Record

_MAX_MESSAGE_BYTES = 3 << 20  # gRPC's clients refuse more than 4 MiB by default


def messages_of(records: Sequence[Record], empty: Callable[[], tuple[Any, Any]]) -> Iterator[bytes]:
    """`empty` gives a new message, and its field for the records."""
    message, field = empty()
    add, room = field.add, _MAX_MESSAGE_BYTES
    for record in records:
        if (size := size_of(record)) > room and field:
            yield message.SerializeToString()
            message, field = empty()
            add, room = field.add, _MAX_MESSAGE_BYTES
        room -= size
        added = add(offset=record.offset, timestamp_ms=record.timestamp, key=record.key, value=record.value)
        for key, value in record.headers:
            added.headers.add(key=key, value=value)
    yield message.SerializeToString()
