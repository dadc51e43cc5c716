"""What the controller makes of one partition: who stays in sync, who leads, and when a move is over.

Each function returns the state that should be stored, which equals the given one if nothing should change.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from kafkalite.api.control import PartitionState, Registration
from kafkalite.api.errors import ErrorCode, error_for
from kafkalite.api.ids import TopicPartition
from kafkalite.config.topic_config import TopicConfig


@dataclass(slots=True)
class Roster:
    """The brokers, as the controller knows them. What a broker said of itself is kept by its epoch."""

    live: Mapping[int, Registration] = field(default_factory=dict)
    known: Collection[int] = ()  # every id that has ever registered
    racks: dict[int, str | None] = field(default_factory=dict)  # of those that this controller has seen live
    stopping: set[int] = field(default_factory=set)
    failed: dict[int, set[TopicPartition]] = field(default_factory=dict)
    damaged: dict[int, set[TopicPartition]] = field(default_factory=dict)
    # Damaged, but elected uncleanly. The broker goes on reporting them until it has heard of that.
    accepted: dict[int, set[TopicPartition]] = field(default_factory=dict)
    # By partition and offline epoch: the broker epochs of the replicas in its last election by logs.
    compared: dict[tuple[TopicPartition, int | None], set[int]] = field(default_factory=dict)

    def on_brokers(self, live: Mapping[int, Registration]) -> None:
        for broker in self.live.values():
            if live.get(broker.id) != broker:
                self.stopping.discard(broker.epoch)
                self.failed.pop(broker.epoch, None)
                self.damaged.pop(broker.epoch, None)
                self.accepted.pop(broker.epoch, None)
        self.live = live
        self.racks |= {id: broker.rack for id, broker in live.items()}

    def on_report(
        self, epoch: int, *, failed: set[TopicPartition], damaged: set[TopicPartition]
    ) -> set[TopicPartition]:
        """Returns the damage that is news."""
        known = self.damaged.get(epoch, set())
        self.accepted[epoch] = self.accepted.get(epoch, set()) & (damaged - failed)
        self.failed[epoch], self.damaged[epoch] = failed, damaged - self.accepted[epoch]
        return self.damaged[epoch] - known

    def accept_loss(self, replica: int, partition: TopicPartition) -> None:
        epoch = self.live[replica].epoch
        if partition in self.damaged.get(epoch, ()):
            self.damaged[epoch].remove(partition)
            self.accepted[epoch].add(partition)

    def staying(self) -> dict[int, int]:
        """The epochs of the live brokers that are not stopping."""
        return {id: broker.epoch for id, broker in self.live.items() if broker.epoch not in self.stopping}

    def serving(self, replica: int, partition: TopicPartition) -> int | None:
        """The broker's epoch, if it can serve this partition."""
        if (broker := self.live.get(replica)) is None:
            return None
        failed, damaged = self.failed.get(broker.epoch, ()), self.damaged.get(broker.epoch, ())
        return None if partition in failed or partition in damaged else broker.epoch

    def available(self, partition: TopicPartition, state: PartitionState) -> dict[int, int]:
        """The replicas that serve and are not stopping, in the assignment's order, with their epochs."""
        return {
            replica: epoch
            for replica in state.replicas
            if (epoch := self.serving(replica, partition)) is not None and epoch not in self.stopping
        }

    def candidates(self, partition: TopicPartition, state: PartitionState) -> dict[int, int]:
        """The available replicas that are eligible."""
        return {id: epoch for id, epoch in self.available(partition, state).items() if id in state.eligible}

    def is_worth_waiting(self, partition: TopicPartition, state: PartitionState) -> bool:
        """Whether an eligible replica is away, while all that are here have restarted since they were in
        sync.
        """
        candidates = self.candidates(partition, state)
        return len(candidates) < len(state.eligible) and all(
            epoch > state.eligible[replica] for replica, epoch in candidates.items()
        )

    def on_compared(self, partition: TopicPartition, state: PartitionState) -> None:
        self.compared[partition, state.offline_epoch] = set(self.available(partition, state).values())

    def has_uncompared(self, partition: TopicPartition, state: PartitionState) -> bool:
        """Whether the leader came from the eligible replicas, and another replica has returned since."""
        if state.offline_epoch is None:
            return False
        compared = self.compared.get((partition, state.offline_epoch), ())
        return any(
            id not in state.isr and epoch not in compared
            for id, epoch in self.available(partition, state).items()
        )

    def has_lost(self, replica: int, partition: TopicPartition, since_epoch: int) -> bool:
        broker = self.live.get(replica)
        return broker is not None and (
            broker.intact_since > since_epoch or partition in self.damaged.get(broker.epoch, ())
        )


def first_state(index: int, replicas: tuple[int, ...], roster: Roster) -> PartitionState:
    staying = roster.staying()
    isr = {replica: staying[replica] for replica in replicas if replica in staying}
    # With nothing committed, a replica that is away lacks nothing. A lone member might lose its disk.
    away = [replica for replica in replicas if replica not in isr]
    eligible = {} if len(isr) > 1 else dict.fromkeys(away, 2**63 - 1)
    return PartitionState(
        index=index,
        replicas=replicas,
        leader=next(iter(isr), None),
        leader_epoch=0,
        isr=isr,
        eligible=eligible,
    )


def reconcile(
    partition: TopicPartition, state: PartitionState, config: TopicConfig, roster: Roster
) -> PartitionState:
    """Deaths, restarts, stops and bad disks come down to: is each member the one that was in sync?"""
    alive = {id: epoch for id, epoch in state.isr.items() if roster.serving(id, partition) == epoch}
    isr = {id: epoch for id, epoch in alive.items() if epoch not in roster.stopping}
    if not isr and state.leader in alive:
        isr = {state.leader: alive[state.leader]}  # with no one to hand over to, it leads to its last moment
    state = _finish_move(_with_isr(state, isr, config), config)
    eligible = {
        id: epoch for id, epoch in state.eligible.items() if not roster.has_lost(id, partition, epoch)
    }
    if eligible != state.eligible:
        state = replace(state, eligible=eligible)
    if state.isr and roster.has_uncompared(partition, state):
        state = _with_isr(state, {}, config)
    if state.leader not in state.isr:
        state = _elect(partition, state, config, roster)
    is_proven = state.offline_epoch is not None and state.isr and not state.eligible
    return replace(state, offline_epoch=None) if is_proven else state


def _elect(
    partition: TopicPartition, state: PartitionState, config: TopicConfig, roster: Roster
) -> PartitionState:
    """The first replica that is in sync, or else an eligible one that is alone. Otherwise logs decide."""
    for replica in state.replicas:
        if replica in state.isr:
            return led_by(state, replica)
    if state.offline_epoch is None:
        state = replace(state, offline_epoch=state.leader_epoch)
    candidates = roster.candidates(partition, state)
    if len(candidates) == len(roster.available(partition, state)) == 1 and not roster.is_worth_waiting(
        partition, state
    ):
        return _finish_move(led_by_eligible(state, *candidates.popitem()), config)
    return state if state.leader is None else led_by(state, None)


def alter_isr(
    partition: TopicPartition, state: PartitionState, isr: dict[int, int], config: TopicConfig, roster: Roster
) -> PartitionState:
    """Applies a leader's proposal, unless a member is no longer the one that the leader saw (KIP-903)."""
    for replica, epoch in isr.items():
        joins_while_stopping = replica not in state.isr and epoch in roster.stopping
        if (
            replica not in state.replicas
            or roster.serving(replica, partition) != epoch
            or joins_while_stopping
        ):
            return state
    state = _with_isr(state, isr, config)
    # The leader holds the watermark back for exactly these members until it sees this state.
    return replace(state, eligible={}) if _suffices(isr, state, config) else state


def void_progress(state: PartitionState) -> PartitionState:
    """Raises the leader epoch.

    In a new epoch the leader forgets what its followers had stored, so a damaged one may cut its log.
    """
    return replace(state, leader_epoch=state.leader_epoch + 1)


def elect_preferred(partition: TopicPartition, state: PartitionState) -> PartitionState:
    preferred = state.replicas[0]
    if state.leader == preferred:
        raise error_for(ErrorCode.ELECTION_NOT_NEEDED, f"{partition} is led by its preferred replica")
    if preferred not in state.isr:
        raise error_for(
            ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE, f"Broker {preferred} is not in sync for {partition}"
        )
    return led_by(state, preferred)


def depose_damaged(state: PartitionState, objector: int) -> PartitionState:
    """The objector knows records to be committed that the leader lacks, so the leader is not eligible.

    An objector outside the ISR speaks against all its members, whose logs are copies of the leader's.
    """
    is_in_sync = objector in state.isr
    return replace(
        state, isr={id: epoch for id, epoch in state.isr.items() if is_in_sync and id != state.leader}
    )


def begin_move(
    partition: TopicPartition, state: PartitionState, target: tuple[int, ...] | None
) -> PartitionState:
    """Adds the new replicas. `reconcile` removes the old ones once the new are in sync. None moves back."""
    settled = tuple(replica for replica in state.replicas if replica not in state.adding)
    if target is None:
        if not state.adding and not state.removing:
            raise error_for(ErrorCode.NO_REASSIGNMENT_IN_PROGRESS, f"{partition} is not being reassigned")
        target = settled
    removing = tuple(replica for replica in state.replicas if replica not in target)
    # What a replaced move was adding is now in both, so that it never counts as settled.
    adding = tuple(replica for replica in target + removing if replica not in settled)
    return replace(state, replicas=target + removing, adding=adding, removing=removing)


def _finish_move(state: PartitionState, config: TopicConfig) -> PartitionState:
    if not state.adding and not state.removing:
        return state
    target = tuple(replica for replica in state.replicas if replica not in state.removing)
    moved = replace(
        state,
        replicas=target,
        # So nothing said to a removed replica holds if it is added again.
        leader_epoch=state.leader_epoch + 1,
        adding=(),
        removing=(),
        isr={id: epoch for id, epoch in state.isr.items() if id in target},
        eligible={id: epoch for id, epoch in state.eligible.items() if id in target},
    )
    have_joined = all(replica in state.isr for replica in target if replica in state.adding)
    return moved if have_joined and _suffices(moved.isr, moved, config) else state


def _with_isr(state: PartitionState, isr: dict[int, int], config: TopicConfig) -> PartitionState:
    """Sets the ISR.

    Those who leave too small an ISR stay eligible: nothing is committed without them from then on.
    """
    if isr == state.isr:
        return state
    kept = state.eligible if _suffices(isr, state, config) else state.eligible | state.isr
    return replace(state, isr=isr, eligible={id: epoch for id, epoch in kept.items() if id not in isr})


def _suffices(isr: Collection[int], state: PartitionState, config: TopicConfig) -> bool:
    return len(isr) >= min(config.min_isr(state.replication_factor), len(state.replicas))


def led_by_eligible(state: PartitionState, leader: int, broker_epoch: int) -> PartitionState:
    others = {id: since for id, since in state.eligible.items() if id != leader}
    return led_by(replace(state, isr={leader: broker_epoch}, eligible=others), leader)


def led_by(state: PartitionState, leader: int | None) -> PartitionState:
    return replace(state, leader=leader, leader_epoch=state.leader_epoch + 1, unclean=False)
