"""Begins and ends faults in an order that a seed fixes, and keeps their timeline.

A fault is a generator. It yields a description once it has begun, and is resumed when its time is up, to end
and yield whether it really fired. One that finds no victim returns at once.
"""

import contextlib
import logging
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kafkalite.cluster.processes import LocalBroker

if TYPE_CHECKING:
    from kafkalite.cluster.cluster import Cluster

logger = logging.getLogger(__name__)

Course = Iterator[str | bool]
# Each kind of fault with its weight, and the least and most seconds that it lasts.
Kinds = Mapping[Callable[[Any], Course], tuple[int, tuple[float, float]]]

_GAP_S = 0.05, 1


@dataclass(frozen=True, slots=True)
class _Active:
    ends_s: float
    kind: str
    description: str
    course: Course


class Scheduler:
    """One thread drives it, by calling `end_due` and `begin_next` again and again."""

    def __init__(self, cluster: "Cluster", kinds: Kinds, seed: object) -> None:
        self.cluster = cluster
        self.chance = (
            random.Random()
        )  # seeded anew for each fault, so one that finds no victim shifts no other
        self.fired: Counter[str] = Counter()
        self.missed: Counter[str] = Counter()  # those that began, and met nothing
        self.timeline: list[str] = []
        self.active: list[_Active] = []
        self._kinds = kinds
        self._dealer = random.Random(str(seed))
        self._deck: list[
            Callable[[Any], Course]
        ] = []  # dealt to its end, so that no kind is left out for long
        self._taken: set[object] = set()
        self._started_s = self._next_s = time.monotonic()

    def begin_next(self) -> None:
        """Unless the last began too short a time ago."""
        if time.monotonic() < self._next_s:
            return
        if not self._deck:
            self._deck = [kind for kind, (weight, _) in self._kinds.items() for _ in range(weight)]
            self._dealer.shuffle(self._deck)
        kind = self._deck.pop()
        self.chance = random.Random(self._dealer.getrandbits(64))
        lasts_s, gap_s = self.chance.uniform(*self._kinds[kind][1]), self.chance.uniform(*_GAP_S)
        if description := next(course := kind(self), None):
            self._note(f"{kind.__name__} begins: {description}")
            self.active.append(_Active(time.monotonic() + lasts_s, kind.__name__, str(description), course))
            self._next_s = time.monotonic() + gap_s

    def end_due(self) -> None:
        for each in [each for each in self.active if each.ends_s <= time.monotonic()]:
            self._end(each)

    def end_all(self) -> None:
        while self.active:
            self._end(self.active[-1])

    def rest(self, seconds: float) -> None:
        """No fault begins for this long."""
        self._next_s = max(self._next_s, time.monotonic() + seconds)

    def free(self, processes: Iterable[Any]) -> list[Any]:
        """Those that no fault holds."""
        return [each for each in processes if each not in self._taken]

    def some_broker(self) -> list[LocalBroker]:
        """As a list, which is empty if none is left to harm."""
        free = [each for each in self.free(self.cluster.brokers) if each.is_running and not each.is_paused]
        return self.chance.sample(free, min(1, len(free)))

    @contextlib.contextmanager
    def taking(self, processes: Sequence[LocalBroker]) -> Iterator[str]:
        self._taken.update(processes)
        yield " ".join(each.log_file.stem for each in processes)
        self._taken.difference_update(processes)

    def _end(self, fault: _Active) -> None:
        self.active.remove(fault)
        has_fired = next(fault.course)
        self._note(f"{fault.kind} ends{'' if has_fired else ', having met nothing'}: {fault.description}")
        (self.fired if has_fired else self.missed)[fault.kind] += 1

    def _note(self, text: str) -> None:
        logger.info("%s", text)
        self.timeline.append(f"{time.strftime('%X')} {time.monotonic() - self._started_s:7.2f} s  {text}")
