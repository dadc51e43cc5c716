"""The launcher's record of the faults in force, and its handle on each."""

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, Self

from kafkalite.api.request_spec import RequestSpec
from kafkalite.cluster.waiting import wait_for
from kafkalite.faults.kinds import AnyFault
from kafkalite.faults.tally import Tally

Placement = tuple[int | None, AnyFault]  # in one broker, or with None in all that there are or will be
REGISTRY = -1  # in place of a broker's id: the schema registry


def request_table() -> Sequence[RequestSpec[Any]]:
    """Loaded with the first fault that names a request, since a launcher needs nothing else of the broker."""
    from kafkalite.broker.request_table import TABLE

    return TABLE


class InjectedFault:
    """In force until it is lifted, or its `with` block ends, or the cluster is healed."""

    def __init__(
        self, injector: "Injector", number: int, description: str, placements: Sequence[Placement]
    ) -> None:
        self.number = number
        self.description = description
        self._injector = injector
        self._placements = placements

    @property
    def fired(self) -> int:
        """How many requests, messages or writes it has met, on all brokers together."""
        return self._injector.fired(self.number)

    def wait(self, times: int = 1, timeout: float = 30) -> None:
        """Waits until the fault has fired that many times."""
        wait_for(lambda: self.fired >= times or None, timeout, f"{self.description} to fire")

    def lift(self) -> None:
        self._injector.lift(self)

    def within(self, broker_id: int) -> list[AnyFault]:
        return [fault for id, fault in self._placements if id in (None, broker_id)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.lift()

    def __repr__(self) -> str:
        return f"<{self.description}, fired {self.fired} times>"


class Injector:
    """Keeps the faults that are in force, and gives them to each broker, also when it starts again."""

    def __init__(self, tally: Tally) -> None:
        self.in_force: list[InjectedFault] = []  # replaced and never changed, since any thread may read it
        self.brokers: dict[int, Callable[..., None]] = {}  # how to tell each
        self.lock = threading.RLock()  # so a broker that starts gets a fault once: at its launch, or after
        self._tally = tally
        self._numbers = itertools.count()
        self._mortal: dict[int, list[InjectedFault]] = {}
        self._final_counts: list[int] | None = None

    def inject(
        self, description: str, placements: Sequence[Placement], *, ends_with: int | None = None
    ) -> InjectedFault:
        """Puts a fault in force. It outlasts restarts, except one of the broker `ends_with`."""
        with self.lock:
            injected = InjectedFault(self, next(self._numbers), description, placements)
            self.in_force = [*self.in_force, injected]
            if ends_with is not None:
                self._mortal.setdefault(ends_with, []).append(injected)
            for id, tell in self.brokers.items():
                if faults := injected.within(id):
                    tell("inject", injected.number, faults)
        return injected

    def lift(self, injected: InjectedFault) -> None:
        with self.lock:
            if injected in self.in_force:
                self.in_force = [each for each in self.in_force if each is not injected]
                for id, tell in self.brokers.items():
                    if injected.within(id):
                        tell("lift", injected.number)

    def for_new_life(self, broker_id: int) -> dict[int, list[AnyFault]]:
        for injected in self._mortal.pop(broker_id, ()):
            injected.lift()
        return {each.number: faults for each in self.in_force if (faults := each.within(broker_id))}

    def within(self, broker_id: int) -> list[AnyFault]:
        return [fault for each in self.in_force for fault in each.within(broker_id)]

    def everywhere(self) -> list[AnyFault]:
        return [fault for id in self.brokers for fault in self.within(id)]

    def fire(self, injected: InjectedFault, most: int | None) -> bool:
        """Counts a firing in this process, unless the fault is lifted or spent."""
        return injected in self.in_force and self._tally.add(injected.number, most)

    def fired(self, number: int) -> int:
        return self._tally.read(number) if self._final_counts is None else self._final_counts[number]

    def close(self) -> None:
        """Keeps each fault's final count. Call it before the tally's file closes."""
        self._final_counts = [self.fired(number) for number in range(next(self._numbers))]
        self.in_force = []
