"""What a partition has committed, and what retention and compaction may remove of it, by the true time."""

from typing import NamedTuple

from kafkalite.records.batch import CONTROL, TRANSACTIONAL, BatchHeader
from kafkalite.records.reader import read_records
from kafkalite.records.transactions import read_marker

_ROUNDING_MS = 2


class Batch(NamedTuple):
    header: BatchHeader
    data: bytes

    def records(self):
        """Key and value, by offset. A marker has neither."""
        header = self.header
        if header.attributes & CONTROL:
            return {header.base_offset: (None, None)} if header.record_count else {}
        return {each.offset: (each.key, each.value) for each in read_records(self.data, "", 0, 0)}


class History:
    """All that any replica has ever had below its watermark, as it was first written."""

    def __init__(self, clock):
        self.config = None  # the topic's, once a replica has been seen
        self.records = []  # key and value, by offset
        self.batches = []  # by offset, the one that holds it
        self.leader_epoch = -1  # the latest that has added to it
        self.leaders = {}  # the process that led each epoch
        self.open = {}  # the offsets of each producer's transaction
        self.ended = {}  # by a marker's offset, those of its transaction
        self.visible = set()  # the offsets outside a transaction, or in a committed one
        self.aborted = set()
        self.latest = {}  # each key's last visible offset
        self.start_offset = 0  # the highest that a replica has had
        self.deleted_offset = 0  # a user has asked to delete what lies below it
        self.written_s = {}  # when each batch was first in any log, committed or not, by its bytes
        self._clock = clock

    @property
    def end_offset(self):
        return len(self.records)

    def extend(self, batch):
        header, records = batch.header, batch.records()
        self.records += records.values()
        self.batches += [batch] * len(records)
        if header.attributes & CONTROL:
            ended = self.ended[header.base_offset] = self.open.pop(header.producer_id, ())
            self._show(ended) if read_marker(batch.data).commit else self.aborted.update(ended)
        elif header.attributes & TRANSACTIONAL:
            self.open.setdefault(header.producer_id, []).extend(records)
        else:
            self._show(records)

    def offsets_of(self, value):
        return [offset for offset, (_, each) in enumerate(self.records) if each == value]

    def may_start_at(self, offset, size_bytes):
        """For a log that still has this many bytes."""
        config, kept = self.config, max(self.start_offset, self.deleted_offset)
        if offset <= kept:
            return True
        stable_offset = min((offsets[0] for offsets in self.open.values()), default=self.end_offset)
        if not config.deletes or offset > stable_offset:
            return False
        if config.retention_bytes is not None and size_bytes >= config.retention_bytes:
            return True
        return config.retention_ms is not None and self._is_older(offset - 1, config.retention_ms)

    def may_be_compacted(self, offset):
        """A marker or a tombstone must also outlast what it ends or erases, which `outlasts` gives."""
        if not self.config.compacts:
            return False
        if offset in self.aborted or self.is_superseded(offset):
            return True
        is_ending = offset in self.ended or (offset in self.visible and self.records[offset][1] is None)
        return is_ending and self._is_older(offset, self.config.delete_retention_ms)

    def is_superseded(self, offset):
        return offset in self.visible and self.latest[self.records[offset][0]] > offset

    def outlasts(self, offset):
        """The offsets that no log may have without this one."""
        if offset in self.ended:
            return self.ended[offset]
        if offset in self.aborted or self.is_superseded(offset):
            return ()
        key = self.records[offset][0]
        return [each for each in self.visible if each < offset and self.records[each][0] == key]

    def _show(self, offsets):
        self.visible.update(offsets)
        for offset in offsets:
            key = self.records[offset][0]
            self.latest[key] = max(offset, self.latest.get(key, 0))

    def _is_older(self, offset, age_ms):
        return 1000 * (self._clock.now - self.written_s[self.batches[offset].data]) + _ROUNDING_MS >= age_ms
