"""A table's timed way into a topic and out again, which several rows report on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from time import perf_counter

import pyarrow as pa

from benchmarks import workloads
from benchmarks.harness import Turn
from benchmarks.report import Figure
from benchmarks.sides import PARTITIONS, Clients, Tuning


@dataclass(frozen=True, slots=True)
class Shape:
    table: pa.Table
    partitions: int = PARTITIONS
    compression: str = "none"
    config: Mapping[str, str] = field(default_factory=dict)


def write(clients: Clients, topic: str, shape: Shape) -> float:
    """Seconds until the last record is acknowledged."""
    with clients.writer(Tuning.THROUGHPUT, shape.compression) as writer:
        workloads.prime(writer, topic, shape.partitions)
        workloads.warm_page_cache(shape.table.nbytes)
        began = perf_counter()
        writer.send_table(topic, shape.table)
        writer.flush()
        return perf_counter() - began


def read(clients: Clients, topic: str, shape: Shape) -> float:
    """Seconds until a new consumer holds every record in a table."""
    with clients.reader() as reader:
        began = perf_counter()
        reader.assign(topic, workloads.FIRST_OFFSET, shape.partitions)
        received = workloads.read_table(reader, len(shape.table))
        seconds = perf_counter() - began
    workloads.check_same(shape.table, received)
    return seconds


def rates(turn: Turn, shape: Shape, clients: Clients | None = None) -> tuple[float, float]:
    """Records a second in and out, after a rehearsal with a quarter of them."""
    turn.cluster.warm_up(turn.warm_up_seconds)
    count, clients = len(shape.table), clients or turn.cluster
    for each in (replace(shape, table=shape.table.slice(0, count // 4 + 1)), shape):
        with turn.cluster.topic(shape.partitions, shape.config) as topic:
            write_seconds = write(clients, topic, each)
            read_seconds = read(clients, topic, each)
    return count / write_seconds, count / read_seconds


def bulk_figures(turn: Turn, row: str, targets: tuple[float, ...]) -> list[Figure]:
    """The read that checks `produce` is the one that `consume` times, so the two rows share the work."""
    if row not in turn.shared:
        for case, table in workloads.bulk_cases(turn.scale):
            for name, rate in zip(("produce", "consume"), rates(turn, Shape(table)), strict=True):
                turn.shared.setdefault(name, {})[case] = rate
    cases = zip(turn.shared[row].items(), targets, strict=True)
    return [Figure(case, rate, "records/s", target) for (case, rate), target in cases]
