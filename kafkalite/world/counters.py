"""What a broker counts as it works. They are plain numbers, which become metrics only when scraped."""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from kafkalite.api.errors import ErrorCode

BOUNDS_S = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Durations:
    __slots__ = ("counts", "total_s")

    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS_S) + 1)  # up to each bound, and past the last
        self.total_s = 0.0

    def add(self, duration_s: float) -> None:
        self.counts[bisect_left(BOUNDS_S, duration_s)] += 1
        self.total_s += duration_s


@dataclass(slots=True)
class Counters:
    # These two are by Kafka's name for the API.
    requests: defaultdict[str, Durations] = field(default_factory=lambda: defaultdict(Durations))
    errors: Counter[tuple[str, ErrorCode]] = field(default_factory=Counter)
    syncs: Durations = field(default_factory=Durations)
    # A partition's leader counts these, so they add up across brokers.
    elections: int = 0
    unclean_elections: int = 0
    isr_shrinks: int = 0
    isr_expansions: int = 0
