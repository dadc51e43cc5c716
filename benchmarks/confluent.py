"""confluent-kafka, tuned: the peer's client, and the stock client for both sides."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import islice
from typing import Any

import pyarrow as pa
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from benchmarks.sides import HEADERS, PARTITIONS, WAIT_SECONDS, Pair, Tuning

HEARTBEAT_MS = 20
CONSUME_RECORDS = 10_000
COMMON: dict[str, Any] = {
    "log_level": 0,
    "socket.nagle.disable": True,
    "retry.backoff.ms": 10,
    "retry.backoff.max.ms": 50,
    "reconnect.backoff.ms": 10,
    "reconnect.backoff.max.ms": 100,
    "topic.metadata.refresh.fast.interval.ms": 10,
}
PRODUCER: dict[str, Any] = {
    "acks": "all",
    "message.max.bytes": 1_048_576,
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    "delivery.report.only.error": True,
    "queue.buffering.max.messages": 10_000_000,
    "queue.buffering.max.kbytes": 2_000_000,
}
TUNINGS: dict[Tuning, dict[str, Any]] = {
    Tuning.THROUGHPUT: {"linger.ms": 50, "batch.size": 1_000_000, "batch.num.messages": 100_000},
    Tuning.LATENCY: {"linger.ms": 0},
    Tuning.FAILOVER: {"linger.ms": 0, "topic.metadata.refresh.interval.ms": 50},
}
CONSUMER: dict[str, Any] = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "earliest",
    "fetch.queue.backoff.ms": 1,
    "fetch.wait.max.ms": 100,
    "fetch.error.backoff.ms": 10,
    "max.partition.fetch.bytes": 8 << 20,
    "queued.min.messages": 500_000,
    "queued.max.messages.kbytes": 256 << 10,
}
MEMBER: dict[str, Any] = {"heartbeat.interval.ms": HEARTBEAT_MS}
# On the consumer protocol the brokers set the pace, and both sides' are given the classic member's.
CONSUMER_PROTOCOL_BROKER = {
    "group.consumer.heartbeat.interval.ms": str(HEARTBEAT_MS),
    "group.consumer.min.heartbeat.interval.ms": str(HEARTBEAT_MS),
    "group.consumer.assignment.interval.ms": "0",
}
SETTINGS = {
    "common": COMMON,
    "producer": PRODUCER,
    "tunings": TUNINGS,
    "consumer": CONSUMER,
    "member": MEMBER,
}


class ConfluentWriter:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        failures: list[KafkaError] = []
        self._failures = failures
        own = {"on_delivery": lambda error, _: failures.append(error)}
        self._producer = Producer({**COMMON, **PRODUCER, **settings, **own})

    def send(self, topic: str, value: bytes, partition: int) -> None:
        self._producer.produce(topic, value, partition=partition)

    def send_pairs(self, topic: str, pairs: Sequence[Pair]) -> None:
        produce = self._producer.produce
        for key, value in pairs:
            produce(topic, value, key)

    def send_table(self, topic: str, table: pa.Table) -> None:
        produce = self._producer.produce
        # In slices, so that the client's threads send while the next slice is converted.
        for batch in table.to_batches(max_chunksize=10_000):
            keys, values = (batch[name].to_numpy(zero_copy_only=False) for name in ("key", "value"))
            if "headers" in batch.schema.names:
                for key, value, headers in zip(keys, values, _header_lists(batch["headers"]), strict=True):
                    produce(topic, value, key, headers=headers)
            else:
                for key, value in zip(keys, values, strict=True):
                    produce(topic, value, key)
            self._producer.poll(0)

    def flush(self) -> None:
        unsent = self._producer.flush(WAIT_SECONDS)
        if unsent or self._failures:
            raise RuntimeError(
                f"{unsent} records unsent and {len(self._failures)} failed: {self._failures[:1]}"
            )

    def close(self) -> None:
        self._producer.purge()
        del self._producer


def _header_lists(column: pa.ListArray) -> Iterator[list[tuple[str, bytes]]]:
    pairs = zip(*(field.to_numpy(zero_copy_only=False) for field in column.flatten().flatten()), strict=True)
    return (list(islice(pairs, count)) for count in column.value_lengths().to_pylist())


class ConfluentReader:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._consumer = Consumer({**COMMON, **CONSUMER, **settings, "group.id": "unused"})
        self._topic: str | None = None

    def assign(self, topic: str, offset: int, partitions: int = PARTITIONS) -> None:
        # Without the topic's metadata at hand, the client can sit out a one-second timer before it fetches.
        if topic != self._topic:
            self._consumer.list_topics(topic, timeout=WAIT_SECONDS)
        self._topic = topic
        self._consumer.assign([TopicPartition(topic, index, offset) for index in range(partitions)])

    def poll_pairs(self, wanted: int) -> list[Pair]:
        return [(message.key(), message.value()) for message in self._consume(wanted)]

    def poll_table(self, wanted: int) -> pa.Table:
        messages = self._consume(wanted)
        table = pa.table(
            {
                "partition": pa.array(map(Message.partition, messages), pa.int32()),
                "offset": pa.array(map(Message.offset, messages), pa.int64()),
                "timestamp": pa.array([message.timestamp()[1] for message in messages], pa.int64()),
                "key": pa.array(map(Message.key, messages), pa.binary()),
                "value": pa.array(map(Message.value, messages), pa.binary()),
            }
        )
        if messages and messages[0].headers():
            return table.append_column("headers", pa.array(map(Message.headers, messages), HEADERS))
        return table

    def _consume(self, wanted: int) -> list[Message]:
        # An error would come as a message, and fail the check of content that follows every read.
        return self._consumer.consume(min(wanted, CONSUME_RECORDS), 1.0)

    def close(self) -> None:
        self._consumer.close()


class Clients:
    def __init__(self, settings: Mapping[str, str]) -> None:
        self._settings = settings

    def writer(self, tuning: Tuning, compression: str = "none") -> AbstractContextManager[ConfluentWriter]:
        return closing(
            ConfluentWriter({**self._settings, **TUNINGS[tuning], "compression.type": compression})
        )

    def reader(self) -> AbstractContextManager[ConfluentReader]:
        return closing(ConfluentReader(self._settings))


class ConfluentMember:
    def __init__(self, consumer: Consumer, topic: str) -> None:
        self._consumer = consumer
        self._topic = topic

    def poll(self, timeout: float) -> bool:
        message = self._consumer.poll(timeout)
        if message is not None and message.error():
            raise KafkaException(message.error())
        return message is not None

    def owned(self) -> list[int]:
        return [each.partition for each in self._consumer.assignment()]

    def commit(self, offset: int) -> None:
        self._consumer.commit(offsets=[TopicPartition(self._topic, 0, offset)], asynchronous=False)

    def committed(self) -> int | None:
        return self._consumer.committed([TopicPartition(self._topic, 0)], WAIT_SECONDS)[0].offset


@contextmanager
def member(servers: str, group: str, topic: str, protocol: str = "classic") -> Iterator[ConfluentMember]:
    own = MEMBER if protocol == "classic" else {"group.protocol": protocol}
    settings = {**COMMON, **CONSUMER, **own, "bootstrap.servers": servers, "group.id": group}
    with closing(Consumer(settings)) as consumer:
        consumer.subscribe([topic])
        yield ConfluentMember(consumer, topic)
