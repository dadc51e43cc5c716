"""`with cluster.chaos()`: one fault after another, from a thread, for as long as the block lasts."""

import contextlib
import random
import threading
from collections import Counter, deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from kafkalite.api.errors import InvalidRequestError, UnavailableError
from kafkalite.cluster.chaos.faults import FAULTS
from kafkalite.cluster.chaos.scheduler import Scheduler
from kafkalite.cluster.processes import START_TIMEOUT_S, LocalBroker
from kafkalite.cluster.waiting import wait_for
from kafkalite.faults.checks import known_name
from kafkalite.faults.kinds import LinkCut, ZooKeeperCut

if TYPE_CHECKING:
    from kafkalite.cluster.cluster import Cluster

_TICK_S = 0.03
_RESPITE_S = 0.3  # between two faults, so that clients get on

# The latest runs that told no exception their timeline, for the pytest plugin to show with a failure.
untold: "deque[Chaos]" = deque(maxlen=16)


class _Considerate(Scheduler):
    """Takes no broker while the test has a process away or a link cut, since it might not start again."""

    def free(self, processes: Iterable[Any]) -> list[Any]:
        cuts = [
            fault
            for injected in self.cluster.faults
            for broker in self.cluster.brokers
            for fault in injected.within(broker.id)
            if isinstance(fault, LinkCut | ZooKeeperCut)
        ]
        return super().free(processes) if _all_run(self.cluster) and not cuts else []


class Chaos:
    """A run of faults. The seed fixes their order and lengths, but not where the clients are at the time."""

    def __init__(self, cluster: "Cluster", seed: int | None, faults: Iterable[str] | None) -> None:
        by_name = {kind.__name__: kind for kind in FAULTS}
        given = by_name if faults is None else [faults] if isinstance(faults, str) else faults
        names = {known_name(name, by_name, "a fault of chaos") for name in given}
        if not names:
            raise InvalidRequestError(f"Chaos needs at least one of {', '.join(by_name)}")
        self.seed = random.SystemRandom().randrange(10**6) if seed is None else seed
        self._cluster = cluster
        self._kinds = {kind: FAULTS[kind] for name, kind in by_name.items() if name in names}
        self._scheduler = _Considerate(cluster, self._kinds, self.seed)
        self._thread = threading.Thread(target=self._run, name="kafkalite-chaos", daemon=True)
        self._has_begun, self._must_end = threading.Event(), threading.Event()
        self._failure: Exception | None = None

    @property
    def fired(self) -> Counter[str]:
        """By kind, the faults that have ended and met something."""
        return self._scheduler.fired.copy()

    @property
    def timeline(self) -> list[str]:
        return list(self._scheduler.timeline)

    @property
    def has_ended(self) -> bool:
        return self._must_end.is_set()

    def wait(self, times: int = 1, timeout: float = 60) -> None:
        """Until so many faults have fired."""
        wait_for(lambda: self._failure or self.fired.total() >= times or None, timeout, f"{times} faults")

    def __enter__(self) -> Self:
        """Returns with the first fault begun, so that a short block meets one too."""
        self._thread.start()
        untold.append(self)
        self._has_begun.wait()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.end()
        if raised := error or self._failure:
            raised.add_note(str(self))
            with contextlib.suppress(ValueError):
                untold.remove(self)
        if self._failure and not error:
            raise self._failure

    def end(self) -> None:
        """Returns when its faults are over. Those of the test's own stay."""
        self._must_end.set()
        if self._thread.is_alive():
            self._thread.join()

    def __str__(self) -> str:
        failure = [f"It stopped at {self._failure!r}"] if self._failure else []
        return "\n".join([f"Chaos with seed={self.seed}:", *(self.timeline or ["no fault began"]), *failure])

    def _run(self) -> None:
        scheduler, cluster = self._scheduler, self._cluster
        try:
            try:
                for _ in range(sum(weight for weight, _ in self._kinds.values())):
                    scheduler.begin_next()  # the first that finds a victim holds the others back
                    if scheduler.active:
                        break
                self._has_begun.set()
                while not self._must_end.wait(_TICK_S):
                    if scheduler.active:
                        scheduler.end_due()
                        scheduler.rest(_RESPITE_S)
                    elif self._is_calm():
                        scheduler.begin_next()
            finally:
                self._has_begun.set()
                scheduler.end_all()
            wait_for(lambda: self._is_calm() or None, START_TIMEOUT_S, "the brokers to start again")
            if _all_run(cluster) and not cluster.faults:
                cluster.wait_for_full_isr(timeout=START_TIMEOUT_S)
        except Exception as error:
            self._failure = error

    def _is_calm(self) -> bool:
        """No broker is still starting, so that two are never away at once."""
        return not any(map(_is_starting, self._cluster.brokers))


def _all_run(cluster: "Cluster") -> bool:
    processes = filter(None, [*cluster.brokers, cluster.local_zookeeper])
    return all(each.is_running and not each.is_paused for each in processes)


def _is_starting(broker: LocalBroker) -> bool:
    try:
        return broker.is_running and not broker.is_paused and not broker.poll_started()
    except UnavailableError:  # the test has just killed it
        return False
