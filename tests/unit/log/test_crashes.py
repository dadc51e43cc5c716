"""A change to several files happens wholly or not at all, whichever step the broker dies at."""

import itertools
import os

import pytest

from tests.unit.log.disk import COMPACT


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


def outcome(disk):
    log = disk.log
    return log.damage, log.start_offset, log.end_offset, log.last_epoch, 7 in log.producers, disk.records()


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
    model = filled(new_disk)
    before = outcome(model)
    change(model)
    after, seen = outcome(model), []

    for step in itertools.count():
        disk = filled(new_disk)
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
