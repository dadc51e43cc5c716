"""The work of `produce`, synced to disk before each acknowledgement."""

from collections.abc import Iterator

from benchmarks import transfer, workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import Setup


def measure(turn: Turn) -> Iterator[Figure]:
    config = {"flush.messages": "1"} if turn.cluster.side == "peer" else {}
    for case, table in workloads.bulk_cases(turn.scale / 2):
        rate, _ = transfer.rates(turn, transfer.Shape(table, config=config))
        yield Figure(case, rate, "records/s", target=3, settings={"topic": config})


PARTS = [Part(measure, ours=Setup.SYNCED)]
