"""Brokers against brokers: the same Java client, at its defaults, on each side.

`guarded` is the same work on kafkalite with 10,000 ACLs and quotas in force, against kafkalite with none.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import Deployment, Setup
from tests.apache.jars import KAFKA, QUIET, classpath
from tests.system.interop.clients import GSON
from tests.system.interop.drivers.process import DriverProcess

# On two cores, Kafka's three JVMs are still getting faster after 30 s. `guarded` has only the client's.
WARM_UP_SECONDS, CLIENT_WARM_UP_SECONDS = 120, 30
WARM_UP_SHARE = 0.1  # of the work, in each round of the warm-up
STREAMS = (("100 B", 100, 2_000_000), ("1 KB", 1000, 300_000))
SINGLE_WRITES = 10_000
RATE, TIMED_RECORDS = 5000, 50_000
MEMBERS = 4
GROUPS = 5  # in turn. Each reads for under a second, which one pause of the client's JVM can double
SETTINGS = {"client": "Java, at its defaults; linger.ms=0 for single writes and for send to receipt"}


def work(cluster: Deployment, java: Any, scaled: Callable[[int], int]) -> Iterator[Figure]:
    figure, servers = partial(Figure, settings=SETTINGS), cluster.bootstrap_servers

    def read_back(topic: str, count: int, written: dict[str, float], protocol: str, members: int) -> Any:
        read = java.catch_up(servers=servers, topic=topic, count=count, protocol=protocol, members=members)
        workloads.check(read["checksum"] == written["checksum"], "Other records came than were sent")
        return read

    for name, size, full_count in STREAMS:
        count = scaled(full_count)
        with cluster.topic() as topic:
            workloads.warm_page_cache(count * size)
            written = java.stream(servers=servers, topic=topic, count=count, size=size)
            yield figure(f"stream, {name}", count / written["seconds"], "records/s", 2)
            if size == 100:
                for protocol in ("classic", "consumer"):
                    reads = [
                        read_back(topic, count, written, protocol, MEMBERS) for _ in range(scaled(GROUPS))
                    ]
                    rate = count / median(read["seconds"] for read in reads)
                    yield figure(f"group of four catching up, {protocol}", rate, "records/s", 2)
                    closing_ms = median(read["closing_ms"] for read in reads)
                    yield figure(f"that group closing, {protocol}", closing_ms, "ms", 2)
            else:
                read_back(topic, count, written, "classic", 1)
    with cluster.topic() as topic:
        count = scaled(SINGLE_WRITES)
        written = java.one_at_a_time(servers=servers, topic=topic, count=count, size=100)
        read_back(topic, count, written, "classic", 1)
        yield figure("one write at a time", count / written["seconds"], "writes/s", 1.5)
    with cluster.topic() as topic:
        count = scaled(TIMED_RECORDS)
        delays = java.send_to_receipt(servers=servers, topic=topic, count=count, size=100, rate=RATE)
        for name in ("p50", "p99"):
            yield figure(f"send to receipt, {name}", delays[name], "ms", 3)


def measure(turn: Turn, warm_up_seconds: float = WARM_UP_SECONDS) -> Iterator[Figure]:
    """The warm-up is for the client's JVM as much as for the brokers, so both sides have it."""
    command = [
        "java",
        QUIET,
        "-cp",
        classpath(*KAFKA, GSON),
        str(Path(__file__).with_name("StockClient.java")),
    ]
    driver: Any = DriverProcess
    with closing(driver(command)) as java:
        warm_at = time.monotonic() + warm_up_seconds * turn.scale
        while time.monotonic() < warm_at:
            list(work(turn.cluster, java, lambda count: turn.scaled(int(count * WARM_UP_SHARE))))
        yield from work(turn.cluster, java, turn.scaled)


def against_none(turn: Turn, *, is_baseline: bool) -> Iterator[Figure]:
    for figure in measure(turn, CLIENT_WARM_UP_SECONDS):
        case = f"{figure.case}, against kafkalite with none"
        yield replace(figure, case=case, target=0.95, is_baseline=is_baseline)


PARTS = [Part(measure)]
GUARDED = [
    Part(partial(against_none, is_baseline=False), ours=Setup.GUARDED, peer=None),
    Part(partial(against_none, is_baseline=True), ours=Setup.UNGUARDED, peer=None),
]
