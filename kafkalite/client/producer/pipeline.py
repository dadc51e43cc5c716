"""One partition's batches between the accumulator and their outcome: what may be sent, and under what number.

The leader stores a batch only if its sequence is the next one, and knows a retry of any of the last five. So
a batch may be sent again under its number at will, and under a new number only if it is certainly not stored.
A partition remembers each producer by itself, so each pipeline raises its own epoch (KIP-360). In a
transaction it cannot: there a batch that fails is the end of the transaction, and of its pipelines.
"""

from collections.abc import Callable, Iterator

from kafkalite.api.data import Appended, ProducerId
from kafkalite.api.errors import (
    ErrorCode,
    InvalidRecordError,
    InvalidRequestError,
    KafkaliteError,
    RecordTooLargeError,
    TimedOutError,
)
from kafkalite.client.producer.batch import Batch
from kafkalite.client.producer.routing import is_retriable
from kafkalite.records.compression import Compression
from kafkalite.wire.grpc.retry import backoff_s

MAX_IN_FLIGHT = 5
_MAX_EPOCH = 2**15 - 1
_SEQUENCES = 2**31


class Pipeline:
    """Has no clock and does no I/O. After any event, `settle` gives the batches that it has finished."""

    def __init__(self, compression: Compression, *, idempotent: bool, transactional: bool = False) -> None:
        self.window: list[Batch] = []  # oldest first
        self.in_flight = 0
        self.producer: ProducerId | None = None
        self.spent_producer_id: int | None = None  # its epochs have run out
        self.problem: KafkaliteError | None = None  # why the last attempt failed
        self.failing_since = self.retry_at = 0.0
        self._compression = compression
        self._idempotent = idempotent
        self._transactional = transactional
        self._next_sequence = 0
        self._leader: object = None
        # A leader that does not know the producer takes any sequence, so only one that has just acknowledged
        # a batch can be trusted to refuse those that follow a refused one.
        self._is_proven = False
        self._has_gap = False  # a numbered batch has failed for good
        self._gap_is_certain = False  # it is not stored, so no batch numbered after it can be

    @property
    def needs_producer_id(self) -> bool:
        return self._idempotent and self.producer is None

    def follow(self, leader: object, now: float) -> None:
        """Leaves the old leader at once, without waiting for answers that a paused one will not give."""
        if leader != self._leader:
            self._leader = leader
            self.failing_since = self.retry_at = now
            self._abandon()

    def next_batch(self, attempt: object, take: Callable[[], Batch | None], now: float) -> Batch | None:
        """The batch for the request `attempt` to carry, encoded. `take` gives a new one."""
        if now < self.retry_at or (self.in_flight and (self._has_gap or not self._is_proven)):
            return None
        for batch in self.window[:MAX_IN_FLIGHT]:
            if batch.attempt is None and batch.outcome is None:
                break
        else:
            if len(self.window) >= MAX_IN_FLIGHT or (taken := take()) is None:
                return None
            batch = taken
            self.window.append(batch)
        if self.producer and not batch.is_numbered:
            batch.number(self._compression, self.producer, self._next_sequence, self._transactional)
            self._next_sequence = (self._next_sequence + batch.builder.count) % _SEQUENCES
        batch.encode(self._compression)
        batch.attempt, batch.sent_first = attempt, batch is self.window[0]
        self.in_flight += 1
        return batch

    def on_answer(self, batch: Batch, attempt: object, answer: Appended, now: float) -> None:
        if batch.attempt is not attempt:
            return
        batch.attempt = None
        self.in_flight -= 1
        error = answer.error
        if error is None:
            batch.outcome, self.problem = answer, None
            self._is_proven = self._is_proven or (self._idempotent and not self.in_flight)
            return
        self._is_proven = False
        if error.code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER:
            if batch.sent_first:  # or else it only came before its turn
                self._on_lost_sequence(batch, error, now)
            return
        batch.is_uncertain = batch.is_uncertain or not _precedes_append(error)
        if is_retriable(error):
            self.hold_back(error, now)
        else:
            batch.outcome = answer

    def hold_back(self, problem: KafkaliteError, now: float) -> None:
        if self.problem is None:
            self.failing_since = now
        self.problem = problem
        self.retry_at = now + backoff_s(now - self.failing_since)

    def give_up(self, opened_by: float, error: KafkaliteError, take: Callable[[], Batch | None]) -> None:
        """Fails the batches opened by that time, and those that `take` gives."""
        self.window.extend(iter(take, None))
        late = [batch for batch in self.window if batch.opened_at <= opened_by and batch.outcome is None]
        if any(batch.attempt for batch in late):
            self._abandon()
        for batch in late:
            fate = "may have been stored" if batch.is_uncertain else "was not stored"
            batch.outcome = Appended(error=type(error)(f"{error}. The record {fate}", error.code))

    def settle(self, max_batch_bytes: int) -> Iterator[tuple[Batch, Appended]]:
        """Batches leave in order, whatever the order of their answers."""
        while self.window and (outcome := self.window[0].outcome):
            batch = self.window.pop(0)
            if outcome.error and batch.is_numbered:
                self._has_gap = True
                self._gap_is_certain = self._gap_is_certain or not batch.is_uncertain
            if (
                isinstance(outcome.error, RecordTooLargeError)
                and _can_split(batch)
                and not self._transactional
            ):
                self.window[:0] = batch.split(max_batch_bytes)
            else:
                batch.data = None
                yield batch, outcome
        if self._has_gap and not self.in_flight and not self._transactional:
            in_doubt = any(batch.is_uncertain and batch.outcome is None for batch in self.window)
            if self._gap_is_certain or not in_doubt:
                self._renumber()

    def _on_lost_sequence(self, batch: Batch, error: KafkaliteError, now: float) -> None:
        """The leader lacks what came before the oldest batch: that failed, or an unclean election lost it."""
        if self._transactional:
            batch.outcome = Appended(error=error)
        elif batch.is_uncertain:
            # An earlier copy may yet turn up, behind a late copy of its predecessor or on another replica.
            message = f"Gave up on {batch.receipt.partition}, rather than risk a duplicate: {error}"
            batch.outcome = Appended(error=TimedOutError(f"{message}. The record may have been stored"))
        else:
            self._has_gap = self._gap_is_certain = True
            self.hold_back(error, now)

    def _abandon(self) -> None:
        for batch in self.window:
            if batch.attempt:
                batch.attempt, batch.is_uncertain = None, True
        self.in_flight = 0
        self._is_proven = False

    def _renumber(self) -> None:
        assert self.producer
        if self.producer.epoch < _MAX_EPOCH:
            self.producer = ProducerId(self.producer.id, self.producer.epoch + 1)
        else:
            self.spent_producer_id, self.producer = self.producer.id, None
        self._next_sequence = 0
        self._has_gap = self._gap_is_certain = self._is_proven = False
        for batch in self.window:
            batch.is_numbered = False
            if batch.outcome is None or isinstance(batch.outcome.error, RecordTooLargeError):
                # One that awaits splitting is sent again, so that it holds its place among the new numbers.
                batch.outcome, batch.is_uncertain = None, False


def _precedes_append(error: KafkaliteError) -> bool:
    """Any other error can also end the wait for replicas, when the leader already holds the batch."""
    refusals = InvalidRecordError | RecordTooLargeError | InvalidRequestError
    return isinstance(error, refusals) or error.code == ErrorCode.NOT_ENOUGH_REPLICAS


def _can_split(batch: Batch) -> bool:
    return batch.builder.count > 1 and not batch.is_uncertain
