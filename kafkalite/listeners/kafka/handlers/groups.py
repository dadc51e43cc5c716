"""DescribeGroups, ListGroups and DeleteGroups."""

from typing import Any

from kafkalite.api import groups
from kafkalite.api.errors import ErrorCode, KafkaliteError
from kafkalite.api.request_spec import ResourceType
from kafkalite.listeners.kafka.handlers.call import Call, code_of, message_of
from kafkalite.wire.kafka.messages import groups as wire
from kafkalite.wire.kafka.messages.cluster import OPERATIONS_OMITTED


def group_operations(call: Call, group_id: str, are_wanted: bool) -> int:
    return call.operations(ResourceType.GROUP, group_id) if are_wanted else OPERATIONS_OMITTED


async def describe_groups(call: Call, request: wire.DescribeGroupsRequest) -> wire.DescribeGroupsResponse:
    with_operations = request.include_authorized_operations
    return wire.DescribeGroupsResponse(
        groups=[
            await _describe(call, group_id, with_operations) for group_id in dict.fromkeys(request.groups)
        ]
    )


async def _describe(call: Call, group_id: str, with_operations: bool) -> wire.DescribedGroup:
    group = await call.ask(groups.DescribeGroupRequest(group_id))
    if isinstance(group, KafkaliteError):
        return wire.DescribedGroup(error_code=group.code, error_message=message_of(group), group_id=group_id)
    if group.type != groups.CLASSIC:  # ConsumerGroupDescribe shows it
        group = groups.DescribedGroup(group_id, "Dead", "", "", 0, ())
    if group.state == "Dead" and call.version >= 6:
        return wire.DescribedGroup(
            error_code=ErrorCode.GROUP_ID_NOT_FOUND,
            error_message=f"There is no classic group {group_id!r:.300}",
            group_id=group_id,
            group_state=group.state,
        )
    return wire.DescribedGroup(
        group_id=group_id,
        group_state=group.state,
        protocol_type=group.protocol_type,
        protocol_data=group.protocol,
        members=[
            wire.DescribedGroupMember(
                member_id=each.member_id,
                group_instance_id=each.instance_id,
                client_id=each.client_id,
                client_host=each.client_host,
                member_metadata=each.metadata,
                member_assignment=each.assignment,
            )
            for each in group.members
        ],
        authorized_operations=group_operations(call, group_id, with_operations),
    )


async def list_groups(call: Call, request: wire.ListGroupsRequest) -> wire.ListGroupsResponse:
    listed = await call.ask(groups.ListGroupsRequest())
    if isinstance(listed, KafkaliteError):
        return wire.ListGroupsResponse(error_code=listed.code)
    states = {state.strip().lower() for state in request.states_filter}
    types = {kind.strip().lower() for kind in request.types_filter}
    return wire.ListGroupsResponse(
        error_code=code_of(listed.error),
        groups=[
            wire.ListedGroup(
                group_id=each.group_id,
                protocol_type=each.protocol_type,
                group_state=each.state,
                group_type=each.type,
            )
            for each in listed.groups
            if (not states or each.state.lower() in states) and (not types or each.type in types)
        ],
    )


async def delete_groups(call: Call, request: wire.DeleteGroupsRequest) -> wire.DeleteGroupsResponse:
    outcomes = {
        id: await call.ask(groups.DeleteGroupRequest(id)) for id in dict.fromkeys(request.groups_names)
    }
    return wire.DeleteGroupsResponse(
        results=[
            wire.DeletableGroupResult(group_id=id, error_code=code_of(each), error_message=message_of(each))
            for id, each in outcomes.items()
        ]
    )


HANDLERS: dict[Any, Any] = {
    wire.DESCRIBE_GROUPS: describe_groups,
    wire.LIST_GROUPS: list_groups,
    wire.DELETE_GROUPS: delete_groups,
}
