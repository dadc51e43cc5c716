"""Removing large files."""

import os
import shutil
import sys
import threading

import pytest

from kafkalite.log.removal import SLICE_BYTES, release, remove_tree
from tests.support.waiting import eventually

SIZE = 3 * SLICE_BYTES + 1


def nothing_is_being_freed():
    return all(thread.name != "free-segment" for thread in threading.enumerate())


@pytest.fixture
def segment(tmp_path):
    path = tmp_path / "trash/orders-0/0.log"
    path.parent.mkdir(parents=True)
    with path.open("wb") as file:
        file.truncate(SIZE)
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a file is open elsewhere")
def test_no_more_than_a_slice_is_left_for_the_unlink_to_free(segment, monkeypatch):
    monkeypatch.setattr(shutil, "rmtree", lambda folder: None)
    remove_tree(segment.parent.parent)

    assert segment.stat().st_size == SLICE_BYTES


def test_a_segment_that_is_being_read_stays_whole_for_its_reader(segment):
    with segment.open("rb") as reader:
        remove_tree(segment.parent)

        assert os.fstat(reader.fileno()).st_size == SIZE
        assert not segment.parent.exists()


def test_a_reply_that_ends_leaves_the_segment_whole_for_another_with_the_same_descriptor(segment):
    with segment.open("r+b") as other:
        segment.unlink()
        release(os.dup(other.fileno()))
        eventually(nothing_is_being_freed)

        assert os.fstat(other.fileno()).st_size == SIZE


@pytest.mark.parametrize("kind", ["hard", "symbolic"])
def test_a_linked_copy_stays_whole(segment, tmp_path, kind):
    copy = segment.rename(tmp_path / "copy.log")
    (segment.hardlink_to if kind == "hard" else segment.symlink_to)(copy)
    remove_tree(segment.parent)

    assert copy.stat().st_size == SIZE
    assert not segment.parent.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a file is open elsewhere")
@pytest.mark.parametrize("other_holder", [None, "reader", "link"])
def test_retention_frees_in_slices_what_nobody_else_has(new_disk, tmp_path, other_holder):
    disk = new_disk()
    disk.fill(1)
    disk.log.roll()
    path = disk.files()[0]
    os.truncate(path, SIZE)
    watcher = os.open(path, os.O_RDONLY if other_holder == "reader" else os.O_PATH)
    if other_holder == "link":
        os.link(path, tmp_path / "backup")

    disk.log.advance_start(1)
    eventually(nothing_is_being_freed)

    assert not path.exists()
    assert os.fstat(watcher).st_size == (SIZE if other_holder else SLICE_BYTES)
    os.close(watcher)
