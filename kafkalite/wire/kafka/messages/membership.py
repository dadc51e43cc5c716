"""FindCoordinator, JoinGroup, SyncGroup, Heartbeat and LeaveGroup: a member's life in its group."""

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import Int8, Int16, Int32, Struct, field


class FindCoordinatorRequest(Struct):
    key: str = field("", until=3)
    key_type: Int8 = field(0, since=1)
    coordinator_keys: list[str] = field([], since=4)


class Coordinator(Struct):
    key: str
    node_id: Int32
    host: str
    port: Int32
    error_code: Int16 = 0
    error_message: str | None = ""


class FindCoordinatorResponse(Struct):
    throttle_time_ms: Int32 = field(0, since=1)
    error_code: Int16 = field(0, until=3)
    error_message: str | None = field("", since=1, until=3)
    node_id: Int32 = field(0, until=3)
    host: str = field("", until=3)
    port: Int32 = field(0, until=3)
    coordinators: list[Coordinator] = field([], since=4)


FIND_COORDINATOR = Api(10, FindCoordinatorRequest, FindCoordinatorResponse, versions=(0, 6), flexible_since=3)


class JoinGroupRequestProtocol(Struct):
    name: str
    metadata: bytes


class JoinGroupRequest(Struct):
    group_id: str
    session_timeout_ms: Int32
    rebalance_timeout_ms: Int32 = field(-1, since=1)
    member_id: str = ""
    group_instance_id: str | None = field(None, since=5)
    protocol_type: str
    protocols: list[JoinGroupRequestProtocol]
    reason: str | None = field(None, since=8)


class JoinGroupResponseMember(Struct):
    member_id: str
    group_instance_id: str | None = field(None, since=5)
    metadata: bytes


class JoinGroupResponse(Struct):
    throttle_time_ms: Int32 = field(0, since=2)
    error_code: Int16 = 0
    generation_id: Int32 = -1
    protocol_type: str | None = field(None, since=7)
    protocol_name: str | None = field("", nullable_since=7)
    leader: str = ""
    skip_assignment: bool = field(False, since=9)
    member_id: str = ""
    members: list[JoinGroupResponseMember] = field([])


JOIN_GROUP = Api(11, JoinGroupRequest, JoinGroupResponse, versions=(0, 9), flexible_since=6)


class SyncGroupRequestAssignment(Struct):
    member_id: str
    assignment: bytes


class SyncGroupRequest(Struct):
    group_id: str
    generation_id: Int32
    member_id: str
    group_instance_id: str | None = field(None, since=3)
    protocol_type: str | None = field(None, since=5)
    protocol_name: str | None = field(None, since=5)
    assignments: list[SyncGroupRequestAssignment] = field([])


class SyncGroupResponse(Struct):
    throttle_time_ms: Int32 = field(0, since=1)
    error_code: Int16 = 0
    protocol_type: str | None = field(None, since=5)
    protocol_name: str | None = field(None, since=5)
    assignment: bytes = b""


SYNC_GROUP = Api(14, SyncGroupRequest, SyncGroupResponse, versions=(0, 5), flexible_since=4)


class HeartbeatRequest(Struct):
    group_id: str
    generation_id: Int32
    member_id: str
    group_instance_id: str | None = field(None, since=3)


class HeartbeatResponse(Struct):
    throttle_time_ms: Int32 = field(0, since=1)
    error_code: Int16 = 0


HEARTBEAT = Api(12, HeartbeatRequest, HeartbeatResponse, versions=(0, 4), flexible_since=4)


class MemberIdentity(Struct):
    member_id: str = ""
    group_instance_id: str | None = None
    reason: str | None = field(None, since=5)


class LeaveGroupRequest(Struct):
    group_id: str
    member_id: str = field("", until=2)
    members: list[MemberIdentity] = field([], since=3)


class MemberResponse(Struct):
    member_id: str
    group_instance_id: str | None
    error_code: Int16 = 0


class LeaveGroupResponse(Struct):
    throttle_time_ms: Int32 = field(0, since=1)
    error_code: Int16 = 0
    members: list[MemberResponse] = field([], since=3)


LEAVE_GROUP = Api(13, LeaveGroupRequest, LeaveGroupResponse, versions=(0, 5), flexible_since=4)
