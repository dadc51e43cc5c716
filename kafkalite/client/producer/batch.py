"""A batch on its way to a partition, and the receipt that outlives it."""

import bisect
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

from kafkalite.api.data import Appended, ProducerId
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.ids import TopicPartition
from kafkalite.records.builder import BatchBuilder, stamp_producer
from kafkalite.records.compression import Compression
from kafkalite.records.reader import read_records

T = TypeVar("T")


class RecordMetadata(NamedTuple):
    """Where a record was stored."""

    topic: str
    partition: int
    offset: int | None  # None with acks=0
    timestamp: int  # in milliseconds


OnDelivery = Callable[[KafkaliteError | None, RecordMetadata | None], object]


def promise() -> Future[T]:
    """A future that many may wait on, because a waiter who gives up cannot cancel it."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    return future


class Receipt:
    """What became of a batch's records. Their handles share it, and it holds none of their bytes."""

    __slots__ = ("_ends", "_outcomes", "callbacks", "count", "partition", "settled", "size_bytes")

    def __init__(self, partition: TopicPartition) -> None:
        self.partition = partition
        self.settled: Future[None] = promise()
        self.callbacks: list[tuple[OnDelivery, int, int]] = []  # with the record's index and timestamp
        self.count = self.size_bytes = 0  # known once the batch takes no more records
        self._ends = [0]  # a batch that was split has an outcome for each part
        self._outcomes: list[Appended] = []

    def add(self, count: int, outcome: Appended) -> bool:
        """The outcome of the next `count` records. True when they were the last."""
        self._outcomes.append(outcome)
        self._ends.append(self._ends[-1] + count)
        return self._ends[-1] == self.count

    def outcome(self, index: int, timestamp_ms: int) -> tuple[KafkaliteError | None, RecordMetadata | None]:
        part = bisect.bisect(self._ends, index) - 1
        outcome = self._outcomes[part]
        if error := outcome.error:
            return type(error)(str(error), error.code), None  # a copy, since raising it adds a traceback
        offset = None if outcome.offset is None else outcome.offset + index - self._ends[part]
        return None, RecordMetadata(*self.partition, offset, outcome.log_append_time_ms or timestamp_ms)


@dataclass(slots=True, eq=False)
class Batch:
    receipt: Receipt
    builder: BatchBuilder
    opened_at: float
    data: bytearray | None = None  # once it has been encoded
    is_numbered: bool = False  # `data` carries the partition's present producer epoch
    attempt: object | None = None  # the request that carries it now
    sent_first: bool = False  # every earlier batch had been settled when that request left
    is_uncertain: bool = False  # some earlier attempt may have stored it
    outcome: Appended | None = None

    @classmethod
    def opened(cls, partition: TopicPartition, builder: BatchBuilder) -> Self:
        return cls(Receipt(partition), builder, time.monotonic())

    def encode(self, compression: Compression) -> bytearray:
        if self.data is None:
            self.data = self.builder.finish(compression)
        return self.data

    def number(
        self, compression: Compression, producer: ProducerId, sequence: int, transactional: bool
    ) -> None:
        # An abandoned request may still be waiting to write the old bytes.
        self.data = self.builder.finish(compression, crc=False) if self.data is None else self.data.copy()
        stamp_producer(self.data, producer.id, producer.epoch, sequence, transactional)
        self.is_numbered = True

    def split(self, max_bytes: int) -> list["Batch"]:
        """At least two batches that hold the same records."""
        assert self.data
        max_bytes = min(max_bytes, self.builder.size_bytes * 2 // 3)
        builders = [BatchBuilder(max_bytes)]
        for record in read_records(self.data, *self.receipt.partition, 0):
            fields: tuple[Any, ...] = (record.timestamp, record.key, record.value, record.headers)
            while not builders[-1].append(*fields):
                builders.append(BatchBuilder(max_bytes))
        return [Batch(self.receipt, builder, self.opened_at) for builder in builders]
