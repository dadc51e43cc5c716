"""Elections among replicas that are not in sync, which are decided by comparing their logs.

A replica that has restarted may lack records without knowing it: a file was cut short, or a snapshot was
put back. Its word alone must not make the others cut theirs, so the most complete log leads.
"""

from collections.abc import Mapping
from dataclasses import replace

from kafkalite.api.control import PartitionState, ReplicaEnd
from kafkalite.api.errors import ErrorCode, error_for
from kafkalite.api.ids import TopicPartition
from kafkalite.controller.rules.election import Roster, led_by, led_by_eligible


def elect_most_complete(
    partition: TopicPartition, state: PartitionState, ends: Mapping[int, ReplicaEnd], roster: Roster
) -> PartitionState | None:
    """Elects among the replicas whose ends are given. None if no eligible one of them is sound.

    A replica that is not eligible wins only if the best eligible log is a strict prefix of its own.

    A leads alone with a short log, takes acks=1 writes in a new epoch, and is then compared with B. Those
    writes cannot have been committed, so they only break a tie.
    """
    candidates = roster.candidates(partition, state)
    sound = [replica for replica in candidates if replica in ends and ends[replica].is_sound]
    if not sound:
        return None
    roster.on_compared(partition, state)
    best = max(sound, key=lambda replica: (ends[replica].committable, ends[replica].whole))
    available = roster.available(partition, state)
    longer = [replica for replica in available if replica in ends and _extends(ends[replica], ends[best])]
    leader = max(longer, key=lambda replica: ends[replica].committable, default=best)
    return led_by_eligible(state, leader, available[leader])


def _extends(log: ReplicaEnd, other: ReplicaEnd) -> bool:
    """Whether `log` is sound, and has all that `other` may have committed, and more."""
    end = other.committable
    has_all = end.epoch < 0 or log.epoch_ends.get(end.epoch, -1) >= end.offset
    return log.is_sound and has_all and log.committable.offset > end.offset


def elect_unclean(
    partition: TopicPartition, state: PartitionState, ends: Mapping[int, ReplicaEnd], roster: Roster
) -> PartitionState:
    """`ends` has the replicas that answered. The best has the latest epoch, then the most records."""
    if state.leader is not None:
        raise error_for(ErrorCode.ELECTION_NOT_NEEDED, f"{partition} has a leader")
    staying = roster.staying()
    candidates = [
        replica
        for replica in state.replicas
        if replica in ends and replica in staying and partition not in roster.failed.get(staying[replica], ())
    ]
    if not candidates:
        raise error_for(ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE, f"No replica of {partition} is live")
    leader = max(candidates, key=lambda replica: ends[replica].whole)
    roster.accept_loss(leader, partition)
    state = replace(led_by(state, leader), offline_epoch=None)
    return replace(
        state, isr={leader: staying[leader]}, eligible={}, unclean=True, unclean_epoch=state.leader_epoch
    )
