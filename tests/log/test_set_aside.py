"""Records that leave a log without the user's asking are kept, but not for ever and not on a full disk."""

import errno
import io

import pytest

from tests.log.disk import ORDERS, TOPIC_ID, batch_of

BATCH_BYTES = len(batch_of((b"key", b"00000")))


def sweep(disk, earliest_ms, latest_ms=None, min_free_bytes=0):
    set_aside = disk.directory.set_aside
    set_aside.sweep(
        earliest_ms=earliest_ms,
        latest_ms=latest_ms or earliest_ms,
        keep_ms=100,
        min_free_bytes=min_free_bytes,
    )
    return set_aside.entries


@pytest.fixture
def disk(new_disk):
    disk = new_disk(segment_bytes=3 * BATCH_BYTES)
    disk.fill(8)
    return disk


@pytest.mark.parametrize(
    ("remove", "kept"),
    [
        (lambda disk: disk.log.truncate(2, "why"), 2),
        (lambda disk: disk.log.truncate(3, "why"), 3),
        (lambda disk: disk.log.reset(0, "why"), 0),
        (lambda disk: disk.directory.delete(ORDERS, "why"), 0),
    ],
)
def test_every_removed_byte_is_kept_and_the_warning_names_the_place(disk, remove, kept, caplog):
    whole = disk.bytes()
    remove(disk)
    disk.directory.purge()

    assert (disk.restart().damage, disk.bytes() + disk.set_aside()) == (None, whole)
    [entry] = sweep(disk, 1000)
    assert (entry.partition, entry.reason, entry.size_bytes) == ("orders-0", "why", (8 - kept) * BATCH_BYTES)
    assert entry.path in caplog.text


def test_they_go_after_their_time_by_the_earlier_of_two_clocks_and_a_restart_does_not_renew_it(disk):
    disk.log.reset(0, "why")
    assert [each.until_ms for each in sweep(disk, 10, latest_ms=1000)] == [1100]
    disk.restart()
    assert sweep(disk, 1099, latest_ms=10**9)
    assert (sweep(disk, 1100), disk.set_aside()) == ((), b"")


def test_a_segment_whose_tail_is_most_of_it_is_set_aside_whole(new_disk):
    disk = new_disk(sync=True)
    disk.fill(2)
    head = disk.bytes()
    for _ in range(3):
        disk.append((b"key", bytes(900_000)))
    whole = disk.bytes()
    disk.log.truncate(2, "why")
    disk.fill(1)
    assert (disk.restart().damage, disk.offsets(), disk.set_aside()) == (None, [0, 1, 2], whole)
    assert disk.bytes().startswith(head)


def test_a_file_browsers_own_files_stop_nothing(disk):
    disk.log.reset(0, "why")
    for folder in ("trash", "set-aside"):
        (disk.path / folder / ".DS_Store").touch()
    disk.directory.purge()
    assert len(sweep(disk, 1)) == 1


def test_they_go_with_their_topic(disk):
    disk.log.reset(0, "why")
    disk.directory.set_aside.on_topics_deleted((TOPIC_ID,))
    assert (sweep(disk, 1), disk.set_aside()) == ((), b"")


def test_the_oldest_go_while_the_disk_is_nearly_full(disk, monkeypatch):
    for offset in (7, 6, 5):
        disk.log.truncate(offset, f"cut to {offset}")
        sweep(disk, 10 - offset)
    monkeypatch.setattr(disk.directory.disk, "space", lambda _: (1000 - len(disk.set_aside()), 10**9))
    kept = sweep(disk, 10, min_free_bytes=1000 - BATCH_BYTES)
    assert [each.reason for each in kept] == ["cut to 5"]


def test_a_full_disk_does_not_keep_a_follower_from_cutting_its_tail(disk, monkeypatch):
    def used_bytes():
        return sum(path.stat().st_size for path in disk.path.rglob("*") if path.is_file())

    class Bounded(io.FileIO):
        def write(self, content):
            room = capacity - used_bytes()
            if super().write(content[:room]) < len(content):
                raise OSError(errno.ENOSPC, "No space left on device")
            return len(content)

    disk.directory.reserve.fill()
    whole, capacity = disk.bytes(), used_bytes()
    monkeypatch.setattr(disk.directory.disk, "open", Bounded)
    monkeypatch.setattr(disk.directory.disk, "space", lambda _: (capacity - used_bytes(), capacity))
    disk.log.truncate(4, "why")
    assert (disk.log.end_offset, disk.bytes() + disk.set_aside()) == (4, whole)


def test_whole_batches_behind_a_hole_that_a_power_cut_left_are_kept(disk):
    first, *later = disk.contents("*.log").items()
    disk.kill()
    disk.boots += 1
    first[0].write_bytes(b"")

    assert (disk.open().damage, disk.offsets()) == (None, [])
    kept = [path.read_bytes() for path in sorted(disk.path.glob("set-aside/*/*.log"))]
    assert kept == [content for _, content in later]
