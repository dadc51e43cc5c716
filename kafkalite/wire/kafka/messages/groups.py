"""DescribeGroups, ListGroups and DeleteGroups: groups as an administrator sees them."""

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import Int16, Int32, Struct, field
from kafkalite.wire.kafka.messages.cluster import OPERATIONS_OMITTED


class DescribeGroupsRequest(Struct):
    groups: list[str]
    include_authorized_operations: bool = field(False, since=3)


class DescribedGroupMember(Struct):
    member_id: str
    group_instance_id: str | None = field(None, since=4)
    client_id: str
    client_host: str
    member_metadata: bytes = b""
    member_assignment: bytes = b""


class DescribedGroup(Struct):
    error_code: Int16 = 0
    error_message: str | None = field(None, since=6)
    group_id: str
    group_state: str = ""
    protocol_type: str = ""
    protocol_data: str = ""
    members: list[DescribedGroupMember] = field([])
    authorized_operations: Int32 = field(OPERATIONS_OMITTED, since=3)


class DescribeGroupsResponse(Struct):
    throttle_time_ms: Int32 = field(0, since=1)
    groups: list[DescribedGroup]


DESCRIBE_GROUPS = Api(15, DescribeGroupsRequest, DescribeGroupsResponse, versions=(0, 6), flexible_since=5)


class ListGroupsRequest(Struct):
    states_filter: list[str] = field([], since=4)
    types_filter: list[str] = field([], since=5)


class ListedGroup(Struct):
    group_id: str
    protocol_type: str
    group_state: str = field("", since=4)
    group_type: str = field("", since=5)


class ListGroupsResponse(Struct):
    throttle_time_ms: Int32 = field(0, since=1)
    error_code: Int16 = 0
    groups: list[ListedGroup] = field([])


LIST_GROUPS = Api(16, ListGroupsRequest, ListGroupsResponse, versions=(0, 5), flexible_since=3)


class DeleteGroupsRequest(Struct):
    groups_names: list[str]


class DeletableGroupResult(Struct):
    group_id: str
    error_code: Int16 = 0
    error_message: str | None = field(None, since=3)


class DeleteGroupsResponse(Struct):
    throttle_time_ms: Int32 = 0
    results: list[DeletableGroupResult]


DELETE_GROUPS = Api(42, DeleteGroupsRequest, DeleteGroupsResponse, versions=(0, 3), flexible_since=2)
