"""What passes between a follower and a leader, for all the partitions that the one pulls from the other.

A follower names a partition once, and picks a slot for it that it never uses again. The slot then stands
for that partition under that leader epoch, so a reply that outlives either is for a slot that is gone.
"""

from dataclasses import dataclass

from kafkalite.api.ids import Records, TopicPartition


@dataclass(frozen=True, slots=True)
class Follow:
    slot: int
    partition: TopicPartition
    topic_id: str
    leader_epoch: int
    end_offset: int
    last_epoch: int | None
    copied_purge: int = 0  # the leader's purged offset when this replica, then empty, began to copy from it


@dataclass(frozen=True, slots=True)
class ReplicaHello:
    broker_id: int
    broker_epoch: int
    stream_number: int  # no two of the follower's streams have the same one in a broker epoch


@dataclass(frozen=True, slots=True)
class ReplicaFetch:
    """Only what has changed since the last one."""

    follow: tuple[Follow, ...]
    unfollow: tuple[int, ...]
    stored: dict[int, int]  # the offset that each slot has stored up to
    trimmed: dict[int, int]  # each slot's start offset, once it has followed the leader's
    credit: int  # how many more replies with records the leader may send


@dataclass(frozen=True, slots=True)
class Chunk:
    slot: int
    offset: int  # where the follower's log should end before these records
    records: Records
    high_watermark: int
    start_offset: int
    replicated_offset: int  # every assigned replica, in sync or not, has passed it
    purged_offset: int  # below it, the leader may have removed tombstones and markers


@dataclass(frozen=True, slots=True)
class Divergence:
    """The follower must cut its log back and follow again. This ends the slot."""

    slot: int
    epoch: int | None  # the leader's last epoch up to the follower's; None if their logs share nothing
    offset: int  # where that epoch ends; or with None, where the leader's log starts
    end_offset: int  # of the leader's log
    is_purged: bool = False  # the logs matched, but the follower has missed tombstones that are now gone
    producers: bytes = b""  # with no epoch: what the leader remembers of producers below its start


@dataclass(frozen=True, slots=True)
class ReplicaReply:
    chunks: tuple[Chunk, ...]
    divergences: tuple[Divergence, ...]
