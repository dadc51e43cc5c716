"""A torn tail is cut, and anything else is reported and left alone."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

from kafkalite.log import durable, recovery
from kafkalite.log import log as log_module
from kafkalite.log.by_time import offset_for_time
from kafkalite.log.log import LogDamagedError, LogSlice
from tests.log.disk import batch_of, flip

BATCH_BYTES = len(batch_of((b"key", b"00000")))


def read_until_damage(disk):
    offset, content = 0, b""
    with suppress(LogDamagedError):
        while found := disk.log.slice(offset, end_offset=disk.log.end_offset, max_bytes=1):
            content, offset = content + disk.log.read(found, LogSlice.read), found.end_offset
    return content


def test_a_last_batch_cut_at_any_byte_is_dropped_with_its_epoch_and_producer(new_disk, caplog):
    disk = new_disk(index_interval_bytes=0)
    disk.fill(2)
    disk.fill(1, epoch=1, producer=(7, 0, 0))
    disk.kill()
    whole = disk.contents()
    disk.open()
    for size in range(2 * BATCH_BYTES, 3 * BATCH_BYTES):
        disk.log.close(discard=True)
        disk.put_back(whole)
        os.truncate(disk.files()[0], size)

        log = disk.open_log()
        assert (log.damage, log.last_epoch, 7 in log.producers) == (None, 0, False), size
        assert (disk.append(), disk.offsets()) == (2, [0, 1, 2])
    assert "torn tail" in caplog.text


@pytest.mark.parametrize("promise", ["checkpoint", "watermark", "watermark and reboot"])
@pytest.mark.parametrize("lost_bytes", [1, BATCH_BYTES, 2 * BATCH_BYTES, 5 * BATCH_BYTES])
def test_missing_bytes_that_were_promised_are_damage_and_not_a_torn_tail(new_disk, promise, lost_bytes):
    disk = new_disk(sync=True, segment_bytes=3 * BATCH_BYTES)
    disk.fill(1)
    disk.store()
    disk.fill(4)
    if promise == "checkpoint":
        disk.stop()
    else:
        disk.save_watermark(5)
        disk.kill()
        disk.boots += "reboot" in promise
    for path in reversed(disk.files()):
        size_bytes = path.stat().st_size
        os.truncate(path, size_bytes - lost_bytes) if lost_bytes < size_bytes else path.unlink()
        if (lost_bytes := lost_bytes - size_bytes) <= 0:
            break
    left = disk.contents("*.log")

    assert disk.open().damage and disk.restart().damage
    assert disk.contents("*.log") == left
    disk.log.cut_damage()
    disk.kill()
    assert disk.open().damage is None


@pytest.mark.parametrize("lose", [os.unlink, lambda path: os.truncate(path, 0)], ids=["gone", "empty"])
def test_what_refills_a_lost_segment_is_synced(new_disk, lose):
    disk = new_disk(sync=True)
    disk.fill(3)
    disk.stop()
    lose(disk.files()[0])
    disk.open().cut_damage()
    disk.fill(2)

    assert [size_bytes for _, size_bytes in disk.log.begin_sync().sizes] == [2 * BATCH_BYTES]


def test_a_log_that_was_cut_on_purpose_below_its_saved_watermark_is_not_damaged(new_disk):
    disk = new_disk()
    disk.fill(5)
    disk.save_watermark(5)
    disk.log.truncate(2)
    disk.kill()
    assert (disk.open().damage, disk.offsets()) == (None, [0, 1])


def test_a_tail_of_zeros_is_cut(new_disk):
    disk = new_disk()
    disk.fill(2)
    disk.kill()
    os.truncate(disk.files()[0], 5000)
    assert (disk.open().damage, disk.files()[0].stat().st_size) == (None, 2 * BATCH_BYTES)


@pytest.mark.parametrize("ending", ["kill", "stop"])
@pytest.mark.parametrize("mask", [0x01, 0x80])
def test_a_flip_of_any_byte_is_damage_and_is_never_served(new_disk, ending, mask):
    disk = new_disk(segment_bytes=3 * BATCH_BYTES, index_interval_bytes=BATCH_BYTES)
    disk.fill(5)
    good = disk.bytes()
    getattr(disk, ending)()
    whole = disk.contents()
    disk.open()
    for position in range(len(good)):
        if ending == "kill" and 12 <= position % BATCH_BYTES < 16 and position > 3 * BATCH_BYTES:
            continue  # until a checkpoint covers it, a raised epoch cannot be told from a new one
        disk.log.close(discard=True)
        disk.put_back(whole)
        segment, within = divmod(position, 3 * BATCH_BYTES)
        flip(disk.files()[segment], within, mask)
        flipped = disk.contents("*.log")

        disk.open_log()
        served = read_until_damage(disk)
        assert good[: position - position % BATCH_BYTES].startswith(served), position
        assert disk.files()[segment].name in disk.log.damage
        disk.log.close()
        assert disk.open_log().damage and disk.log.end_offset == position // BATCH_BYTES
        assert disk.contents("*.log") == flipped

        disk.log.cut_damage()
        disk.log.append_replicated(good[disk.log.size_bytes :], 1)
        assert disk.bytes() == good


def test_cutting_damage_keeps_the_cut_bytes_and_lasts(new_disk):
    disk = new_disk(sync=True, segment_bytes=3 * BATCH_BYTES)
    disk.fill(8)
    disk.stop()
    flip(disk.files()[0], 2 * BATCH_BYTES - 1)
    flipped = b"".join(disk.contents("*.log").values())
    disk.open()
    for attempt in (disk.bytes, disk.append):
        with pytest.raises(LogDamagedError, match=f"position {BATCH_BYTES}: .*CRC"):
            attempt()

    disk.log.cut_damage()

    assert disk.set_aside() == flipped[BATCH_BYTES:]
    assert (disk.restart().damage, disk.offsets()) == (None, [0])


@pytest.mark.parametrize(("stored", "reboots", "torn"), [(2, 1, True), (2, 0, False), (3, 1, False)])
def test_a_bad_last_batch_is_torn_only_if_a_reboot_may_have_caught_it_unsynced(
    new_disk, stored, reboots, torn
):
    disk = new_disk(sync=True)
    disk.fill(stored)
    disk.store()
    disk.fill(3 - stored)
    disk.kill()
    flip(disk.files()[0], 3 * BATCH_BYTES - 1)
    disk.boots += reboots

    disk.open()
    read_until_damage(disk)
    assert (disk.log.damage is None, disk.log.end_offset) == (torn, 2)


def test_a_power_cut_may_tear_a_rolled_segment_that_was_not_yet_stored(new_disk):
    disk = new_disk(sync=True, segment_bytes=3 * BATCH_BYTES)
    disk.fill(1)
    disk.store()
    disk.fill(4)
    disk.kill()
    os.truncate(disk.files()[0], 2 * BATCH_BYTES + 9)
    disk.boots += 1
    assert (disk.open().damage, disk.offsets(), len(disk.files())) == (None, [0, 1], 1)


@pytest.mark.parametrize(("lost", "end_offset"), [(0, 0), (1, 1), (2, 2), ("folder", 0), ("bytes", 1)])
def test_lost_files_are_damage_and_not_a_shorter_log(new_disk, lost, end_offset):
    disk = new_disk(segment_bytes=14)
    disk.fill(3)
    disk.stop()
    if lost == "folder":
        shutil.rmtree(disk.folder)
    elif lost == "bytes":
        os.truncate(disk.files()[1], 10)
    else:
        disk.files()[lost].unlink()

    assert disk.open().damage and disk.restart().damage
    disk.log.cut_damage()
    assert (disk.restart().damage, disk.append()) == (None, end_offset)


@pytest.mark.parametrize("pattern", ["*.index", "*.timeindex", "log.checkpoint", "partition.metadata"])
@pytest.mark.parametrize("harm", [os.unlink, lambda path: flip(path, 3), lambda path: os.truncate(path, 5)])
def test_what_is_derived_from_the_batches_is_rebuilt(new_disk, pattern, harm):
    disk = new_disk(segment_bytes=20 * BATCH_BYTES, index_interval_bytes=100)
    for offset in range(40):
        disk.fill(1, timestamp_ms=offset, epoch=offset // 30, producer=(7, 0, offset))
    disk.stop()
    indexes = disk.contents("*index")
    for path in disk.files(pattern):
        harm(path)

    log = disk.open()
    assert [offset_for_time(log, time, 40) for time in range(40)] == [(n, n) for n in range(40)]
    assert (log.damage, log.end_of_epoch(0), 7 in log.producers) == (None, (0, 30), True)
    disk.stop()
    assert disk.contents("*index") == indexes


def test_rebuilding_an_index_blames_the_batch_whose_epoch_was_raised(new_disk):
    disk = new_disk(index_interval_bytes=100)
    disk.fill(6)
    disk.stop()
    flip(disk.files()[0], 3 * BATCH_BYTES + 15)
    flip(disk.files("*.index")[0], 3)
    disk.open()

    read_until_damage(disk)
    disk.log.cut_damage()
    assert disk.offsets() == [0, 1, 2]


@pytest.mark.parametrize("segment", [0, 1])
@pytest.mark.parametrize("batch", [3, 4])
def test_a_raised_last_offset_is_damage_when_the_checkpoint_is_lost(new_disk, segment, batch):
    disk = new_disk(segment_bytes=5 * BATCH_BYTES)
    disk.fill(10)
    disk.stop()
    flip(disk.files()[segment], batch * BATCH_BYTES + 7, mask=0x40)
    os.truncate(disk.files()[segment], min(5 * BATCH_BYTES, (batch + 1) * BATCH_BYTES + 20))
    (disk.folder / "log.checkpoint").unlink()

    assert "nothing confirms its offset" in disk.open().damage
    assert disk.offsets() == list(range(5 * segment + batch))


def test_a_refilled_log_does_not_read_the_markers_that_its_recovery_dropped(new_disk):
    def write():
        disk.fill(5 - disk.log.end_offset)
        disk.fill(1, producer=(7, 0, 0, True))
        disk.end(7, commit=False)
        disk.fill(5)

    disk = new_disk(segment_bytes=5 * BATCH_BYTES)
    write()
    disk.stop()
    [markers] = disk.files("*.markers")
    markers.write_bytes(bytes(markers.stat().st_size))
    os.truncate(disk.files()[0], BATCH_BYTES)
    disk.open().cut_damage()
    write()

    assert [offset for offset, _, _ in disk.committed()] == [*range(5), *range(7, 12)]


def test_deleted_records_stay_deleted_when_the_checkpoint_is_lost(new_disk):
    disk = new_disk()
    disk.fill(10)
    disk.save_watermark(10)
    disk.log.advance_start(7)
    disk.save_watermark(10)
    disk.stop()
    disk.files("log.checkpoint")[0].unlink()

    log = disk.open()
    assert (log.start_offset, log.end_offset, log.damage) == (7, 10, None)


@pytest.mark.parametrize("start_offset", [0, 7])
@pytest.mark.parametrize("harm", [os.unlink, lambda path: flip(path, 80)])
def test_a_first_segment_that_is_lost_with_the_checkpoint_is_damage(new_disk, harm, start_offset):
    disk = new_disk(segment_bytes=5 * BATCH_BYTES)
    disk.fill(20)
    disk.log.advance_start(start_offset)
    disk.save_watermark(20)
    disk.stop()
    first, *rest = disk.files()
    survivors = b"".join(path.read_bytes() for path in rest)
    first.unlink()
    harm(disk.folder / "log.checkpoint")

    assert "the file is missing" in disk.open().damage
    assert disk.restart().damage and disk.log.start_offset == start_offset
    disk.log.cut_damage()
    assert (disk.restart().damage, disk.append(), disk.set_aside()) == (None, start_offset, survivors)


def test_segments_that_retention_deleted_are_not_missed_when_the_checkpoint_is_lost(new_disk):
    disk = new_disk(segment_bytes=5 * BATCH_BYTES)
    disk.fill(20)
    disk.log.advance_start(10)
    disk.save_watermark(20)
    disk.stop()
    (disk.folder / "log.checkpoint").unlink()

    assert (disk.open().damage, disk.offsets()) == (None, list(range(10, 20)))


@pytest.mark.parametrize("sync", [False, True])
def test_recovery_scans_only_what_follows_the_last_checkpoint(new_disk, monkeypatch, sync):
    recoveries, run = [], recovery.Recovery.run
    monkeypatch.setattr(recovery.Recovery, "run", lambda self: (recoveries.append(self), run(self)))
    monkeypatch.setattr(durable if sync else log_module, "CHECKPOINT_BYTES", 20_000)
    disk = new_disk(sync=sync)
    for _ in range(33):
        disk.fill(10)
        disk.store()
    disk.kill()

    assert disk.open().end_offset == 330
    assert recoveries[-1].scanned_bytes <= 20 * BATCH_BYTES
    assert (disk.restart().end_offset, recoveries[-1].scanned_bytes) == (330, 0)


FILL = """
import pathlib, resource, sys
from tests.log.disk import Disk
disk = Disk(pathlib.Path(sys.argv[1]), sync=True, index_interval_bytes=0)
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
try:
    disk.fill(1000)
except OSError as error:
    assert disk.offsets() == list(range(disk.log.end_offset))
    print(error.strerror, disk.log.end_offset, disk.files()[0].stat().st_size)
disk.stop()
"""


def test_a_full_disk_fails_the_append_and_leaves_no_part_of_it(new_disk, pytestconfig):
    disk = new_disk(sync=True)
    disk.stop()
    said = subprocess.check_output(
        [sys.executable, "-c", FILL, disk.path], cwd=pytestconfig.rootpath, text=True
    )

    count = 20_000 // BATCH_BYTES
    assert said == f"File too large {count} {count * BATCH_BYTES}\n"
    assert (disk.open().damage, disk.append()) == (None, count)
