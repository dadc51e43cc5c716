"""A model of a broker's disk, under the real `Log`: one file in memory for each partition."""

import errno
from bisect import bisect_right
from types import SimpleNamespace

from kafkalite.log.folder import Folder
from kafkalite.log.log import Log, LogSlice
from kafkalite.log.markers import MarkerIndex
from kafkalite.log.state import LogState
from kafkalite.records.batch import batches


class File:
    def __init__(self, topic_id):
        self.topic_id = topic_id
        self.data = bytearray()
        self.synced_bytes = 0
        self.is_damaged = False  # what followed `data` cannot be read

    def cut(self, position):
        """To the last whole batch."""
        ends = [0]
        for header, _ in batches(bytes(self.data)):
            ends.append(ends[-1] + header.size_bytes)
        del self.data[ends[bisect_right(ends, position) - 1] :]
        self.synced_bytes = len(self.data)


class Disk:
    """Stands for `LogDirectory`, and outlives the broker's processes."""

    path = "memory"

    def __init__(self, directory_id, *, sync):
        self.directory_id = directory_id
        self.cluster_id = None
        self.sync = sync
        self.files = {}
        self.is_failing = False
        self._high_watermarks = {}

    def bind_cluster(self, cluster_id):
        self.cluster_id = cluster_id

    life = 0

    def begin_life(self, life, *, has_lost_data):
        self.check()
        self.life = life

    def stored(self):
        return {partition: file.topic_id for partition, file in self.files.items()}

    def file(self, partition, topic_id):
        file = self.files.get(partition)
        return file if file and file.topic_id == topic_id else None

    def open_log(self, partition, topic_id, config):
        if not (file := self.file(partition, topic_id)):
            file = self.files[partition] = File(topic_id)
        content, folder = bytes(file.data), _Folder(self, File(topic_id))
        recovered = SimpleNamespace(
            run=lambda: None, folder=folder, state=LogState(), damage=None, scanned_bytes=0, changed=False
        )
        log = Log(recovered, config)
        if content:
            is_failing, self.is_failing = self.is_failing, False
            log.append_replicated(content, 2**62)
            self.is_failing = is_failing
        folder.file, log.stored_offset = file, log.end_offset
        if self.sync:
            file.synced_bytes = len(content)
        if file.is_damaged:
            log.damage, log._active = "the simulation has damaged it", None
        return log

    def delete(self, partition):
        self.files.pop(partition, None)

    def purge(self):
        pass

    def high_watermarks(self):
        return dict(self._high_watermarks)

    def save_high_watermarks(self, marks):
        self._high_watermarks = marks

    def check(self):
        if self.is_failing:
            raise OSError(errno.EIO, "the simulated disk fails")


def run_sync(job):
    """Stands for `SyncJob.run`. It stores no more than it must."""
    folder = job.folder
    with folder.changing():
        folder.disk.check()
    for _, size_bytes in job.sizes:
        folder.file.synced_bytes = max(folder.file.synced_bytes, min(size_bytes, len(folder.file.data)))
    job.done = True


class _Folder(Folder):
    def __init__(self, disk, file):
        super().__init__(disk.path, None, "", SimpleNamespace(disk=None), sync=disk.sync)
        self.disk, self.file = disk, file

    def create(self):
        pass

    def segment(self, base_offset):
        assert base_offset == 0, "nothing in the simulation rolls a segment"
        return MemorySegment(self)

    def checkpoint(self, state, unsettled=None):
        return None

    def settle(self, segments, renames):
        file, size_bytes = self.file, segments[-1].size_bytes
        del file.data[size_bytes:]
        file.synced_bytes = size_bytes if self.sync else min(size_bytes, file.synced_bytes)

    def keep_aside(self, last):
        self.file.is_damaged = False


class MemorySegment:
    base_offset = 0
    first_append_ms = 2**62
    has_gaps = False
    offsets = ()

    def __init__(self, folder):
        self.markers = MarkerIndex("", None)  # it is never flushed, so needs no file
        self.end_offset = self.size_bytes = self.synced_bytes = self.last_position = 0
        self._folder = folder
        self._offsets, self._positions = [0], [0]

    def create(self):
        pass

    def close(self):
        pass

    def write(self, parts, size_bytes, now_ms):
        self._folder.disk.check()
        self._folder.file.data += b"".join(parts)

    def note(self, header, end_offset):
        self.last_position, self.end_offset = self.size_bytes, end_offset
        self.size_bytes += header.size_bytes
        self._offsets.append(end_offset)
        self._positions.append(self.size_bytes)

    def position(self, offset):
        return self._positions[bisect_right(self._offsets, offset) - 1]

    def slice(self, offset, end_offset, max_bytes, epochs):
        first = bisect_right(self._offsets, offset) - 1
        # Few batches at a time, as if they were large, so that a follower can be caught half way.
        last = min(first + 3, bisect_right(self._offsets, end_offset) - 1)
        if last <= first:
            return None
        start = self._positions[first]
        return LogSlice(
            self, start, self._positions[last] - start, self._offsets[first], self._offsets[last], epochs
        )

    def fileno(self):
        return self

    def pread(self, size_bytes, position):
        return bytes(self._folder.file.data[position : position + size_bytes])

    def locate(self, offset, epochs):
        return self.position(offset), None

    def cut(self, position, epochs):
        count = bisect_right(self._positions, position)
        del self._offsets[count:], self._positions[count:]
        self.end_offset, self.size_bytes = self._offsets[-1], self._positions[-1]
        self.synced_bytes = min(self.synced_bytes, self.size_bytes)

    def last_headers(self, span_count):
        return (header for header, _ in batches(self.pread(self.size_bytes, 0)))
