"""`records` and `latency` through the asyncio clients.

Kafka's side is those rows' own, with confluent-kafka's blocking client.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import replace
from time import perf_counter

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.ours import Ours
from benchmarks.report import Figure
from benchmarks.rows import latency, records
from benchmarks.sides import PARTITIONS, WAIT_SECONDS, Deployment, Pair
from kafkalite.aio import Consumer, Producer


@asynccontextmanager
async def connected(cluster: Deployment, topic: str) -> AsyncIterator[tuple[Producer, Consumer]]:
    assert isinstance(cluster, Ours)
    async with (
        asyncio.timeout(WAIT_SECONDS),
        Producer(cluster.grpc_servers) as producer,
        Consumer(cluster.grpc_servers, enable_auto_commit=False) as consumer,
    ):
        for partition in range(PARTITIONS):
            await producer.send(topic, b"primer", partition=partition)
        await producer.flush()
        yield producer, consumer


async def assign(consumer: Consumer, topic: str) -> None:
    partitions = [(topic, index) for index in range(PARTITIONS)]
    await consumer.assign(partitions)
    for partition in partitions:
        await consumer.seek(partition, workloads.FIRST_OFFSET)


async def read_pairs(consumer: Consumer, count: int) -> list[Pair]:
    pairs: list[Pair] = []
    while len(pairs) < count:
        pairs += [(record.key, record.value) for record in await consumer.poll()]
    return pairs


async def transfer(cluster: Deployment, topic: str, pairs: list[Pair]) -> records.Transfer:
    async with connected(cluster, topic) as (producer, consumer):
        began = perf_counter()
        for key, value in pairs:
            await producer.send(topic, value, key=key)
        await producer.flush()
        written = perf_counter()
        await assign(consumer, topic)
        received = await read_pairs(consumer, len(pairs))
        return records.Transfer(written - began, perf_counter() - written, received)


async def delays_ms(cluster: Deployment, topic: str, pairs: list[Pair]) -> list[float]:
    delays = []
    async with connected(cluster, topic) as (producer, consumer):
        await assign(consumer, topic)
        for key, value in pairs:
            began = perf_counter()
            sent = await producer.send(topic, value, key=key)
            received = await read_pairs(consumer, 1)
            delays.append((perf_counter() - began) * 1000)
            await sent
            workloads.check(received == [(key, value)], "The record received is not the one sent")
    return delays


def as_variant(figures: Iterator[Figure]) -> Iterator[Figure]:
    return (replace(figure, variant="asyncio", target=1) for figure in figures)


def measure_records(turn: Turn) -> Iterator[Figure]:
    return as_variant(records.measure(turn, lambda *arguments: asyncio.run(transfer(*arguments))))


def measure_latency(turn: Turn) -> Iterator[Figure]:
    return as_variant(latency.measure(turn, lambda *arguments: asyncio.run(delays_ms(*arguments))))


RECORDS = Part(measure_records, peer=None)
LATENCY = Part(measure_latency, peer=None)
