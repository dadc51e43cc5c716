"""The caller's side of committing: what may be committed, and when that happens unasked."""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping

from kafkalite.api.errors import RebalanceError, UnknownTopicError
from kafkalite.api.ids import TopicPartition
from kafkalite.client.consumer.config import ConsumerConfig
from kafkalite.client.consumer.inbox import Inbox
from kafkalite.client.consumer.member import GroupMember, log
from kafkalite.client.consumer.offsets import Offsets
from kafkalite.client.io_thread import io_loop
from kafkalite.client.router import Router


class Commits:
    """One commit is in progress at a time: each call here cancels the retries of the automatic one before."""

    def __init__(self, router: Router, inbox: Inbox, offsets: Offsets, config: ConsumerConfig) -> None:
        self._router = router
        self._inbox = inbox
        self._offsets = offsets
        self._is_automatic = config.enable_auto_commit and config.group_id is not None
        self._interval_s = config.auto_commit_interval_ms / 1000
        self.stored: dict[TopicPartition, int] = {}  # known to be committed
        self._loop = io_loop()
        self._pending: asyncio.Task[None] | None = None  # used on the I/O thread only
        self._may_be_pending = False
        self.due_s = time.monotonic() + self._interval_s if self._is_automatic else math.inf

    def positions(self) -> dict[TopicPartition, int]:
        """Leaves out those in a topic that is gone: they would skip records of its namesake."""
        topics = self._router.topics
        return {
            partition: scan.position
            for partition, scan in self._inbox.scans.items()
            if scan.position is not None
            and (
                scan.topic_id is None
                or ((topic := topics.get(partition.topic)) and topic.id == scan.topic_id)
            )
        }

    def cancel(self) -> None:
        if self._may_be_pending:
            self._loop.call_soon_threadsafe(lambda: self._pending and self._pending.cancel())
            self._may_be_pending = False

    def stop_automatic(self) -> None:
        self._is_automatic, self.due_s = False, math.inf
        self.cancel()

    def forget(self, partitions: Iterable[TopicPartition]) -> None:
        self.cancel()
        for partition in partitions:
            self.stored.pop(partition, None)

    def unstored(self) -> dict[TopicPartition, int]:
        """What an automatic commit would store now."""
        positions = self.positions() if self._is_automatic else {}
        return {p: offset for p, offset in positions.items() if self.stored.get(p) != offset}

    def on_due(self, member: GroupMember | None) -> None:
        self.due_s = time.monotonic() + self._interval_s
        if offsets := self.unstored():
            self._may_be_pending = True
            self._loop.call_soon_threadsafe(self._start, offsets, member)

    async def store(self, offsets: Mapping[TopicPartition, int], member: GroupMember | None) -> None:
        """On the I/O thread."""
        for partition in offsets:
            self.stored.pop(partition, None)  # a commit that fails may still have been stored
        await self._offsets.commit(offsets, member)
        self.stored.update(offsets)

    async def store_if_owned(self, offsets: Mapping[TopicPartition, int], member: GroupMember | None) -> None:
        """On the I/O thread. For automatic commits, to which losing a partition is no error."""
        try:
            await self.store(offsets, member)
        except (RebalanceError, UnknownTopicError) as error:
            if member is None:
                raise
            log.warning("An automatic commit was refused, so its records may be read again: %s", error)

    def _start(self, offsets: Mapping[TopicPartition, int], member: GroupMember | None) -> None:
        if self._pending is None or self._pending.done():
            self._pending = self._inbox.start(self.store_if_owned(offsets, member))
