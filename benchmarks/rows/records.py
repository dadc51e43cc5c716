"""Sending and polling one Python record at a time."""

from collections.abc import Iterator
from time import perf_counter

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import Tuning


def measure(turn: Turn) -> Iterator[Figure]:
    cluster = turn.cluster
    cluster.warm_up(turn.warm_up_seconds)
    for case, table in workloads.bulk_cases(turn.scale / 2):
        pairs = workloads.to_pairs(table)
        with (
            cluster.topic() as topic,
            cluster.writer(Tuning.THROUGHPUT) as writer,
            cluster.reader() as reader,
        ):
            workloads.prime(writer, topic)
            workloads.warm_page_cache(table.nbytes)
            began = perf_counter()
            writer.send_pairs(topic, pairs)
            writer.flush()
            written = perf_counter()
            reader.assign(topic, workloads.FIRST_OFFSET)
            received = workloads.read_pairs(reader, len(pairs))
            read = perf_counter()
        workloads.check_same(table, workloads.to_table(received))
        yield Figure(f"send, {case}", len(pairs) / (written - began), "records/s", target=2)
        yield Figure(f"poll, {case}", len(pairs) / (read - written), "records/s", target=2)


PARTS = [Part(measure)]
