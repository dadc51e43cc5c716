"""The proportional set size of every process of a cluster, idle and after 1 GB in and out."""

import time
from collections.abc import Iterator
from functools import partial

import psutil

from benchmarks import transfer, workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import Setup

SETTLE_SECONDS = 1


def measure(turn: Turn, variant: str = "") -> Iterator[Figure]:
    def footprint(case: str) -> Figure:
        time.sleep(SETTLE_SECONDS)
        pss_bytes = sum(psutil.Process(pid).memory_full_info().pss for pid in turn.cluster.pids())
        return Figure(case, pss_bytes / 1e6, "MB", target=4, variant=variant)

    yield footprint("idle")
    table = workloads.synthetic(turn.scaled(1_000_000), 1000)
    with turn.cluster.topic() as topic:
        transfer.write(turn.cluster, topic, table)
        transfer.read(turn.cluster, topic, table)
        yield footprint("after 1 GB")


PARTS = [
    Part(measure),
    Part(partial(measure, variant="Kafka's smallest heap"), ours=None, peer=Setup.SMALL_HEAP),
]
