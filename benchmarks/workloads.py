"""The records that rows send, and the check that the same ones came back."""

import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TypeVar

import pyarrow as pa

from benchmarks.sides import BROKERS, PARTITIONS, WAIT_SECONDS, Clients, Pair, Reader, Tuning, Writer
from tests.support.flights import flight_records

Polled = TypeVar("Polled", list[Pair], pa.Table)

SCHEMA = pa.schema({"key": pa.binary(), "value": pa.binary()})
KEY_COUNT = 50_000
CHUNK_BYTES = 128 << 20
FIRST_OFFSET = 1  # of a primed topic


@cache
def synthetic(count: int, value_bytes: int) -> pa.Table:
    """Random values, no two alike, under keys that repeat."""
    seeded = random.Random(value_bytes)
    chunks = []
    per_chunk = CHUNK_BYTES // value_bytes
    for first in range(0, count, per_chunk):
        length = min(per_chunk, count - first)
        data = pa.py_buffer(seeded.randbytes(length * value_bytes))
        chunks.append(pa.Array.from_buffers(pa.binary(value_bytes), length, [None, data]).cast(pa.binary()))
    keys = [b"key-%d" % number for number in seeded.choices(range(KEY_COUNT), k=count)]
    return pa.table({"key": keys, "value": pa.chunked_array(chunks)}, SCHEMA)


def bulk_cases(scale: float) -> Iterator[tuple[str, pa.Table]]:
    yield "100 B", synthetic(max(1, int(1_000_000 * scale)), 100)
    yield "1 KB", synthetic(max(1, int(250_000 * scale)), 1000)
    flights = flight_records()
    yield "flights", flights.slice(0, max(1, int(len(flights) * scale)))


def to_pairs(table: pa.Table) -> list[Pair]:
    return list(zip(table["key"].to_pylist(), table["value"].to_pylist(), strict=True))


def to_table(pairs: Sequence[Pair]) -> pa.Table:
    return pa.table({"key": [key for key, _ in pairs], "value": [value for _, value in pairs]}, SCHEMA)


def prime(writer: Writer, topic: str, partitions: int = PARTITIONS) -> None:
    """Write one record to each partition, so that timing starts with leaders ready and connections open."""
    for partition in range(partitions):
        writer.send(topic, b"primer", partition)
    writer.flush()


def fill(clients: Clients, topic: str, gigabytes: float) -> int:
    """Writes so much in 1 KB values, and returns how many they were."""
    table = synthetic(min(50_000, max(PARTITIONS, int(gigabytes * 1e6))), 1000)
    repeats = max(1, int(gigabytes * 1e6 / len(table)))
    with clients.writer(Tuning.THROUGHPUT) as writer:
        for _ in range(repeats):
            writer.send_table(topic, table)
            writer.flush()
    return repeats * len(table)


def warm_page_cache(topic_bytes: int) -> None:
    """Touch as many pages as the replicas will: a virtual machine's first write to a page is far slower."""
    block = bytes(8 << 20)
    with tempfile.TemporaryFile() as file:
        for _ in range(0, int(topic_bytes * BROKERS * 1.2), len(block)):
            file.write(block)


def read_table(reader: Reader, count: int) -> pa.Table:
    return pa.concat_tables(polls(reader.poll_table, count))


def read_pairs(reader: Reader, count: int) -> list[Pair]:
    pairs: list[Pair] = []
    for polled in polls(reader.poll_pairs, count):
        pairs += polled
    return pairs


def polls(poll: Callable[[int], Polled], count: int) -> Iterator[Polled]:
    deadline = time.monotonic() + WAIT_SECONDS
    while count > 0:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{count} records had not come after {WAIT_SECONDS} s")
        if len(polled := poll(count)):
            count -= len(polled)
            yield polled


def check(holds: bool, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


def check_same(sent: pa.Table, received: pa.Table) -> None:
    """Every record came once, and in order for its key: the sort is stable."""
    check(len(sent) == len(received), f"Sent {len(sent)} records and received {len(received)}")
    received = received.select(sent.schema.names).cast(sent.schema)
    check(sent.sort_by("key").equals(received.sort_by("key")), "The records received are not those sent")
