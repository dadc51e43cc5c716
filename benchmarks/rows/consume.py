"""A topic into an Arrow table."""

from collections.abc import Iterator

from benchmarks import transfer
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure


def measure(turn: Turn) -> Iterator[Figure]:
    yield from transfer.bulk_figures(turn, "consume", targets=(10, 5, 5))


PARTS = [Part(measure)]
