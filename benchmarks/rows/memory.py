"""The proportional set size of every process of a cluster, idle and after 1 GB in and out."""

import time
from collections.abc import Iterator
from functools import partial

import psutil

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import Setup, Tuning

SETTLE_SECONDS = 1
REPEATS = 20  # of 50 MB


def measure(turn: Turn, variant: str = "") -> Iterator[Figure]:
    def footprint(case: str) -> Figure:
        time.sleep(SETTLE_SECONDS)
        pss_bytes = sum(psutil.Process(pid).memory_full_info().pss for pid in turn.cluster.pids())
        return Figure(case, pss_bytes / 1e6, "MB", target=4, variant=variant)

    yield footprint("idle")
    table = workloads.synthetic(turn.scaled(50_000), 1000)
    count = REPEATS * len(table)
    with turn.cluster.topic() as topic:
        with turn.cluster.writer(Tuning.THROUGHPUT) as writer:
            workloads.prime(writer, topic)
            for _ in range(REPEATS):
                writer.send_table(topic, table)
                writer.flush()
        with turn.cluster.reader() as reader:
            reader.assign(topic, workloads.FIRST_OFFSET)
            received = sum(map(len, workloads.polls(reader.poll_table, count)))
        workloads.check(received == count, f"Sent {count} records and received {received}")
        yield footprint("after 1 GB")


PARTS = [
    Part(measure),
    Part(partial(measure, variant="Kafka's smallest heap"), ours=None, peer=Setup.SMALL_HEAP),
]
