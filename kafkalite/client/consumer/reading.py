"""The caller's side of reading: which partitions, from where, and how far the caller has got."""

import copy
import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kafkalite.client.consumer.config import ConsumerConfig
from kafkalite.client.consumer.decoding import Step
from kafkalite.client.consumer.fetcher import TruncatedError
from kafkalite.client.consumer.inbox import Chunk, Feed, Inbox
from kafkalite.model.errors import (
    InvalidRequestError,
    KafkaliteError,
    OffsetOutOfRangeError,
    UnknownTopicError,
)
from kafkalite.model.ids import TopicPartition

_FROM_COMMIT = {"position": None, "uncommitted_from": None, "leader_epoch": None, "seeks_commit": True}


class Reading:
    def __init__(self, inbox: Inbox, config: ConsumerConfig) -> None:
        self.feeds = inbox.feeds
        self.has_news = False  # for the I/O thread, which the next poll tells
        # A poll's last act is to store its steps here, and the next call applies them. So however a poll
        # is interrupted, either the caller has its records or no position has moved.
        self.returned: Sequence[Step] = ()
        # What a transaction must know before it commits the positions.
        self.first_returned_s = math.inf
        self.has_dropped_uncommitted = False  # since the last rewind
        self.is_rewound = False  # since the last poll
        self._inbox = inbox
        self._config = config
        self._has_spent_chunks = False

    def settle(self, *, is_gap: bool = False) -> None:
        for chunk, offset, decoded in self.returned:
            start = chunk.feed.uncommitted_from
            if not is_gap and (start is None or chunk.offset < start):
                chunk.feed.uncommitted_from = chunk.offset
            chunk.feed.position = chunk.offset = offset
            chunk.decoded = decoded
            self._has_spent_chunks |= decoded is None
        self.returned = ()

    def feed(self, partition: TopicPartition) -> Feed:
        if partition not in self.feeds:
            raise InvalidRequestError(f"{partition} is not assigned to this consumer")
        return self.feeds[partition]

    def add(self, partition: TopicPartition, topic_id: str | None = None) -> None:
        self.has_news = True
        self.feeds[partition] = Feed(partition, topic_id, seeks_commit=self._config.group_id is not None)

    def drop(self, partitions: Iterable[TopicPartition]) -> None:
        for partition in list(partitions):
            self.has_dropped_uncommitted |= self.feeds[partition].uncommitted_from is not None
            self._replace(self.feeds[partition], None)

    def uncommitted(self) -> dict[TopicPartition, int]:
        """Where the records begin that were returned, and are not committed."""
        return {
            p: feed.uncommitted_from for p, feed in self.feeds.items() if feed.uncommitted_from is not None
        }

    def on_commit(self, offsets: Mapping[TopicPartition, int]) -> None:
        for partition, start in self.uncommitted().items():
            if (offset := offsets.get(partition)) is not None:
                feed = self.feeds[partition]
                feed.uncommitted_from = None if offset >= (feed.position or 0) else max(start, offset)

    def rewind(self, floors: Mapping[TopicPartition, int]) -> None:
        """Polls will return again what is uncommitted, from each partition's floor if it has one."""
        for partition, start in self.uncommitted().items():
            feed, offset = self.feeds[partition], max(start, floors.get(partition, 0))
            feed.uncommitted_from = start if offset > start else None
            if feed.position is None or offset < feed.position:
                self._restart(feed, position=offset, seeks_commit=False, leader_epoch=None)
                self.is_rewound = True
        self.has_dropped_uncommitted = False

    def return_to_commits(self) -> None:
        for partition in self.uncommitted():
            self._restart(self.feeds[partition], **_FROM_COMMIT)

    def seek(self, partition: TopicPartition, offset: int, end_offset: int | None = None) -> None:
        feed = self.feed(partition)
        self._restart(feed, position=offset, end_offset=end_offset, seeks_commit=False, leader_epoch=None)

    def set_paused(self, partitions: Iterable[TopicPartition], is_paused: bool) -> None:
        for feed in [self.feed(partition) for partition in partitions]:
            if feed.is_paused != is_paused:
                self.has_news, feed.is_paused = True, is_paused
                feed.outage.end()

    @property
    def is_finished(self) -> bool:
        """Whether every partition has an end offset, and has reached it."""
        return bool(self.feeds) and all(map(_is_finished, self.feeds.values()))

    def readable(self) -> Iterator[Chunk]:
        # A poll drops no unfinished generator: Python would swallow a Ctrl-C that came as it closed one.
        return filter(lambda chunk: chunk.feed.is_live and not chunk.feed.is_paused, self._inbox.chunks)

    def sweep(self) -> None:
        if self._has_spent_chunks or self._inbox.is_holding_up:  # a chunk can arrive after its feed has ended
            chunks = self._inbox.chunks
            count = len(chunks)  # the I/O thread may append meanwhile
            chunks[:count] = [
                c for c in chunks[:count] if c.feed.is_live and (c.offset < c.next_offset or c.error)
            ]
            self._has_spent_chunks = False

    def evict_paused(self) -> bool:
        """Gives up what was fetched for paused partitions, if others need the room. Tells whether it did."""
        if not [feed for feed in self.feeds.values() if not feed.is_paused]:
            return False
        hogs = {chunk.feed for chunk in self._inbox.chunks if chunk.feed.is_paused and chunk.feed.is_live}
        for feed in hogs:
            self._restart(feed)
        return bool(hogs)

    def recover(self, feed: Feed, error: KafkaliteError, *, is_subscribed: bool) -> None:
        """Deals with an error that the caller has read up to. One that is raised recurs until a seek."""
        may_reset = self._config.auto_offset_reset in ("earliest", "latest")
        if isinstance(error, TruncatedError) and may_reset:
            self._restart(feed, position=error.end_offset, leader_epoch=None)
        elif isinstance(error, OffsetOutOfRangeError) and may_reset:
            self._restart(feed, position=None, leader_epoch=None)
        elif isinstance(error, UnknownTopicError) and is_subscribed:
            # A subscription is to a name: a rebalance will take the topic away, or it is a new one.
            self._restart(feed, topic_id=None, **_FROM_COMMIT)
        else:
            self._restart(feed)
            own = copy.copy(error)  # one failed request gives all of its partitions the same error
            own.partition = feed.partition
            raise own from error.__cause__

    def _restart(self, feed: Feed, **changes: Any) -> None:
        self._replace(feed, dataclasses.replace(feed, error=None, **changes))

    def _replace(self, feed: Feed, successor: Feed | None) -> None:
        self.has_news = self._has_spent_chunks = True
        feed.outage.end()
        feed.is_live = False  # no call from here on, so no signal can leave a dead feed assigned
        if successor is None:
            del self.feeds[feed.partition]
        else:
            self.feeds[feed.partition] = successor


def _is_finished(feed: Feed) -> bool:
    return feed.ends_by(feed.position)
