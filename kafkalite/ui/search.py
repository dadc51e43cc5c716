"""Finds the newest records of a topic that pass a filter, and then follows those that arrive.

A log can only be read forwards. So each partition is read in windows that step back from its end and grow,
until it has given more than the page has room for, or is exhausted.
"""

import asyncio
import heapq
import itertools
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kafkalite.api.errors import TimedOutError
from kafkalite.api.ids import TopicPartition
from kafkalite.client.consumer import AsyncConsumer
from kafkalite.records.filters import RecordFilter
from kafkalite.records.reader import Record

RECORDS_PER_PAGE = 25

_GROWTH = 16
_MAX_WINDOW = 200_000  # offsets. A larger one would be slow to show its first matches
_PARTITIONS_AT_ONCE = 8  # each holds a page of whole records until its window is read
_POLL_S = 0.2
_PATIENCE_S = 5


@dataclass(slots=True)
class _Scan:
    """One partition's part in a search. Offsets from `low` up to `high` have been read."""

    start: int  # start <= low <= high
    low: int
    high: int
    found: list[Record] = field(default_factory=list)  # those on the page so far, newest first
    overflow: int | None = None  # the offset after its newest match for which the page has no room

    @property
    def is_finished(self) -> bool:
        return self.overflow is not None or self.low == self.start


class Search:
    """One page of results. The consumer must be assigned the partitions, and is not shared."""

    def __init__(self, consumer: AsyncConsumer, wanted: RecordFilter) -> None:
        self.records: list[Record] = []  # newest first, and in offset order within a partition
        self.scanned = 0  # offsets, like the total
        self.total = 0
        self.arrived = 0  # matches that `follow` has seen
        self._consumer = consumer
        self._filter = wanted
        self._scans: dict[TopicPartition, _Scan] = {}

    @property
    def older(self) -> dict[int, int] | None:
        """The `below` of the next page, or None if this is the last."""
        if all(scan.overflow is None for scan in self._scans.values()):
            return None
        return {id.partition: scan.overflow or scan.low for id, scan in self._scans.items()}

    async def run(self, below: Mapping[int, int]) -> AsyncIterator[None]:
        """Yields whenever it has got further. `below` has, by partition, an offset to stay under."""
        await self._find_bounds(below)
        window = RECORDS_PER_PAGE + 1
        while not all(scan.is_finished for scan in self._scans.values()):
            # Lazily, since what one partition gives can push another's matches off the page, and finish it.
            unfinished = (id for id, scan in self._scans.items() if not scan.is_finished)
            while partitions := list(itertools.islice(unfinished, _PARTITIONS_AT_ONCE)):
                async for _ in self._read_back(partitions, window):
                    yield
                self._fill_page()
            window = min(window * _GROWTH, _MAX_WINDOW)

    async def follow(self) -> AsyncIterator[list[Record]]:
        """After `run`: the newest page of the matches that each poll brings, which may be none."""
        for id, scan in self._scans.items():
            await self._consumer.seek(id, scan.high)
        while True:
            matches = self._filter.select(await self._poll())
            self.arrived += len(matches)
            yield heapq.nlargest(RECORDS_PER_PAGE, reversed(matches), key=lambda record: record.timestamp)

    async def _find_bounds(self, below: Mapping[int, int]) -> None:
        starts, ends = await self._consumer.beginning_offsets(), await self._consumer.end_offsets()
        if (since_ms := self._filter.since_ms) is not None:
            found = await self._consumer.offsets_for_times(dict.fromkeys(ends, max(0, since_ms)))
            starts = {id: ends[id] if offset is None else offset for id, offset in found.items()}
        for id, end in ends.items():
            high = min(end, below.get(id.partition, end))
            self._scans[id] = _Scan(min(starts[id], high), high, high)
            await self._consumer.seek(id, end, end_offset=end)  # or it would be fetched from its start
        self.total = sum(scan.high - scan.start for scan in self._scans.values())

    async def _read_back(self, partitions: Sequence[TopicPartition], window: int) -> AsyncIterator[None]:
        """Reads the window before what each of these has read, and adds its last matches to `found`."""
        scans = {id: self._scans[id] for id in partitions}
        lows = {id: max(scan.start, scan.low - window) for id, scan in scans.items()}
        matches: dict[int, list[Record]] = {id.partition: [] for id in scans}
        for id, scan in scans.items():
            await self._consumer.seek(id, lows[id], end_offset=scan.low)
        left, moved_s = sum(scan.low - lows[id] for id, scan in scans.items()), time.monotonic()
        while left:
            for record in self._filter.select(await self._poll()):
                matches[record.partition].append(record)
            for found in matches.values():
                del found[: -RECORDS_PER_PAGE - 1]
            unread = {id: max(0, scan.low - await self._consumer.position(id)) for id, scan in scans.items()}
            if step := left - sum(unread.values()):
                self.scanned, left, moved_s = self.scanned + step, left - step, time.monotonic()
            elif time.monotonic() - moved_s > _PATIENCE_S:
                stuck = max(unread, key=unread.__getitem__)
                raise TimedOutError(f"No leader of {stuck} answered within {_PATIENCE_S} s")
            yield
        for id, scan in scans.items():
            scan.low = lows[id]
            scan.found += reversed(matches[id.partition])

    async def _poll(self) -> list[Record]:
        await asyncio.sleep(0)  # a poll that finds records waiting lets nothing else run
        return await self._consumer.poll(_POLL_S)

    def _fill_page(self) -> None:
        merged = _newest_first(scan.found for scan in self._scans.values())
        self.records = merged[:RECORDS_PER_PAGE]
        for record in reversed(merged[RECORDS_PER_PAGE:]):
            scan = self._scans[TopicPartition(record.topic, record.partition)]
            scan.overflow = scan.found.pop().offset + 1


def _newest_first(partitions: Iterable[list[Record]]) -> list[Record]:
    """Each partition keeps its order, even where its timestamps do not."""
    return list(heapq.merge(*partitions, key=lambda record: record.timestamp, reverse=True))
