"""One consumer group: its members, its epochs, and the records that keep them.

A change of members, subscriptions or topics raises the group's `epoch`. The assignor then gives each member
a target, and `assignment_epoch` catches up. Each member moves to its target at its own pace.

A new coordinator may find any prefix of the records, so their order matters: the epoch comes before the
change that raised it, targets before their epoch, and a member's holding is written last and deleted first.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from enum import StrEnum
from functools import partial
from typing import Any

from kafkalite.api.assignors import SERVER_ASSIGNORS
from kafkalite.api.consumer_groups import TopicIdPartition
from kafkalite.api.consumer_protocol import PROTOCOL_TYPE, Subscription
from kafkalite.api.entities import group_path
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.groups import CONSUMER
from kafkalite.api.ids import TopicPartition
from kafkalite.api.request import Done
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.group_config import GroupConfig
from kafkalite.coordinator.groups.rules.consumer.member import Consumer, Holding, MemberState, Profile
from kafkalite.coordinator.groups.rules.consumer.records import (
    ConsumerRecord,
    GroupValue,
    Kind,
    PatternValue,
    TargetEpochValue,
)
from kafkalite.coordinator.groups.rules.consumer.subscriptions import ClusterView, Pattern, Subscriptions
from kafkalite.coordinator.groups.rules.group import AnyGroup, Timer
from kafkalite.coordinator.groups.rules.members import Roster, unknown_member
from kafkalite.coordinator.runtime.rules.effects import Caller, CoordinatorRecord, Turn

FIRST_EPOCH = 1
Stored = Mapping[tuple[Kind, str], Any]


class ConsumerState(StrEnum):
    EMPTY = "Empty"
    ASSIGNING = "Assigning"  # the targets are out of date
    RECONCILING = "Reconciling"  # some member has yet to reach its target
    STABLE = "Stable"


class ConsumerGroup(AnyGroup):
    """A group whose coordinator assigns the partitions. Its members may speak either protocol."""

    type = CONSUMER

    def __init__(self, id: str, config: BrokerConfig, turn: Turn, cluster: ClusterView) -> None:
        super().__init__(id, config, turn)
        self.protocol_type = PROTOCOL_TYPE
        self.cluster = cluster
        self.members = Roster[Consumer]()
        self.subscriptions = Subscriptions(cluster)
        self.epoch = self.assignment_epoch = FIRST_EPOCH  # assignment_epoch <= epoch
        self.classic_count = 0
        self.classic_protocols: Counter[str] = Counter()  # how many of those members offer each
        self.unstored: list[CoordinatorRecord] = []  # decided in this turn
        self._owners: dict[TopicIdPartition, Consumer] = {}
        self._settings_path = group_path(id)
        self._hash = 0  # of the subscribed topics, as stored with the epoch
        self._is_epoch_new = False  # it was raised in this turn, and nothing is assigned in it yet
        self._assigned_ms: int | None = None
        self._stores = self._stores_committed = 0

    @property
    def state(self) -> ConsumerState:
        if self.is_empty:
            return ConsumerState.EMPTY
        if self.is_assigning:
            return ConsumerState.ASSIGNING
        is_stable = all(map(self._is_reconciled, self.members.by_id.values()))
        return ConsumerState.STABLE if is_stable else ConsumerState.RECONCILING

    @property
    def is_empty(self) -> bool:
        return not self.members.by_id

    @property
    def is_assigning(self) -> bool:
        return self.assignment_epoch < self.epoch

    @property
    def settings(self) -> GroupConfig:
        return GroupConfig.in_force(self.config, self.cluster.entities.get(self._settings_path))

    @property
    def assignor(self) -> str:
        """The one that most members ask for. The broker's order breaks a tie."""
        votes = Counter(each.profile.assignor for each in self.members.by_id.values())
        return max(self.config.group_consumer_assignors, key=votes.__getitem__)

    def subscribed_topics(self) -> set[str]:
        return self.subscriptions.names()

    def may_expire_offsets(self, before_ms: int) -> bool:
        return self.state_since_ms <= before_ms if self.is_empty else not self.subscriptions.is_matching

    # Records

    def restore(self, stored: Stored) -> None:
        """Every member gets a fresh session. One whose records are incomplete was never answered, or left."""
        group, target = stored[Kind.GROUP, ""], stored.get((Kind.TARGET_EPOCH, ""))
        self.epoch, self._hash = group.epoch, group.metadata_hash
        if target:
            self.assignment_epoch, self.state_since_ms = target.assignment_epoch, target.assignment_timestamp
        for (kind, name), value in sorted(stored.items()):
            if kind is Kind.PATTERN:
                self.subscriptions.patterns[name] = Pattern(name, frozenset(value.topics))
            elif kind is Kind.HOLDING:
                member = Consumer(name, Profile(), Holding(), stored.get((Kind.TARGET, name), frozenset()))
                self._set_profile(member, stored[Kind.PROFILE, name])
                self._set_holding(member, value)
                self.renew_session(member)
                if value.revoking and not member.profile.classic:
                    self.set_deadline(member)
            elif name and (Kind.HOLDING, name) not in stored:
                self._record(kind, name, None)
                self._raise_epoch()  # it may have a target, which others must now take

    def begin(self, epoch: int = FIRST_EPOCH) -> None:
        """For a group that has no records yet."""
        self.epoch = self.assignment_epoch = epoch
        self._record(Kind.GROUP, "", GroupValue(epoch=epoch))
        self._record_target_epoch()

    def end(self) -> list[CoordinatorRecord]:
        """Stops its timers, and returns what it has left to store, with the deletions of all its records."""
        for member in list(self.members.by_id.values()):
            self.release(self.heartbeats, member.id, self.rebalancing())
            self.forget(member)
        for pattern in self.subscriptions.patterns:
            self._record(Kind.PATTERN, pattern, None)
        self._record(Kind.TARGET_EPOCH, "", None)
        self._record(Kind.GROUP, "", None)
        return self.unstored

    def store(self, caller: Caller = None, answer: object = None) -> None:
        """Ends a turn. Nobody is told anything before all that the group has decided is committed."""
        records, self.unstored, self._is_epoch_new = self.unstored, [], False
        if records:
            self._stores += 1
            for id in [id for id in self.heartbeats if self.is_assigning or self.must_rejoin(id)]:
                self.release(self.heartbeats, id, Done())  # its next one finds out
        if self._stores_committed < self._stores and (records or caller is not None):
            self.turn.store(records, partial(self._on_stored, self._stores, caller, answer))
        elif caller is not None:
            self.turn.answer(caller, answer)

    def _on_stored(self, count: int, caller: Caller, answer: object, error: KafkaliteError | None) -> None:
        if error is None:
            self._stores_committed = count
        if caller is not None:
            self.turn.answer(caller, error or answer)

    def _record(self, kind: Kind, name: str, value: object) -> None:
        self.unstored.append(ConsumerRecord(self.id, kind, name, value))

    def _record_target_epoch(self) -> None:
        self.state_since_ms = now_ms = self.turn.now.wall_ms
        value = TargetEpochValue(assignment_epoch=self.assignment_epoch, assignment_timestamp=now_ms)
        self._record(Kind.TARGET_EPOCH, "", value)

    # Members

    def admit(self, id: str, profile: Profile) -> Consumer:
        """A member that holds nothing. It is stored whole once it has been reconciled."""
        self._raise_epoch()
        return self.place(id, profile, Holding(), frozenset())

    def place(
        self, id: str, profile: Profile, holding: Holding, target: frozenset[TopicIdPartition]
    ) -> Consumer:
        """A member whose partitions nobody else holds. The epoch stays."""
        self._set_profile(member := Consumer(id, Profile(), Holding(), target), profile)
        self._record(Kind.PROFILE, id, profile)
        if target:
            self._record(Kind.TARGET, id, target)
        self.hold(member, holding)
        return member

    def replace(self, old: Consumer, id: str) -> Consumer:
        """A static member that restarts takes its old self's partitions, and the others notice nothing."""
        self._record(Kind.PROFILE, id, old.profile)  # first, so that a replacement which is cut short shows
        self.forget(old)
        assigned = dict.fromkeys(old.holding.assigned, 0)
        member = self.place(id, old.profile, Holding(assigned=assigned), old.target)
        member.hidden = old.hidden
        return member

    def update(self, member: Consumer, profile: Profile) -> None:
        if (old := member.profile) != profile:
            if (old.topics, old.pattern) != (profile.topics, profile.pattern):
                self._raise_epoch()
            assignor = self.assignor if old.assignor != profile.assignor else None
            self._set_profile(member, profile)
            if assignor and assignor != self.assignor:
                self._raise_epoch()
            self._record(Kind.PROFILE, member.id, profile)

    def hold(self, member: Consumer, holding: Holding) -> None:
        if holding != member.holding:
            self._set_holding(member, holding)
            self._record(Kind.HOLDING, member.id, holding)

    def remove(self, member: Consumer) -> None:
        self._raise_epoch()
        self.forget(member)
        self.refresh()
        if self.is_empty:
            self.assignment_epoch, self._assigned_ms = self.epoch, None
            self._record_target_epoch()  # for its time, from which the offsets expire

    def forget(self, member: Consumer) -> None:
        self.release(self.heartbeats, member.id, unknown_member(member.id))
        for timer in Timer:
            self.set_timer(timer, member.id, None)
        self._release_partitions(member)
        self._count_classic(member.profile, -1)
        self.subscriptions.change(member.profile, Profile())
        self.members.remove(member)
        for kind in (Kind.HOLDING, Kind.TARGET, Kind.PROFILE):
            self._record(kind, member.id, None)

    def _set_profile(self, member: Consumer, profile: Profile) -> None:
        self._count_classic(member.profile, -1)
        self._count_classic(profile, 1)
        self.subscriptions.change(member.profile, profile)
        member.profile = profile
        self.members.add(member)

    def _count_classic(self, profile: Profile, change: int) -> None:
        if profile.classic:
            self.classic_count += change
            self.classic_protocols += Counter({each.name: change for each in profile.classic.protocols})

    def _set_holding(self, member: Consumer, holding: Holding) -> None:
        self._release_partitions(member)
        member.holding = holding
        self._owners |= dict.fromkeys(holding.partitions, member)

    def _release_partitions(self, member: Consumer) -> None:
        for partition in member.holding.partitions:
            del self._owners[partition]

    # Timers

    def renew_session(self, member: Consumer) -> None:
        """The timer is left alone unless it would be late: when it fires early, it is set again."""
        classic = member.profile.classic
        timeout_ms = classic.session_timeout_ms if classic else self.settings.consumer_session_timeout_ms
        before_ms, member.expires_ms = member.expires_ms, self.turn.now.steady_ms + timeout_ms
        if not 0 < before_ms <= member.expires_ms:
            self.set_timer(Timer.SESSION, member.id, timeout_ms)

    def set_deadline(self, member: Consumer, *, is_due: bool = True) -> None:
        """A member that has something to do is removed unless it does so within its rebalance timeout."""
        if is_due or member.has_deadline:
            self.set_timer(Timer.PHASE, member.id, member.profile.rebalance_timeout_ms if is_due else None)
        member.has_deadline = is_due

    def on_wake(self, timer: Timer, member_id: str) -> None:
        if timer is Timer.HEARTBEAT:
            self.release(self.heartbeats, member_id, Done())
            return
        member = self.members.by_id[member_id]
        if timer is Timer.SESSION and (left_ms := member.expires_ms - self.turn.now.steady_ms) > 0:
            self.set_timer(Timer.SESSION, member_id, left_ms)
        else:
            self.remove(member)
            self.store()

    # Assignment

    def rebalance(self) -> None:
        self._raise_epoch()
        self.store()

    def hide(self, member: Consumer, topics: frozenset[str]) -> None:
        if topics != member.hidden:
            member.hidden = topics
            self._raise_epoch()

    def refresh(self) -> None:
        """Raises the epoch if a subscribed topic has come, gone or grown."""
        patterns = self.subscriptions.refresh()
        if patterns or self.subscriptions.hash != self._hash:
            self._hash = self.subscriptions.hash
            self._raise_epoch()
        for text, pattern in patterns.items():
            value = pattern and PatternValue(topics=sorted(pattern.topics), timestamp=self.turn.now.wall_ms)
            self._record(Kind.PATTERN, text, value)

    def _raise_epoch(self) -> None:
        """Once in a turn, however much changes."""
        self.epoch += not self._is_epoch_new
        self._is_epoch_new = True
        self._record(Kind.GROUP, "", GroupValue(epoch=self.epoch, metadata_hash=self._hash))

    def assign_if_due(self) -> None:
        """Changes that come within one interval share an assignment (KIP-1263)."""
        if not self.is_assigning:
            return
        now_ms, last_ms = self.turn.now.steady_ms, self._assigned_ms
        if last_ms is not None and now_ms - last_ms < self.settings.consumer_assignment_interval_ms:
            return
        shapes = self.subscriptions.shapes
        ranked = sorted(
            self.members.by_id.values(), key=lambda each: (not each.instance_id, each.instance_id or each.id)
        )
        wishes = {
            each.id: Subscription(self.subscriptions.of(each), owned=self.named(each.target))
            for each in ranked
        }
        counts = {name: shape.partition_count for name, shape in shapes.items()}
        shares = SERVER_ASSIGNORS[self.assignor].assign(wishes, counts)
        for member in ranked:
            target = frozenset(TopicIdPartition(shapes[topic].uuid, i) for topic, i in shares[member.id])
            if target != member.target:
                member.target = target
                self._record(Kind.TARGET, member.id, target)
        self.assignment_epoch, self._assigned_ms, self._is_epoch_new = self.epoch, now_ms, False
        self._record_target_epoch()

    def reconcile(self, member: Consumer, owned: Set[TopicIdPartition] | None) -> None:
        """Takes the member one step toward its target."""
        if self.is_assigning or not self._is_reconciled(member):
            is_free = partial(self._is_free_for, member)
            self.hold(
                member, member.holding.toward(self._target(member), self.assignment_epoch, owned, is_free)
            )

    def must_rejoin(self, member_id: str) -> bool:
        """Whether a classic member, which learns of changes only by joining, has any to learn."""
        member = self.members.by_id[member_id]
        if member.holding.epoch != self.assignment_epoch or member.holding.revoking:
            return True
        is_waiting = member.holding.state is MemberState.UNRELEASED
        return is_waiting and all(self._is_free_for(member, each) for each in self._target(member))

    def named(self, partitions: Iterable[TopicIdPartition]) -> tuple[TopicPartition, ...]:
        """Without those of topics that are gone."""
        names = self.cluster.names_by_uuid
        return tuple(sorted(TopicPartition(names[id], index) for id, index in partitions if id in names))

    def _target(self, member: Consumer) -> Set[TopicIdPartition]:
        """A target that is out of date may have topics that the member no longer wants, or may not see."""
        if not self.is_assigning:
            return member.target
        shapes = self.subscriptions.shapes
        wanted = {shapes[name].uuid for name in self.subscriptions.of(member) if name in shapes}
        return {each for each in member.target if each.topic_id in wanted}

    def _is_free_for(self, member: Consumer, partition: TopicIdPartition) -> bool:
        return self._owners.get(partition, member) is member

    def _is_reconciled(self, member: Consumer) -> bool:
        return member.holding.state is MemberState.STABLE and member.holding.epoch == self.assignment_epoch
