"""What a connection's fetches have asked and been told, so that the next costs only what has changed.

A client that asks for a session (KIP-227) then sends and gets only the changes. One that does not, such as
librdkafka, is given a session that it never hears of: it sends and gets every partition, but an idle one is
not looked at again.

A session belongs to its connection, so nobody else can use it, and it ends with it.
"""

import itertools
import math
import secrets
import time
from dataclasses import dataclass
from typing import ClassVar

from kafkalite.api.data import FetchPosition
from kafkalite.broker.fetch_watch import FetchWatch
from kafkalite.wire.kafka.messages import fetch as wire

# Both are for the process. Past either a client is declined a session, and sends full fetches.
MAX_SESSIONS = 1000
MAX_PARTITIONS = 100_000
EVICTABLE_AFTER_S = 120

TopicKey = str | bytes  # its name, or from Fetch v13 its id
Key = tuple[TopicKey, int]


@dataclass(slots=True)
class SessionPartition:
    asked: wire.FetchPartition
    rank: int  # the lowest is read first
    position: FetchPosition | None = None  # None if no topic had its id at the last look
    marks: tuple[int, int, int] | None = None  # the watermark, stable offset and start that it was last told
    told: wire.PartitionData | None = None  # the last answer, unless that had records


class FetchSession:
    """The partitions that one connection fetches, and which of them are due to be read."""

    _open: ClassVar[dict["FetchSession", None]] = {}
    _partition_count: ClassVar[int] = 0  # that they have all reserved

    def __init__(self, form: tuple[int, bool], *, is_shown: bool) -> None:
        self.id = 1 + secrets.randbelow(2**31 - 1) if is_shown else 0
        self.form = form  # the version of its fetches, and whether they read only what is committed
        self.epoch = 1  # of the next incremental fetch
        self.partitions: dict[Key, SessionPartition] = {}
        self.watch: FetchWatch[Key] = FetchWatch()
        # Every partition's last read was allowed and found it, so a fetch may wait before it is authorized.
        self.is_settled = False
        self.is_closed = False
        self._ranks = itertools.count()
        self._reserved = 0
        self._unused_since_s = math.inf  # while a fetch uses it

    def begin_fetch(self, partition_count: int) -> bool:
        """Makes room for so many, by closing sessions that are long unused. If it cannot, this one closes."""
        cls, self._unused_since_s = FetchSession, math.inf
        cls._open[self] = None
        cls._partition_count += partition_count - self._reserved
        self._reserved = partition_count
        while len(cls._open) > MAX_SESSIONS or cls._partition_count > MAX_PARTITIONS:
            before_s = time.monotonic() - EVICTABLE_AFTER_S
            next((each for each in cls._open if each._unused_since_s < before_s), self).close()
        return not self.is_closed

    def close(self) -> None:
        self.is_closed = True
        FetchSession._open.pop(self, None)
        FetchSession._partition_count -= self._reserved
        self._reserved = 0
        self.watch.close()
        self.partitions = {}

    def next_rank(self) -> int:
        return next(self._ranks)

    def take(self, topic: TopicKey, partitions: list[wire.FetchPartition], *, reorder: bool) -> list[Key]:
        """Adds or updates them, and returns those that are new or changed. `reorder` ranks them as given."""
        held, changed = self.partitions, []
        for asked, rank in zip(partitions, self._ranks, strict=False):
            if (known := held.get(key := (topic, asked.partition))) is None:
                held[key] = SessionPartition(asked, rank)
                self.is_settled = False
                changed.append(key)
                continue
            if reorder:
                known.rank = rank
            before = known.asked
            if (
                asked.fetch_offset != before.fetch_offset
                or asked.current_leader_epoch != before.current_leader_epoch
                or asked.partition_max_bytes != before.partition_max_bytes
            ):
                known.asked = asked
                changed.append(key)
        return changed

    def forget(self, key: Key) -> None:
        self.partitions.pop(key, None)
        self.watch.ignore(key)

    def on_answers(self, keys: list[Key], answers: list[wire.PartitionData]) -> dict[Key, wire.PartitionData]:
        """Ends a fetch, and returns the answers that hold news. A partition stays due if it may have more."""
        self._unused_since_s = time.monotonic()
        news, has_records = {}, False
        for key, answer in zip(keys, answers, strict=True):
            partition = self.partitions[key]
            marks = (answer.high_watermark, answer.last_stable_offset, answer.log_start_offset)
            is_sent_away = answer.error_code or answer.preferred_read_replica != -1
            if answer.records or is_sent_away or marks != partition.marks:
                news[key] = answer
            partition.marks, partition.told = marks, None if answer.records else answer
            if is_sent_away:
                self.is_settled = False
            elif answer.records:
                has_records = True
                partition.rank = self.next_rank()  # so that a busy partition cannot starve the others
                self.watch.due.add(key)
            elif answer.high_watermark == -1 or (
                has_records and partition.asked.fetch_offset < answer.high_watermark  # perhaps it had no room
            ):
                self.watch.due.add(key)
        return news
