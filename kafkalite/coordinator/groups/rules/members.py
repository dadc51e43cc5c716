"""Who is in a group, who leads it, and which protocols they share."""

from collections import Counter
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

from kafkalite.api.consumer_protocol import decode_subscription
from kafkalite.api.errors import ErrorCode, InvalidRequestError, KafkaliteError, error_for
from kafkalite.api.groups import JoinGroupRequest
from kafkalite.coordinator.groups.rules.records import StoredMember


@dataclass(slots=True)
class Member:
    id: str
    instance_id: str | None
    client_id: str
    client_host: str
    rebalance_timeout_ms: int
    session_timeout_ms: int
    protocols: dict[str, bytes]  # best first
    assignment: bytes = b""
    is_new: bool = False  # it has yet to be in a generation
    expires_ms: int = 0

    @classmethod
    def joining(cls, id: str, request: JoinGroupRequest) -> Self:
        protocols: dict[str, bytes] = {}
        for protocol in request.protocols:
            protocols.setdefault(protocol.name, protocol.metadata)
        session_ms, rebalance_ms = request.session_timeout_ms, request.rebalance_timeout_ms
        who = (id, request.instance_id, request.client_id, request.client_host)
        return cls(*who, session_ms if rebalance_ms < 0 else rebalance_ms, session_ms, protocols)

    @classmethod
    def restored(cls, stored: StoredMember, protocol: str) -> Self:
        return cls(*stored[:6], {protocol: stored.subscription}, stored.assignment)

    def stored(self, protocol: str) -> StoredMember:
        who = (self.id, self.instance_id, self.client_id, self.client_host)
        timeouts = (self.rebalance_timeout_ms, self.session_timeout_ms)
        return StoredMember(*who, *timeouts, self.protocols[protocol], self.assignment)

    def offers_same_as(self, other: "Member") -> bool:
        return list(self.protocols.items()) == list(other.protocols.items())


class _Named(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def instance_id(self) -> str | None: ...


M = TypeVar("M", bound=_Named)


class Roster(Generic[M]):
    """The members of a group of either type, by member id and by instance id."""

    def __init__(self) -> None:
        self.by_id: dict[str, M] = {}  # in the order of joining
        self.by_instance: dict[str, M] = {}

    def add(self, member: M) -> None:
        self.by_id[member.id] = member
        if member.instance_id is not None:
            self.by_instance[member.instance_id] = member

    def remove(self, member: M) -> None:
        del self.by_id[member.id]
        if member.instance_id is not None:
            del self.by_instance[member.instance_id]

    def identify(self, member_id: str | None, instance_id: str | None) -> M:
        """A static member is found by its instance id, and must bear the latest member id (KIP-345)."""
        member = self.by_id.get(member_id or "") if instance_id is None else self.by_instance.get(instance_id)
        if member is None:
            raise unknown_member(instance_id or member_id)
        if member_id is not None and member.id != member_id:
            raise fenced(member)
        return member


class Members(Roster[Member]):
    """A classic group's members, its leader, and the protocols that they offer."""

    def __init__(self) -> None:
        super().__init__()
        self.leader_id: str | None = None
        self._supporters: Counter[str] = Counter()

    def add(self, member: Member) -> None:
        super().add(member)
        self._supporters.update(member.protocols.keys())
        if self.leader_id is None:
            self.leader_id = member.id

    def remove(self, member: Member) -> None:
        super().remove(member)
        self._withdraw_support(member)
        if self.leader_id == member.id:
            self.leader_id = next(iter(self.by_id), None)

    def update(self, member: Member, offer: Member) -> None:
        self._withdraw_support(member)
        member.protocols = offer.protocols
        member.rebalance_timeout_ms = offer.rebalance_timeout_ms
        member.session_timeout_ms = offer.session_timeout_ms
        self._supporters.update(member.protocols.keys())

    def shared_protocols(self, member: Member) -> list[str]:
        """Those of its protocols that everyone supports, best first."""
        return [name for name in member.protocols if self._supporters[name] == len(self.by_id)]

    def vote(self) -> str:
        """The first choice of most members. The leader's order breaks a tie."""
        votes = Counter(self.shared_protocols(member)[0] for member in self.by_id.values())
        return max(self.shared_protocols(self.by_id[self.leader_id or ""]), key=votes.__getitem__)

    def rebalance_timeout_ms(self) -> int:
        return max((member.rebalance_timeout_ms for member in self.by_id.values()), default=0)

    def subscribed_topics(self) -> set[str] | None:
        """Of members that are consumers. None if one's subscription cannot be read."""
        payloads = {payload for member in self.by_id.values() for payload in member.protocols.values()}
        try:  # as version 0, which has the topics, so that a fault in a later field hides nothing
            return {topic for each in payloads for topic in decode_subscription(b"\0\0" + each[2:]).topics}
        except InvalidRequestError:
            return None

    def _withdraw_support(self, member: Member) -> None:
        for name in member.protocols:
            self._supporters[name] -= 1
            if not self._supporters[name]:
                del self._supporters[name]


def member_id_for(request: JoinGroupRequest, id_suffix: str) -> str:
    return request.member_id or f"{request.instance_id or request.client_id}-{id_suffix}"


def only_members_commit(group_id: str) -> KafkaliteError:
    return error_for(
        ErrorCode.UNKNOWN_MEMBER_ID, f"Group {group_id!r} has members, and only they may commit its offsets"
    )


def unknown_member(id: str | None) -> KafkaliteError:
    return error_for(ErrorCode.UNKNOWN_MEMBER_ID, f"The group has no member {id!r:.300}: join it anew")


def fenced(member: _Named) -> KafkaliteError:
    return error_for(
        ErrorCode.FENCED_INSTANCE_ID,
        f"Another member has joined with instance id {member.instance_id!r:.300}",
    )
