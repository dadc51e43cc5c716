"""One broker's copy of one partition, read from its files and compared with the history."""

from kafkalite.records.batch import batches
from tests.system.sim.history import Batch
from tests.system.sim.loop import require


class Copy:
    """The log as it was last seen. It outlasts the broker's process, as the files do."""

    def __init__(self, host, id, history):
        self.host, self.id, self.history = host, id, history
        self.log = self.leader = self._revision = None
        self.start_offset = self.end_offset = self.stored_offset = self.high_watermark = 0
        self.is_damaged = False
        self.spoiled = set()  # the bytes of the batches that a fault has destroyed
        self._forget()

    def _forget(self):
        self.batches = []
        self._places = []  # each batch's inode, and the position of its end
        self._read_bytes = {}  # by segment
        # The log agrees with the history below `_matched_offset`, which takes `_matched` of its batches.
        self._matched = self._matched_offset = 0
        self._present = set()  # the offsets of the records in those

    def is_behind(self, log):
        return (
            log.end_offset != self.end_offset
            or log.revision != self._revision
            or log.start_offset != self.start_offset
            or log is not self.log
        )

    def read(self, log, now_s):
        """Returns the batches that it had stored, and that have left the log."""
        before = []
        if log is not self.log or log.revision != self._revision:
            if log.folder.failure:
                return before  # its files may be part of the way through a change, which recovery will end
            before = [batch for batch in self.batches if batch.header.end_offset <= self.stored_offset]
            self._forget()
        self.log, self._revision, self.is_damaged = log, log.revision, bool(log.damage)
        self.start_offset, self.end_offset = log.start_offset, log.end_offset
        for segment in log.state.segments:
            if (position := self._read_bytes.get(segment, 0)) < segment.size_bytes:
                inode, content = self.host.disk.read(segment.path)
                for header, data in batches(content[position : segment.size_bytes]):
                    position += header.size_bytes
                    self.batches.append(batch := Batch(header, bytes(data)))
                    self._places.append((inode, position))
                    self.history.written_s.setdefault(batch.data, now_s)
                self._read_bytes[segment] = position
        kept = {batch.data for batch in self.batches} if before else ()
        return [batch for batch in before if batch.data not in kept]

    def holds(self, end_offset):
        """Whether it has all that must be kept of the history below that offset.

        Raises a Violation if compaction has removed what it may not.
        """
        offset = max(self._matched_offset, self.start_offset)
        while offset < end_offset:
            if self._matched == len(self.batches):
                return self.end_offset >= end_offset and self._check_absent(range(offset, end_offset))
            batch = self.batches[self._matched]
            header = batch.header
            if header.base_offset >= end_offset:
                return self._check_absent(range(offset, end_offset))
            if header.end_offset > offset:
                if (records := self.committed_offsets(batch)) is None:
                    return False
                self._present.update(each for each in records if each >= offset)
                self._check_absent([each for each in range(offset, header.end_offset) if each not in records])
                offset = header.end_offset
            self._matched, self._matched_offset = self._matched + 1, offset
        return True

    def has_synced(self, end_offset):
        return all(
            len(inode.synced) >= position
            for batch, (inode, position) in zip(self.batches, self._places, strict=True)
            if batch.header.base_offset < end_offset
        )

    def covers(self, other):
        """Whether it has stored all that is committed, and all of the other's log that yet may be."""
        end_offset = self.history.end_offset
        tail = [batch for batch in other.batches if batch.header.end_offset > end_offset]
        return (
            self.holds(end_offset)
            and all(batch in self.batches for batch in tail)
            and (not self.log or not self.log.folder.sync or self.has_synced(other.end_offset))
        )

    def committed_offsets(self, batch):
        """The offsets of its records, or None unless it is the history's batch or a compacted form of it."""
        history, header = self.history, batch.header
        if header.end_offset > history.end_offset:
            return None
        original = history.batches[header.base_offset]
        if batch.data == original.data:
            return range(header.base_offset, header.end_offset)
        if not history.config.compacts or _identity(header) != _identity(original.header):
            return None
        records = batch.records()
        return records if all(history.records[at] == each for at, each in records.items()) else None

    def _check_absent(self, offsets):
        history = self.history
        for offset in offsets:
            require(
                history.may_be_compacted(offset),
                "Broker %d has removed offset %d of %s too early: %s",
                *(self.host.id, offset, self.id, history.records[offset]),
            )
            require(
                self._present.isdisjoint(history.outlasts(offset)),
                "Broker %d lacks the %s at offset %d of %s, but has records that it ended",
                *(self.host.id, "marker" if offset in history.ended else "tombstone", offset, self.id),
            )
        return True


def _identity(header):
    return (
        header.base_offset,
        header.end_offset,
        header.leader_epoch,
        header.producer_id,
        header.base_sequence,
    )
