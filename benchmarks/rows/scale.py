"""What grows with the number of partitions, and with the size of the log."""

import random
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from statistics import median
from time import perf_counter

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import BROKERS, PARTITIONS, Deployment, Setup, Tuning

PARTITION_COUNTS = (300, 3000)
GIGABYTES = (1, 10)
SETTLE_SECONDS = 3
IDLE_SECONDS = 5
SEEKS = 21

figure = partial(Figure, target=2)


def restart_seconds(cluster: Deployment, topic: str, victim: int) -> float:
    """From the start of a killed broker until it is in every ISR again."""
    cluster.await_isr(topic, BROKERS - 1)
    began = perf_counter()
    cluster.start(victim)
    cluster.await_isr(topic, BROKERS)
    return perf_counter() - began


def idle_percent(cluster: Deployment, seconds: float) -> float:
    before = cluster.cpu_seconds()
    time.sleep(seconds)
    return 100 * max(cluster.cpu_seconds() - before, 0.01) / seconds  # the kernel counts in 10 ms ticks


def by_partitions(turn: Turn, full_count: int) -> Iterator[Figure]:
    cluster, count, case = turn.cluster, max(BROKERS, turn.scaled(full_count)), f"{full_count:,} partitions"
    with cluster.writer(Tuning.FAILOVER) as writer:
        began = perf_counter()
        topic = cluster.new_topic(count)
        workloads.prime(writer, topic, count)
        yield figure(f"{case}: creation, to a write on each", perf_counter() - began, "s")
    time.sleep(SETTLE_SECONDS * turn.scale)
    yield figure(f"{case}: idle CPU", idle_percent(cluster, IDLE_SECONDS * turn.scale), "% of a core")

    victim = cluster.bystander()
    with cluster.writer(Tuning.FAILOVER) as writer:
        workloads.prime(writer, topic, count)
        began = perf_counter()
        cluster.kill(victim)
        workloads.prime(writer, topic, count)
        yield figure(f"{case}: failover, to a write on each", perf_counter() - began, "s")
    yield figure(f"{case}: restart", restart_seconds(cluster, topic, victim), "s")
    with cluster.reader() as reader:
        reader.assign(topic, 0, count)
        received = workloads.read_table(reader, 3 * count)
    workloads.check(received["value"].to_pylist() == [b"primer"] * 3 * count, "Not three writes on each")
    cluster.delete_topic(topic)


def seek_ms(cluster: Deployment, topic: str, offsets: list[int]) -> float:
    """From naming an offset of one partition to holding its record."""
    delays = []
    with cluster.reader() as reader:
        for offset in offsets:
            began = perf_counter()
            reader.assign(topic, offset, 1)
            first = next(workloads.polls(reader.poll_table, 1))
            delays.append((perf_counter() - began) * 1000)
            workloads.check(first["offset"][0].as_py() == offset, f"The seek to {offset} ended elsewhere")
    return median(delays)


def by_size(turn: Turn) -> Iterator[Figure]:
    cluster, count = turn.cluster, 0
    with cluster.topic() as topic:
        for held, gigabytes in pairwise((0, *GIGABYTES)):
            count += workloads.fill(cluster, topic, (gigabytes - held) * turn.scale)
            case, victim = f"{gigabytes} GB of log", cluster.bystander()
            yield figure(f"{case}: memory", cluster.memory_megabytes(), "MB")
            offsets = random.Random(gigabytes).choices(range(count // PARTITIONS // 2), k=SEEKS)
            yield figure(f"{case}: seek", seek_ms(cluster, topic, offsets), "ms")
            cluster.kill(victim)
            yield figure(f"{case}: restart after a kill", restart_seconds(cluster, topic, victim), "s")


def measure(turn: Turn) -> Iterator[Figure]:
    turn.cluster.warm_up(turn.warm_up_seconds)
    for count in PARTITION_COUNTS:
        yield from by_partitions(turn, count)


PARTS = [
    Part(measure, Setup.FOR_PARTITIONS, Setup.FOR_PARTITIONS),
    Part(by_size, Setup.FOR_SIZE, Setup.FOR_SIZE),
]
