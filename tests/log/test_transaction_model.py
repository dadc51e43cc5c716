"""Seeded histories of interleaved transactions on a leader and a follower, checked against a list of them."""

import random
from dataclasses import dataclass, field

import pytest

from kafkalite.log.retention import apply_retention
from kafkalite.records.batch import CONTROL, TRANSACTIONAL, batches
from kafkalite.records.reader import read_records
from kafkalite.records.transactions import read_marker
from tests.log.disk import header_of


@dataclass
class Transaction:
    producer_id: int | None  # None for a plain batch, which commits itself
    epoch: int = 0
    records: list = field(default_factory=list)
    marker: int | None = None
    commit: bool = False
    bumps: bool = False


def read_as_stock_client(disk):
    """It knows where an aborted range begins, and ends it only on reading an abort marker."""
    log, found, aborting = disk.log, [], set()
    stable = log.last_stable_offset(log.end_offset)
    ahead = sorted((each.first_offset, each.producer_id) for each in log.aborted_between(0, stable))
    for header, batch in batches(disk.bytes()):
        while ahead and ahead[0][0] < header.end_offset:
            aborting.add(ahead.pop(0)[1])
        if header.attributes & CONTROL:
            if not read_marker(batch).commit:
                aborting.discard(header.producer_id)
        elif not (header.attributes & TRANSACTIONAL and header.producer_id in aborting):
            found += read_records(batch, "", 0, log.start_offset, stable)
    return [(record.offset, record.key, record.value) for record in found]


class History:
    def __init__(self, new_disk, seed):
        self.random = random.Random(seed)
        self.leader, self.follower = self.disks = [
            new_disk(
                sync=seed % 8 == 0,
                segment_bytes=self.random.choice([14, 400, 1500]),
                cleanup_policy=("compact", "delete"),
                retention_bytes=3000,
                delete_retention_ms=self.random.choice([0, 20]),
            )
            for _ in range(2)
        ]
        self.transactions = []
        self.now = self.epoch = 0
        self.watermark = 0  # nothing below it is truncated, and nothing above it is cleaned

    def position(self, producer_id):
        """The producer's epoch, its next sequence, and its open transaction."""
        own = [each for each in self.transactions if each.producer_id == producer_id]
        epoch = own[-1].epoch + (own[-1].marker is not None and own[-1].bumps) if own else 0
        sequence = sum(len(each.records) for each in own if each.epoch == epoch)
        return epoch, sequence, own[-1] if own and own[-1].marker is None else None

    def append(self):
        pick, options = self.random, {"epoch": self.epoch, "now_ms": self.now}
        for _ in range(pick.randint(1, 8)):
            producer_id = pick.choice([None, 1, 2, 3])
            epoch, sequence, current = self.position(producer_id)
            if not (current and producer_id):
                self.transactions.append(current := Transaction(producer_id, epoch))
            if producer_id and pick.random() < (0.5 if current.records else 0.1):
                current.commit, current.bumps = pick.random() < 0.5, pick.random() < 0.5
                current.marker = self.leader.end(
                    producer_id, commit=current.commit, producer_epoch=epoch + current.bumps, **options
                )
                continue
            record = (b"%d" % pick.randrange(6), pick.choice([None, b"a", b"b", b"c"]))
            producer = producer_id and (producer_id, epoch, sequence, True)
            assert self.leader.log.producers.check(header_of(record, producer=producer)) is None
            offset = self.leader.append(record, producer=producer, **options)
            current.records.append((offset, *record))
            if not producer_id:
                current.marker, current.commit = offset, True

    def copy(self):
        leader, follower = self.leader.log, self.follower.log
        if follower.end_offset < leader.start_offset:
            follower.reset(leader.start_offset)
        for _ in range(self.random.randint(1, 12)):
            if found := leader.slice(follower.end_offset, end_offset=leader.end_offset, max_bytes=300):
                follower.append_replicated(found.read(), self.now)

    def replace_follower(self):
        self.follower.log.reset(self.leader.log.start_offset)

    def advance_watermark(self):
        self.watermark = self.random.randint(self.watermark, self.leader.log.end_offset)

    def truncate(self):
        end = self.random.randint(self.watermark, self.leader.log.end_offset)
        for disk in self.disks:
            disk.log.truncate(end)
        self.epoch += 1
        for each in self.transactions:
            each.records = [record for record in each.records if record[0] < end]
            each.marker = None if each.marker is None or each.marker >= end else each.marker
        self.transactions = [each for each in self.transactions if each.records or each.marker is not None]

    def compact(self):
        disk = self.random.choice(self.disks)
        disk.clean(
            now_ms=self.now,
            high_watermark=min(self.watermark, disk.log.end_offset),
            replicated_offset=min(self.watermark, self.follower.log.end_offset),
            force=True,
            map_bytes=self.random.choice([100, 1 << 16]),
        )

    def retain(self):
        apply_retention(self.leader.log, self.watermark, self.now)

    def delete_records(self):
        self.leader.log.advance_start(min(self.watermark, self.leader.log.start_offset + 5))

    def restart(self):
        self.random.choice(self.disks).restart()

    def kill(self):
        disk = self.random.choice(self.disks)
        disk.kill()
        if (indexes := disk.files("*.markers")) and self.random.random() < 0.3:
            self.random.choice(indexes).unlink()
        disk.open()

    def stable_offset(self, watermark, start):
        undecided = (
            t for t in self.transactions if t.records and (t.marker is None or t.marker >= watermark)
        )
        return min([watermark, *(r[0] for each in undecided for r in each.records if r[0] >= start)])

    def check(self):
        log = self.leader.log
        for watermark in (self.watermark, self.random.randint(self.watermark, log.end_offset)):
            # A transaction whose data is all deleted may still hold the log at its start.
            lowest = max(log.start_offset, self.stable_offset(watermark, 0))
            assert (
                lowest <= log.last_stable_offset(watermark) <= self.stable_offset(watermark, log.start_offset)
            )
        self.check_reads(self.leader)
        if self.follower.log.end_offset == log.end_offset:
            self.check_reads(self.follower)

    def check_reads(self, disk):
        log, seen = disk.log, disk.committed()
        stable = log.last_stable_offset(log.end_offset)
        assert not log.damage and stable >= self.stable_offset(log.end_offset, 0)
        committed = sorted(
            r for t in self.transactions if t.commit and t.marker is not None for r in t.records
        )
        assert set(seen) <= set(committed) and seen == read_as_stock_client(disk)
        start = max(each.log.start_offset for each in self.disks)
        latest = {key: (offset, key, value) for offset, key, value in committed if offset < stable}
        for offset, key, value in latest.values():
            if offset >= start and (offset, key, value) not in seen:
                assert value is None and not any(k == key and o >= start for o, k, _ in seen)


STEPS = {
    History.append: 10,
    History.copy: 8,
    History.replace_follower: 0.5,
    History.advance_watermark: 5,
    History.truncate: 2,
    History.compact: 6,
    History.retain: 0.5,
    History.delete_records: 0.5,
    History.restart: 1,
    History.kill: 2,
}


@pytest.mark.parametrize("seed", range(16))
def test_replicas_show_exactly_the_committed_records_through_any_history(new_disk, seed):
    history = History(new_disk, seed)
    for step in history.random.choices(list(STEPS), list(STEPS.values()), k=90):
        print(step.__name__)
        history.now += 5
        step(history)
        history.check()
