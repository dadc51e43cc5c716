"""What the I/O thread leaves for the caller: fetched records, and errors worth raising.

Each field has one writer at a time, and each change is one step under the interpreter's lock.
"""

import asyncio
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from kafkalite.api.errors import KafkaliteError, TimedOutError
from kafkalite.api.ids import Records, TopicPartition
from kafkalite.client.consumer.wakeup import Wakeup
from kafkalite.records.reader import Record

_MAX_FETCHES = 1024  # or a trickle of tiny fetches would cost far more than its bytes


class Outage:
    """A run of failed attempts at one thing."""

    __slots__ = ("cause", "partition", "since_s")

    def __init__(self, partition: TopicPartition | None = None) -> None:
        self.partition = partition
        self.cause = ""
        self.since_s: float | None = None

    def extend(self, cause: str) -> float:
        """Gives how long it has lasted."""
        now_s = time.monotonic()
        self.cause = cause
        self.since_s = since_s = self.since_s or now_s
        return now_s - since_s

    def end(self) -> None:
        self.since_s = None


@dataclass(eq=False, slots=True)
class Scan:
    """One unbroken read of a partition. A seek starts another, so late answers to the old one do no harm."""

    partition: TopicPartition
    topic_id: str | None = None  # fixed at first sight
    position: int | None = None  # the I/O thread finds the first; only the caller moves it
    end_offset: int | None = None
    uncommitted_from: int | None = None  # the first returned since a commit, to which an abort goes back
    seeks_commit: bool = False  # the group's committed offset is yet to be looked up
    leader_epoch: int | None = None  # of the leader that served the last records
    is_paused: bool = False
    is_live: bool = True
    error: KafkaliteError | None = None  # stops the fetching
    bytes_per_offset: int = 128  # as last seen, to size the fetches that lead up to `end_offset`
    fetch_offset: int | None = field(init=False)
    outage: Outage = field(init=False)

    def __post_init__(self) -> None:
        self.fetch_offset = self.position
        self.outage = Outage(self.partition)

    @property
    def needs_broker(self) -> bool:
        if not self.is_live or self.error:
            return False
        return self.fetch_offset is None or not (self.is_paused or self.ends_by(self.fetch_offset))

    def bytes_wanted(self, limit: int) -> int:
        if self.end_offset is None or self.fetch_offset is None:
            return limit
        return min(limit, (self.end_offset - self.fetch_offset) * self.bytes_per_offset)

    def ends_by(self, offset: int | None) -> bool:
        return self.end_offset is not None and offset is not None and offset >= self.end_offset


@dataclass(eq=False, slots=True)
class CompletedFetch:
    """What one fetch gave a partition: records from `offset` up to `next_offset`, then any error."""

    scan: Scan
    records: Records = b""
    offset: int = 0  # the first not yet returned
    next_offset: int = 0
    error: KafkaliteError | None = None
    decoded: list[Record] | None = None  # kept while a poll with max_records has taken only a part
    decoded_bytes: int = 0  # of the last piece, where it is decoded in pieces
    decoded_end: int = 0  # the offset at which that piece ends


class Inbox:
    """Passes fetched records and errors from the I/O thread to the thread that polls."""

    def __init__(self, wakeup: Wakeup, capacity_bytes: int, patience_s: float) -> None:
        self.wakeup = wakeup
        self.scans: dict[TopicPartition, Scan] = {}  # the assignment
        # In order of arrival, which is what makes polls fair.
        self.completed_fetches: list[CompletedFetch] = []
        self.is_holding_up = False  # fetches wait for room
        self._capacity_bytes = capacity_bytes
        self._patience_s = patience_s
        self._error: Exception | None = None
        self._overdue: Outage | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_full(self) -> bool:
        completed_fetches = self.completed_fetches.copy()
        return (
            len(completed_fetches) >= _MAX_FETCHES
            or sum([len(p.records) for p in completed_fetches]) >= self._capacity_bytes
        )

    def post(self, error: Exception) -> None:
        """The next poll raises it."""
        self._error = error
        self.wakeup.ring()

    def note_failure(self, outage: Outage, cause: str) -> float:
        """Gives how long the outage has lasted. Once that is too long, a poll that comes during it raises."""
        lasted_s = outage.extend(cause)
        if lasted_s >= self._patience_s:
            self._overdue = outage
            self.wakeup.ring()
        return lasted_s

    def raise_trouble(self) -> None:
        if (error := self._error) is not None:
            self._error = None
            raise error
        if (outage := self._overdue) is not None:
            self._overdue = None
            if outage.since_s is not None:
                outage.end()
                error = TimedOutError(f"For {self._patience_s:g} s, {outage.cause}")
                error.partition = outage.partition
                raise error

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs work in the background, on the I/O thread. If it fails, the next poll raises that."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self.post(error)
