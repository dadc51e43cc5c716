"""What befalls one machine's disk or clock, often without its knowing."""

import functools
import math
import os

from kafkalite.api.admin import Reassignment, Replicas
from kafkalite.config.topic_config import DAY_MS
from tests.system.sim.clients import Client, produce
from tests.system.sim.faults import Faults


class Mishaps(Faults):
    KINDS = (
        *Faults.KINDS,
        "power_cut",
        "wiped_disk",
        "failing_disk",
        "flipped_bit",
        "full_disk",
        "short_file",
        "older_directory",
        "clock_jump",
        "far_future_timestamp",
        "move_away_and_back",
    )

    def __init__(self, world, clients):
        super().__init__(world, clients)
        # The promise covers the disks of a minority. Each of them may be harmed again and again.
        self._minority = math.inf if world.shape.unclean else max(1, (world.shape.replicas - 1) // 2)
        self._unlucky = []
        self._is_away = False
        self._backups = {id: [] for id in world.hosts}

    def inject(self):
        for host in self._world.hosts.values() if self.older_directory in self._kinds else ():
            if self._random.random() < 0.5:
                self._back_up(host)
        super().inject()

    def power_cut(self, host):
        """Of one machine, or of all. Where logs are not synced, it counts as the loss of a disk."""
        world = self._world
        if not world.shape.sync and (host.skew_ms or not self._may_harm(host)):
            return False
        hosts = world.hosts.values() if world.shape.sync and self._random.random() < 0.25 else [host]
        # After a power cut, a flipped bit in the last batch looks like a torn write.
        flipped = {each: ids for each in hosts if (ids := self._flipped(each))}
        if not all(self._may_lose_silently(each, ids) for each, ids in flipped.items()):
            return False
        for each, ids in flipped.items():
            world.checker.on_silent_loss(each, ids)
        for each in hosts:
            each.cut_power()
            self._later(each.start)
        if not world.shape.sync:
            world.checker.on_data_lost(host)
        return True

    def wiped_disk(self, host):
        if not (_is_well(host) and self._may_harm(host)):
            return False
        self.kill(host)
        host.disk.restore({})
        self._world.checker.on_data_lost(host)
        return True

    def failing_disk(self, host):
        host.disk.fails_after = self._random.choice([0, self._random.randrange(20)])
        self._later(lambda: setattr(host.disk, "fails_after", None))

    def full_disk(self, host):
        """Something else takes all the room that is left, and later gives it back."""
        reserve = host.disk.path / "reserve"  # which a broker makes once it has first served
        if (
            host.disk.capacity_bytes
            or not reserve.exists()
            or reserve.stat().st_size < host.disk.reserve_bytes
        ):
            return False
        host.disk.capacity_bytes = host.disk.used_bytes() + self._random.choice(
            [0, self._random.randrange(300)]
        )
        self._later(lambda: setattr(host.disk, "capacity_bytes", None))
        return True

    def flipped_bit(self, host):
        """In any segment of a broker that runs, and may be killed before it notices."""
        segments = [path for id in self._world.checker.states for path in self._segments(host, id)]
        if not segments or not self._may_harm(host):
            return False
        path, bit = self._random.choice(segments), self._random.randrange(8)
        # Often in the first batch's offset, length or epoch, which no CRC covers.
        position = self._random.randrange(min(os.path.getsize(path), self._random.choice([17, 1 << 30])))
        self._world.clock.note("flips bit %d at position %d of %s", bit, position, path)
        host.disk.flip(path, position, bit)
        self._world.checker.on_harm(host)
        if self._random.random() < 0.3:
            self.kill(host)
        return True

    def short_file(self, host):
        """After a clean stop the broker can tell. After a kill it may not."""
        id = self._some_partition()
        if not self._segments(host, id) or not self._may_harm(host):
            return False
        if self._random.random() < 0.5:
            return self.clean_stop(host, functools.partial(self._cut, host, id, is_silent=False))
        if not self._may_lose_silently(host, [id]):
            return False
        self._kill_perhaps_with_the_rest(host)
        self._cut(host, id, is_silent=True)
        return True

    def older_directory(self, host):
        """The copy was taken while the broker ran, in this life or an earlier one, or after it stopped."""
        backups, ids = self._backups[host.id], list(self._world.checker.states)
        if not backups:
            return self.clean_stop(host, functools.partial(self._back_up, host))
        if not (_is_well(host) and self._may_lose_silently(host, ids) and self._may_harm(host)):
            return False
        self._kill_perhaps_with_the_rest(host)
        host.disk.restore(self._random.choice(backups))
        self._world.checker.on_silent_loss(host, ids, is_restored=True)
        return True

    def clock_jump(self, host):
        """Of one machine that has noted the right time before: a new directory has nothing to go by."""
        saved = host.directory.watermarks
        if any(each.skew_ms for each in self._world.hosts.values()) or not (saved.time_ms and saved.is_saved):
            return False
        host.skew_ms = self._random.choice([8 * DAY_MS, 8 * DAY_MS, 600_000, -600_000, -8 * DAY_MS])
        self._world.clock.note("its clock is %d ms ahead", host.skew_ms)
        self._later(lambda: setattr(host, "skew_ms", 0))
        return True

    def far_future_timestamp(self, host):
        """In microseconds."""
        world = self._world
        self._ask(
            host, produce(world.partitions[0], [Client(world).record("future")], world.clock.wall_ms * 1000)
        )

    def move_away_and_back(self, host):
        """It is down meanwhile, so it keeps its log, and hears of neither move until the second."""
        world, id = self._world, self._world.partitions[0]
        replicas = tuple(world.checker.replicas(id))
        others = [each for each in world.hosts.values() if each is not host]
        if host.id not in replicas or len(others) < len(replicas):
            return False
        if self._is_away or not world.checker.copy(host, id).batches:
            return False
        away = Replicas(tuple(each.id for each in others[: len(replicas)]))
        if not self._move(others[0], Reassignment(id, away)):
            return False
        host.kill()
        self._is_away = True
        for round in range(1, 5):
            world.outside.call_later(0.4 * round, self._poke)

        def move_back():
            self._is_away = False
            self._move(others[0], Reassignment(id, Replicas(replicas)))
            world.outside.call_later(0.05, host.start)

        self._later(move_back, after_s=3)
        return True

    def _kill_perhaps_with_the_rest(self, host):
        """A silent loss matters most when no leader is left to outrank it."""
        for each in self._world.hosts.values() if self._random.random() < 0.5 else [host]:
            self.kill(each)

    def _back_up(self, host):
        if host.disk.paths():
            self._backups[host.id].append(host.disk.image())

    def _flipped(self, host):
        return [
            id
            for id in self._world.checker.states
            if host in self._unlucky
            and any(host.disk.read(path)[0].flips for path in self._segments(host, id))
        ]

    def _segments(self, host, id):
        return [str(path) for path in sorted((host.disk.path / str(id)).glob("*.log")) if path.stat().st_size]

    def _cut(self, host, id, *, is_silent):
        """By a byte, a batch, any amount or a whole segment, and mostly from the last."""
        checker = self._world.checker
        if not (segments := self._segments(host, id)):
            return
        path = self._random.choice([segments[-1], self._random.choice(segments)])
        size_bytes = os.path.getsize(path)
        last_batch_bytes = sum(len(batch.data) for batch in checker.copy(host, id).batches[-1:])
        cut_bytes = self._random.choice([1, last_batch_bytes, self._random.randint(1, size_bytes), None])
        self._world.clock.note("cuts %s bytes from %s", cut_bytes or "all", path)
        os.truncate(path, max(0, size_bytes - cut_bytes)) if cut_bytes else os.unlink(path)
        host.disk.restore(host.disk.image())
        checker.on_silent_loss(host, [id]) if is_silent else checker.on_harm(host)

    def _may_harm(self, host):
        if host not in self._unlucky and len(self._unlucky) < self._minority:
            self._unlucky.append(host)
        return host in self._unlucky

    def _may_lose_silently(self, host, ids):
        """One limit is inherent: a replica cannot tell that it has lost records, and all others that have
        them stay down until it has formed an ISR with replicas that never had them.

        So a silent loss strikes only when those that would lack its records are too few for an ISR, and
        never along with a reassignment, which adds more of them.
        """
        world, checker = self._world, self._world.checker
        if world.shape.unclean:
            return True
        for id in ids:
            copies = [checker.copy(world.hosts[each], id) for each in checker.replicas(id)]
            own = checker.copy(host, id)
            lacking = [each for each in copies if each.host in (host, *self._unlucky) or not each.covers(own)]
            if len(lacking) > len(copies) // 2:
                return False
        return not self._has_moved


def _is_well(host):
    """A new or older directory is not combined with a wrong clock or a full disk: it cannot know either."""
    return not host.skew_ms and host.disk.capacity_bytes is None
