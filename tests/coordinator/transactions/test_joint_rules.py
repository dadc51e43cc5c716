from dataclasses import replace
from types import SimpleNamespace

import pytest

from kafkalite import (
    FencedError,
    InvalidRequestError,
    JointTransaction,
    ProducerId,
    TopicPartition,
    TransactionAbortedError,
)
from kafkalite.api import transactions as model
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.coordinator.runtime.rules.effects import Answer, Now, Store, Wake, Work
from kafkalite.coordinator.transactions.rules.records import Branch, BranchRecord, Status, Stored
from kafkalite.coordinator.transactions.rules.transactions import Join, TransactionalIds
from tests.coordinator.transactions.test_deposed_coordinator import answers

T0, TIMEOUT_MS = TopicPartition("t", 0), 1000
JOB = JointTransaction("id", "first", 5)
REPLAY, NEXT = replace(JOB, run="second"), JointTransaction("id", "third", 6)


class Coordinator:
    """Its log commits at once, and so do its markers unless `stalled` is a list to leave them in."""

    def __init__(self, log=(), now_ms=0):
        self.log, self.now_ms, self.timers, self.markers, self.answers = list(log), now_ms, {}, {}, []
        self.stalled = None
        self.machine = TransactionalIds(BrokerConfig(), {"t": SimpleNamespace(partitions=[0])}, 0)
        for record in log:
            self.machine.load(*record)
        self.perform(self.machine.on_loaded(self.now))

    @property
    def now(self):
        return Now(self.now_ms, self.now_ms)

    def perform(self, effects):
        for effect in effects:
            match effect:
                case Store(records, sequel):
                    self.log += [record.encode() for record in records]
                    effects += self.machine.on_written(sequel, None, self.now) if sequel else []
                case Work() if self.stalled is not None:
                    self.stalled.append(effect)
                case Work(job, sequel):
                    self.markers[ProducerId(job.producer.id, job.producer.epoch - 1)] = job.commit
                    effects += self.machine.on_written(sequel, None, self.now)
                case Wake(key, at_ms):
                    self.timers[key] = at_ms
                case Answer(_, value):
                    self.answers.append(value)

    def ask(self, request):
        self.perform(self.machine.on_request(request, "caller", self.now))
        answer = self.answers.pop() if self.answers else None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def wait(self, ms):
        self.now_ms += ms
        for key in list(self.timers):
            if self.timers[key] is not None and self.timers[key] <= self.now_ms:
                self.timers[key] = None
                self.perform(self.machine.on_wake(key, self.now))

    def branch(self, joint):
        branch = self.ask(Join(model.JoinTransactionRequest(joint, TIMEOUT_MS), len(self.log))).branch
        if branch:
            self.write(branch)
        return branch

    def write(self, branch):
        self.ask(model.ConfirmTransactionRequest(model.Transaction("id", branch, True), (T0,)))

    def commit(self, joint, *branches):
        return self.ask(model.EndJointTransactionRequest(joint, True, branches))


@pytest.fixture
def coordinator():
    return Coordinator()


def test_a_successor_with_any_prefix_of_a_commit_commits_all_chosen_branches_or_none(coordinator):
    first, spare, second, other = map(coordinator.branch, (JOB, JOB, JOB, REPLAY))
    before = len(coordinator.log)
    coordinator.commit(JOB, first, second)

    outcomes = set()
    for size in range(before, len(coordinator.log) + 1):
        successor = Coordinator(coordinator.log[:size])
        successor.wait(TIMEOUT_MS)
        state = successor.ask(model.DescribeTransactionRequest("id"))
        has_committed = state.committed_joint == JOB
        outcomes.add(has_committed)
        expected = {first: has_committed, second: has_committed, spare: False, other: False}
        assert successor.markers.items() <= expected.items()
        assert state.state.startswith("Complete")

        retried = Coordinator(coordinator.log[:size])
        assert retried.commit(JOB, first, second) == model.JointOutcome(True, True)
        assert retried.markers.items() <= coordinator.markers.items()
    assert outcomes == {False, True}
    assert coordinator.markers == {first: True, second: True, spare: False, other: False}


def test_a_sequence_commits_once_and_an_earlier_one_is_refused(coordinator):
    mine, theirs = coordinator.branch(JOB), coordinator.branch(REPLAY)
    coordinator.commit(JOB, mine)

    assert coordinator.commit(REPLAY, theirs).is_committed
    assert coordinator.markers == {mine: True, theirs: False}
    assert coordinator.branch(REPLAY) is None
    coordinator.commit(NEXT)
    with pytest.raises(FencedError, match="sequence 6, so it cannot go back to 5"):
        coordinator.branch(REPLAY)


def test_a_commit_that_names_an_aborted_branch_aborts_the_rest(coordinator):
    kept, lost = coordinator.branch(JOB), coordinator.branch(JOB)
    with pytest.raises(InvalidRequestError, match="only with its joint"):
        coordinator.ask(model.EndTransactionRequest(model.Transaction("id", lost, True), True))
    coordinator.ask(model.EndTransactionRequest(model.Transaction("id", lost, True), False))
    reused = coordinator.branch(JOB)
    assert reused.id == lost.id
    with pytest.raises(TransactionAbortedError):
        coordinator.write(lost)

    with pytest.raises(TransactionAbortedError):
        coordinator.commit(JOB, kept, lost)
    assert coordinator.markers == {kept: False, lost: False, reused: False}


def test_only_the_run_that_is_renewed_outlasts_its_timeout_and_a_failover(coordinator):
    kept, dead = coordinator.branch(JOB), coordinator.branch(REPLAY)
    for _ in range(3):
        coordinator.wait(TIMEOUT_MS - 1)
        coordinator.ask(model.RenewJointTransactionRequest(JOB))
    assert coordinator.markers == {dead: False}
    with pytest.raises(TransactionAbortedError, match="nothing renewed it"):
        coordinator.branch(REPLAY)

    successor = Coordinator(coordinator.log, coordinator.now_ms)
    successor.wait(TIMEOUT_MS - 1)
    successor.commit(JOB, kept)
    assert successor.markers == {kept: True}


def test_a_commit_is_answered_after_its_markers_or_says_that_they_are_late(coordinator):
    branch, coordinator.stalled = coordinator.branch(JOB), []
    assert coordinator.commit(JOB, branch) is None
    coordinator.wait(60_000)
    assert coordinator.answers.pop() == model.JointOutcome(True, False)

    assert coordinator.commit(JOB, branch) is None
    markers, coordinator.stalled = coordinator.stalled, None
    coordinator.perform(markers)
    assert coordinator.answers == [model.JointOutcome(True, True)]


@pytest.mark.parametrize(("sequence", "keys_left"), [(None, 0), (5, 1)])
def test_an_idle_id_expires_but_for_its_committed_sequence(coordinator, sequence, keys_left):
    joint = replace(JOB, sequence=sequence)
    coordinator.commit(joint, coordinator.branch(joint))
    coordinator.wait(BrokerConfig().transactional_id_expiration_ms)

    compacted = [record for record in {record[0]: record for record in coordinator.log}.values() if record[1]]
    assert len(compacted) == keys_left
    assert (Coordinator(compacted).branch(joint) is None) == bool(keys_left)


def test_a_branch_whose_epochs_have_run_out_is_replaced():
    worn = Stored(ProducerId(77, model.WORN_EPOCH), TIMEOUT_MS, Status.CompleteCommit, 0)
    coordinator = Coordinator([BranchRecord("id", 77, Branch(JOB, worn)).encode()])

    assert coordinator.branch(NEXT) == ProducerId(1, 0)
    assert BranchRecord("id", 77, None).encode() in coordinator.log


def test_a_deposed_coordinator_does_not_call_a_commit_aborted_for_a_branch_that_it_never_saw(coordinator):
    request = model.EndJointTransactionRequest(JOB, True, (ProducerId(9, 0),))
    effects = coordinator.machine.on_request(request, "caller", coordinator.now)
    assert [code.name for code in answers(coordinator.machine, effects)] == ["NOT_COORDINATOR"]
