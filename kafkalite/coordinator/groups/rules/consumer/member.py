"""One member of a consumer group, and the steps by which it reaches its target assignment."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

from kafkalite.api.consumer_groups import JOINING, TopicIdPartition
from kafkalite.api.groups import GroupProtocol


class ClassicOffer(NamedTuple):
    session_timeout_ms: int
    protocols: tuple[GroupProtocol, ...]  # best first


@dataclass(frozen=True, slots=True, kw_only=True)
class Profile:
    """What a member has said of itself."""

    instance_id: str | None = None
    rack_id: str | None = None
    client_id: str = ""
    client_host: str = ""
    topics: tuple[str, ...] = ()  # sorted
    pattern: str = ""
    rebalance_timeout_ms: int = -1
    assignor: str | None = None
    classic: ClassicOffer | None = None  # if it speaks the classic protocol


class MemberState(IntEnum):
    """With Kafka's codes."""

    STABLE = 0
    UNREVOKED = 1  # it has been told to give up partitions
    UNRELEASED = 2  # it waits for partitions that others have yet to give up


@dataclass(frozen=True, slots=True)
class Holding:
    """What a member has been given. No other member holds any partition of `assigned` or `revoking`."""

    epoch: int = JOINING
    previous_epoch: int = -1  # the one that it still has if the last answer was lost
    state: MemberState = MemberState.STABLE
    # Each partition with the epoch in which it was given, which fences older commits (KIP-1251).
    assigned: Mapping[TopicIdPartition, int] = field(default_factory=dict)
    revoking: Mapping[TopicIdPartition, int] = field(default_factory=dict)

    @property
    def partitions(self) -> dict[TopicIdPartition, int]:
        return {**self.assigned, **self.revoking}

    def toward(
        self,
        target: Set[TopicIdPartition],
        target_epoch: int,
        owned: Set[TopicIdPartition] | None,
        is_free: Callable[[TopicIdPartition], bool],
    ) -> "Holding":
        """The next step. `owned` is what the member says it reads, or None if it has not said.

        A member keeps its epoch until it has let go of all that is not in its target. So it can commit
        those partitions, and nobody else is given them, until then.
        """

        def still_reads(partitions: Mapping[TopicIdPartition, int]) -> bool:
            return bool(partitions) and (owned is None or not owned.isdisjoint(partitions))

        if still_reads(self.revoking):
            return self
        kept = {each: epoch for each, epoch in self.assigned.items() if each in target}
        lost = {each: epoch for each, epoch in self.assigned.items() if each not in target}
        if still_reads(lost):
            return Holding(self.epoch, self.epoch, MemberState.UNREVOKED, kept, lost)
        kept |= {each: target_epoch for each in sorted(target - kept.keys()) if is_free(each)}
        state = MemberState.STABLE if len(kept) == len(target) else MemberState.UNRELEASED
        step = Holding(target_epoch, self.previous_epoch, state, kept)
        return self if step == self else replace(step, previous_epoch=self.epoch)


@dataclass(slots=True, eq=False)
class Consumer:
    """Only its group changes `profile`, `holding` and `target`, since each is a stored record."""

    id: str
    profile: Profile
    holding: Holding
    target: frozenset[TopicIdPartition] = frozenset()
    hidden: frozenset[str] = frozenset()  # topics that its pattern matches, and that it may not describe
    expires_ms: int = 0  # the end of its session
    has_deadline: bool = False  # to revoke, to join or to sync

    @property
    def instance_id(self) -> str | None:
        return self.profile.instance_id
