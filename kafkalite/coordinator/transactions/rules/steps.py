"""What each request makes of one transactional id. A step returns the next state, or raises."""

from collections.abc import Collection
from dataclasses import replace

from kafkalite.api.data import ProducerId
from kafkalite.api.errors import ErrorCode, FencedError, TransactionAbortedError, error_for
from kafkalite.api.ids import TopicPartition
from kafkalite.api.transactions import (
    LAST_EPOCH,
    WORN_EPOCH,
    DescribedTransaction,
    InitTransactionsRequest,
    Transaction,
)
from kafkalite.coordinator.transactions.rules.records import Status, Stored

ENDING = (Status.PrepareCommit, Status.PrepareAbort)
COMMITTED = (Status.PrepareCommit, Status.CompleteCommit)
ABORTED = (Status.PrepareAbort, Status.CompleteAbort)


def initialise(stored: Stored | None, request: InitTransactionsRequest, spare_id: int, now_ms: int) -> Stored:
    """If the result is ENDING, the request waits for that to finish and is then taken again."""
    if stored is None:
        return Stored(ProducerId(spare_id, 0), request.timeout_ms, Status.Empty, now_ms)
    if request.current not in (None, stored.producer, stored.previous):
        raise _fenced(request.transactional_id)
    if stored.status in ENDING:
        return stored
    if stored.status is Status.Ongoing:
        return replace(abort_by_force(stored, now_ms), previous=request.current)
    if stored.status is Status.Empty and request.current and request.current == stored.previous:
        return stored
    producer = ProducerId(spare_id, 0) if stored.producer.epoch >= WORN_EPOCH else _bumped(stored.producer)
    return Stored(producer, request.timeout_ms, Status.Empty, now_ms, previous=request.current)


def add(
    stored: Stored, transaction: Transaction, partitions: Collection[TopicPartition], now_ms: int
) -> Stored:
    """If the result is ENDING, the request waits likewise."""
    check_producer(stored, transaction)
    if stored.status in ENDING:
        return stored
    if stored.status is Status.Ongoing:
        is_known = stored.partitions.issuperset(partitions)
        return (
            stored
            if is_known
            else replace(stored, partitions=stored.partitions.union(partitions), updated_ms=now_ms)
        )
    if stored.producer.epoch >= LAST_EPOCH:  # no epoch would be left to end it with
        raise unknown_producer(transaction)
    return Stored(
        stored.producer,
        stored.timeout_ms,
        Status.Ongoing,
        now_ms,
        now_ms,
        frozenset(partitions),
        transaction.own_epoch,
    )


def confirm(stored: Stored, transaction: Transaction, partitions: Collection[TopicPartition]) -> None:
    check_producer(stored, transaction)
    if stored.status is not Status.Ongoing or not stored.partitions.issuperset(partitions):
        raise error_for(
            ErrorCode.INVALID_TXN_STATE,
            f"{transaction.transactional_id!r} has no open transaction that this partition has been added to",
        )


def end(stored: Stored, transaction: Transaction, *, commit: bool, now_ms: int) -> Stored | None:
    """The same state for a retry. None if the request must wait for the transaction before it."""
    is_retry = transaction.producer == (stored.previous if transaction.own_epoch else stored.producer)
    if is_retry and stored.status in (COMMITTED if commit else ABORTED):
        return stored
    if is_retry and stored.status in COMMITTED:
        raise error_for(ErrorCode.INVALID_TXN_STATE, "The transaction cannot be aborted: it has committed")
    check_producer(stored, transaction)
    if not transaction.own_epoch:
        if stored.status is not Status.Ongoing:
            raise error_for(
                ErrorCode.INVALID_TXN_STATE, f"No transaction is open: the last is {stored.status.name}"
            )
        return replace(
            stored, status=Status.PrepareCommit if commit else Status.PrepareAbort, updated_ms=now_ms
        )
    if stored.status in ENDING:
        return None
    # Even with nothing written the epoch rises, since a write may still be on its way.
    prepared = prepare(add(stored, transaction, (), now_ms), now_ms, commit=commit)
    return prepared if prepared.partitions else complete(prepared, now_ms)


def renew(stored: Stored, spare_id: int) -> Stored | None:
    """For a producer whose epochs have run out. None until the markers of its old id are written."""
    return None if stored.status in ENDING else replace(stored, producer=ProducerId(spare_id, 0))


def abort_by_force(stored: Stored, now_ms: int) -> Stored:
    return prepare(stored, now_ms, commit=False)


def prepare(stored: Stored, now_ms: int, *, commit: bool) -> Stored:
    """The markers carry the next epoch, so that each partition refuses what the producer sends after them."""
    return replace(
        stored,
        producer=_bumped(stored.producer),
        previous=stored.producer,
        status=Status.PrepareCommit if commit else Status.PrepareAbort,
        updated_ms=now_ms,
    )


def complete(stored: Stored, now_ms: int) -> Stored:
    status = Status.CompleteCommit if stored.status is Status.PrepareCommit else Status.CompleteAbort
    return replace(stored, status=status, partitions=frozenset(), updated_ms=now_ms)


def describe(name: str, stored: Stored) -> DescribedTransaction:
    partitions = tuple(sorted(stored.partitions))
    return DescribedTransaction(
        name, stored.status.name, stored.producer, stored.timeout_ms, stored.started_ms, partitions
    )


def check_producer(stored: Stored, transaction: Transaction) -> None:
    producer, name = transaction.producer, transaction.transactional_id
    if producer == stored.producer:
        return
    if producer == stored.previous and stored.status in ABORTED:
        raise TransactionAbortedError(
            f"The transaction of {name!r} has been aborted, "
            f"by its producer or for lasting over {stored.timeout_ms} ms"
        )
    if producer.id != stored.producer.id:
        raise unknown_producer(transaction)
    raise _fenced(name)


def unknown_producer(transaction: Transaction) -> FencedError:
    return FencedError(
        f"Producer {transaction.producer.id} does not hold {transaction.transactional_id!r}: "
        "it expired or was replaced",
        ErrorCode.INVALID_PRODUCER_ID_MAPPING,
    )


def _fenced(name: str) -> FencedError:
    return FencedError(f"A newer producer has taken the transactional id {name!r}", ErrorCode.PRODUCER_FENCED)


def _bumped(producer: ProducerId) -> ProducerId:
    return ProducerId(producer.id, producer.epoch + 1)
