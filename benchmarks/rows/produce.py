"""An Arrow table into a topic, until its last record is acknowledged."""

from collections.abc import Iterator

from benchmarks import transfer
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure


def measure(turn: Turn) -> Iterator[Figure]:
    yield from transfer.bulk_figures(turn, "produce", targets=(5, 3, 4))


PARTS = [Part(measure)]
