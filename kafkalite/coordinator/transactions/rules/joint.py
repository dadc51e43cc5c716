"""Joint transactions: many producers each write a branch, and one request commits a chosen set of them.

A branch is a transaction with a producer id of its own, so partitions and consumers know nothing of this.
All branches share a transactional id, and so this coordinator and its log. A commit writes, in this order:

1. PrepareAbort for each branch that was not chosen.
2. The decision, which is one record, and the moment of the commit.
3. PrepareCommit for each chosen branch.

A new coordinator has some prefix of those. Without the decision, no branch has committed and the chosen ones
are still open. With it, the open ones are exactly the chosen ones, and it commits them.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from kafkalite.api import transactions as model
from kafkalite.api.data import ProducerId
from kafkalite.api.errors import ErrorCode, FencedError, InvalidRequestError, TransactionAbortedError
from kafkalite.api.ids import TopicPartition
from kafkalite.api.request import MAX_ELEMENTS
from kafkalite.api.transactions import JointTransaction
from kafkalite.coordinator.runtime.rules.effects import Caller, Turn
from kafkalite.coordinator.transactions.rules import steps
from kafkalite.coordinator.transactions.rules.markers import MAX_HOLD_MS, MarkerWriter
from kafkalite.coordinator.transactions.rules.records import (
    Branch,
    BranchRecord,
    Decision,
    DecisionRecord,
    Status,
    Stored,
)

_MAX_RUN_CHARS = 255


@dataclass(slots=True)
class _Entry:
    """One transactional id. Each producer id of `branches` is in one of `open`, `ending` and `idle`."""

    decision: Decision = field(default_factory=Decision)
    branches: dict[int, Branch] = field(default_factory=dict)
    open: dict[JointTransaction, set[int]] = field(default_factory=dict)  # no set is empty
    ending: set[int] = field(default_factory=set)
    idle: set[int] = field(default_factory=set)  # used again, since partitions remember every producer id
    waiting: list[Caller] = field(default_factory=list)  # for the markers of a commit

    def file(self, branch: Branch) -> None:
        producer_id, status = branch.stored.producer.id, branch.stored.status
        self.branches[producer_id] = branch
        siblings = self.open.setdefault(branch.joint, set())
        for group in (siblings, self.ending, self.idle):
            group.discard(producer_id)
        if status is Status.Ongoing:
            siblings.add(producer_id)
        else:
            (self.ending if status in steps.ENDING else self.idle).add(producer_id)
        if not siblings:
            del self.open[branch.joint]

    def open_branches(self, joint: JointTransaction) -> list[Branch]:
        return [self.branches[producer_id] for producer_id in sorted(self.open.get(joint, ()))]


class JointTransactions:
    """Those of one partition of __transaction_state. An ordinary producer with the same id is unrelated."""

    def __init__(self, turn: Turn, markers: MarkerWriter, expiration_ms: int) -> None:
        self._turn = turn
        self._markers = markers
        self._expiration_ms = expiration_ms
        self._entries: dict[str, _Entry] = {}

    def load(self, record: BranchRecord | DecisionRecord) -> None:
        entry = self._entries.setdefault(record.transactional_id, _Entry())
        if isinstance(record, DecisionRecord):
            entry.decision = record.value or Decision()
        elif record.value:
            entry.branches[record.producer_id] = record.value
        else:
            entry.branches.pop(record.producer_id, None)
        if not entry.branches and entry.decision == Decision():
            del self._entries[record.transactional_id]

    def on_loaded(self) -> None:
        """Renewals are not stored, so every open transaction gets a whole timeout again."""
        for name, entry in self._entries.items():
            for branch in list(entry.branches.values()):
                entry.file(branch)
                if branch.stored.status in steps.ENDING:
                    self._write_markers(branch)
            if committed := entry.decision.committed:
                self._end_branches(entry.open_branches(committed), commit=True)
            for joint in entry.open:
                self.renew(joint)
            self._set_expiry(name)

    def join(self, request: model.JoinTransactionRequest, spare_id: int) -> model.JoinedTransaction:
        joint, now_ms = request.transaction, self._turn.now.wall_ms
        entry = self._entry(joint)
        if _has_landed(entry, joint):
            return model.JoinedTransaction(None)
        if joint == entry.decision.aborted:
            raise _aborted(joint)
        if len(entry.open.get(joint, ())) >= MAX_ELEMENTS:  # all that a commit can name
            raise InvalidRequestError(
                f"A joint transaction may have {MAX_ELEMENTS:,} branches: use fewer writers"
            )
        idle = entry.branches[entry.idle.pop()].stored if entry.idle else None
        fresh = steps.initialise(
            idle, model.InitTransactionsRequest(joint.transactional_id, request.timeout_ms), spare_id, now_ms
        )
        if idle and idle.producer.id != fresh.producer.id:  # its epochs have run out
            self._drop(joint.transactional_id, idle.producer.id)
        transaction = model.Transaction(joint.transactional_id, fresh.producer, own_epoch=True)
        self._store(Branch(joint, steps.add(fresh, transaction, (), now_ms)))
        self.renew(joint)
        return model.JoinedTransaction(fresh.producer)

    def renew(self, joint: JointTransaction) -> None:
        if (entry := self._entries.get(joint.transactional_id)) and joint in entry.open:
            timeout_ms = entry.branches[next(iter(entry.open[joint]))].stored.timeout_ms
            self._turn.wake((self._abort, joint), timeout_ms)

    def is_branch(self, transaction: model.Transaction) -> bool:
        entry = self._entries.get(transaction.transactional_id)
        return entry is not None and transaction.producer.id in entry.branches

    def add(self, transaction: model.Transaction, partitions: Collection[TopicPartition]) -> None:
        branch = self._branch(transaction)
        if not _is_open(branch, transaction.producer):
            raise TransactionAbortedError(f"This branch of {transaction.transactional_id!r} has ended")
        stored = steps.add(branch.stored, transaction, partitions, self._turn.now.wall_ms)
        if stored is not branch.stored:
            self._store(replace(branch, stored=stored))

    def abort_branch(self, request: model.EndTransactionRequest) -> ProducerId:
        if request.commit:
            raise InvalidRequestError("A branch commits only with its joint transaction")
        branch = self._branch(request.transaction)
        if _is_open(branch, request.transaction.producer):
            self._end_branches([branch], commit=False)
        return request.transaction.producer

    def end(self, request: model.EndJointTransactionRequest, caller: Caller) -> None:
        """Every outcome but a stored commit takes a write, which a deposed coordinator cannot make."""
        joint, entry = request.transaction, self._entry(request.transaction)
        if not _has_landed(entry, joint):
            still_open = {branch.stored.producer for branch in entry.open_branches(joint)}
            if request.commit and joint != entry.decision.aborted and still_open.issuperset(request.branches):
                self._commit(joint, set(request.branches))
            else:
                self._abort(joint)
                outcome = _aborted(joint) if request.commit else model.JointOutcome(False, True)
                self._turn.answer_once_stored(caller, outcome)
                return
        entry.waiting.append(caller)
        if not entry.ending:
            self._release(joint.transactional_id)
        elif len(entry.waiting) == 1:
            self._turn.wake((self._release, joint.transactional_id), MAX_HOLD_MS)

    def describe(self, name: str) -> model.DescribedTransaction | None:
        """By its oldest unfinished branch, which is the one that readers wait for, or else its latest."""
        entry = self._entries.get(name)
        if entry is None or not (entry.branches or entry.decision.committed):
            return None
        branches = [branch.stored for branch in entry.branches.values()]
        unfinished = [each for each in branches if each.status in (Status.Ongoing, *steps.ENDING)]
        if unfinished:
            shown = min(unfinished, key=lambda each: (each.status is not Status.Ongoing, each.started_ms))
        else:
            has_committed = entry.decision.committed and not entry.decision.aborted
            status = Status.CompleteCommit if has_committed else Status.CompleteAbort
            nobody = Stored(ProducerId(-1, -1), 0, status, 0)
            shown = replace(max(branches, key=lambda each: each.updated_ms, default=nobody), status=status)
        partitions = frozenset().union(*(each.partitions for each in unfinished))
        described = steps.describe(name, replace(shown, partitions=partitions))
        return replace(described, open_joints=tuple(entry.open), committed_joint=entry.decision.committed)

    def describe_all(self) -> list[model.DescribedTransaction]:
        return list(filter(None, map(self.describe, self._entries)))

    def branches_of(self, producer_id: int) -> list[tuple[str, Stored]]:
        """Each with its transactional id."""
        return [
            (name, entry.branches[producer_id].stored)
            for name, entry in self._entries.items()
            if producer_id in entry.branches
        ]

    def _commit(self, joint: JointTransaction, chosen: set[ProducerId]) -> None:
        entry = self._entries[joint.transactional_id]
        for other in [each for each in entry.open if _order(each) <= _order(joint)]:
            branches = entry.open_branches(other)
            self._end_branches(
                [each for each in branches if each.stored.producer not in chosen], commit=False
            )
        self._decide(joint.transactional_id, Decision(joint, None, self._turn.now.wall_ms))
        self._end_branches(entry.open_branches(joint), commit=True)

    def _abort(self, joint: JointTransaction) -> None:
        entry = self._entries[joint.transactional_id]
        self._end_branches(entry.open_branches(joint), commit=False)
        self._decide(
            joint.transactional_id, Decision(entry.decision.committed, joint, self._turn.now.wall_ms)
        )

    def _end_branches(self, branches: list[Branch], *, commit: bool) -> None:
        for branch in branches:
            ending = Branch(branch.joint, steps.prepare(branch.stored, self._turn.now.wall_ms, commit=commit))
            self._store(ending)
            self._write_markers(ending)

    def _write_markers(self, branch: Branch) -> None:
        name = branch.joint.transactional_id

        def once_marked() -> None:
            self._store(replace(branch, stored=steps.complete(branch.stored, self._turn.now.wall_ms)))
            if not self._entries[name].ending:
                self._release(name)
                self._set_expiry(name)

        self._markers.write(branch.stored, once_marked)

    def _release(self, name: str) -> None:
        entry = self._entries[name]
        waiting, entry.waiting = entry.waiting, []
        self._turn.wake((self._release, name), None)
        for caller in waiting:
            self._turn.answer_once_stored(caller, model.JointOutcome(True, not entry.ending))

    def _store(self, branch: Branch) -> None:
        name = branch.joint.transactional_id
        self._entries[name].file(branch)
        self._turn.store([BranchRecord(name, branch.stored.producer.id, branch)])
        if branch.joint not in self._entries[name].open:
            self._turn.wake((self._abort, branch.joint), None)

    def _drop(self, name: str, producer_id: int) -> None:
        del self._entries[name].branches[producer_id]
        self._turn.store([BranchRecord(name, producer_id, None)])

    def _decide(self, name: str, decision: Decision) -> None:
        self._entries[name].decision = decision
        self._turn.store([DecisionRecord(name, decision)])
        self._set_expiry(name)

    def _set_expiry(self, name: str) -> None:
        entry = self._entries[name]
        used_ms = max(
            [entry.decision.updated_ms, *(each.stored.updated_ms for each in entry.branches.values())]
        )
        self._turn.wake((self._expire, name), used_ms + self._expiration_ms - self._turn.now.expiry_ms)

    def _expire(self, name: str) -> None:
        """A committed sequence stays, since the work that it stands for can be tried again at any time."""
        entry = self._entries[name]
        if entry.open or entry.ending:  # their end sets the timer again
            return
        while entry.idle:
            self._drop(name, entry.idle.pop())
        if entry.decision.committed is None or entry.decision.committed.sequence is None:
            del self._entries[name]
            self._turn.store([DecisionRecord(name, None)])

    def _entry(self, joint: JointTransaction) -> _Entry:
        if not joint.transactional_id:
            raise InvalidRequestError("A transactional id must not be empty")
        if len(joint.run) > _MAX_RUN_CHARS or (joint.sequence or 0) < 0:
            raise InvalidRequestError(
                f"A run may have {_MAX_RUN_CHARS} characters, and a sequence must not be negative"
            )
        return self._entries.setdefault(joint.transactional_id, _Entry())

    def _branch(self, transaction: model.Transaction) -> Branch:
        return self._entries[transaction.transactional_id].branches[transaction.producer.id]


def _is_open(branch: Branch, producer: ProducerId) -> bool:
    return branch.stored.status is Status.Ongoing and branch.stored.producer == producer


def _order(joint: JointTransaction) -> int:
    return -1 if joint.sequence is None else joint.sequence


def _has_landed(entry: _Entry, joint: JointTransaction) -> bool:
    """Whether any run has committed this sequence. Of an earlier one than the last, that is not known."""
    committed = entry.decision.committed
    if committed and _order(joint) < _order(committed):
        raise FencedError(
            f"{joint.transactional_id!r} has committed sequence {committed.sequence}, "
            f"so it cannot go back to {joint.sequence}",
            ErrorCode.PRODUCER_FENCED,
        )
    return committed is not None and committed.sequence == joint.sequence


def _aborted(joint: JointTransaction) -> TransactionAbortedError:
    return TransactionAbortedError(
        f"The joint transaction of {joint.transactional_id!r}, or a branch that it needs, has been aborted: "
        "on request, or because nothing renewed it within its timeout"
    )
