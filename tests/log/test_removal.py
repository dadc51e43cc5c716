"""Removing a deleted partition's files."""

import os
import shutil
import sys

import pytest

from kafkalite.log.removal import SLICE_BYTES, remove_tree

SIZE = 3 * SLICE_BYTES + 1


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


@pytest.mark.parametrize("kind", ["hard", "symbolic"])
def test_a_linked_copy_stays_whole(segment, tmp_path, kind):
    copy = segment.rename(tmp_path / "copy.log")
    (segment.hardlink_to if kind == "hard" else segment.symlink_to)(copy)
    remove_tree(segment.parent)

    assert copy.stat().st_size == SIZE
    assert not segment.parent.exists()
