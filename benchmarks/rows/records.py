"""One Python record at a time, in and out."""

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import Deployment, Pair, Tuning


class Transfer(NamedTuple):
    send_seconds: float
    poll_seconds: float
    received: list[Pair]


def blocking(cluster: Deployment, topic: str, pairs: list[Pair]) -> Transfer:
    with cluster.writer(Tuning.THROUGHPUT) as writer, cluster.reader() as reader:
        workloads.prime(writer, topic)
        began = perf_counter()
        writer.send_pairs(topic, pairs)
        writer.flush()
        written = perf_counter()
        reader.assign(topic, workloads.FIRST_OFFSET)
        received = workloads.read_pairs(reader, len(pairs))
        return Transfer(written - began, perf_counter() - written, received)


def measure(
    turn: Turn, transfer: Callable[[Deployment, str, list[Pair]], Transfer] = blocking
) -> Iterator[Figure]:
    cluster = turn.cluster
    cluster.warm_up(turn.warm_up_seconds)
    for case, table in workloads.bulk_cases(turn.scale / 2):
        pairs = workloads.to_pairs(table)
        with cluster.topic() as topic:
            workloads.warm_page_cache(table.nbytes)
            done = transfer(cluster, topic, pairs)
        workloads.check_same(table, workloads.to_table(done.received))
        yield Figure(f"send, {case}", len(pairs) / done.send_seconds, "records/s", target=2)
        yield Figure(f"poll, {case}", len(pairs) / done.poll_seconds, "records/s", target=2)


PARTS = [Part(measure)]
