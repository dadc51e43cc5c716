"""A directory's identity, and the partitions in it."""

import resource

import pytest

from kafkalite.api.errors import StartError
from kafkalite.api.ids import TopicPartition
from kafkalite.log import files
from kafkalite.log.directory import LogDirectory
from kafkalite.log.retention import apply_retention
from kafkalite.log.watermarks import Watermark
from kafkalite.records.batch import read_header
from tests.log.disk import ORDERS, TOPIC_ID, batch_of, flip

BATCH = batch_of()


def test_a_directory_is_private_and_serves_one_broker_of_one_cluster(new_disk):
    disk = new_disk()
    disk.directory.bind_cluster("first")
    assert disk.path.stat().st_mode & 0o777 == 0o700
    with pytest.raises(StartError, match="in use"):
        LogDirectory(disk.path, 0, sync=False)
    disk.stop()
    with pytest.raises(StartError, match="broker 0, not 1"):
        LogDirectory(disk.path, 1, sync=False)
    disk.open()
    with pytest.raises(StartError, match=r"cluster first.*cluster second"):
        disk.directory.bind_cluster("second")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("meta.json", '{"version": 2}', "format 2"),
        ("meta.json", "{", "damaged"),
        ("meta.properties", "", "Kafka"),
    ],
)
def test_a_directory_that_cannot_be_understood_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(StartError, match=cause):
        LogDirectory(tmp_path, 0, sync=False)


@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize("ending", ["stop", "kill"])
@pytest.mark.parametrize("reboots", [0, 1])
def test_the_id_changes_only_when_unsynced_data_met_a_reboot(new_disk, sync, ending, reboots):
    disk = new_disk(sync=sync, segment_bytes=200)
    disk.fill(5)
    before = disk.directory.directory_id
    getattr(disk, ending)()
    disk.boots += reboots
    disk.open()
    after = disk.directory.directory_id

    assert (after != before) == (not sync and ending == "kill" and reboots == 1)
    assert (len(disk.offsets()), disk.restart().damage, disk.directory.directory_id) == (5, None, after)


def test_an_unsynced_checkpoint_is_not_trusted_after_a_power_cut(new_disk):
    disk = new_disk(segment_bytes=200)
    disk.fill(5, producer=(7, 0, 0))
    disk.cut_power()
    log = disk.open()
    assert (log.damage, log.end_offset, log.last_epoch, 7 in log.producers) == (None, 0, None, False)


def test_a_synced_run_first_syncs_what_an_unsynced_one_left(new_disk, monkeypatch):
    disk, synced = new_disk(), []
    disk.fill(1)
    disk.kill()
    monkeypatch.setattr(files.Disk, "sync_tree", lambda _, root: synced.append(root))
    disk.sync = True
    assert (disk.open().stored_offset, synced) == (1, [disk.path])


def test_an_empty_partition_has_no_files(new_disk):
    disk = new_disk()
    disk.log.truncate(0)
    disk.log.reset(0)
    apply_retention(disk.log, 0, 2**50)
    disk.restart()
    assert (disk.folder.exists(), disk.directory.stored()) == (False, {})


def test_the_files_of_an_earlier_topic_of_the_same_name_are_set_aside(new_disk):
    disk = new_disk()
    disk.fill(3)
    old = disk.bytes()
    assert disk.directory.stored() == {ORDERS: TOPIC_ID}
    assert disk.directory.stored(skipped=[ORDERS]) == {}

    log = disk.directory.open_log(ORDERS, "B" * 22, disk.config)

    assert (log.end_offset, log.damage, disk.directory.stored()) == (0, None, {})
    assert [path.read_bytes() for path in disk.path.glob("set-aside/*/orders-0/*.log")] == [old]


def test_a_deleted_partition_is_gone_at_once_even_with_a_sync_in_flight(new_disk):
    disk, longest = new_disk(sync=True), TopicPartition("t" * 249, 99_999)
    log = disk.directory.open_log(longest, TOPIC_ID, disk.config)
    log.append(BATCH, read_header(BATCH), 0, 1)
    log.begin_sync().run()
    job = log.begin_sync()
    assert disk.directory.stored() == {longest: TOPIC_ID}

    disk.directory.delete(longest)
    job.run()
    log.finish_sync(job)

    assert (disk.directory.stored(), log.stored_offset) == ({}, 0)
    disk.restart()
    disk.directory.purge()
    assert list(disk.path.rglob("*.log")) == []
    assert disk.directory.open_log(longest, TOPIC_ID, disk.config).damage is None


def test_high_watermarks_are_kept_and_a_file_with_any_byte_changed_counts_as_none(new_disk):
    disk = new_disk()
    disk.directory.watermarks.advance({(TOPIC_ID, 1): Watermark(12, 3, 7)}, 5000)
    disk.directory.watermarks.save()
    disk.restart()
    assert (disk.directory.watermarks.get((TOPIC_ID, 1)), disk.directory.watermarks.time_ms) == (
        (12, 3, 7),
        5000,
    )
    path = disk.path / "high-watermarks"
    for position in range(path.stat().st_size):
        flip(path, position)
        disk.restart()
        assert disk.directory.watermarks.get((TOPIC_ID, 1)).offset == 0
        flip(path, position)


def test_three_thousand_partitions_work_with_1024_open_files(new_disk):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        disk, partitions = new_disk(index_interval_bytes=0), [TopicPartition("t", n) for n in range(3000)]
        for partition in partitions:
            log = disk.directory.open_log(partition, TOPIC_ID, disk.config)
            for _ in range(2):
                log.append(BATCH, read_header(BATCH), 0, 1)
            log.close()
        logs = [disk.directory.open_log(partition, TOPIC_ID, disk.config) for partition in partitions]
        slices = [log.slice(1, end_offset=2, max_bytes=1) for log in logs]
        assert {read_header(found.read()).base_offset for found in slices} == {1}
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
