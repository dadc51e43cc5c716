"""Reading old segments that have left the page cache, and a follower that copies 5 GB."""

import os
from collections.abc import Iterator
from time import perf_counter

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import BROKERS, Deployment, Setup


def evict(cluster: Deployment, topic: str) -> None:
    for broker in range(BROKERS):
        for path in cluster.log_dir(broker).glob(f"{topic}-*/*.log"):
            with path.open("rb") as file:
                os.fdatasync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold_read_rate(turn: Turn) -> float:
    cluster = turn.cluster
    with cluster.topic(config={"segment.bytes": str(32 << 20)}) as topic:
        count = workloads.fill(cluster, topic, turn.scale)
        evict(cluster, topic)
        with cluster.reader() as reader:
            began = perf_counter()
            reader.assign(topic, 0)
            received = sum(map(len, workloads.polls(reader.poll_table, count)))
            seconds = perf_counter() - began
    workloads.check(received == count, f"Sent {count} records and received {received}")
    return count / 1000 / seconds


def catch_up_rate(turn: Turn) -> float:
    """From when the broker serves until it is in every ISR."""
    cluster = turn.cluster
    with cluster.topic() as topic:
        victim = cluster.bystander()
        cluster.kill(victim)
        cluster.await_isr(topic, BROKERS - 1)
        count = workloads.fill(cluster, topic, 5 * turn.scale)
        workloads.warm_page_cache(count * 1000 // BROKERS)
        cluster.start(victim)
        began = perf_counter()
        cluster.await_isr(topic, BROKERS)
        return count / 1000 / (perf_counter() - began)


def measure(turn: Turn) -> Iterator[Figure]:
    yield Figure("cold read of 1 GB", cold_read_rate(turn), "MB/s", target=1)
    yield Figure("a follower catches up on 5 GB", catch_up_rate(turn), "MB/s", target=1)


PARTS = [Part(measure, Setup.FOR_SIZE, Setup.FOR_SIZE)]
