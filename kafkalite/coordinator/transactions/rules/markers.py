"""The second phase of a transaction: once its Prepare is committed, a marker goes to each partition."""

from collections.abc import Callable
from dataclasses import dataclass

from kafkalite.api.data import ProducerId
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.ids import TopicPartition
from kafkalite.coordinator.runtime.rules.effects import Turn
from kafkalite.coordinator.transactions.rules.records import Status, Stored

MAX_HOLD_MS = 2000  # then a request that waits for markers is answered without them
_STORE_CHECK_MS = 100


@dataclass(frozen=True, slots=True)
class Markers:
    """The job of writing them. It is done only when all are committed."""

    producer: ProducerId
    commit: bool
    coordinator_epoch: int
    sequence: int
    partitions: frozenset[TopicPartition]


class MarkerWriter:
    def __init__(self, turn: Turn, coordinator_epoch: int) -> None:
        self._turn = turn
        self._epoch = coordinator_epoch
        self.next_sequence = 0

    def write(self, stored: Stored, once_marked: Callable[[], None]) -> None:
        def once_prepared(error: KafkaliteError | None) -> None:
            if error:
                self._turn.wake((lambda _: self.write(stored, once_marked), None), _STORE_CHECK_MS)
            else:
                commit = stored.status is Status.PrepareCommit
                markers = Markers(stored.producer, commit, self._epoch, self.next_sequence, stored.partitions)
                self.next_sequence += 1
                self._turn.work(markers, lambda _: once_marked())

        self._turn.store([], once_prepared)
