"""The last stable offset, aborted ranges, and what markers do to producers."""

import pytest

from kafkalite.api.data import AbortedRange, ProducerId
from kafkalite.api.errors import ErrorCode, KafkaliteError
from kafkalite.api.transactions import ActiveProducer
from kafkalite.log.retention import apply_retention
from kafkalite.records.batch import CONTROL, batches
from tests.log.disk import COMPACT, flip, header_of


def write(disk, producer_id, key=b"k", *, producer_epoch=0, sequence=0):
    return disk.append((key, b"v"), producer=(producer_id, producer_epoch, sequence, True))


def refusal(call, *arguments):
    with pytest.raises(KafkaliteError) as raised:
        call(*arguments)
    return raised.value.code


def markers(disk):
    return [header.base_offset for header, _ in batches(disk.bytes()) if header.attributes & CONTROL]


def spanning(new_disk):
    """Producer 7 aborts 0, 2 and 4, one in each segment, with the marker at 6."""
    disk = new_disk()
    for sequence in range(3):
        write(disk, 7, sequence=sequence)
        disk.append()
        disk.log.roll()
    disk.end(7, commit=False)
    return disk


@pytest.mark.parametrize(
    "stop",
    [
        lambda disk: disk.stop(),
        lambda disk: disk.kill(),
        lambda disk: (disk.stop(), disk.files("log.checkpoint")[0].unlink()),
        lambda disk: (disk.stop(), disk.files("*.markers")[0].unlink()),
        lambda disk: (disk.stop(), flip(disk.files("*.markers")[0], 32)),
    ],
    ids=["stopped", "killed", "checkpoint lost", "index lost", "index damaged"],
)
def test_a_fetch_from_the_middle_of_an_abort_across_three_segments_lists_it_after_a_restart(new_disk, stop):
    disk = spanning(new_disk)
    stop(disk)
    log = disk.open()
    assert log.aborted_between(2, 3) == (AbortedRange(7, 0, 6),)
    assert [offset for offset, _, _ in disk.committed(2)] == [3, 5]
    assert (log.last_stable_offset(6), log.last_stable_offset(7), log.aborted_between(7, 8)) == (0, 7, ())


def test_losing_the_last_segment_with_its_markers_is_damage_and_reopens_the_transaction(new_disk):
    disk = spanning(new_disk)
    disk.stop()
    for path in disk.files("*6.*"):
        path.unlink()
    assert disk.open().damage and disk.log.last_stable_offset(6) == 0


@pytest.mark.parametrize("commit", [False, True])
def test_cutting_a_marker_reopens_its_transaction_and_lifts_its_fences(new_disk, commit):
    disk = new_disk()
    write(disk, 7)
    disk.end(7, commit=commit, producer_epoch=1, coordinator_epoch=5)
    disk.restart().truncate(1)
    log = disk.restart()
    assert (log.last_stable_offset(1), log.aborted_between(0, 9)) == (0, ())
    assert log.producers.describe() == (ActiveProducer(ProducerId(7, 0), 0, 1, None, 0),)
    assert log.producers.has_open(7, 0) and not log.producers.has_open(7, 1)


def test_a_marker_restarts_sequences_only_with_a_new_epoch_and_fences_older_writers(new_disk):
    disk = new_disk()
    check = disk.log.producers.check
    write(disk, 7)
    assert refusal(check, header_of(producer=(7, 0, 1))) == ErrorCode.INVALID_TXN_STATE
    disk.end(7, commit=True)
    assert check(header_of(producer=(7, 0, 1))) is check(header_of(producer=(7, 0, -1, True))) is None
    assert check(header_of(producer=(7, 0, 0, True))).base_offset == 0

    disk.end(7, commit=False, producer_epoch=1, coordinator_epoch=5)
    producers = disk.restart().producers
    check = producers.check
    assert check(header_of(producer=(7, 1, 0, True))) is producers.check_coordinator(7, 5) is None
    assert refusal(check, header_of(producer=(7, 1, 1, True))) == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert refusal(check, header_of(producer=(7, 0, -1, True))) == ErrorCode.INVALID_PRODUCER_EPOCH
    assert refusal(producers.check_coordinator, 7, 4) == ErrorCode.TRANSACTION_COORDINATOR_FENCED
    assert disk.log.aborted_between(0, 9) == ()


def test_a_producer_known_only_from_a_marker_may_go_on_from_any_sequence(new_disk):
    disk = new_disk()
    disk.end(7, commit=True)
    assert disk.log.producers.check(header_of(producer=(7, 0, 40, True))) is None


def test_an_open_transaction_holds_back_expiry_retention_and_compaction(new_disk):
    disk = new_disk(cleanup_policy=("compact", "delete"), retention_ms=1)
    write(disk, 7)
    disk.log.roll()
    apply_retention(disk.log, 1, 10**12)
    assert (disk.offsets(), disk.log.producers.has_open(7, 0), disk.plan(force=True)) == ([0], True, None)
    disk.end(7, commit=False)
    apply_retention(disk.log, 2, 10**12)
    assert (disk.offsets(), disk.log.aborted_between(0, 9), disk.files("*.markers")) == ([], (), [])


def test_a_marker_outlasts_its_data_its_horizon_and_the_slowest_replica(new_disk):
    disk = new_disk(cleanup_policy=COMPACT, delete_retention_ms=100)
    for sequence, commit in enumerate([True, False, True]):
        write(disk, 7, b"%d" % sequence, sequence=sequence)
        disk.end(7, commit=commit)
    disk.log.roll()
    assert disk.clean(now_ms=1000) and disk.offsets() == [0, 4]
    assert disk.plan(now_ms=1099) is None
    for _ in range(2):
        assert disk.clean(now_ms=9999, replicated_offset=3, force=True)
    assert (markers(disk), disk.log.aborted_between(0, 6)) == ([1, 3, 5], (AbortedRange(7, 2, 3),))

    assert disk.clean(now_ms=1100)
    assert (markers(disk), disk.log.aborted_between(0, 6), disk.plan(now_ms=9999)) == ([1, 5], (), None)


def test_an_emptied_batch_that_outlives_its_marker_opens_nothing_on_a_new_replica(new_disk):
    leader, follower = new_disk(cleanup_policy=COMPACT, delete_retention_ms=0), new_disk()
    for sequence in range(2):
        write(leader, 7, sequence=sequence)
        leader.end(7, commit=False)
    leader.log.roll()
    assert [leader.clean() for _ in range(3)] == [True, True, False]
    follower.log.append_replicated(leader.bytes(), 1)
    assert markers(follower) == [3]
    assert [follower.log.last_stable_offset(offset) for offset in range(5)] == list(range(5))


def test_many_transactions_inside_a_long_one_are_found_and_do_not_grow_the_checkpoint(new_disk):
    disk = new_disk()
    write(disk, 8)
    for sequence in range(1500):
        write(disk, 7, sequence=sequence)
        disk.end(7, commit=False)
    disk.end(8, commit=False)
    assert disk.log.last_stable_offset(5) == disk.log.last_stable_offset(3001) == 0
    assert disk.restart().aborted_between(601, 603) == (AbortedRange(7, 601, 602), AbortedRange(8, 0, 3001))
    assert disk.files("log.checkpoint")[0].stat().st_size < 1000
