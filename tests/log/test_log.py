"""Appending, replicating, syncing and retention."""

import dataclasses
import errno
import struct

import pytest

from kafkalite.api.errors import InvalidRecordError
from kafkalite.log.retention import age, apply_retention
from kafkalite.records.batch import batches
from tests.log.disk import batch_of

PAIR = (b"a", b"1"), (b"b", b"2")


def stamped(offset, epoch=0, records=()):
    batch = batch_of(*records)
    struct.pack_into(">q", batch, 0, offset)
    struct.pack_into(">i", batch, 12, epoch)
    return bytes(batch)


def test_a_follower_ends_up_with_the_leaders_bytes_and_producers(new_disk):
    leader, follower = new_disk(), new_disk(segment_bytes=200)
    for sequence in range(9):
        leader.append(epoch=sequence // 4, producer=(7, 0, sequence))

    follower.log.append_replicated(leader.bytes(), 1)

    assert follower.bytes() == leader.bytes()
    assert len(follower.files()) == 5
    assert 7 in follower.log.producers
    assert [follower.log.epoch_at(offset) for offset in (3, 4, 9, 10)] == [0, 1, 2, None]


def test_a_follower_truncates_by_epoch_until_it_matches_the_leader(new_disk):
    a, b = new_disk(), new_disk()
    for disk, epochs in ((a, (0, 1, 3)), (b, (0, 2))):
        for epoch in epochs:
            disk.append(epoch=epoch)

    while True:
        epoch, leaders_end = b.log.end_of_epoch(a.log.last_epoch)
        own_epoch, own_end = a.log.end_of_epoch(epoch)
        a.log.truncate(min(leaders_end, own_end))
        if own_epoch == epoch:
            break

    assert a.offsets() == [0]
    a.log.append_replicated(b.bytes(1), 1)
    assert a.bytes() == b.bytes()


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (stamped(1, 1)[:-1], "incomplete"),
        (stamped(1, 1)[:20], "incomplete"),
        (stamped(1, 1)[:-1] + b"!", "CRC"),
        (stamped(0, 1), "1 is next"),
        (stamped(1, 0), "after epoch 1"),
        (bytes(70), "magic 0"),
    ],
    ids=["body", "header", "crc", "offset", "epoch", "zeros"],
)
def test_one_bad_batch_from_the_leader_keeps_all_of_them_out(new_disk, bad, cause):
    disk = new_disk()
    with pytest.raises(InvalidRecordError, match=cause):
        disk.log.append_replicated(stamped(0, 1) + bad, 1)
    assert (disk.log.end_offset, disk.files()) == (0, [])


@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize("far", [9, 2**31 - 1, 2**31, 2**40])
def test_a_gap_from_the_leaders_compaction_survives_a_kill_and_is_read_across(new_disk, sync, far):
    disk = new_disk(sync=sync)
    disk.log.append_replicated(stamped(0) + stamped(far) + stamped(far + 5), 1)
    disk.kill()

    assert disk.open().damage is None
    assert disk.offsets() == [0, far, far + 5]
    assert disk.bytes(2) == stamped(far) + stamped(far + 5)
    disk.log.truncate(4)
    assert disk.restart().end_offset == 1


def test_an_empty_follower_takes_the_batch_that_holds_the_leaders_start(new_disk):
    disk = new_disk()
    disk.log.reset(11)
    disk.log.append_replicated(stamped(10, records=PAIR), 1)
    assert (disk.restart().start_offset, disk.offsets()) == (11, [11])


def test_a_sync_stores_only_what_was_appended_before_it_began(new_disk):
    disk = new_disk(sync=True, segment_bytes=200)
    disk.fill(5)
    job = disk.log.begin_sync()
    disk.fill(4)
    job.run()
    disk.log.finish_sync(job)
    assert disk.log.stored_offset == 5

    disk.cut_power()
    assert (disk.open().damage, disk.offsets()) == (None, [0, 1, 2, 3, 4])
    assert disk.log.begin_sync() is None


@pytest.mark.parametrize("runs_first", [False, True])
def test_a_sync_does_not_vouch_for_offsets_that_were_truncated_and_refilled(new_disk, runs_first):
    disk = new_disk(sync=True, segment_bytes=200)
    disk.fill(6)
    job = disk.log.begin_sync()
    if runs_first:
        job.run()
    disk.log.truncate(1)
    disk.fill(2, epoch=1)
    if not runs_first:
        job.run()
    disk.log.finish_sync(job)
    assert disk.log.stored_offset == 1

    disk.cut_power()
    assert (disk.open().damage, disk.offsets()) == (None, [0])


def test_rolling_leaves_its_syncs_to_the_job(new_disk, monkeypatch):
    disk, synced = new_disk(sync=True, segment_bytes=14), []
    monkeypatch.setattr(disk.directory.disk, "sync", lambda path, **_: synced.append(str(path)))
    disk.fill(3)
    assert synced == []

    disk.store()
    assert {*map(str, disk.files()), str(disk.folder), str(disk.path)} <= set(synced)


def test_a_failed_sync_is_never_retried_into_a_success(new_disk, monkeypatch):
    def fail(path):
        raise OSError(errno.EIO, "the disk failed")

    disk = new_disk(sync=True)
    disk.fill(1)
    job = disk.log.begin_sync()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="the disk failed"):
        patch.setattr(disk.directory.disk, "sync", fail)
        job.run()
    disk.log.finish_sync(job)

    assert disk.log.stored_offset == 0
    for attempt in (disk.log.begin_sync, disk.append):
        with pytest.raises(OSError, match="the disk failed"):
            attempt()


def test_a_segment_rolls_by_age_on_append_and_when_idle(new_disk):
    disk = new_disk(segment_ms=100)
    for now_ms in (0, 99, 100):
        disk.append(now_ms=now_ms)
    age(disk.restart(), 200, 200, 1000)
    assert [int(path.stem) for path in disk.files()] == [0, 2, 3]


@pytest.mark.parametrize("after_max_ms", [3_600_000, 2**63 - 1])
def test_a_timestamp_in_microseconds_does_not_hold_its_segment(new_disk, after_max_ms):
    disk, now_ms = new_disk(retention_ms=100, message_timestamp_after_max_ms=after_max_ms), 1_700_000_000_000
    disk.append(timestamp_ms=now_ms * 1000, now_ms=now_ms)
    apply_retention(disk.log, 1, now_ms + 101)
    assert disk.log.start_offset == 1


def test_an_append_under_a_clock_that_was_far_ahead_does_not_hold_its_segment(new_disk):
    disk = new_disk(retention_ms=100)
    disk.append(now_ms=10**15)
    age(disk.log, 1000, 1000, 1000)
    apply_retention(disk.log, 1, 1101)
    assert disk.log.start_offset == 1


def test_retention_counts_from_the_later_of_timestamp_and_append_even_after_a_restart(new_disk):
    disk = new_disk(retention_ms=100, segment_bytes=14)
    disk.append(timestamp_ms=1, now_ms=1000)
    disk.append(timestamp_ms=2000, now_ms=1000)
    starts = []
    for now_ms in (1100, 1101, 2100, 2101):
        apply_retention(disk.restart(), 2, now_ms)
        starts.append(disk.log.start_offset)

    assert starts == [0, 1, 1, 2]
    assert (disk.log.size_bytes, disk.restart().end_of_epoch(0), disk.append()) == (0, (0, 2), 2)


def test_retention_by_size_stops_at_the_high_watermark_and_follows_a_live_change(new_disk):
    disk = new_disk(segment_bytes=14)
    disk.fill(10)
    disk.log.config = dataclasses.replace(disk.config, retention_bytes=disk.log.size_bytes // 5)

    apply_retention(disk.log, 3, 1)
    assert disk.log.start_offset == 3
    apply_retention(disk.log, 10, 1)
    assert (disk.offsets(), len(disk.files())) == ([8, 9], 2)


def test_a_slice_names_its_place_for_sendfile(new_disk):
    disk = new_disk()
    disk.fill(3)
    found = disk.log.slice(1, end_offset=3, max_bytes=0)
    with open(found.fileno(), "rb", closefd=False) as file:
        file.seek(found.position)
        assert [header.base_offset for header, _ in batches(file.read(found.size_bytes))] == [1]
