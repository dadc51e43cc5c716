"""The proportional set size of every process of a cluster, idle and after 1 GB in and out."""

from collections.abc import Iterator
from functools import partial

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import Setup


def measure(turn: Turn, variant: str = "", target: float = 8) -> Iterator[Figure]:
    def footprint(case: str) -> Figure:
        return Figure(case, turn.cluster.memory_megabytes(), "MB", target, variant)

    yield footprint("idle")
    with turn.cluster.topic() as topic:
        count = workloads.fill(turn.cluster, topic, turn.scale)
        with turn.cluster.reader() as reader:
            reader.assign(topic, 0)
            received = sum(map(len, workloads.polls(reader.poll_table, count)))
        workloads.check(received == count, f"Sent {count} records and received {received}")
        yield footprint("after 1 GB")


PARTS = [
    Part(measure),
    Part(partial(measure, variant="Kafka's smallest heap", target=4), ours=None, peer=Setup.SMALL_HEAP),
]
