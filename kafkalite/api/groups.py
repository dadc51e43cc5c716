"""Requests to a group's coordinator: the classic rebalance protocol, and committed offsets."""

from dataclasses import dataclass

from kafkalite.api.admin import PartitionOutcomes
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.ids import TopicPartition
from kafkalite.api.metadata import BrokerMetadata
from kafkalite.api.request import Done, Request

# A group's type: whether a member assigns the partitions, or the coordinator does (KIP-848).
CLASSIC, CONSUMER = "classic", "consumer"


@dataclass(frozen=True, slots=True)
class FindCoordinatorRequest(Request[BrokerMetadata]):
    """Any broker answers."""

    group_id: str


@dataclass(frozen=True, slots=True)
class Membership:
    """Who a request claims to come from."""

    member_id: str
    generation: int
    instance_id: str | None = None


@dataclass(frozen=True, slots=True)
class GroupProtocol:
    name: str
    metadata: bytes  # opaque to the coordinator


@dataclass(frozen=True, slots=True)
class JoinedMember:
    member_id: str
    instance_id: str | None
    metadata: bytes


@dataclass(frozen=True, slots=True)
class Joined:
    member_id: str
    generation: int | None = None  # None means: join again with this member id (KIP-394)
    protocol_type: str = ""
    protocol: str = ""
    leader_id: str = ""
    members: tuple[JoinedMember, ...] = ()  # for the leader only
    skip_assignment: bool = False  # a static leader came back to a stable group (KIP-814)


@dataclass(frozen=True, slots=True, kw_only=True)
class JoinGroupRequest(Request[Joined]):
    group_id: str
    member_id: str | None
    instance_id: str | None
    client_id: str
    client_host: str = ""  # the broker fills it in
    session_timeout_ms: int
    rebalance_timeout_ms: int
    protocol_type: str
    protocols: tuple[GroupProtocol, ...]  # best first
    can_take_member_id: bool = True  # the client understands KIP-394
    can_skip_assignment: bool = True  # and KIP-814


@dataclass(frozen=True, slots=True)
class Synced:
    protocol_type: str
    protocol: str
    assignment: bytes


@dataclass(frozen=True, slots=True)
class SyncGroupRequest(Request[Synced]):
    group_id: str
    member: Membership
    assignments: dict[str, bytes]  # by member id, from the leader only
    protocol_type: str | None = None
    protocol: str | None = None


@dataclass(frozen=True, slots=True)
class HeartbeatRequest(Request[Done]):
    """With `max_wait_ms`, the answer is held that long or until a rebalance starts."""

    group_id: str
    member: Membership
    max_wait_ms: int = 0


@dataclass(frozen=True, slots=True)
class LeaveGroupRequest(Request[Done]):
    group_id: str
    member_id: str | None  # None removes a static member by its instance id alone
    instance_id: str | None = None


@dataclass(frozen=True, slots=True)
class CommittedOffset:
    partition: TopicPartition
    offset: int  # the next to read
    leader_epoch: int | None = None
    metadata: str = ""
    topic_id: str | None = None  # the commit is refused if the name is another topic's by now


@dataclass(frozen=True, slots=True)
class CommitOffsetsRequest(Request[PartitionOutcomes]):
    group_id: str
    member: Membership | None  # None is allowed only while the group has no members
    offsets: tuple[CommittedOffset, ...]
    knows_member_epochs: bool = False  # the client understands the errors of KIP-848


@dataclass(frozen=True, slots=True)
class CommittedOffsets:
    offsets: tuple[CommittedOffset, ...]  # a partition with no commit is left out


@dataclass(frozen=True, slots=True)
class FetchOffsetsRequest(Request[CommittedOffsets]):
    group_id: str
    partitions: tuple[TopicPartition, ...] = ()
    all_partitions: bool = False
    require_stable: bool = False  # refuse while a transaction's commit of any of them is pending (KIP-447)
    member: Membership | None = None  # checked only in a group of the consumer protocol


@dataclass(frozen=True, slots=True)
class DeleteOffsetsRequest(Request[PartitionOutcomes]):
    group_id: str
    partitions: tuple[TopicPartition, ...]


@dataclass(frozen=True, slots=True)
class DescribedMember:
    member_id: str
    instance_id: str | None
    client_id: str
    client_host: str
    metadata: bytes
    assignment: bytes


@dataclass(frozen=True, slots=True)
class DescribedGroup:
    group_id: str
    state: str  # Empty, PreparingRebalance, CompletingRebalance, Stable; Dead if there is no such group
    protocol_type: str
    protocol: str
    generation: int
    members: tuple[DescribedMember, ...]
    type: str = CLASSIC


@dataclass(frozen=True, slots=True)
class DescribeGroupRequest(Request[DescribedGroup]):
    group_id: str


@dataclass(frozen=True, slots=True)
class ListedGroup:
    group_id: str
    state: str
    protocol_type: str
    type: str = CLASSIC


@dataclass(frozen=True, slots=True)
class ListedGroups:
    groups: tuple[ListedGroup, ...]
    error: KafkaliteError | None = None  # some are still loading


@dataclass(frozen=True, slots=True)
class ListGroupsRequest(Request[ListedGroups]):
    """The groups that the answering broker coordinates."""


@dataclass(frozen=True, slots=True)
class DeleteGroupRequest(Request[Done]):
    group_id: str
