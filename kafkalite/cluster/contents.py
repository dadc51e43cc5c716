"""Seeds a topic and reads it back, each in one call."""

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from kafkalite.api.errors import InvalidRequestError, UnavailableError, UnknownTopicError
from kafkalite.cluster.waiting import insist
from kafkalite.faults.kinds import SPARED_CLIENT_ID

if TYPE_CHECKING:
    from kafkalite.client.producer import RecordMetadata
    from kafkalite.records.reader import Record

_POLL_S = 0.05


class Contents:
    """What Cluster and the container class share. Each call has a native client that request faults spare."""

    def _client_settings(self) -> dict[str, Any]:
        """`servers`, and `security` that no ACL stops."""
        raise NotImplementedError

    def produce(
        self,
        topic: str,
        values: object,
        *,
        key: object = None,
        keys: Iterable[object] | None = None,
        partition: int | None = None,
        headers: Mapping[str, object] | None = None,
        timeout: float = 30,
    ) -> "list[RecordMetadata]":
        """Writes each value once, and returns when all are acknowledged.

        Text goes as UTF-8, bytes and None as they are, and anything else as JSON. `key` is for every record,
        and `keys` has one for each.
        """
        from kafkalite.client.producer import Producer

        if isinstance(values, str | bytes | bytearray | Mapping) or not isinstance(values, Iterable):
            values = [values]
        encoded = [_encoded(value) for value in values]
        if keys is not None and key is not None:
            raise InvalidRequestError("Give key or keys, not both")
        encoded_keys = [_encoded(key)] * len(encoded) if keys is None else [_encoded(each) for each in keys]
        if len(encoded_keys) != len(encoded):
            raise InvalidRequestError(f"There are {len(encoded_keys)} keys for {len(encoded)} values")
        pairs = {name: _encoded(value) for name, value in (headers or {}).items()}
        timeout_ms = round(timeout * 1000)
        with Producer(
            **self._client_settings(),
            client_id=SPARED_CLIENT_ID,
            delivery_timeout_ms=timeout_ms,
            max_block_ms=timeout_ms,
            request_timeout_ms=min(timeout_ms, 5000),
        ) as producer:
            sent = [
                producer.send(topic, value, key=its_key, partition=partition, headers=pairs)
                for its_key, value in zip(encoded_keys, encoded, strict=True)
            ]
        return [each.result() for each in sent]

    def records(self, topic: str, count: int | None = None, timeout: float = 30) -> "list[Record]":
        """All that a read_committed consumer can read, by partition and offset.

        With `count`, it waits for the topic to exist and to hold at least that many.
        """
        from kafkalite.client.consumer import Consumer

        found: list[Record] = []

        def read_to_the_end() -> None:
            try:
                consumer.assign(consumer.partitions_for(topic))
            except UnknownTopicError as error:
                if count is None:
                    raise
                raise UnavailableError(str(error)) from None
            for partition, end in consumer.end_offsets().items():
                while (position := consumer.position(partition)) < end:
                    found.extend(polled := consumer.poll(_POLL_S))
                    if not polled and consumer.position(partition) == position:
                        raise UnavailableError(f"{partition} is read to offset {position} of {end}")
            if len(found) < (count or 0):
                raise UnavailableError(f"it has {len(found)}")

        timeout_ms = max(1000, round(timeout * 1000))
        with Consumer(
            **self._client_settings(),
            client_id=SPARED_CLIENT_ID,
            auto_offset_reset="earliest",
            retry_timeout_ms=timeout_ms,
            request_timeout_ms=min(timeout_ms, 5000),
        ) as consumer:
            insist(read_to_the_end, timeout, f"{'the' if count is None else count} records of {topic!r}")
        return sorted(found, key=lambda record: (record.partition, record.offset))


def _encoded(value: object) -> bytes | None:
    if value is None:
        return None
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    try:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, allow_nan=False)
        return text.encode()
    except (TypeError, ValueError) as error:
        raise InvalidRequestError(f"{value!r:.100} cannot be sent as text or JSON: {error}") from None
