"""A segment's index of its markers: which transaction each ended, and what undoing it would restore."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from crc32c import crc32c

from kafkalite.api.data import AbortedRange
from kafkalite.log.files import OpenFiles
from kafkalite.log.index import Index

_ENTRY = struct.Struct(">qqqq?hqhi")
_RANGE = struct.Struct(">qq8xq?16x")
_BLOCK = 256  # entries
_NEVER = 2**63


class Ending(NamedTuple):
    marker_offset: int
    first_offset: int  # the marker's own, if the transaction had no data here
    unstable_offset: int  # where the earliest transaction that was open began. It never falls along a log
    producer_id: int
    aborted: bool  # and had data here
    producer_epoch: int  # before the marker
    previous_offset: int  # this and the next two describe the producer's marker before, or are -1
    previous_epoch: int
    previous_coordinator_epoch: int


def read_endings(path: str, size_bytes: int) -> Iterator[Ending]:
    """The start of an index file, read through a descriptor of its own, so in any thread."""
    if not size_bytes:
        return
    with open(path, "rb") as file:
        for _ in range(size_bytes // _ENTRY.size):
            entry = file.read(_ENTRY.size)
            if len(entry) < _ENTRY.size:
                raise OSError(f"{path} has shrunk")
            yield Ending(*_ENTRY.unpack(entry))


class MarkerIndex(Index):
    """The file exists once it has an entry. Unlike the other indexes, its segment alone cannot rebuild it."""

    __slots__ = ("_earliest_aborts",)

    def __init__(self, path: str, files: OpenFiles) -> None:
        super().__init__(path, _ENTRY, files)
        self._earliest_aborts: dict[int, int] = {}  # the lowest aborted offset of each full block looked at

    def append(self, ending: Ending) -> None:
        self.pending += _ENTRY.pack(*ending)

    def flush(self) -> None:
        if self.pending and not self.written_bytes:
            self._files.disk.open(self.path, "ab").close()
        super().flush()

    def first_from(self, offset: int) -> Ending | None:
        slot = self.count_up_to(offset - 1)
        return Ending(*_ENTRY.unpack(self._bytes(slot, slot + 1))) if slot < len(self) else None

    def collect_aborted(self, start_offset: int, end_offset: int, found: list[AbortedRange]) -> bool:
        """Add the aborted ranges that overlap. False if no later segment can have one."""
        slot, stop = self.count_up_to(start_offset - 1), self.count_up_to(end_offset - 1, column=2)
        earliest, full_blocks = self._earliest_aborts, len(self) // _BLOCK
        # One long transaction keeps the search going past any number of others, so skip whole blocks.
        for block in range(slot // _BLOCK, -(-stop // _BLOCK)):
            if earliest.get(block, 0) >= end_offset:
                continue
            if block < full_blocks and block not in earliest:
                entries = _RANGE.iter_unpack(self._bytes(block * _BLOCK, (block + 1) * _BLOCK))
                earliest[block] = min((first for _, first, _, aborted in entries if aborted), default=_NEVER)
            if earliest.get(block, 0) < end_offset:
                wanted = self._bytes(max(slot, block * _BLOCK), min(stop, (block + 1) * _BLOCK))
                found += [
                    AbortedRange(producer_id, first, marker)
                    for marker, first, producer_id, aborted in _RANGE.iter_unpack(wanted)
                    if aborted and first < end_offset
                ]
        return stop == len(self)

    def cut(self, offset: int) -> Iterator[Ending]:
        """Forget the markers from `offset` on, and give them.

        The file keeps them until the folder is settled, since the last checkpoint still counts on it.
        """
        count = self.count_up_to(offset - 1)
        removed, size_bytes = self._bytes(count, len(self)), count * _ENTRY.size
        del self.pending[max(0, size_bytes - self.written_bytes) :]
        if size_bytes < self.written_bytes:
            with memoryview(self._files.mapping(self.path, self.written_bytes)) as written:
                self.crc, self.written_bytes = crc32c(written[:size_bytes]), size_bytes
        self._earliest_aborts.clear()
        return map(Ending._make, _ENTRY.iter_unpack(removed))

    def clear(self) -> None:
        self.written_bytes = self.crc = 0
        self.pending.clear()
        self._earliest_aborts.clear()

    def _bytes(self, slot: int, end_slot: int) -> bytes:
        start, end, written = slot * _ENTRY.size, end_slot * _ENTRY.size, self.written_bytes
        stored = self._files.mapping(self.path, written)[start:end] if start < written else b""
        return stored + self.pending[max(0, start - written) : max(0, end - written)]
