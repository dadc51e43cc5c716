"""From send to receipt, with one record in flight."""

from collections.abc import Iterator
from statistics import quantiles
from time import perf_counter

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import Deployment, Tuning


def delays_ms(cluster: Deployment, count: int) -> list[float]:
    """The delays of `count` records, after as many again that are not counted."""
    delays = []
    with cluster.topic() as topic, cluster.writer(Tuning.LATENCY) as writer, cluster.reader() as reader:
        workloads.prime(writer, topic)
        reader.assign(topic, workloads.FIRST_OFFSET)
        for pair in workloads.to_pairs(workloads.synthetic(2 * count, 100)):
            began = perf_counter()
            writer.send_pairs(topic, [pair])
            received = workloads.read_pairs(reader, 1)
            delays.append((perf_counter() - began) * 1000)
            writer.flush()
            workloads.check(received == [pair], "The record received is not the one sent")
    return delays[count:]


def measure(turn: Turn) -> Iterator[Figure]:
    turn.cluster.warm_up(turn.warm_up_seconds)
    percentiles = quantiles(delays_ms(turn.cluster, turn.scaled(1000) + 1), n=100, method="inclusive")
    yield Figure("p50", percentiles[49], "ms", target=None)
    yield Figure("p99", percentiles[98], "ms", target=2)


PARTS = [Part(measure)]
