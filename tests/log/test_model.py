"""Seeded histories of every operation, checked against a list of batches."""

import random
from dataclasses import dataclass

import pytest

from kafkalite.api.errors import KafkaliteError
from kafkalite.log.by_time import offset_for_time, offset_of_max_timestamp
from kafkalite.log.retention import apply_retention
from kafkalite.records.batch import batches
from kafkalite.records.reader import read_records
from tests.log.disk import header_of


@dataclass
class Batch:
    base: int
    end: int
    epoch: int
    timestamp: int
    records: dict  # by offset; compaction removes some
    producer: tuple | None


class History:
    def __init__(self, new_disk, seed):
        self.random = random.Random(seed)
        self.disk = new_disk(
            sync=seed % 4 == 0,
            segment_bytes=self.random.choice([14, 400, 1500, 1 << 20]),
            index_interval_bytes=self.random.choice([0, 100, 400]),
            cleanup_policy=("compact", "delete"),
            retention_bytes=4000,
            delete_retention_ms=20,
        )
        self.batches = []  # those that retention has removed too
        self.start = self.end = self.epoch = self.now = 0
        self.sequences = {}

    @property
    def log(self):
        return self.disk.log

    def append(self):
        pick = self.random
        self.epoch += pick.choice([0] * 9 + [2])
        for _ in range(pick.randint(1, 8)):
            records = [
                (b"%d" % pick.randrange(12), pick.choice([None, b"v", pick.randbytes(40)]))
                for _ in range(pick.randint(1, 3))
            ]
            producer = None
            if producer_id := pick.randrange(3):
                producer = (producer_id, 0, self.sequences.get(producer_id, 0))
                self.sequences[producer_id] = producer[2] + len(records)
            timestamp = self.now + pick.randrange(50)
            options = {
                "epoch": self.epoch,
                "now_ms": self.now,
                "timestamp_ms": timestamp,
                "producer": producer,
            }
            assert self.disk.append(*records, **options) == self.end
            base, self.end = self.end, self.end + len(records)
            self.batches.append(
                Batch(base, self.end, self.epoch, timestamp, dict(enumerate(records, base)), producer)
            )

    def truncate(self):
        offset = self.random.randint(max(self.start, self.end - 12), self.end)
        self.log.truncate(offset)
        assert self.log.end_offset <= offset
        self.lose_from(self.log.end_offset, survivors=offset)

    def lose_from(self, end, survivors):
        assert not any(b.records for b in self.batches if end < b.end <= survivors and b.end > self.start)
        self.batches = [batch for batch in self.batches if batch.end <= end]
        self.start, self.end = min(self.start, end), end
        self.epoch += 1

    def reset(self):
        self.start = self.end = self.random.randrange(self.end + 20)
        self.log.reset(self.end)
        self.batches = []

    def advance_start(self):
        self.start = self.random.randint(self.start, min(self.end, self.start + 15))
        self.log.advance_start(self.start)

    def retain(self):
        high_watermark = self.random.randint(self.start, self.end)
        apply_retention(self.log, high_watermark, self.now)
        assert self.start <= self.log.start_offset <= high_watermark
        self.start = self.log.start_offset

    def compact(self):
        high_watermark, replicated = (self.random.randint(self.start, self.end) for _ in range(2))
        before = self.visible()
        self.disk.clean(
            now_ms=self.now,
            high_watermark=high_watermark,
            replicated_offset=replicated,
            force=True,
            map_bytes=self.random.choice([200, 1 << 16]),
        )
        after = self.disk.records()
        assert set(after) <= set(before)
        last = {key: offset for offset, key, _ in before if offset < high_watermark}
        for offset, key, value in set(before) - set(after):
            assert offset < high_watermark
            if offset == last[key]:
                assert value is None and offset < replicated
                assert not any(k == key and o < offset for o, k, _ in after)
        # What is hidden below the start offset may have been compacted too, and a truncation may expose it.
        kept = {record.offset for record in read_records(self.disk.bytes(0), "", 0, 0)}
        for batch in self.batches:
            batch.records = {offset: record for offset, record in batch.records.items() if offset in kept}

    def store(self):
        self.disk.store()
        assert self.log.stored_offset == self.end

    def restart(self):
        self.disk.restart()

    def kill(self):
        self.disk.kill()
        self.disk.open()

    def cut_power(self):
        if self.disk.sync:
            stored = self.log.stored_offset
            self.disk.cut_power()
            assert self.disk.open().end_offset >= stored
            self.lose_from(self.log.end_offset, survivors=stored)

    def visible(self):
        return [(o, *record) for b in self.batches for o, record in b.records.items() if o >= self.start]

    def check(self):
        log = self.log
        assert (log.damage, log.start_offset, log.end_offset) == (None, self.start, self.end)
        assert log.size_bytes == sum(path.stat().st_size for path in self.disk.files())
        self.check_times()
        self.check_slice()
        assert self.disk.records() == self.visible()
        starts = {batch.epoch: batch.base for batch in reversed(self.batches)}
        assert log.last_epoch == max(starts, default=None)
        asked = self.random.randint(0, self.epoch)
        found = max((epoch for epoch in starts if epoch <= asked), default=None)
        end = min((start for epoch, start in starts.items() if epoch > asked), default=self.end)
        assert log.end_of_epoch(asked) == (None if found is None else (found, end))
        for batch in self.batches[-8:]:
            if batch.producer:
                self.check_retry(batch)

    def check_retry(self, batch):
        later = [
            b
            for b in self.batches
            if b.producer and b.producer[0] == batch.producer[0] and b.base > batch.base
        ]
        header = header_of(*[(b"k", b"v")] * (batch.end - batch.base), producer=batch.producer)
        try:
            stored = self.log.producers.check(header)
        except KafkaliteError:
            stored = None
        if stored or (len(later) < 5 and batch.records and batch.base >= self.start):
            assert (stored.base_offset, stored.end_offset) == (batch.base, batch.end)

    def check_times(self):
        end = self.random.choice([self.end, *(batch.end for batch in self.batches)])
        times = [(o, b.timestamp) for b in self.batches for o in b.records if self.start <= o < end]
        asked = self.random.randrange(self.now + 50)
        assert offset_for_time(self.log, asked, end) == next((t for t in times if t[1] >= asked), None)
        assert offset_of_max_timestamp(self.log, end) == max(times, key=lambda t: t[1], default=None)

    def check_slice(self):
        offset, end = sorted(self.random.randint(self.start, self.end) for _ in range(2))
        max_bytes = self.random.randrange(1200)
        found = self.log.slice(offset, end_offset=end, max_bytes=max_bytes)
        got = (found.read(), found.end_offset) if found else (b"", None)
        expected, next_offset = b"", None
        for path in self.disk.files() if offset < end else ():
            following = [(h, batch) for h, batch in batches(path.read_bytes()) if h.end_offset > offset]
            for header, batch in following:
                if header.end_offset > end or (expected and len(expected) + len(batch) > max_bytes):
                    break
                expected, next_offset = expected + batch, header.end_offset
            if following:
                break
        assert got == (expected, next_offset)


STEPS = {
    History.append: 12,
    History.truncate: 3,
    History.reset: 0.3,
    History.advance_start: 1,
    History.retain: 1,
    History.compact: 3,
    History.store: 2,
    History.restart: 1,
    History.kill: 2,
    History.cut_power: 2,
}


@pytest.mark.parametrize("seed", range(24))
def test_a_log_agrees_with_a_list_of_batches_through_any_history(new_disk, seed):
    history = History(new_disk, seed)
    for step in history.random.choices(list(STEPS), list(STEPS.values()), k=70):
        print(step.__name__)
        history.now += 5
        step(history)
        if history.random.random() < 0.6:  # or every step would begin with all bytes checked
            history.check()
    history.check()
