"""Faults that leave one machine wrong without its knowing. Each waits until the last has been mended."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from kafkalite.cluster.chaos.faults import BRIEF_S, down
from tests.system.chaos.faults import ABOUT_A_SESSION_S

# Found by the brokers as `sitecustomize`. A process's clock is off by the days in the file named after it.
SKEWED_CLOCK = """
import os, pathlib, time

def time_ns(real=time.time_ns):
    try:
        days = int(pathlib.Path(__file__).with_name(str(os.getpid())).readlink().name)
    except FileNotFoundError:
        days = 0
    return real() + days * 86_400 * 10**9

time.time_ns = time_ns
"""


def _victim(nemesis):
    """Any broker that holds records, once every replica is sound."""
    nemesis.begin_mishap()
    if not (holders := [each for each in nemesis.free(nemesis.site.brokers) if _segments(each)]):
        nemesis.settle()
        return _victim(nemesis)
    return nemesis.chance.choice(holders)


def _segments(broker, pattern="*"):
    """Those that are not empty. A running broker's cleaner may be replacing some."""
    found = []
    for path in sorted(broker.log_dir.glob(f"{pattern}/*.log")):
        with suppress(FileNotFoundError):
            found += [path] if path.stat().st_size else []
    return found


def _put_back(copy, broker):
    shutil.rmtree(broker.log_dir)
    copy.rename(broker.log_dir)


def _copy(broker):
    copy = Path(tempfile.mkdtemp(dir=broker.log_dir.parent, prefix="copy-"))
    return Path(shutil.copytree(broker.log_dir, copy, dirs_exist_ok=True))


def _kill_at_once(brokers):
    for action in ("pause", "kill"):
        for broker in brokers:
            getattr(broker, action)()


def _unnoticed(nemesis, victim, harm):
    """The victim cannot tell that it lacks records, so no other fault may keep their holders away.

    Half the time every broker dies with it, and it is then a candidate for each of its partitions.
    """

    def end(brokers):
        _kill_at_once(brokers)
        harm()

    with nemesis.alone():
        fault = down(nemesis, nemesis.chance.choice([[victim], nemesis.site.brokers]), end)
        yield f"{victim.log_file.stem}, with a kill of {next(fault)}"
        has_fired = next(fault)
    nemesis.settle()
    yield has_fired


def wipe_disk(nemesis):
    return down(nemesis, [_victim(nemesis)], lambda brokers: brokers[0].wipe_disk())


def cut_files_short(nemesis):
    nemesis.settle()
    victim = _victim(nemesis)

    def cut():
        for path in {path.parent: path for path in _segments(victim)}.values():
            size_bytes = path.stat().st_size
            kept = nemesis.chance.choice([size_bytes - 1, nemesis.chance.randrange(size_bytes), None])
            path.unlink() if kept is None else os.truncate(path, kept)

    return _unnoticed(nemesis, victim, cut)


def put_back_snapshot(nemesis):
    """One from a moment earlier in the same run."""
    nemesis.settle()
    victim = _victim(nemesis)
    victim.pause()
    copy = _copy(victim)
    victim.resume()
    nemesis.await_commit()
    return _unnoticed(nemesis, victim, lambda: _put_back(copy, victim))


def put_back_backup(nemesis):
    """One from before the broker's last start."""
    nemesis.settle()
    victim = _victim(nemesis)
    victim.kill()
    copy = _copy(victim)
    victim.launch()
    nemesis.settle()
    nemesis.has_mishap = True
    return down(nemesis, [victim], lambda _: (victim.kill(), _put_back(copy, victim)))


def flip_bit(nemesis):
    """Under a running broker, in a batch's header or anywhere."""
    victim = _victim(nemesis)
    for path in nemesis.chance.sample(paths := _segments(victim, "[!_]*"), min(1, len(paths))):
        position = nemesis.chance.randrange(nemesis.chance.choice([61, path.stat().st_size]))
        with path.open("r+b") as file:
            [byte] = os.pread(file.fileno(), 1, position)
            os.pwrite(file.fileno(), bytes([byte ^ 1 << nemesis.chance.randrange(8)]), position)
        yield f"{path}, position {position}"
        yield True


def jump_clock(nemesis):
    for broker in nemesis.some_broker():
        days = nemesis.chance.choice([8, -8, 400])
        (flag := nemesis.site.clocks / str(broker.pid)).symlink_to(str(days))
        jumps = broker.log_file.read_text().count("clock has jumped")
        with nemesis.taking([broker]) as name:
            yield f"{name}, by {days} days"
        flag.unlink()
        yield broker.log_file.read_text().count("clock has jumped") > jumps


DISK_MISHAPS = {
    wipe_disk: (2, BRIEF_S),
    cut_files_short: (2, BRIEF_S),
    put_back_snapshot: (1, BRIEF_S),
    put_back_backup: (1, BRIEF_S),
    flip_bit: (2, BRIEF_S),
}
CLOCK_MISHAPS = {jump_clock: (2, ABOUT_A_SESSION_S)}
