"""A producer of transactions v2 that runs out of epochs is given a new id by its EndTxn."""

import pytest

from kafkalite.api import transactions as model
from kafkalite.api.data import ProducerId
from kafkalite.api.ids import TopicPartition
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.coordinator.runtime.rules.effects import Answer, Now, Store, Work
from kafkalite.coordinator.transactions.rules.records import Status, Stored, TransactionRecord
from kafkalite.coordinator.transactions.rules.transactions import LastEnd, TransactionalIds

WORN, NOW = ProducerId(7, model.LAST_EPOCH - 1), Now(0, 0)
COMMIT = model.EndTransactionRequest(model.Transaction("id", WORN, own_epoch=True), commit=True)
OPEN = Stored(WORN, 1000, Status.Ongoing, 0, 0, frozenset({TopicPartition("t", 0)}), own_epoch=True)


def commit_after_loading(log, spare_id):
    """The records that a new coordinator adds, the markers that it writes, and its answer."""
    machine = TransactionalIds(BrokerConfig(), {}, 0)
    for record in log:
        machine.load(*record.encode())
    effects = machine.on_loaded(NOW) + machine.on_request(LastEnd(COMMIT, spare_id), "caller", NOW)
    for effect in effects:
        if isinstance(effect, Store | Work) and effect.completion:
            effects += machine.on_written(effect.completion, None, NOW)
    [answer] = [each.value for each in effects if isinstance(each, Answer)]
    records = [record for each in effects if isinstance(each, Store) for record in each.records]
    return records, [each.job.producer for each in effects if isinstance(each, Work)], answer


def test_the_markers_have_the_old_id_and_the_answer_has_the_new():
    records, markers, answer = commit_after_loading([TransactionRecord("id", OPEN)], spare_id=8)
    assert (markers, answer) == ([ProducerId(7, model.LAST_EPOCH)], ProducerId(8, 0))
    assert (records[-1].value.producer, records[-1].value.status) == (answer, Status.CompleteCommit)


@pytest.mark.parametrize(("stored", "new_id"), [(1, 9), (2, 9), (3, 8)])
def test_a_retry_succeeds_wherever_the_coordinator_died(stored, new_id):
    log = [TransactionRecord("id", OPEN)]
    log += commit_after_loading(log, spare_id=8)[0][:stored]
    assert commit_after_loading(log, spare_id=9)[2] == ProducerId(new_id, 0)
