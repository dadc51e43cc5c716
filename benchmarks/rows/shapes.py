"""`produce` and `consume` for other records, codecs and partition counts, and over TLS.

Each is measured with our native client, and with confluent-kafka on both sides.
"""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from benchmarks import confluent, transfer, workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import HEADERS, Setup
from benchmarks.transfer import Shape
from tests.support.flights import flight_records

CODECS = ("gzip", "snappy", "lz4", "zstd")


def with_headers(table: pa.Table) -> pa.Table:
    headers = [[("source", b"shop"), ("trace", b"%016x" % number)] for number in range(len(table))]
    return table.append_column("headers", pa.array(headers, HEADERS))


def plain_cases(turn: Turn) -> Iterator[tuple[str, Shape]]:
    small = workloads.synthetic(turn.scaled(300_000), 100)
    yield "10 B", Shape(workloads.synthetic(turn.scaled(500_000), 10))
    yield "1 MB", Shape(workloads.synthetic(turn.scaled(120), 1_000_000))
    yield "two headers", Shape(with_headers(small.slice(0, len(small) // 2 + 1)))
    for codec in CODECS:
        yield f"flights, {codec}", Shape(flight_records().slice(0, turn.scaled(150_000)), compression=codec)
    yield "1 partition", Shape(small, partitions=1)
    yield "1,000 partitions", Shape(small, partitions=turn.scaled(1000))


def tls_cases(turn: Turn) -> Iterator[tuple[str, Shape]]:
    yield "TLS, 100 B", Shape(workloads.synthetic(turn.scaled(500_000), 100))
    yield "TLS, 1 KB", Shape(workloads.synthetic(turn.scaled(125_000), 1000))


def measure(turn: Turn, *, tls: bool = False, stock: bool = False) -> Iterator[Figure]:
    clients = confluent.Clients(turn.cluster.stock_settings) if stock else turn.cluster
    for case, shape in (tls_cases if tls else plain_cases)(turn):
        for name, rate in zip(("produce", "consume"), transfer.rates(turn, shape, clients), strict=True):
            yield Figure(f"{name}, {case}", rate, "records/s", 1, "stock client" if stock else "")


PARTS = [
    Part(measure),
    Part(partial(measure, stock=True), peer=None),
    Part(partial(measure, tls=True), Setup.TLS, Setup.TLS),
    Part(partial(measure, tls=True, stock=True), Setup.TLS, None),
]
