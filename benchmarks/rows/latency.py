"""From send to receipt, with one record in flight."""

from collections.abc import Callable, Iterator
from statistics import quantiles
from time import perf_counter

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import Deployment, Pair, Tuning


def blocking(cluster: Deployment, topic: str, pairs: list[Pair]) -> list[float]:
    delays = []
    with cluster.writer(Tuning.LATENCY) as writer, cluster.reader() as reader:
        workloads.prime(writer, topic)
        reader.assign(topic, workloads.FIRST_OFFSET)
        for pair in pairs:
            began = perf_counter()
            writer.send_pairs(topic, [pair])
            received = workloads.read_pairs(reader, 1)
            delays.append((perf_counter() - began) * 1000)
            writer.flush()
            workloads.check(received == [pair], "The record received is not the one sent")
    return delays


def measure(
    turn: Turn, delays_ms: Callable[[Deployment, str, list[Pair]], list[float]] = blocking
) -> Iterator[Figure]:
    """The first half of the records is not counted."""
    cluster, count = turn.cluster, turn.scaled(1000) + 1
    cluster.warm_up(turn.warm_up_seconds)
    with cluster.topic() as topic:
        delays = delays_ms(cluster, topic, workloads.to_pairs(workloads.synthetic(2 * count, 100)))
    percentiles = quantiles(delays[count:], n=100, method="inclusive")
    yield Figure("p50", percentiles[49], "ms", target=1)
    yield Figure("p99", percentiles[98], "ms", target=3)


PARTS = [Part(measure)]
