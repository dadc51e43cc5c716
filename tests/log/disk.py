"""A log in a real directory, which a test can stop in any way and open again."""

from kafkalite.api.ids import TopicPartition
from kafkalite.config.topic_config import TopicConfig
from kafkalite.log.cleaner import plan_cleaning
from kafkalite.log.directory import LogDirectory
from kafkalite.log.log import LogSlice
from kafkalite.log.watermarks import Watermark
from kafkalite.records.batch import read_header
from kafkalite.records.builder import build_batch, stamp_producer
from kafkalite.records.reader import read_records
from kafkalite.records.transactions import build_marker, drop_aborted

ORDERS = TopicPartition("orders", 0)
TOPIC_ID = "A" * 22
COMPACT = ("compact",)


def batch_of(*records, timestamp_ms=1, producer=None):
    """`producer` is an id, an epoch, a sequence and, if the batch is transactional, True."""
    batch = build_batch(records or [(b"key", b"value")], timestamp_ms)
    if producer:
        stamp_producer(batch, *producer)
    return batch


def header_of(*records, **options):
    return read_header(batch_of(*records, **options))


def flip(path, position, mask=0x01):
    with open(path, "r+b") as file:
        file.seek(position)
        byte = file.read(1)[0]
        file.seek(position)
        file.write(bytes([byte ^ mask]))


class Disk:
    def __init__(self, path, *, sync=False, **config):
        self.path, self.sync, self.boots = path, sync, 0
        self.folder = path / str(ORDERS)
        self.config = TopicConfig(**config)
        self.open()

    def open(self):
        self.directory = LogDirectory(self.path, 0, sync=self.sync, boot_id=f"boot-{self.boots}")
        return self.open_log()

    def open_log(self):
        self.log = self.directory.open_log(ORDERS, TOPIC_ID, self.config)
        return self.log

    def stop(self):
        self.directory.close()

    def kill(self):
        self.directory.close(discard=True)

    def cut_power(self):
        self.log.drop_unsynced()
        self.kill()
        self.boots += 1

    def restart(self):
        self.stop()
        return self.open()

    def append(self, *records, epoch=0, now_ms=1, **options):
        batch = batch_of(*records, **options)
        return self.log.append(memoryview(bytes(batch)), read_header(batch), epoch, now_ms)

    def end(self, producer_id, *, commit, producer_epoch=0, coordinator_epoch=0, epoch=0, now_ms=1):
        marker = build_marker(
            producer_id,
            producer_epoch,
            commit=commit,
            coordinator_epoch=coordinator_epoch,
            timestamp_ms=now_ms,
        )
        return self.log.append(marker, read_header(marker), epoch, now_ms)

    def committed(self, offset=None):
        """What a read_committed consumer gets, in small fetches."""
        log, found = self.log, []
        offset, stable = (
            log.start_offset if offset is None else offset,
            log.last_stable_offset(log.end_offset),
        )
        while part := log.slice(offset, end_offset=stable, max_bytes=300):
            records = drop_aborted(part.read(), log.aborted_between(offset, part.end_offset))
            found += [(r.offset, r.key, r.value) for r in read_records(records, "", 0, offset)]
            offset = part.end_offset
        return found

    def fill(self, count, **options):
        for _ in range(count):
            self.append((b"key", b"%05d" % self.log.end_offset), **options)

    def store(self):
        if job := self.log.begin_sync():
            job.run()
            self.log.finish_sync(job)

    def save_watermark(self, offset):
        self.directory.watermarks.advance(
            {self.log.folder.key: Watermark(offset, None, self.log.start_offset)}, 1
        )
        self.directory.watermarks.save()

    def set_aside(self):
        paths = sorted(self.path.glob("set-aside/**/*.log"), key=lambda path: path.name)
        return b"".join(path.read_bytes() for path in paths)

    def plan(self, *, now_ms=1, **options):
        end = self.log.end_offset
        return plan_cleaning(
            self.log, now_ms=now_ms, **{"high_watermark": end, "replicated_offset": end} | options
        )

    def clean(self, **options):
        cleaning = self.plan(**options)
        if cleaning:
            cleaning.run()
        return bool(cleaning) and cleaning.finish()

    def bytes(self, offset=None, max_bytes=1 << 20):
        offset, content = self.log.start_offset if offset is None else offset, b""
        while found := self.log.slice(offset, end_offset=self.log.end_offset, max_bytes=max_bytes):
            content, offset = content + self.log.read(found, LogSlice.read), found.end_offset
        return content

    def records(self):
        return [(r.offset, r.key, r.value) for r in read_records(self.bytes(), "", 0, self.log.start_offset)]

    def offsets(self):
        return [offset for offset, _, _ in self.records()]

    def files(self, pattern="*.log"):
        return sorted(self.folder.glob(pattern))

    def contents(self, pattern="*"):
        return {path: path.read_bytes() for path in self.files(pattern)}

    def put_back(self, contents):
        for path in self.files("*"):
            path.unlink()
        for path, content in contents.items():
            path.write_bytes(content)
