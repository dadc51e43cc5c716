"""What a coordinator's state machine asks of its runtime."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

from kafkalite.api.data import ProducerId
from kafkalite.api.errors import KafkaliteError

Caller: TypeAlias = Any  # whoever waits for an answer; a machine only hands it back
Headers: TypeAlias = Sequence[tuple[str, bytes | None]]
Completion: TypeAlias = Callable[[KafkaliteError | None], None]  # a runtime only hands it back


class Now(NamedTuple):
    steady_ms: int  # for deadlines
    wall_ms: int  # for timestamps that are stored
    doubt_ms: int = 0  # the true time may be this much earlier, while the wall clock has jumped

    @property
    def expiry_ms(self) -> int:
        """The time by which things expire."""
        return self.wall_ms - self.doubt_ms


class CoordinatorRecord(Protocol):
    def encode(self) -> tuple[bytes, bytes | None, Headers]:
        """Its key, value and headers."""


class Ended(NamedTuple):
    """The marker of a transaction that may have written records of this machine's."""

    producer_id: int
    commit: bool


@dataclass(frozen=True, slots=True)
class Answer:
    caller: Caller
    value: object  # or a KafkaliteError


@dataclass(frozen=True, slots=True)
class Store:
    """Records are never taken back: they are committed in order, or the machine ends with its leadership.

    So an error that `completion` is given only means "not yet", and the records may still be replayed.
    """

    records: Sequence[CoordinatorRecord]
    completion: Completion | None
    producer: ProducerId | None = None  # writes them inside its transaction


@dataclass(frozen=True, slots=True)
class Work:
    """A job that needs other brokers. `completion` follows once it is done, however long that takes."""

    job: Any
    completion: Completion


@dataclass(frozen=True, slots=True)
class Wake:
    """Replaces the timer that has this key. None cancels it."""

    key: Hashable
    at_ms: int | None


Effect = Answer | Store | Work | Wake


@dataclass(slots=True)
class Turn:
    """The time of the event in hand, and its effects so far. All parts of one machine share it."""

    now: Now
    effects: list[Effect] = field(default_factory=list)

    def begin(self, now: Now) -> list[Effect]:
        self.now, self.effects = now, []
        return self.effects

    def answer(self, caller: Caller, value: object) -> None:
        self.effects.append(Answer(caller, value))

    def store(self, records: Sequence[CoordinatorRecord], completion: Completion | None = None) -> None:
        self.effects.append(Store(records, completion))

    def work(self, job: object, completion: Completion) -> None:
        self.effects.append(Work(job, completion))

    def store_then_answer(
        self,
        records: Sequence[CoordinatorRecord],
        caller: Caller,
        value: object,
        producer: ProducerId | None = None,
    ) -> None:
        if records:
            self.effects.append(Store(records, lambda error: self.answer(caller, error or value), producer))
        else:
            self.answer(caller, value)

    def answer_once_stored(self, caller: Caller, value: object) -> None:
        """Once all that has been decided is committed, since even a retry's answer vouches for that."""
        self.store([], lambda error: self.answer(caller, error or value))

    def wake(self, key: Hashable, after_ms: int | None) -> None:
        self.effects.append(Wake(key, None if after_ms is None else self.now.steady_ms + after_ms))


class TurnTaker:
    """What the coordinators' state machines share: the turn that collects each event's effects."""

    def __init__(self) -> None:
        self._turn = Turn(Now(0, 0))

    def on_written(self, completion: Completion, error: KafkaliteError | None, now: Now) -> list[Effect]:
        effects = self._turn.begin(now)
        completion(error)
        return effects
