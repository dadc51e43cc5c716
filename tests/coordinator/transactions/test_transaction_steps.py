from dataclasses import replace

import pytest

from kafkalite import ErrorCode, KafkaliteError
from kafkalite.api.data import ProducerId
from kafkalite.api.ids import TopicPartition
from kafkalite.api.transactions import WORN_EPOCH, InitTransactionsRequest, Transaction
from kafkalite.coordinator.groups.rules.offsets import GroupOffsets
from kafkalite.coordinator.groups.rules.records import OffsetRecord, PendingOffset, StoredOffset
from kafkalite.coordinator.runtime.rules.effects import Ended
from kafkalite.coordinator.transactions.rules import steps
from kafkalite.coordinator.transactions.rules.records import Status, Stored, TransactionRecord, decode

T0 = TopicPartition("t", 0)
PRODUCER = ProducerId(7, 3)
IDLE = Stored(PRODUCER, 1000, Status.Empty, 0)


def initialise(stored, current=None):
    return steps.initialise(stored, InitTransactionsRequest("id", 1000, current), 99, 0)


def opened(own_epoch):
    transaction = Transaction("id", PRODUCER, own_epoch)
    return steps.add(IDLE, transaction, [T0], 0), transaction


def refusal(step):
    with pytest.raises(KafkaliteError) as raised:
        step()
    return raised.value.code


@pytest.mark.parametrize("own_epoch", [False, True])
@pytest.mark.parametrize("commit", [False, True])
def test_ending_again_changes_nothing_and_ending_the_other_way_is_refused(own_epoch, commit):
    stored, transaction = opened(own_epoch)
    prepared = steps.end(stored, transaction, commit=commit, now_ms=1)
    assert prepared.producer.epoch == PRODUCER.epoch + own_epoch
    for state in (prepared, steps.complete(prepared, 2)):
        assert steps.end(state, transaction, commit=commit, now_ms=3) is state
        code = refusal(lambda state=state: steps.end(state, transaction, commit=not commit, now_ms=3))
        assert code in (ErrorCode.INVALID_TXN_STATE, ErrorCode.TRANSACTION_ABORTABLE)


def test_a_running_producers_retried_initialisation_does_not_fence_itself():
    first = initialise(IDLE, PRODUCER)
    assert first.producer == ProducerId(7, 4)
    assert initialise(first, PRODUCER) is first
    assert refusal(lambda: initialise(initialise(first), PRODUCER)) == ErrorCode.PRODUCER_FENCED


def test_a_producer_whose_transaction_timed_out_can_initialise_again():
    aborted = steps.complete(steps.abort_by_force(opened(False)[0], 1), 2)
    assert initialise(aborted, PRODUCER).producer == ProducerId(7, 5)


def test_a_worn_epoch_gets_a_new_producer_id():
    worn = replace(IDLE, producer=ProducerId(7, WORN_EPOCH))
    assert initialise(worn, worn.producer).producer == ProducerId(99, 0)


@pytest.mark.parametrize("own_epoch", [False, True])
def test_a_record_reads_back_as_it_was_written(own_epoch):
    partitions = frozenset({TopicPartition("x" * 249, n) for n in range(200)} | {T0})
    for value in (
        None,
        IDLE,
        Stored(PRODUCER, 5, Status.PrepareAbort, 9, 8, partitions, own_epoch, ProducerId(7, 2)),
    ):
        assert decode(*TransactionRecord("ïd", value).encode()) == ("ïd", value)


def offset(number):
    return OffsetRecord("g", T0, StoredOffset(number, None, "", 0, "id"))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([PendingOffset(1, offset(1)), offset(2), Ended(1, True)], 2),
        ([PendingOffset(1, offset(1)), PendingOffset(2, offset(2)), Ended(2, True), Ended(1, True)], 2),
        ([PendingOffset(1, offset(1)), PendingOffset(2, offset(2)), Ended(1, True), Ended(2, False)], 1),
    ],
)
def test_the_later_committed_offset_in_the_log_wins_as_it_will_after_compaction(changes, expected):
    offsets = GroupOffsets({})
    for change in changes:
        offsets.load(change)
    assert (offsets.latest["g"][T0].offset, offsets.pending_groups()) == (expected, set())
