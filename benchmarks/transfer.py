"""A table's timed way into a topic and out again, which several rows report on."""

from collections.abc import Mapping
from time import perf_counter

import pyarrow as pa

from benchmarks import workloads
from benchmarks.harness import Turn
from benchmarks.report import Figure
from benchmarks.sides import Deployment, Tuning


def write(cluster: Deployment, topic: str, table: pa.Table) -> float:
    """Seconds until the last record is acknowledged."""
    with cluster.writer(Tuning.THROUGHPUT) as writer:
        workloads.prime(writer, topic)
        workloads.warm_page_cache(table.nbytes)
        began = perf_counter()
        writer.send_table(topic, table)
        writer.flush()
        return perf_counter() - began


def read(cluster: Deployment, topic: str, expected: pa.Table) -> float:
    """Seconds until a new consumer holds every record in a table."""
    with cluster.reader() as reader:
        began = perf_counter()
        reader.assign(topic, workloads.FIRST_OFFSET)
        received = workloads.read_table(reader, len(expected))
        seconds = perf_counter() - began
    workloads.check_same(expected, received)
    return seconds


def rates(turn: Turn, table: pa.Table, config: Mapping[str, str] | None = None) -> tuple[float, float]:
    """Records a second in and out, after a rehearsal with a quarter of them."""
    turn.cluster.warm_up(turn.warm_up_seconds)
    for records in (table.slice(0, len(table) // 4 + 1), table):
        with turn.cluster.topic(config=config) as topic:
            write_seconds = write(turn.cluster, topic, records)
            read_seconds = read(turn.cluster, topic, records)
    return len(table) / write_seconds, len(table) / read_seconds


def bulk_figures(turn: Turn, row: str, target: float) -> list[Figure]:
    """The read that checks `produce` is the one that `consume` times, so the two rows share the work."""
    if not turn.shared:
        for case, table in workloads.bulk_cases(turn.scale):
            for name, rate in zip(("produce", "consume"), rates(turn, table), strict=True):
                turn.shared.setdefault(name, {})[case] = rate
    return [Figure(case, rate, "records/s", target) for case, rate in turn.shared[row].items()]
