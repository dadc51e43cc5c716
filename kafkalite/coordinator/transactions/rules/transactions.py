"""All the transactional ids of one partition of __transaction_state, for one leader epoch.

The order is: store Prepare, answer, write markers until every one is committed, then store Complete.
A new coordinator that finds a Prepare carries on from the markers.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from kafkalite.api import transactions as model
from kafkalite.api.admin import PartitionOutcome, PartitionOutcomes
from kafkalite.api.control import Topic
from kafkalite.api.data import ProducerId
from kafkalite.api.errors import (
    ErrorCode,
    FencedError,
    InvalidRequestError,
    KafkaliteError,
    TransactionAbortedError,
    UnavailableError,
    UnknownTopicError,
    error_for,
)
from kafkalite.api.ids import (
    INTERNAL_TOPICS,
    OFFSETS_TOPIC,
    TRANSACTIONS_TOPIC,
    TopicPartition,
    coordinator_partition,
)
from kafkalite.api.request import Done, Request
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.coordinator.runtime.rules.effects import (
    Caller,
    CoordinatorRecord,
    Effect,
    Ended,
    Headers,
    Now,
    TurnTaker,
)
from kafkalite.coordinator.transactions.rules import steps
from kafkalite.coordinator.transactions.rules.joint import JointTransactions
from kafkalite.coordinator.transactions.rules.markers import MAX_HOLD_MS, MarkerWriter
from kafkalite.coordinator.transactions.rules.records import Status, Stored, TransactionRecord, decode


@dataclass(frozen=True, slots=True)
class Init(Request[ProducerId]):
    request: model.InitTransactionsRequest
    spare_id: int  # in case the producer needs one


@dataclass(frozen=True, slots=True)
class LastEnd(Request[ProducerId]):
    """The end of a transaction after which its producer has no epoch left."""

    request: model.EndTransactionRequest
    spare_id: int


@dataclass(frozen=True, slots=True)
class Join(Request[model.JoinedTransaction]):
    request: model.JoinTransactionRequest
    spare_id: int


@dataclass(slots=True)
class _Entry:
    stored: Stored  # as decided. Nobody is told of it before it is committed
    held: list[tuple[Request[Any], Caller]] = field(default_factory=list)
    connection: int = -1  # the newest that a stock producer has used


class TransactionalIds(TurnTaker):
    """The state machine of one `__transaction_state` partition: its ids and their transactions."""

    def __init__(self, config: BrokerConfig, topics: Mapping[str, Topic], coordinator_epoch: int) -> None:
        super().__init__()
        self._config = config
        self._topics = topics
        self._epoch = coordinator_epoch
        self._entries: dict[str, _Entry] = {}
        self._markers = MarkerWriter(self._turn, coordinator_epoch)
        self._joint = JointTransactions(self._turn, self._markers, config.transactional_id_expiration_ms)

    def load(self, key: bytes, value: bytes | None, headers: Headers, producer_id: int | None = None) -> None:
        record = decode(key, value, headers)
        if not isinstance(record, TransactionRecord):
            self._joint.load(record)
        elif record.value:
            self._entries[record.transactional_id] = _Entry(record.value)
        else:
            self._entries.pop(record.transactional_id, None)

    def load_marker(self, ended: Ended) -> None:
        raise AssertionError(f"No transaction can write to {TRANSACTIONS_TOPIC}")

    def replay(self, record: CoordinatorRecord | Ended) -> None:
        """An entry is ahead of its record, which it wrote itself."""

    def on_loaded(self, now: Now) -> list[Effect]:
        effects = self._turn.begin(now)
        for name, entry in self._entries.items():
            self._set_deadline(name, entry.stored)
            if entry.stored.status in steps.ENDING:
                self._write_markers(name)
        self._joint.on_loaded()
        return effects

    def on_request(self, request: Request[Any], caller: Caller, now: Now) -> list[Effect]:
        effects = self._turn.begin(now)
        self._take(request, caller)
        return effects

    def on_wake(self, key: Any, now: Now) -> list[Effect]:
        effects = self._turn.begin(now)
        act, name = key
        act(name)
        return effects

    def _take(self, request: Request[Any], caller: Caller) -> None:
        try:
            _HANDLERS[type(request)](self, request, caller)
        except (FencedError, TransactionAbortedError) as verdict:
            # A is deposed and does not know it. B commits the transaction, and A then times it out.
            self._turn.answer_once_stored(caller, verdict.with_traceback(None))
        except KafkaliteError as error:
            self._turn.answer(caller, error.with_traceback(None))

    def _init(self, init: Init, caller: Caller) -> None:
        request, name = init.request, init.request.transactional_id
        entry = self._find(name)
        self._check_timeout(request.timeout_ms)
        stored = steps.initialise(
            entry.stored if entry else None, request, init.spare_id, self._turn.now.wall_ms
        )
        entry = self._decide(name, stored)
        entry.connection = max(entry.connection, request.connection or -1)
        self._answer_or_hold(name, init, caller, stored.producer)

    def _join(self, join: Join, caller: Caller) -> None:
        self._check_timeout(join.request.timeout_ms)
        self._turn.answer_once_stored(caller, self._joint.join(join.request, join.spare_id))

    def _renew_joint(self, request: model.RenewJointTransactionRequest, caller: Caller) -> None:
        self._joint.renew(request.transaction)
        self._turn.answer(caller, Done())

    def _end_joint(self, request: model.EndJointTransactionRequest, caller: Caller) -> None:
        self._joint.end(request, caller)

    def _check_timeout(self, timeout_ms: int) -> None:
        if not 0 < timeout_ms <= self._config.transaction_max_timeout_ms:
            raise error_for(
                ErrorCode.INVALID_TRANSACTION_TIMEOUT,
                f"A transaction's timeout must be from 1 to {self._config.transaction_max_timeout_ms} ms "
                f"(transaction.max.timeout.ms), not {timeout_ms}",
            )

    def _add_partitions(self, request: model.AddPartitionsToTransactionRequest, caller: Caller) -> None:
        errors = [self._refusal(partition) for partition in request.partitions]
        if any(errors):
            skipped = error_for(
                ErrorCode.OPERATION_NOT_ATTEMPTED, "Another partition of the request was refused"
            )
            refused = map(PartitionOutcome, request.partitions, [error or skipped for error in errors])
            self._turn.answer(caller, PartitionOutcomes(tuple(refused)))
        else:
            self._add(
                request,
                request.partitions,
                caller,
                PartitionOutcomes(tuple(map(PartitionOutcome, request.partitions))),
            )

    def _add_offsets(self, request: model.AddOffsetsToTransactionRequest, caller: Caller) -> None:
        if OFFSETS_TOPIC not in self._topics:
            raise error_for(ErrorCode.COORDINATOR_NOT_AVAILABLE, f"{OFFSETS_TOPIC} has yet to be created")
        index = coordinator_partition(request.group_id, len(self._topics[OFFSETS_TOPIC].partitions))
        self._add(request, [TopicPartition(OFFSETS_TOPIC, index)], caller, Done())

    def _confirm(self, request: model.ConfirmTransactionRequest, caller: Caller) -> None:
        transaction, confirmed = (
            request.transaction,
            model.Confirmed(self._epoch, self._markers.next_sequence),
        )
        if any(each.topic == TRANSACTIONS_TOPIC for each in request.partitions):
            raise error_for(
                ErrorCode.INVALID_TOPIC_EXCEPTION, f"No transaction writes to {TRANSACTIONS_TOPIC}"
            )
        if not all(map(self._exists, request.partitions)):  # so it would get no marker
            raise UnavailableError("The transaction's coordinator has yet to hear of the partition")
        if self._joint.is_branch(transaction):
            self._joint.add(transaction, request.partitions)
            self._turn.answer_once_stored(caller, confirmed)
        elif transaction.own_epoch:
            self._add(request, request.partitions, caller, confirmed)
        else:
            steps.confirm(self._entry(request).stored, transaction, request.partitions)
            self._turn.answer_once_stored(caller, confirmed)

    def _add(
        self, request: Any, partitions: Collection[TopicPartition], caller: Caller, answer: object
    ) -> None:
        name = request.transaction.transactional_id
        self._decide(
            name,
            steps.add(self._entry(request).stored, request.transaction, partitions, self._turn.now.wall_ms),
        )
        self._answer_or_hold(name, request, caller, answer)

    def _end(self, request: model.EndTransactionRequest, caller: Caller) -> None:
        if self._joint.is_branch(request.transaction):
            self._turn.answer_once_stored(caller, self._joint.abort_branch(request))
            return
        name, entry = request.transaction.transactional_id, self._entry(request)
        is_current = request.transaction.producer == entry.stored.producer
        if is_current and request.connection is not None and request.transaction.own_epoch:
            if request.commit and entry.stored.status not in (Status.Ongoing, *steps.ENDING):
                self._turn.store([TransactionRecord(name, entry.stored)])  # a deposed coordinator cannot
                raise error_for(
                    ErrorCode.INVALID_TXN_STATE, "A stock producer cannot commit before it writes"
                )
        elif is_current and request.connection is not None and request.connection < entry.connection:
            # It may be meant for a transaction that a retry has long since ended (KAFKA-17754).
            raise error_for(
                ErrorCode.NETWORK_EXCEPTION, f"The producer of {name!r} has replaced this connection"
            )
        stored = steps.end(
            entry.stored, request.transaction, commit=request.commit, now_ms=self._turn.now.wall_ms
        )
        if stored is None:
            self._hold(name, request, caller)
            return
        if stored is entry.stored:
            # With a shared epoch, a deposed coordinator takes the end of a transaction that it never saw
            # for a retry. Only a write shows that this one still leads.
            self._turn.store([TransactionRecord(name, stored)])
        self._decide(name, stored)
        self._turn.answer_once_stored(caller, stored.producer)

    def _end_last(self, last: LastEnd, caller: Caller) -> None:
        request, name = last.request, last.request.transaction.transactional_id
        stored = steps.end(
            self._entry(request).stored,
            request.transaction,
            commit=request.commit,
            now_ms=self._turn.now.wall_ms,
        )
        if stored and stored.producer.epoch == model.LAST_EPOCH:
            self._decide(name, stored)
            stored = steps.renew(stored, last.spare_id)
        if stored is None:
            self._hold(name, last, caller)
        else:
            self._decide(name, stored)
            self._turn.answer_once_stored(caller, stored.producer)

    def _describe(self, request: model.DescribeTransactionRequest, caller: Caller) -> None:
        entry = self._find(name := request.transactional_id)
        if not (described := steps.describe(name, entry.stored) if entry else self._joint.describe(name)):
            raise error_for(ErrorCode.TRANSACTIONAL_ID_NOT_FOUND, f"There is no transactional id {name!r}")
        self._turn.answer(caller, described)

    def _list(self, _: model.ListTransactionsRequest, caller: Caller) -> None:
        plain = [steps.describe(name, entry.stored) for name, entry in self._entries.items()]
        self._turn.answer(caller, model.ListedTransactions((*self._joint.describe_all(), *plain)))

    def _list_live(self, request: model.LiveTransactionsRequest, caller: Caller) -> None:
        plain = [(name, entry.stored) for name, entry in self._entries.items()]
        live = tuple(
            steps.describe(name, stored)
            for name, stored in plain + self._joint.branches_of(request.producer_id)
            if stored.producer.id == request.producer_id and stored.partitions
        )
        self._turn.answer_once_stored(caller, model.ListedTransactions(live))

    def _decide(self, name: str, stored: Stored) -> _Entry:
        entry = self._entries.get(name)
        if entry is None or entry.stored is not stored:
            entry = self._entries[name] = entry or _Entry(stored)
            entry.stored = stored
            self._turn.store([TransactionRecord(name, stored)])
            self._set_deadline(name, stored)
            if stored.status in steps.ENDING:
                self._write_markers(name)
        return entry

    def _answer_or_hold(self, name: str, request: Request[Any], caller: Caller, value: object) -> None:
        if self._entries[name].stored.status in steps.ENDING:
            self._hold(name, request, caller)
        else:
            self._turn.answer_once_stored(caller, value)

    def _hold(self, name: str, request: Request[Any], caller: Caller) -> None:
        """Kafka refuses at once, and its clients sleep before they try again."""
        held = self._entries[name].held
        held.append((request, caller))
        if len(held) == 1:
            self._turn.wake(
                (self._stop_holding, name), 0 if self._config.strict_answers_enable else MAX_HOLD_MS
            )

    def _release(self, name: str) -> list[tuple[Request[Any], Caller]]:
        entry = self._entries[name]
        held, entry.held = entry.held, []
        self._turn.wake((self._stop_holding, name), None)
        return held

    def _stop_holding(self, name: str) -> None:
        error = error_for(
            ErrorCode.CONCURRENT_TRANSACTIONS, f"The last transaction of {name!r} is still ending"
        )
        for _, caller in self._release(name):
            self._turn.answer(caller, error)

    def _write_markers(self, name: str) -> None:
        stored = self._entries[name].stored

        def once_marked() -> None:
            self._decide(name, steps.complete(stored, self._turn.now.wall_ms))
            for request, caller in self._release(name):
                self._take(request, caller)

        self._markers.write(stored, once_marked)

    def _set_deadline(self, name: str, stored: Stored) -> None:
        now = self._turn.now
        if stored.status is Status.Ongoing and stored.started_ms is not None:
            # Its start may have been stamped by a clock that was ahead.
            after_ms = stored.timeout_ms - max(0, now.expiry_ms - stored.started_ms)
        else:
            after_ms = stored.updated_ms + self._config.transactional_id_expiration_ms - now.expiry_ms
        self._turn.wake((self._on_deadline, name), None if stored.status in steps.ENDING else after_ms)

    def _on_deadline(self, name: str) -> None:
        stored = self._entries[name].stored
        if stored.status is Status.Ongoing:
            self._decide(name, steps.abort_by_force(stored, self._turn.now.wall_ms))
        else:
            del self._entries[name]
            self._turn.store([TransactionRecord(name, None)])

    def _find(self, name: str) -> _Entry | None:
        if not name:
            raise InvalidRequestError("A transactional id must not be empty")
        return self._entries.get(name)

    def _entry(self, request: Any) -> _Entry:
        transaction: model.Transaction = request.transaction
        if (entry := self._find(transaction.transactional_id)) is None:
            raise steps.unknown_producer(transaction)
        connection: int | None = getattr(request, "connection", None)
        if connection is not None and transaction.producer == entry.stored.producer:
            entry.connection = max(entry.connection, connection)
        return entry

    def _exists(self, partition: TopicPartition) -> bool:
        topic = self._topics.get(partition.topic)
        return topic is not None and 0 <= partition.partition < len(topic.partitions)

    def _refusal(self, partition: TopicPartition) -> KafkaliteError | None:
        if not self._exists(partition):
            return UnknownTopicError(f"There is no partition {partition!s:.300}")
        if partition.topic in INTERNAL_TOPICS:
            return error_for(ErrorCode.INVALID_TOPIC_EXCEPTION, f"Only brokers write to {partition.topic}")
        return None


_HANDLERS: dict[type, Callable[[TransactionalIds, Any, Caller], None]] = {
    Init: TransactionalIds._init,
    LastEnd: TransactionalIds._end_last,
    Join: TransactionalIds._join,
    model.RenewJointTransactionRequest: TransactionalIds._renew_joint,
    model.EndJointTransactionRequest: TransactionalIds._end_joint,
    model.AddPartitionsToTransactionRequest: TransactionalIds._add_partitions,
    model.AddOffsetsToTransactionRequest: TransactionalIds._add_offsets,
    model.ConfirmTransactionRequest: TransactionalIds._confirm,
    model.EndTransactionRequest: TransactionalIds._end,
    model.DescribeTransactionRequest: TransactionalIds._describe,
    model.ListTransactionsRequest: TransactionalIds._list,
    model.LiveTransactionsRequest: TransactionalIds._list_live,
}
