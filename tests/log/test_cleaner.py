"""What compaction removes, what it keeps, and when it runs."""

import pytest

from kafkalite.log.log import LogDamagedError
from kafkalite.log.retention import apply_retention
from kafkalite.records.batch import batches
from tests.log.disk import COMPACT, ORDERS, flip


@pytest.fixture
def compacted(new_disk):
    return lambda **config: new_disk(cleanup_policy=COMPACT, **config)


def write(disk, keys, **options):
    """A segment with one batch for each letter. A capital is a tombstone."""
    for key in keys:
        disk.append((key.lower().encode(), None if key.isupper() else b"v"), **options)
    disk.log.roll()


def test_cleaning_keeps_offsets_and_stays_below_the_watermark_and_the_active_segment(compacted):
    disk = compacted()
    for keys in ("aab", "cb", "ac"):
        write(disk, keys)
    disk.append((b"b", b"v"))

    assert disk.clean(high_watermark=6)
    assert disk.offsets() == [1, 3, 4, 5, 6, 7]
    assert disk.clean(force=True)
    assert (disk.offsets(), len(disk.files())) == ([4, 5, 6, 7], 2)


def test_a_tombstone_goes_only_after_its_horizon_and_once_every_replica_has_passed_it(compacted):
    disk = compacted(delete_retention_ms=100)
    write(disk, "abA")
    assert disk.clean(now_ms=1000)
    disk.restart()

    assert disk.plan(now_ms=1099) is None
    assert disk.plan(now_ms=9999, replicated_offset=2) is None
    assert disk.clean(now_ms=9999, replicated_offset=2, force=True)
    assert disk.offsets() == [1, 2]

    assert disk.clean(now_ms=1100)
    assert disk.offsets() == [1]
    assert disk.log.slice(2, end_offset=3, max_bytes=1).end_offset == 3
    assert disk.plan(now_ms=9999) is None


def test_a_batch_that_loses_its_tombstone_but_not_its_other_records_is_not_cleaned_for_ever(compacted):
    disk = compacted(delete_retention_ms=0)
    disk.append((b"a", None), (b"b", b"v"))
    disk.log.roll()
    assert [disk.clean() for _ in range(3)] == [True, True, False]
    assert disk.offsets() == [1]


def test_a_new_replica_of_a_cleaned_log_learns_its_producers_and_epochs(compacted):
    leader, follower = compacted(), compacted()
    write(leader, "aa")
    write(leader, "a", producer=(7, 0, 0))
    write(leader, "aaa", epoch=4)
    leader.clean()
    follower.log.append_replicated(leader.bytes(), 1)

    assert [(h.base_offset, h.record_count) for h, _ in batches(leader.bytes())] == [
        (0, 0),
        (2, 0),
        (3, 0),
        (5, 1),
    ]
    assert (7 in follower.log.producers, follower.log.end_of_epoch(3)) == (True, (0, 3))


def test_cleaning_waits_for_the_dirty_ratio_but_not_past_the_maximum_lag(compacted):
    disk = compacted(max_compaction_lag_ms=500)
    write(disk, "abcdef")
    disk.clean()
    write(disk, "a", now_ms=100)
    disk.append((b"b", b"v"), now_ms=100)

    assert disk.restart() and disk.plan(now_ms=599) is None
    assert disk.clean(now_ms=600)
    assert disk.offsets() == [2, 3, 4, 5, 6, 7]


def test_a_record_younger_than_the_minimum_lag_is_not_cleaned(compacted):
    disk = compacted(min_compaction_lag_ms=100)
    write(disk, "aa", now_ms=1000)
    assert (disk.clean(now_ms=1099, force=True), disk.clean(now_ms=1100)) == (False, True)


def test_more_keys_than_the_map_holds_take_several_cleanings(compacted):
    disk = compacted(min_cleanable_dirty_ratio=0.0)
    write(disk, "abcdefghijklmnop" * 2)
    rounds = 0
    while disk.clean(map_bytes=200):
        rounds += 1
    assert rounds > 1 and disk.offsets() == list(range(16, 32))


def test_cleaning_does_not_restart_the_retention_clock(new_disk):
    disk = new_disk(cleanup_policy=("compact", "delete"), retention_ms=100)
    write(disk, "aa", now_ms=1000)
    disk.clean(now_ms=1090)
    apply_retention(disk.restart(), 2, 1100)
    assert disk.offsets() == [1]
    apply_retention(disk.log, 2, 1101)
    assert disk.offsets() == []


@pytest.mark.parametrize("runs_first", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda disk, cleaning: disk.log.truncate(1),
        lambda disk, cleaning: disk.log.advance_start(3),
        lambda disk, cleaning: disk.directory.delete(ORDERS),
        lambda disk, cleaning: cleaning.cancel(),
    ],
    ids=["truncated", "retention", "deleted", "cancelled"],
)
def test_a_cleaning_that_is_overtaken_changes_nothing(compacted, change, runs_first):
    disk = compacted()
    write(disk, "aab")
    write(disk, "ab")
    cleaning = disk.plan()
    if runs_first:
        cleaning.run()
    change(disk, cleaning)
    expected = disk.contents("*.log")
    if not runs_first:
        cleaning.run()

    assert not cleaning.finish()
    assert (disk.contents("*.log"), disk.files("*.cleaned"), disk.log.damage) == (expected, [], None)


def test_cleaning_reports_damage_instead_of_giving_it_a_new_crc(compacted):
    disk = compacted()
    write(disk, "aab")
    flip(disk.files()[0], disk.log.size_bytes - 2)
    with pytest.raises(LogDamagedError, match="CRC"):
        disk.clean()
    assert disk.restart().damage and disk.log.end_offset == 2
