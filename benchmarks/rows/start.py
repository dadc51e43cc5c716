"""From nothing to the first acknowledged write."""

from collections.abc import Iterator
from time import perf_counter

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import Tuning


def measure(turn: Turn) -> Iterator[Figure]:
    with turn.cluster.topic() as topic:
        with turn.cluster.writer(Tuning.LATENCY) as writer:
            writer.send(topic, b"first", 0)
            writer.flush()
            seconds = perf_counter() - turn.launched_at
        with turn.cluster.reader() as reader:
            reader.assign(topic, 0)
            workloads.check(workloads.read_pairs(reader, 1) == [(None, b"first")], "The write is not there")
    yield Figure("first acknowledged write", seconds, "s", target=25)


PARTS = [Part(measure)]
