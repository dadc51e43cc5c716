"""One group's life: its states, the phases of a rebalance, and its timers."""

from collections.abc import Mapping
from enum import Enum, StrEnum, auto
from functools import partial
from typing import ClassVar

from kafkalite.api.consumer_protocol import PROTOCOL_TYPE
from kafkalite.api.control import Topic
from kafkalite.api.errors import ErrorCode, KafkaliteError, error_for
from kafkalite.api.groups import (
    CLASSIC,
    DescribedGroup,
    DescribedMember,
    HeartbeatRequest,
    Joined,
    JoinedMember,
    Synced,
)
from kafkalite.api.request import Done
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.topic_config import MAX_BATCH_BYTES
from kafkalite.coordinator.groups.rules.members import Member, Members, unknown_member
from kafkalite.coordinator.groups.rules.records import GroupRecord, StoredGroup
from kafkalite.coordinator.runtime.rules.effects import Caller, CoordinatorRecord, Turn

MAX_GROUP_BYTES = MAX_BATCH_BYTES - (64 << 10)  # leaves room for the key
NEW_MEMBER_TIMEOUT_MS = 300_000  # a client that gave up on its first join has no id with which to leave


class State(StrEnum):
    EMPTY = "Empty"
    PREPARING = "PreparingRebalance"  # waiting for joins
    COMPLETING = "CompletingRebalance"  # waiting for the leader's assignment to be stored
    STABLE = "Stable"
    DEAD = "Dead"


TRANSITIONS = {
    State.EMPTY: {State.PREPARING},
    State.PREPARING: {State.COMPLETING, State.EMPTY},
    State.COMPLETING: {State.STABLE, State.PREPARING},
    State.STABLE: {State.PREPARING},
}


class Timer(Enum):
    PHASE = auto()  # the deadline to join, and then the deadline to sync
    SESSION = auto()
    HEARTBEAT = auto()


class AnyGroup:
    """What groups of both types have: timers, and classic heartbeats that are held."""

    type: ClassVar[str]

    def __init__(self, id: str, config: BrokerConfig, turn: Turn) -> None:
        self.id = id
        self.config = config
        self.turn = turn
        self.state_since_ms = turn.now.wall_ms
        self.protocol_type = ""  # stays so in a group that only stores offsets
        self.heartbeats: dict[str, Caller] = {}  # by member id

    def set_timer(self, timer: Timer, member_id: str, after_ms: int | None) -> None:
        self.turn.wake((self.id, timer, member_id), after_ms)

    def release(self, waiting: dict[str, Caller], member_id: str, answer: object) -> None:
        if member_id in waiting:
            self.turn.answer(waiting.pop(member_id), answer)

    def rebalancing(self) -> KafkaliteError:
        return error_for(ErrorCode.REBALANCE_IN_PROGRESS, f"Group {self.id!r} is rebalancing: join it again")

    def answer_heartbeat(self, request: HeartbeatRequest, session_timeout_ms: int, caller: Caller) -> None:
        """Only its arrival shows life, so one that is held is answered while there is time for the next."""
        if request.max_wait_ms <= 0:
            self.turn.answer(caller, Done())
            return
        member_id = request.member.member_id
        self.release(self.heartbeats, member_id, Done())
        self.heartbeats[member_id] = caller
        self.set_timer(Timer.HEARTBEAT, member_id, min(request.max_wait_ms, session_timeout_ms // 2))


class Group(AnyGroup):
    """One group on the classic protocol: its state, its generation and the rebalance in progress."""

    type = CLASSIC

    def __init__(self, id: str, config: BrokerConfig, turn: Turn) -> None:
        super().__init__(id, config, turn)
        self.state = State.EMPTY
        self.generation = 0
        self.protocol = ""
        self.members = Members()
        self.pending: set[str] = set()  # ids that were given out, and have yet to join (KIP-394)
        # Requests that wait, by member id.
        self.joins: dict[str, Caller] = {}
        self.syncs: dict[str, Caller] = {}
        self.unsynced: set[str] = set()  # members that have not asked for this generation's assignment
        self.is_assigned = False  # the leader's assignment for this generation has come
        self.topic_ids: dict[str, str] = {}  # of the subscribed topics, when they were last assigned
        self._delay_left_ms: int | None = None  # while a first rebalance waits for more members
        self._size_at_delay = 0

    @property
    def is_empty(self) -> bool:
        return self.state is State.EMPTY

    def restore(self, stored: StoredGroup) -> None:
        self.state_since_ms, self.generation = stored.state_since_ms, stored.generation
        self.protocol_type, self.protocol = stored.protocol_type, stored.protocol or ""
        self.members.leader_id, self.topic_ids = stored.leader_id, stored.topic_ids
        for each in stored.members:
            self.members.add(Member.restored(each, self.protocol))
        if stored.members:  # with no leader, it has just come from the consumer protocol
            is_too_large = len(stored.members) > self.config.group_max_size
            self.resume(must_rebalance=is_too_large or stored.leader_id is None)

    def resume(self, *, must_rebalance: bool) -> None:
        """Every member gets a fresh session, since it may have first to find this coordinator."""
        self.state = State.STABLE
        for member in self.members.by_id.values():
            self.begin_session(member)
        if must_rebalance:
            self.rebalance()

    def end(self) -> list[CoordinatorRecord]:
        """Sends away whoever waits, stops its timers, and returns the deletion of its record."""
        self.state = State.DEAD
        for member in list(self.members.by_id.values()):
            self.drop(member, self.rebalancing())
        for member_id in sorted(self.pending):
            self.drop_pending(member_id)
        self.set_timer(Timer.PHASE, "", None)
        return [GroupRecord(self.id, None)]

    def record(self) -> GroupRecord:
        members = tuple([member.stored(self.protocol) for member in self.members.by_id.values()])
        generation = (self.generation, self.protocol or None, self.members.leader_id)
        return GroupRecord(
            self.id,
            StoredGroup(self.protocol_type, *generation, self.state_since_ms, members, self.topic_ids),
        )

    def record_if_it_fits(self) -> GroupRecord | None:
        record = self.record()
        return record if len(record.encode()[1] or b"") <= MAX_GROUP_BYTES else None

    def describe(self) -> DescribedGroup:
        is_stable = self.state is State.STABLE
        members = tuple(
            DescribedMember(
                *(member.id, member.instance_id, member.client_id, member.client_host),
                metadata=member.protocols[self.protocol] if is_stable else b"",
                assignment=member.assignment if is_stable else b"",
            )
            for member in self.members.by_id.values()
        )
        protocol = self.protocol if is_stable else ""
        return DescribedGroup(
            self.id, self.state.value, self.protocol_type, protocol, self.generation, members
        )

    def may_expire_offsets(self, before_ms: int) -> bool:
        is_long_empty = self.is_empty and (not self.protocol_type or self.state_since_ms <= before_ms)
        return is_long_empty or self.state is State.STABLE

    def subscribed_topics(self) -> set[str] | None:
        """The topics that its members read, or None if any topic may be in use."""
        is_known = self.state is State.EMPTY or self.protocol_type == PROTOCOL_TYPE
        return self.members.subscribed_topics() if is_known else None

    def was_assigned_before(self, topic: Topic) -> bool:
        """Whether its members were given an earlier topic of this name."""
        return self.topic_ids.get(topic.name, topic.id) != topic.id

    def joined(self, member_id: str, *, skip_assignment: bool = False) -> Joined:
        leader_id, everyone = self.members.leader_id or "", self.members.by_id.values()
        members = tuple(
            JoinedMember(each.id, each.instance_id, each.protocols[self.protocol])
            for each in (everyone if member_id == leader_id else ())
        )
        is_skipped = skip_assignment and member_id == leader_id
        return Joined(
            member_id, self.generation, self.protocol_type, self.protocol, leader_id, members, is_skipped
        )

    def synced(self, member: Member) -> Synced:
        return Synced(self.protocol_type, self.protocol, member.assignment)

    def move_to(self, state: State) -> None:
        assert state in TRANSITIONS[self.state], (self.state, state)
        self.state, self.state_since_ms = state, self.turn.now.wall_ms

    # Members

    def begin_session(self, member: Member) -> None:
        timeout_ms = NEW_MEMBER_TIMEOUT_MS if member.is_new else member.session_timeout_ms
        member.expires_ms = self.turn.now.steady_ms + timeout_ms
        self.set_timer(Timer.SESSION, member.id, timeout_ms)

    def extend_session(self, member: Member) -> None:
        """The timer is left alone: when it fires early, it is set again."""
        member.expires_ms = max(member.expires_ms, self.turn.now.steady_ms + member.session_timeout_ms)

    def drop(self, member: Member, reason: KafkaliteError | None = None) -> None:
        for waiting in (self.joins, self.syncs, self.heartbeats):
            self.release(waiting, member.id, reason or unknown_member(member.id))
        self.members.remove(member)
        self.unsynced.discard(member.id)
        self.set_timer(Timer.SESSION, member.id, None)

    def drop_pending(self, member_id: str) -> None:
        self.pending.remove(member_id)
        self.set_timer(Timer.SESSION, member_id, None)
        self._end_joining_if_all_came()

    def on_wake(self, timer: Timer, member_id: str) -> None:
        if timer is Timer.HEARTBEAT:
            self.release(self.heartbeats, member_id, Done())
        elif timer is Timer.SESSION:
            self._check_session(member_id)
        elif self.state is State.PREPARING:
            self._end_joining_unless_delayed()
        elif self.unsynced:
            for late in sorted(self.unsynced):
                self.drop(self.members.by_id[late])
            self.rebalance()

    def _check_session(self, member_id: str) -> None:
        if member_id in self.pending:
            self.drop_pending(member_id)
            return
        member = self.members.by_id[member_id]
        if (left_ms := member.expires_ms - self.turn.now.steady_ms) > 0:
            self.set_timer(Timer.SESSION, member_id, left_ms)
        elif not member.is_new and (member_id in self.joins or member_id in self.syncs):
            self.begin_session(member)  # it is waiting for the coordinator, so cannot send heartbeats
        else:
            self.drop(member)
            self.rebalance()

    # A rebalance

    def rebalance(self) -> None:
        """Begins one, or moves on the one that is collecting joins."""
        if self.state is State.PREPARING:
            self._end_joining_if_all_came()
            return
        is_first, timeout_ms = self.state is State.EMPTY, self.members.rebalance_timeout_ms()
        self._answer_syncs(self.rebalancing())
        for member_id in list(self.heartbeats):
            self.release(self.heartbeats, member_id, self.rebalancing())
        self.unsynced.clear()
        self.move_to(State.PREPARING)
        if not is_first:
            self.set_timer(Timer.PHASE, "", timeout_ms)
            self._end_joining_if_all_came()
        elif delay_ms := self.config.group_initial_rebalance_delay_ms:
            self._delay(delay_ms, timeout_ms)
        else:
            self._end_joining()

    def _delay(self, delay_ms: int, left_ms: int) -> None:
        self._delay_left_ms, self._size_at_delay = max(0, left_ms - delay_ms), len(self.members.by_id)
        self.set_timer(Timer.PHASE, "", delay_ms)

    def _end_joining_unless_delayed(self) -> None:
        if (left_ms := self._delay_left_ms) and len(self.members.by_id) > self._size_at_delay:
            self._delay(min(self.config.group_initial_rebalance_delay_ms, left_ms), left_ms)
        else:
            self._end_joining()

    def _end_joining_if_all_came(self) -> None:
        all_came = len(self.joins) == len(self.members.by_id) and not self.pending
        if all_came and self.state is State.PREPARING and self._delay_left_ms is None:
            self._end_joining()

    def _end_joining(self) -> None:
        members, self._delay_left_ms = self.members, None
        for member in list(members.by_id.values()):
            if member.id not in self.joins and member.instance_id is None:
                self.drop(member)
        if not members.by_id:
            self.generation, self.protocol = self.generation + 1, ""
            self.topic_ids = {}
            self.move_to(State.EMPTY)
            self.set_timer(Timer.PHASE, "", None)
            self.turn.store([self.record()])
            return
        if not self.joins:  # only absent static members are left: one returns, or their sessions end
            self.set_timer(Timer.PHASE, "", max(1000, members.rebalance_timeout_ms()))
            return
        self.set_timer(Timer.PHASE, "", members.rebalance_timeout_ms())
        if members.leader_id not in self.joins:
            members.leader_id = next(iter(self.joins))
        self.generation, self.protocol = self.generation + 1, members.vote()
        self.move_to(State.COMPLETING)
        self.unsynced, self.is_assigned = set(members.by_id), False
        for member in members.by_id.values():
            member.is_new = False
            self.begin_session(member)
            self.release(self.joins, member.id, self.joined(member.id))

    def assign(self, assignments: dict[str, bytes], topics: Mapping[str, Topic]) -> None:
        """Nobody learns an assignment before it is stored, so no later coordinator can contradict it."""
        self.is_assigned = True
        names = sorted(self.subscribed_topics() or ())
        self.topic_ids = {name: topics[name].id for name in names if name in topics}
        for member in self.members.by_id.values():
            member.assignment = assignments.get(member.id, b"")
        on_stored = partial(self._on_assignment_stored, self.generation)
        if record := self.record_if_it_fits():
            self.turn.store([record], on_stored)
        else:
            on_stored(
                KafkaliteError(
                    f"The subscriptions and assignments of group {self.id!r} pass {MAX_GROUP_BYTES} bytes"
                )
            )

    def _on_assignment_stored(self, generation: int, error: KafkaliteError | None) -> None:
        if self.state is State.COMPLETING and self.generation == generation:
            self._answer_syncs(error)
            if error:
                self.rebalance()
            else:
                self.move_to(State.STABLE)

    def _answer_syncs(self, error: KafkaliteError | None) -> None:
        for member_id in list(self.syncs):
            member = self.members.by_id[member_id]
            self.extend_session(member)
            self.release(self.syncs, member_id, error or self.synced(member))
