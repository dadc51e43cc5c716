"""A leader's end of one follower's stream: it answers the follower's credit with what the follower lacks."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

from kafkalite.access.replication_throttle import ReplicationThrottle
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.ids import Records, TopicPartition
from kafkalite.api.replication import Chunk, Divergence, Follow, ReplicaFetch, ReplicaHello, ReplicaReply
from kafkalite.log.log import LogSlice
from kafkalite.replication.partition import FIRST_APPEND_COST_BYTES, Partition, notify
from kafkalite.replication.rules.divergence import find_divergence, has_missed_purge
from kafkalite.replication.rules.leader import Leader

_REPLY_BYTES = 4 << 20
_CHUNK_COST_BYTES = 8 << 10
# No write waits for a follower to learn the watermark, so that news waits this long for records to go with.
_WATERMARK_DELAY_S = 0.02
_THROTTLED_PAUSE_S = 0.05


@dataclass(slots=True)
class _PendingFollow:
    follow: Follow
    stored_offset: int = 0
    start_offset: int = 0


class FollowerCursor:
    """One slot, from the moment that the follower's log is known to match."""

    def __init__(self, sender: "ReplicaSender", follow: Follow, partition: Partition, leader: Leader) -> None:
        self.sender = sender
        self.slot = follow.slot
        self.partition = partition
        self.leader = leader
        self.offset = follow.end_offset  # sent up to here
        self.copied_purge = follow.copied_purge
        # A follower checks every CRC, and asks again from a bad batch. So checking those of each cursor's
        # first records is enough for a leader to find its own damage, and give way to a sound replica.
        self.load: Callable[[LogSlice], Records] = LogSlice.read
        partition.on_append[self.has_records] = None
        partition.on_commit[self.has_news] = None

    @property
    def is_current(self) -> bool:
        return (
            self.partition.leader is self.leader and self.sender.follower.broker_id in self.leader.followers
        )

    def must_start_over(self) -> Divergence | None:
        """If the follower needs records, or tombstones, that the leader has since removed."""
        log, leader = self.partition.log, self.leader
        if self.offset <= log.start_offset:
            self.copied_purge = log.state.purged_offset
            if self.offset < log.start_offset:
                return Divergence(self.slot, None, log.start_offset, log.end_offset)
        elif (
            self.offset < log.state.purged_offset
            and log.config.compacts
            and self.sender.follower.broker_id not in leader.state.isr
            and has_missed_purge(
                self.offset, self.copied_purge, log.state.purged_offset, leader.joining_offset
            )
        ):
            return Divergence(self.slot, None, log.start_offset, log.end_offset, is_purged=True)
        return None

    def has_records(self) -> None:
        self.sender.mark(self)

    def has_news(self) -> None:
        self.sender.mark_later(self)

    def close(self) -> None:
        self.partition.on_append.pop(self.has_records, None)
        self.partition.on_commit.pop(self.has_news, None)


def _read_without_crcs(piece: LogSlice) -> bytes:
    return piece.read(crcs=False)


class ReplicaSender:
    """Sends one follower the records that it lacks of every partition that it follows here."""

    def __init__(
        self,
        follower: ReplicaHello,
        partitions: dict[TopicPartition, Partition],
        throttle: ReplicationThrottle,
        send: Callable[[ReplicaReply], None],
    ) -> None:
        self.follower = follower
        self._partitions = partitions
        self._throttle = throttle
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._credit = 0
        self._cursors: dict[int, FollowerCursor] = {}
        # A follower can hear of an election before its leader does. Its request then waits here.
        self._early: dict[int, _PendingFollow] = {}
        self._marked: dict[FollowerCursor, None] = {}  # in order of arrival, which keeps partitions fair
        self._throttled: dict[FollowerCursor, None] = {}  # these are marked again in a moment
        self._with_news: dict[FollowerCursor, None] = {}  # likewise, unless they have records first
        self._news_due_s = 0.0  # by the loop's clock. From then on, they go with any other's records
        self._divergences: list[Divergence] = []
        self._soon: asyncio.Handle | None = None
        self._later: asyncio.Handle | None = None

    def close(self) -> None:
        for slot in list(self._cursors):
            self._drop(slot)
        self._early.clear()
        self._divergences.clear()

    def on_fetch(self, fetch: ReplicaFetch) -> None:
        self._credit += fetch.credit
        for slot in fetch.unfollow:
            self._early.pop(slot, None)
            self._drop(slot)
        for follow in fetch.follow:
            self._early[follow.slot] = _PendingFollow(follow)
        for slot, offset in fetch.stored.items():
            if slot in self._early:
                self._early[slot].stored_offset = offset
            elif cursor := self._current(slot):
                self._on_progress(cursor, offset)
        for slot, offset in fetch.trimmed.items():
            if slot in self._early:
                self._early[slot].start_offset = offset
            elif cursor := self._current(slot):
                self._on_trimmed(cursor, offset)
        if fetch.follow:
            self.on_roles_changed()
        if self._credit and self._marked:
            self._flush_soon()

    def on_roles_changed(self) -> None:
        for slot, early in list(self._early.items()):
            follow = early.follow
            partition = self._partitions.get(follow.partition)
            if not partition or partition.topic_id != follow.topic_id or not (leader := partition.leader):
                continue
            if (
                leader.state.leader_epoch != follow.leader_epoch
                or self.follower.broker_id not in leader.followers
            ):
                continue
            del self._early[slot]
            is_electable = self.follower.broker_id in leader.state.isr | leader.state.eligible
            if divergence := find_divergence(partition.log, follow, is_electable):
                self._diverge(partition, divergence)
                self._flush_soon()
            else:
                cursor = self._cursors[slot] = FollowerCursor(self, follow, partition, leader)
                self._on_progress(cursor, early.stored_offset)
                if early.start_offset:
                    self._on_trimmed(cursor, early.start_offset)
                if partition.log.end_offset:
                    cursor.has_records()

    def mark(self, cursor: FollowerCursor) -> None:
        self._marked[cursor] = None
        if self._credit:
            self._flush_soon()

    def mark_later(self, cursor: FollowerCursor) -> None:
        if not self._with_news:
            self._news_due_s = self._loop.time() + _WATERMARK_DELAY_S / 2
        self._with_news[cursor] = None
        if not self._later:
            self._later = self._loop.call_later(_WATERMARK_DELAY_S, self._flush_news)

    def _diverge(self, partition: Partition, divergence: Divergence) -> None:
        """A follower that starts over must still know the retry of a batch that retention has removed."""
        if divergence.epoch is None and divergence.offset:
            divergence = replace(
                divergence, producers=partition.log.producers.encode_below(divergence.offset)
            )
        self._divergences.append(divergence)

    def _on_progress(self, cursor: FollowerCursor, stored_offset: int) -> None:
        cursor.partition.on_progress(self.follower.broker_id, self.follower.broker_epoch, stored_offset)
        if stored_offset and cursor.partition.log.config.compacts:
            notify(cursor.partition.on_commit)  # the offset that every replica has passed may have moved

    def _on_trimmed(self, cursor: FollowerCursor, start_offset: int) -> None:
        follower = cursor.leader.followers[self.follower.broker_id]
        follower.start_offset = max(follower.start_offset, start_offset)  # a broken stream's may come late
        notify(cursor.partition.on_commit)

    def _current(self, slot: int) -> FollowerCursor | None:
        cursor = self._cursors.get(slot)
        return cursor if cursor and cursor.is_current else None

    def _drop(self, slot: int) -> None:
        if cursor := self._cursors.pop(slot, None):
            cursor.close()
            self._marked.pop(cursor, None)
            self._throttled.pop(cursor, None)
            self._with_news.pop(cursor, None)

    def _flush_soon(self) -> None:
        if not self._soon:
            self._soon = self._loop.call_soon(self._flush)

    def _flush_news(self) -> None:
        """The timer is never cancelled, which would cost every write. It may find that its news has left."""
        self._later = None
        if self._with_news and self._loop.time() >= self._news_due_s:
            self._flush_soon()
        elif self._with_news:
            self._later = self._loop.call_later(_WATERMARK_DELAY_S / 2, self._flush_news)

    def _mark_throttled(self) -> None:
        self._marked |= self._throttled
        self._throttled.clear()
        self._flush_soon()

    def _flush(self) -> None:
        self._soon = None
        if self._with_news and self._loop.time() >= self._news_due_s:
            self._marked |= self._with_news
            self._with_news.clear()
        chunks = []
        room = _REPLY_BYTES
        for cursor in list(self._marked):
            if not cursor.is_current:
                self._drop(cursor.slot)
            elif divergence := cursor.must_start_over():
                self._drop(cursor.slot)
                self._diverge(cursor.partition, divergence)
            elif self._credit and room > 0 and (chunk := self._next_chunk(cursor, room)):
                chunks.append(chunk)
                if chunk.records:  # the follower appends a whole reply in one turn of its loop
                    room -= len(chunk.records) + (
                        _CHUNK_COST_BYTES if chunk.offset else FIRST_APPEND_COST_BYTES
                    )
        if chunks or self._divergences:
            self._send(ReplicaReply(tuple(chunks), tuple(self._divergences)))
            self._divergences.clear()
            if room < _REPLY_BYTES:
                self._credit -= 1
        if self._credit and self._marked:
            self._flush_soon()

    def _next_chunk(self, cursor: FollowerCursor, max_bytes: int) -> Chunk | None:
        """Records go out before the leader has synced them, so that all the replicas sync at once."""
        partition, offset = cursor.partition, cursor.offset
        del self._marked[cursor]
        self._with_news.pop(cursor, None)
        follower_id, leader = self.follower.broker_id, cursor.leader
        # No throttle slows a follower that the watermark waits for.
        is_behind = follower_id not in leader.state.isr and follower_id not in (leader.proposed or ())
        if is_behind and not (max_bytes := self._throttle.room_bytes(partition.id, follower_id, max_bytes)):
            if not self._throttled:
                self._loop.call_later(_THROTTLED_PAUSE_S, self._mark_throttled)
            self._throttled[cursor] = None
            return None
        records: Records = b""
        try:
            if piece := partition.slice(offset, partition.log.end_offset, max_bytes):
                records = partition.read(piece, cursor.load)
                if is_behind:
                    self._throttle.charge(partition.id, follower_id, len(records))
                cursor.offset, cursor.load = piece.end_offset, _read_without_crcs
                if cursor.offset < partition.log.end_offset:
                    self._marked[cursor] = None
        except KafkaliteError:
            return None  # the replica has gone offline, and has said why
        return Chunk(
            cursor.slot,
            offset,
            records,
            partition.high_watermark,
            partition.log.start_offset,
            partition.replicated_offset,
            partition.log.state.purged_offset,
        )
