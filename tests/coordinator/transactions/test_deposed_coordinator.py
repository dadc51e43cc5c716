"""A transaction coordinator that has been replaced, and does not know it, can commit no more writes."""

import pytest

from kafkalite import ErrorCode, KafkaliteError, UnavailableError
from kafkalite.api import transactions as model
from kafkalite.api.data import ProducerId
from kafkalite.api.ids import TopicPartition
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.coordinator.runtime.rules.effects import Answer, Now, Store, Wake
from kafkalite.coordinator.transactions.rules.records import Status, Stored, TransactionRecord
from kafkalite.coordinator.transactions.rules.transactions import TransactionalIds

PRODUCER, NOW, T0 = ProducerId(7, 3), Now(5000, 5000), TopicPartition("t", 0)


def loaded(status, own_epoch=False):
    """The machine, and its timer for a transaction that has outlived its timeout."""
    machine = TransactionalIds(BrokerConfig(), {}, 0)
    stored = Stored(PRODUCER, 1000, status, 0, 0, frozenset({T0}), own_epoch)
    machine.load(*TransactionRecord("id", stored).encode())
    [timer] = [each for each in machine.on_loaded(NOW) if isinstance(each, Wake)]
    return machine, timer


def answers(machine, effects):
    """With a log that commits nothing more: a completion succeeds only if no record is before it."""
    error = None
    for effect in effects:
        if isinstance(effect, Store):
            if effect.records:
                error = UnavailableError("deposed", ErrorCode.NOT_COORDINATOR)
            if effect.completion:
                effects += machine.on_written(effect.completion, error, NOW)
    values = [each.value for each in effects if isinstance(each, Answer)]
    return [each.code if isinstance(each, KafkaliteError) else each for each in values]


def committing(own_epoch=False):
    return model.EndTransactionRequest(model.Transaction("id", PRODUCER, own_epoch), commit=True)


@pytest.mark.parametrize("own_epoch", [False, True])
def test_it_does_not_call_a_transaction_aborted_that_its_successor_may_have_committed(own_epoch):
    machine, timer = loaded(Status.Ongoing, own_epoch)
    effects = machine.on_wake(timer.key, NOW) + machine.on_request(committing(own_epoch), "caller", NOW)
    assert answers(machine, effects) == [ErrorCode.NOT_COORDINATOR]


def test_it_does_not_take_the_commit_of_a_later_transaction_for_a_retry():
    machine, _ = loaded(Status.CompleteCommit)
    assert answers(machine, machine.on_request(committing(), "caller", NOW)) == [ErrorCode.NOT_COORDINATOR]


def test_no_coordinator_confirms_a_write_to_a_partition_that_it_would_send_no_marker():
    machine, _ = loaded(Status.Ongoing)
    request = model.ConfirmTransactionRequest(model.Transaction("id", PRODUCER), (T0,))
    assert answers(machine, machine.on_request(request, "caller", NOW)) == [ErrorCode.BROKER_NOT_AVAILABLE]
