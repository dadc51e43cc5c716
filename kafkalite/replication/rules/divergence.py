"""Where a follower's log parts from its leader's. Epochs decide it, never a watermark (KIP-101, KIP-279)."""

from typing import Protocol

from kafkalite.api.replication import Divergence, Follow


class EpochLog(Protocol):
    @property
    def start_offset(self) -> int: ...
    @property
    def end_offset(self) -> int: ...
    def end_of_epoch(self, epoch: int) -> tuple[int, int] | None: ...


def find_divergence(leader: EpochLog, follow: Follow, is_electable: bool = False) -> Divergence | None:
    """None if the follower's log is a prefix of the leader's, and reaches its start."""
    start_over = Divergence(follow.slot, None, leader.start_offset, leader.end_offset)
    if follow.end_offset < leader.start_offset:
        return start_over
    if follow.last_epoch is None:
        # B began at A's start, 6, and C leads without having heard that A deleted 3 to 5. If B went back
        # to 3 while it can be elected, it might give those offsets to other records.
        last_start = leader.end_offset if is_electable else leader.start_offset
        return None if follow.end_offset <= last_start else start_over
    shared = leader.end_of_epoch(follow.last_epoch)
    if shared is None:
        # Both may have lost the shared epoch's records to retention, so that nothing is left to compare.
        return start_over
    epoch, end_offset = shared
    if epoch == follow.last_epoch and end_offset >= follow.end_offset:
        return None
    return Divergence(follow.slot, epoch, end_offset, leader.end_offset)


def has_missed_purge(offset: int, copied_purge: int, purged_offset: int, joining_offset: int) -> bool:
    """Whether a follower that has the log up to `offset` lacks a tombstone that its leader has removed.

    B holds a key and is moved away. A erases the key, and later removes the tombstone. If B came back and
    went on from where it was, it would keep the key for ever. A follower that began its copy after that
    removal, from this leader, never got the key: `copied_purge` is the leader's purged offset at that time.
    One that has reached `joining_offset` may already count as in sync, and so never starts over.
    """
    return copied_purge < purged_offset and offset < min(purged_offset, joining_offset)


def offset_to_keep(follower: EpochLog, divergence: Divergence) -> int | None:
    """Where the follower cuts before it asks again. None if it keeps nothing.

    The leader has epochs 0 and 2, and the follower 0, 1 and 3. Asked about 3, the leader names 2, so the
    follower keeps 0 and 1. Asked about 1, it names 0. Only then do their last epochs match.
    """
    own = None if divergence.epoch is None else follower.end_of_epoch(divergence.epoch)
    if own is None or min(own[1], divergence.offset) < follower.start_offset:
        return None
    return min(own[1], divergence.offset)


def lacks_committed(
    follower: EpochLog, high_watermark: int, divergence: Divergence, *, compacts: bool
) -> bool:
    """Whether the divergence shows that the leader lacks records that the follower knows to be committed."""
    if high_watermark > divergence.end_offset:
        return True
    if divergence.epoch is None:
        # A compacted log that has lost its first segments may keep no trace of an epoch that it once held.
        if divergence.is_purged or (compacts and divergence.offset):
            return False
        parting_offset = divergence.offset
    else:
        own = follower.end_of_epoch(divergence.epoch)
        parting_offset = min(own[1], divergence.offset) if own else 0
    return high_watermark > max(parting_offset, follower.start_offset)
