"""The caller's side of reading: which partitions, from where, and how far the caller has got."""

import copy
import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kafkalite.api.errors import (
    InvalidRequestError,
    KafkaliteError,
    OffsetOutOfRangeError,
    UnknownTopicError,
)
from kafkalite.api.ids import TopicPartition
from kafkalite.client.consumer.config import ConsumerConfig
from kafkalite.client.consumer.decoding import Step
from kafkalite.client.consumer.fetcher import TruncatedError
from kafkalite.client.consumer.inbox import CompletedFetch, Inbox, Scan

_FROM_COMMIT = {"position": None, "uncommitted_from": None, "leader_epoch": None, "seeks_commit": True}


class Reading:
    """The partitions that a consumer reads, and its position in each, as its caller sees them."""

    def __init__(self, inbox: Inbox, config: ConsumerConfig) -> None:
        self.scans = inbox.scans
        self.has_news = False  # for the I/O thread, which the next poll tells
        # A poll's last act is to store its steps here, and the next call applies them. So however a poll
        # is interrupted, either the caller has its records or no position has moved.
        self.returned: Sequence[Step] = ()
        self.last_poll_from: dict[TopicPartition, int] = {}  # where the last poll's records begin
        # What a transaction must know before it commits the positions.
        self.first_returned_s = math.inf
        self.has_dropped_uncommitted = False  # since the last rewind
        self.is_rewound = False  # since the last poll
        self._inbox = inbox
        self._config = config
        self._has_spent_completed_fetches = False

    def settle(self, *, is_gap: bool = False) -> None:
        for completed, offset, decoded in self.returned:
            start = completed.scan.uncommitted_from
            if not is_gap and (start is None or completed.offset < start):
                completed.scan.uncommitted_from = completed.offset
            if not is_gap:
                self.last_poll_from.setdefault(completed.scan.partition, completed.offset)
            completed.scan.position = completed.offset = offset
            completed.decoded = decoded
            self._has_spent_completed_fetches |= decoded is None
        self.returned = ()

    def scan(self, partition: TopicPartition) -> Scan:
        if partition not in self.scans:
            raise InvalidRequestError(f"{partition} is not assigned to this consumer")
        return self.scans[partition]

    def add(self, partition: TopicPartition, topic_id: str | None = None) -> None:
        self.has_news = True
        self.scans[partition] = Scan(partition, topic_id, seeks_commit=self._config.group_id is not None)

    def drop(self, partitions: Iterable[TopicPartition]) -> None:
        for partition in list(partitions):
            self.has_dropped_uncommitted |= self.scans[partition].uncommitted_from is not None
            self._replace(self.scans[partition], None)

    def uncommitted(self) -> dict[TopicPartition, int]:
        """Where the records begin that were returned, and are not committed."""
        return {
            p: scan.uncommitted_from for p, scan in self.scans.items() if scan.uncommitted_from is not None
        }

    def on_commit(self, offsets: Mapping[TopicPartition, int]) -> None:
        for partition, start in self.uncommitted().items():
            if (offset := offsets.get(partition)) is not None:
                scan = self.scans[partition]
                scan.uncommitted_from = None if offset >= (scan.position or 0) else max(start, offset)

    def rewind(self, floors: Mapping[TopicPartition, int]) -> None:
        """Polls will return again what is uncommitted, from each partition's floor if it has one."""
        for partition, start in self.uncommitted().items():
            scan, offset = self.scans[partition], max(start, floors.get(partition, 0))
            scan.uncommitted_from = start if offset > start else None
            if scan.position is None or offset < scan.position:
                self._restart(scan, position=offset, seeks_commit=False, leader_epoch=None)
                self.is_rewound = True
        self.has_dropped_uncommitted = False

    def return_to_commits(self) -> None:
        for partition in self.uncommitted():
            self._restart(self.scans[partition], **_FROM_COMMIT)

    def seek(self, partition: TopicPartition, offset: int, end_offset: int | None = None) -> None:
        scan = self.scan(partition)
        self._restart(scan, position=offset, end_offset=end_offset, seeks_commit=False, leader_epoch=None)

    def set_paused(self, partitions: Iterable[TopicPartition], is_paused: bool) -> None:
        for scan in [self.scan(partition) for partition in partitions]:
            if scan.is_paused != is_paused:
                self.has_news, scan.is_paused = True, is_paused
                scan.outage.end()

    @property
    def is_finished(self) -> bool:
        """Whether every partition has an end offset, and has reached it."""
        return bool(self.scans) and all(map(_is_finished, self.scans.values()))

    def readable(self) -> Iterator[CompletedFetch]:
        # A poll drops no unfinished generator: Python would swallow a Ctrl-C that came as it closed one.
        return filter(
            lambda completed: completed.scan.is_live and not completed.scan.is_paused,
            self._inbox.completed_fetches,
        )

    def sweep(self) -> None:
        # A fetch can arrive after its scan has ended.
        if self._has_spent_completed_fetches or self._inbox.is_holding_up:
            completed_fetches = self._inbox.completed_fetches
            count = len(completed_fetches)  # the I/O thread may append meanwhile
            completed_fetches[:count] = [
                p
                for p in completed_fetches[:count]
                if p.scan.is_live and (p.offset < p.next_offset or p.error)
            ]
            self._has_spent_completed_fetches = False

    def evict_paused(self) -> bool:
        """Gives up what was fetched for paused partitions, if others need the room. Tells whether it did."""
        if not [scan for scan in self.scans.values() if not scan.is_paused]:
            return False
        hogs = {
            completed.scan
            for completed in self._inbox.completed_fetches
            if completed.scan.is_paused and completed.scan.is_live
        }
        for scan in hogs:
            self._restart(scan)
        return bool(hogs)

    def recover(self, scan: Scan, error: KafkaliteError, *, is_subscribed: bool) -> None:
        """Deals with an error that the caller has read up to. One that is raised recurs until a seek."""
        may_reset = self._config.auto_offset_reset in ("earliest", "latest")
        if isinstance(error, TruncatedError) and may_reset:
            self._restart(scan, position=error.end_offset, leader_epoch=None)
        elif isinstance(error, OffsetOutOfRangeError) and may_reset:
            self._restart(scan, position=None, leader_epoch=None)
        elif isinstance(error, UnknownTopicError) and is_subscribed:
            # A subscription is to a name: a rebalance will take the topic away, or it is a new one.
            self._restart(scan, topic_id=None, **_FROM_COMMIT)
        else:
            self._restart(scan)
            own = copy.copy(error)  # one failed request gives all of its partitions the same error
            own.partition = scan.partition
            raise own from error.__cause__

    def _restart(self, scan: Scan, **changes: Any) -> None:
        self._replace(scan, dataclasses.replace(scan, error=None, **changes))

    def _replace(self, scan: Scan, successor: Scan | None) -> None:
        self.has_news = self._has_spent_completed_fetches = True
        scan.outage.end()
        scan.is_live = False  # no call from here on, so no signal can leave a dead scan assigned
        if successor is None:
            del self.scans[scan.partition]
        else:
            self.scans[scan.partition] = successor


def _is_finished(scan: Scan) -> bool:
    return scan.ends_by(scan.position)
