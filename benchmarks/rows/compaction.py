"""What cleaning a compacted topic does to the p99 of acknowledgements on another. It has no peer."""

from collections.abc import Iterator
from statistics import quantiles
from time import perf_counter

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import PARTITIONS, Setup, Tuning

CHURN = {"segment.bytes": str(1 << 20), "min.cleanable.dirty.ratio": "0.01"}
BURSTS = 10


def p99_ms(turn: Turn, policy: str) -> float:
    """Each burst rolls the other topic's segments, so the cleaner works while the next records are timed."""
    cluster = turn.cluster
    burst = workloads.synthetic(turn.scaled(50_000), 100)
    values = workloads.synthetic(turn.scaled(150), 100)["value"].to_pylist()
    delays = []
    with (
        cluster.topic(config={**CHURN, "cleanup.policy": policy}) as churned,
        cluster.topic() as topic,
        cluster.writer(Tuning.LATENCY) as writer,
    ):
        workloads.prime(writer, topic)
        for _ in range(BURSTS):
            writer.send_table(churned, burst)
            writer.flush()
            for index, value in enumerate(values):
                began = perf_counter()
                writer.send(topic, value, index % PARTITIONS)
                writer.flush()
                delays.append((perf_counter() - began) * 1000)
        with cluster.reader() as reader:
            reader.assign(topic, workloads.FIRST_OFFSET)
            received = workloads.read_table(reader, len(delays))["value"].to_pylist()
        workloads.check(
            sorted(received) == sorted(values * BURSTS), "The records received are not those sent"
        )
    return quantiles(delays, n=100, method="inclusive")[98]


def measure(turn: Turn) -> Iterator[Figure]:
    yield Figure("produce p99, no cleaning", p99_ms(turn, "delete"), "ms", target=None)
    yield Figure("produce p99, while cleaning", p99_ms(turn, "compact"), "ms", target=None)


PARTS = [Part(measure, ours=Setup.EAGER_CLEANER, peer=None)]
