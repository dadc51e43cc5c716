# cython: cdivision=True
"""The path of every `send`: records wait here, already encoded, until the I/O thread takes their batch."""

import operator
import random
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import cython

from kafkalite.api.errors import (
    InvalidRecordError,
    InvalidRequestError,
    RecordTooLargeError,
    UnknownTopicError,
)
from kafkalite.api.ids import TopicPartition
from kafkalite.client.producer.batch import Batch, OnDelivery, Receipt
from kafkalite.client.producer.delivery import Delivery
from kafkalite.client.producer.settings import Settings
from kafkalite.records.builder import BatchBuilder, Headers

if not cython.compiled:
    import threading
    from time import time_ns

    from kafkalite.records.partitioner import partition_for_key

# What the objects around a batch and a callback take, which counts against buffer_memory.
_BATCH_OVERHEAD_BYTES = cython.declare(cython.Py_ssize_t, 2048)
_CALLBACK_BYTES = cython.declare(cython.Py_ssize_t, 128)


class PartitionQueue:
    """The batches that have not been taken. The last is open to more records while `builder` is set."""

    def __init__(self, partition: TopicPartition) -> None:
        self.partition = partition
        self.batches: deque[Batch] = deque()
        self.builder: BatchBuilder | None = None
        self.receipt: Any = None
        self.last_size_bytes = 0

    def seal(self) -> cython.int:
        if self.builder is not None:
            self.last_size_bytes = self.builder.size_bytes
            self.receipt.count = self.builder.count
            self.receipt.size_bytes = (
                self.builder.size_bytes
                + _BATCH_OVERHEAD_BYTES
                + _CALLBACK_BYTES * len(self.receipt.callbacks)
            )
            self.builder = self.receipt = None
        return 0


class TopicQueues:
    def __init__(self, name: Any) -> None:
        self.name = name
        self.queues: list[PartitionQueue] = []  # never shrinks, even if the topic is made again with fewer
        self.exists = True  # as far as is known
        self.partition_count = self.max_bytes = self.turn = 0


class Accumulator:
    """Any thread may call it. `wake` is called when the I/O thread has a new batch to learn of."""

    def __init__(self, settings: Settings, wake: Callable[[], object]) -> None:
        if not cython.compiled:  # compiled, it is a mutex in C
            self.lock = threading.Lock()
        self.topics: dict[str, TopicQueues] = {}
        self.used_bytes = 0
        self.is_closing = self.is_closed = False
        self.refusal: Callable[[], Exception] | None = None
        self.buffer_memory = settings.buffer_memory
        self.batch_size = settings.batch_size
        self.key_serializer = settings.key_serializer
        self.value_serializer = settings.value_serializer
        self.partitioner = settings.partitioner
        self.hashes_keys = settings.partitioner == "murmur2"
        self.takes_turns = settings.partitioner in ("murmur2", "round_robin")
        self.wake = wake
        self.unsettled: set[Receipt] = set()
        self.stirred: list[PartitionQueue] = []

    def serialize_key(self, key: Any) -> Any:
        return _serialized(key, self.key_serializer, "key")

    def serialize_value(self, value: Any) -> Any:
        return _serialized(value, self.value_serializer, "value")

    def offer(
        self, name: Any, value: Any, key: Any, partition: Any, headers: Any, timestamp: Any, on_delivery: Any
    ) -> Delivery | None:
        """Appends the record if that takes no wait for room or for metadata."""
        topic: TopicQueues | None = self.topics.get(name) if isinstance(name, str) else None
        if topic is None or not topic.exists or self.used_bytes >= self.buffer_memory or self.is_closing:
            return None
        if self.refusal is not None:
            return None
        try:
            return self.append(topic, value, key, partition, headers, timestamp, on_delivery)
        except (UnknownTopicError, RecordTooLargeError):
            return None  # the topic may have grown, or its limit been raised

    def append(
        self,
        topic: TopicQueues,
        value: Any,
        key: Any,
        partition: Any,
        headers: Any,
        timestamp: Any,
        on_delivery: Any,
    ) -> Delivery:
        """Does not ask whether there is room. After an error nothing has changed."""
        index: cython.Py_ssize_t = (
            self.choose(topic, key, value) if partition is None else _existing(topic, partition)
        )
        timestamp_ms: cython.longlong = time_ns() // 1_000_000 if timestamp is None else _as_ms(timestamp)
        if on_delivery is not None and not callable(on_delivery):
            raise InvalidRequestError(f"on_delivery must be a function, not {type(on_delivery).__name__}")
        if headers is not None:
            headers = _as_pairs(headers)
        queue: PartitionQueue = topic.queues[index]
        sent: Delivery = Delivery.__new__(Delivery)
        with self.lock:
            builder: BatchBuilder | None = queue.builder
            before: cython.Py_ssize_t = 0 if builder is None else builder.size_bytes
            if builder is not None and builder.append(timestamp_ms, key, value, headers):
                self.used_bytes += builder.size_bytes - before
                sent._index = builder.count - 1
            else:
                self._open(topic, queue, timestamp_ms, key, value, headers)
                sent._index = 0
            sent._receipt = queue.receipt
            sent._timestamp_ms = timestamp_ms
            if on_delivery is not None:
                queue.receipt.callbacks.append((on_delivery, sent._index, timestamp_ms))
                self.used_bytes += _CALLBACK_BYTES
        return sent

    def choose(self, topic: TopicQueues, key: Any, value: Any) -> cython.Py_ssize_t:
        count: cython.Py_ssize_t = topic.partition_count
        if self.hashes_keys and key is not None:
            return partition_for_key(key, count)
        if self.takes_turns:
            turn: cython.Py_ssize_t = topic.turn % count
            topic.turn = turn + 1
            return turn
        if isinstance(self.partitioner, str):
            return int(random.random() * count)
        return _existing(topic, self.partitioner.partition(topic.name, key, value, count))

    def add_batch(self, topic: TopicQueues, partition: int, builder: BatchBuilder) -> None:
        queue: PartitionQueue = topic.queues[partition]
        with self.lock:
            self._enqueue(queue, builder)
            queue.seal()

    def learn(self, name: Any, partition_count: int, max_message_bytes: int) -> None:
        """Only the I/O thread calls this."""
        topic: TopicQueues = self.topics.get(name) or TopicQueues(name)
        for index in range(len(topic.queues), partition_count):
            topic.queues.append(PartitionQueue(TopicPartition(name, index)))
        topic.max_bytes = min(max_message_bytes, self.buffer_memory)
        topic.partition_count = partition_count
        topic.exists = True
        self.topics[name] = topic

    def forget(self, name: Any) -> None:
        topic: TopicQueues = self.topics[name]
        topic.exists = False

    def take_stirred(self) -> list[PartitionQueue]:
        """The queues that have gained a batch since the last call."""
        with self.lock:
            stirred, self.stirred = self.stirred, []
        return stirred

    def take(self, queue: PartitionQueue, opened_by: float) -> Batch | None:
        """The oldest batch, if it is full or was opened by that time."""
        with self.lock:
            if len(queue.batches) == 1 and queue.builder is not None:
                if queue.batches[0].opened_at > opened_by:
                    return None
                queue.seal()
            return queue.batches.popleft() if queue.batches else None

    def held(self) -> list[Receipt]:
        with self.lock:
            return list(self.unsettled)

    def release(self, receipt: Receipt) -> None:
        with self.lock:
            self.unsettled.remove(receipt)
            self.used_bytes -= receipt.size_bytes

    def refuse(self, refusal: Callable[[], Exception] | None) -> None:
        """No batch is opened while there is a `refusal`, which gives the error to raise."""
        with self.lock:
            self.refusal = refusal

    def begin_closing(self) -> None:
        """From now on `offer` takes nothing."""
        self.is_closing = True

    def close(self, *, only_if_empty: bool) -> bool:
        """From now on no batch is opened."""
        with self.lock:
            self.is_closed = self.is_closed or not (only_if_empty and self.unsettled)
            return self.is_closed

    def _open(
        self,
        topic: TopicQueues,
        queue: PartitionQueue,
        timestamp_ms: cython.longlong,
        key: Any,
        value: Any,
        headers: Any,
    ) -> cython.int:
        builder: BatchBuilder = BatchBuilder(min(self.batch_size, topic.max_bytes))
        # A batch that follows a full one will likely fill too, and then growing it would only copy.
        if queue.last_size_bytes > builder.max_bytes // 2:
            builder.buffer.resize(builder.max_bytes)
        builder.append(timestamp_ms, key, value, headers)
        if builder.size_bytes > topic.max_bytes:
            limit = "buffer_memory" if topic.max_bytes == self.buffer_memory else "max.message.bytes"
            raise RecordTooLargeError(
                f"A record for {topic.name} takes {builder.size_bytes} bytes, "
                f"over the {limit} of {topic.max_bytes}"
            )
        return self._enqueue(queue, builder)

    def _enqueue(self, queue: PartitionQueue, builder: BatchBuilder) -> cython.int:
        if self.is_closed:
            raise InvalidRequestError("This producer is closed")
        if self.refusal is not None:
            raise self.refusal()
        batch = Batch.opened(queue.partition, builder)
        queue.seal()
        queue.builder, queue.receipt = builder, batch.receipt
        self.used_bytes += builder.size_bytes + _BATCH_OVERHEAD_BYTES
        queue.batches.append(batch)
        self.unsettled.add(batch.receipt)
        self.stirred.append(queue)
        if len(self.stirred) == 1:
            self.wake()
        return 0


class BlockingSend:
    """The blocking producer's `send`, here so that it is compiled."""

    _accumulator: Accumulator

    def _send_blocking(self, *record: Any) -> Delivery:
        raise NotImplementedError

    def send(
        self,
        topic: Any,
        value: Any = None,
        *,
        key: Any = None,
        partition: Any = None,
        headers: Headers | Mapping[str, bytes | None] | None = None,
        timestamp: Any = None,
        on_delivery: OnDelivery | None = None,
    ) -> Delivery:
        """Queues a record. Waits only for room in the buffer, or for a new topic's metadata."""
        accumulator: Accumulator = self._accumulator
        key, value = accumulator.serialize_key(key), accumulator.serialize_value(value)
        sent = accumulator.offer(topic, value, key, partition, headers, timestamp, on_delivery)
        if sent is None:
            return self._send_blocking(topic, value, key, partition, headers, timestamp, on_delivery)
        return sent


@cython.cfunc
@cython.inline
def _serialized(field: Any, serializer: Any, name: str) -> Any:
    if serializer is not None and field is not None:
        field = serializer(field)
    if field is None or type(field) is bytes:
        return field
    if isinstance(field, (bytes, bytearray, memoryview)):
        return bytes(field)
    advice = f"encode it, or give the producer a {name}_serializer"
    raise InvalidRecordError(
        f"A record's {name} must be bytes or None, not {type(field).__name__}: "
        + (advice if serializer is None else f"that is what {name}_serializer returned")
    )


@cython.cfunc
def _existing(topic: TopicQueues, partition: Any) -> cython.Py_ssize_t:
    try:
        index = operator.index(partition) if type(partition) is not int else partition
    except TypeError:
        raise InvalidRequestError(f"A partition must be a whole number, not {partition!r:.100}") from None
    if not 0 <= index < topic.partition_count:
        raise UnknownTopicError(
            f"Topic {topic.name} has no partition {index}: it has 0 to {topic.partition_count - 1}"
        )
    return index


@cython.cfunc
def _as_ms(timestamp: Any) -> Any:
    if not hasattr(timestamp, "__index__") or not 0 <= timestamp < 2**63:
        raise InvalidRecordError(f"A timestamp must be whole milliseconds since 1970, not {timestamp!r:.100}")
    return operator.index(timestamp)


@cython.cfunc
def _as_pairs(headers: Any) -> Any:
    """An iterator will not do: a record that does not fit one batch is written again into the next."""
    if isinstance(headers, (list, tuple)):
        return headers
    if isinstance(headers, Mapping):
        return list(headers.items())
    raise InvalidRecordError(f"headers must be a list of pairs or a dict, not {type(headers).__name__}")
