"""A kill and a power cut before each step that an ingest takes on disk."""

import os
import shutil
from pathlib import Path

import pytest

import pyspark_kafkalite.ingest
from pyspark_kafkalite.ingest import IngestError, backlog, ingest
from tests.spark.landed import places_in, replace_spark

ALL = [(partition, offset) for partition in range(2) for offset in range(10)]


class Disk:
    """Notes what is synced under `root`, and before each step keeps what a crash could leave."""

    def __init__(self, root, monkeypatch):
        self.root, self.images = root, {}
        self._synced = {}  # by inode: a file's bytes, or a folder's entries
        self._held = []  # so that no inode is used twice
        for name in ("fsync", "replace", "mkdir", "unlink", "rmdir"):
            monkeypatch.setattr(os, name, self._watched(name, getattr(os, name)))
        monkeypatch.setattr(os, "fdatasync", os.fsync)

    def _watched(self, name, call):
        def step(*args, **kwargs):
            self.note_crashes()
            call(*args, **kwargs)
            if name == "fsync":
                self._held.append(os.dup(args[0]))
                path = Path(os.readlink(f"/proc/self/fd/{args[0]}"))
                self._synced[path.stat().st_ino] = self._now(path)

        return step

    def note_crashes(self):
        # A kill keeps all. A power cut keeps what was synced, and at worst the newest checkpoint with it.
        for survives in (lambda _: True, lambda _: False, lambda path: path.name == "_kafkalite"):
            image = self.image(survives)
            self.images[tuple(each for each in image if not each[0].endswith((".progress", ".tmp")))] = image

    def image(self, survives):
        """Each file's name and bytes, if only the paths that `survives` picks keep what is not synced."""
        return tuple(self._image(self.root, self.root.stat().st_ino, True, survives))

    def _now(self, path):
        if path.is_file():
            return path.read_bytes()
        return [(each.name, each.stat().st_ino, each.is_dir()) for each in sorted(path.iterdir())]

    def _image(self, path, inode, is_folder, survives):
        content = self._now(path) if survives(path) else self._synced.get(inode, [] if is_folder else b"")
        if not is_folder:
            yield str(path.relative_to(self.root)), content
            return
        for name, *entry in content:
            yield from self._image(path / name, *entry, survives)

    def close(self):
        for descriptor in self._held:
            os.close(descriptor)


@pytest.mark.parametrize("by_date", [False, True])
def test_a_crash_at_any_step_shows_no_repeat_and_the_next_run_lands_the_rest(
    shared_cluster, topic, tmp_path, monkeypatch, by_date
):
    def run(to):
        return ingest(topic, to, servers=shared_cluster.grpc_servers, partition_by_date=by_date)

    replace_spark(monkeypatch)
    (root := tmp_path / "disk").mkdir()
    with monkeypatch.context() as patch:  # two commits of two files each
        patch.setattr(backlog, "MAX_TASK_OFFSETS", 5)
        patch.setattr(pyspark_kafkalite.ingest.run, "TASKS_PER_SLOT", 1)
        disk = Disk(root, patch)
        assert run(root / "out").files == 4
        assert sum(name.endswith(".parquet") for name, _ in disk.image(lambda _: False)) == 4
        disk.note_crashes()
    disk.close()

    visible = set()
    for image in disk.images.values():
        shutil.rmtree(root)
        (root / "out").mkdir(parents=True)
        for name, content in image:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        places = places_in(root / "out")
        assert len(places) == len(set(places))
        visible.add(len(places))

        run(root / "out")

        assert places_in(root / "out") == ALL
        assert sorted(os.listdir(root / "out" / "_kafkalite")) == ["checkpoint.json", "lock"]
    assert visible == {0, 5, 10, 15, 20}


def interrupt_after_the_commit(monkeypatch, run):
    replace = os.replace

    def refuse_parquet(source, target):
        if str(target).endswith(".parquet"):
            raise OSError(28, "No space left on device")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(IngestError, match="No space left"):
        patch.setattr(os, "replace", refuse_parquet)
        run()


@pytest.fixture
def run(shared_cluster, topic, tmp_path, monkeypatch):
    replace_spark(monkeypatch)
    return lambda: ingest(topic, tmp_path, servers=shared_cluster.grpc_servers)


def test_a_run_that_fails_after_its_commit_leaves_its_files_for_the_next(run, tmp_path, monkeypatch):
    interrupt_after_the_commit(monkeypatch, run)

    run()

    assert places_in(tmp_path) == ALL


def test_a_committed_file_that_was_removed_from_staging_is_an_error(run, tmp_path, monkeypatch):
    interrupt_after_the_commit(monkeypatch, run)
    shutil.rmtree(tmp_path / "_kafkalite" / "staging")

    with pytest.raises(IngestError, match="has since been removed"):
        run()
