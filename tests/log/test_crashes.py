"""A change to several files happens wholly or not at all, whichever step the broker dies at."""

import itertools
import os

import pytest

from tests.log.disk import COMPACT


class Crash(BaseException):
    pass


def crash_at(patch, step):
    steps = itertools.count()

    def guarded(call):
        def maybe(*arguments, **options):
            if next(steps) >= step:
                raise Crash
            return call(*arguments, **options)

        return maybe

    for name in ("replace", "rename", "unlink", "truncate"):
        patch.setattr(os, name, guarded(getattr(os, name)))


def filled(new_disk):
    disk = new_disk(cleanup_policy=COMPACT, segment_bytes=300, index_interval_bytes=0)
    for n in range(20):
        disk.append((b"%d" % (n % 7), None if n == 10 else b"%d" % n), epoch=n // 9, producer=(7, 0, n))
    disk.restart()
    return disk


def transactional(new_disk):
    """k=1 is committed, k=2 is aborted, and a committed tombstone deletes t."""
    disk = new_disk(cleanup_policy=COMPACT, segment_bytes=170, delete_retention_ms=10)
    steps = [([(b"k", b"1"), (b"t", b"1")], True), ([(b"k", b"2")], False), ([(b"t", None)], True)]
    for epoch, (records, commit) in enumerate(steps):
        disk.append(*records, producer=(7, epoch, 0, True))
        disk.end(7, commit=commit, producer_epoch=epoch + 1)
    disk.log.roll()
    disk.restart()
    return disk


def cleaned_once(new_disk):
    disk = transactional(new_disk)
    disk.clean()
    return disk


def outcome(disk):
    log = disk.log
    bounds = log.start_offset, log.last_stable_offset(log.end_offset), log.end_offset
    aborted = log.aborted_between(0, log.end_offset)
    return log.damage, bounds, log.last_epoch, 7 in log.producers, disk.records(), aborted, disk.committed()


@pytest.mark.parametrize(
    "change",
    [
        lambda disk: disk.clean(),
        lambda disk: disk.log.truncate(6),
        lambda disk: disk.log.reset(4),
        lambda disk: disk.log.advance_start(13),
    ],
    ids=["clean", "truncate", "reset", "advance_start"],
)
def test_a_crash_at_any_step_leaves_the_old_log_or_the_new(new_disk, monkeypatch, change):
    crash_at_each_step(lambda: filled(new_disk), change, monkeypatch)


@pytest.mark.parametrize(
    ("prepare", "change", "visible"),
    [
        (transactional, lambda disk: disk.clean(), [(0, b"k", b"1"), (5, b"t", None)]),
        (cleaned_once, lambda disk: disk.clean(now_ms=11), [(0, b"k", b"1")]),
        (transactional, lambda disk: disk.log.truncate(4), [(0, b"k", b"1"), (1, b"t", b"1")]),
    ],
    ids=["data goes", "marker and tombstone go", "marker is cut"],
)
def test_no_crash_lets_an_aborted_value_replace_a_committed_one(
    new_disk, monkeypatch, prepare, change, visible
):
    before, after = crash_at_each_step(lambda: prepare(new_disk), change, monkeypatch)
    assert [value for _, key, value in before[-1] if key == b"k"] == [b"1"]
    assert after[-1] == visible


def crash_at_each_step(prepare, change, monkeypatch):
    model = prepare()
    before = outcome(model)
    change(model)
    after, seen = outcome(model), []

    for step in itertools.count():
        disk = prepare()
        try:
            with monkeypatch.context() as patch:
                crash_at(patch, step)
                change(disk)
            break
        except Crash:
            disk.kill()
        disk.open()
        seen.append([before, after].index(outcome(disk)))
        assert disk.files("*.cleaned") == []
        assert sum(path.stat().st_size for path in disk.files()) == disk.log.size_bytes

    assert seen == sorted(seen) and set(seen) == {0, 1}
    return before, after
