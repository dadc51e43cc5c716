"""Runs rows: the sides take turns, and each cluster serves every part that can share it."""

import gc
import importlib
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from benchmarks.report import Figure, Sample
from benchmarks.sides import Deployment, Setup, Side


@dataclass(frozen=True, slots=True)
class Turn:
    """One side's cluster, in one run."""

    cluster: Deployment
    run: int
    runs: int
    scale: float
    warm_up_seconds: float
    launched_at: float  # by perf_counter, before anything of the cluster existed
    shared: dict[str, dict[str, float]] = field(default_factory=dict)  # work that two rows report on

    def scaled(self, count: int) -> int:
        return max(1, int(count * self.scale))


@dataclass(frozen=True, slots=True)
class Part:
    """A measurement, and the set-up that each side takes it on. None leaves that side out."""

    measure: Callable[[Turn], Iterator[Figure]]
    ours: Setup | None = Setup.DEFAULT
    peer: Setup | None = Setup.DEFAULT


@dataclass(slots=True)
class Bench:
    rows: dict[str, Sequence[Part]]
    runs: int
    scale: float
    warm_up_seconds: float
    samples: list[Sample] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    began: str = field(default_factory=lambda: time.strftime("%Y-%m-%dT%H:%M:%S%z"))

    def run(self, sides: Sequence[Side]) -> None:
        for run in range(self.runs):
            for side in sides:
                for setup in Setup:
                    waiting = [
                        (row, part)
                        for row, parts in self.rows.items()
                        for part in parts
                        if getattr(part, side) is setup
                    ]
                    while waiting:
                        self._take_turn(side, setup, run, waiting)

    def _take_turn(self, side: Side, setup: Setup, run: int, waiting: list[tuple[str, Part]]) -> None:
        """Work through `waiting` on a new cluster. A failure ends the cluster, but not the other rows."""
        deploy = importlib.import_module(f"benchmarks.{side}").deploy
        row, part = waiting.pop(0)
        try:
            launched_at = time.perf_counter()
            with deploy(setup) as cluster:
                turn = Turn(cluster, run, self.runs, self.scale, self.warm_up_seconds, launched_at)
                self._measure(row, part, turn)
                while waiting:
                    row, part = waiting.pop(0)
                    gc.collect()
                    self._measure(row, part, turn)
        except Exception as error:
            traceback.print_exc()
            self.failures.append(f"{row}, {side}, run {run + 1}: {error!r}")

    def _measure(self, row: str, part: Part, turn: Turn) -> None:
        cluster = turn.cluster
        settings = {**cluster.settings, "warm_up_seconds": self.warm_up_seconds}
        for figure in part.measure(turn):
            side: Side = "peer" if figure.is_baseline else cluster.side
            self.samples.append(Sample(row, side, figure, self.scale, self.began, settings))
            where = f"{time.strftime('%X')} run {turn.run + 1} {cluster.side} {row}"
            print(f"{where}: {figure.label}: {figure.value:,.2f} {figure.unit}", file=sys.stderr)
