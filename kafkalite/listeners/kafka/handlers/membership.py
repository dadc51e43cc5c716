"""FindCoordinator, JoinGroup, SyncGroup, Heartbeat and LeaveGroup."""

import asyncio
from collections.abc import Callable
from typing import Any

from kafkalite.api import groups
from kafkalite.api.errors import ErrorCode, InvalidRequestError, KafkaliteError, error_for
from kafkalite.api.metadata import BrokerMetadata
from kafkalite.api.request import Request
from kafkalite.api.transactions import FindTransactionCoordinatorRequest
from kafkalite.listeners.kafka.handlers.call import Call, code_of, message_of, or_unset
from kafkalite.wire.kafka.messages import membership as wire

_FINDERS: dict[int, Callable[[str], Request[BrokerMetadata]]] = {
    0: groups.FindCoordinatorRequest,
    1: FindTransactionCoordinatorRequest,
}
# kafka-python 3 can stall for good if its first join is answered before it has its topics' metadata.
_KAFKA_PYTHON_DELAY_S = 0.25
_ERRORS_OF_A_MEMBER = (ErrorCode.NONE, ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.FENCED_INSTANCE_ID)


async def find_coordinator(call: Call, request: wire.FindCoordinatorRequest) -> wire.FindCoordinatorResponse:
    await call.broker.await_failover()
    if call.version >= 4:
        return wire.FindCoordinatorResponse(
            coordinators=[await _find(call, request.key_type, key) for key in request.coordinator_keys]
        )
    one = await _find(call, request.key_type, request.key)
    return wire.FindCoordinatorResponse(
        error_code=one.error_code,
        error_message=one.error_message,
        node_id=one.node_id,
        host=one.host,
        port=one.port,
    )


async def _find(call: Call, key_type: int, key: str) -> wire.Coordinator:
    found: BrokerMetadata | KafkaliteError
    if key_type in _FINDERS:
        found = await call.ask(_FINDERS[key_type](key))
    else:
        found = InvalidRequestError(
            f"There is no coordinator for keys of type {key_type}: only for groups (0) and transactions (1)"
        )
    if not isinstance(found, KafkaliteError):
        if endpoint := found.endpoint(call.caller.listener):
            return wire.Coordinator(
                key=key, node_id=found.id, host=endpoint.host, port=endpoint.port, error_message=None
            )
        found = error_for(
            ErrorCode.COORDINATOR_NOT_AVAILABLE,
            f"Broker {found.id} has no listener named {call.caller.listener}",
        )
    return wire.Coordinator(
        key=key, node_id=-1, host="", port=-1, error_code=found.code, error_message=message_of(found)
    )


async def join_group(call: Call, request: wire.JoinGroupRequest) -> wire.JoinGroupResponse:
    if call.caller.software == "kafka-python" and not request.member_id and not call.is_strict:
        await asyncio.sleep(_KAFKA_PYTHON_DELAY_S)
    joined = await call.ask(
        groups.JoinGroupRequest(
            group_id=request.group_id,
            member_id=request.member_id or None,
            instance_id=request.group_instance_id,
            client_id=call.context.identity.client_id,
            session_timeout_ms=request.session_timeout_ms,
            rebalance_timeout_ms=request.rebalance_timeout_ms if call.version else request.session_timeout_ms,
            protocol_type=request.protocol_type,
            protocols=tuple(groups.GroupProtocol(each.name, each.metadata) for each in request.protocols),
            can_take_member_id=call.version >= 4,
            can_skip_assignment=call.version >= 9,
        )
    )
    no_protocol = None if call.version >= 7 else ""
    if isinstance(joined, KafkaliteError):
        return wire.JoinGroupResponse(
            error_code=joined.code, protocol_name=no_protocol, member_id=request.member_id
        )
    return wire.JoinGroupResponse(
        error_code=ErrorCode.MEMBER_ID_REQUIRED if joined.generation is None else 0,
        generation_id=or_unset(joined.generation),
        protocol_type=joined.protocol_type or None,
        protocol_name=joined.protocol or no_protocol,
        leader=joined.leader_id,
        skip_assignment=joined.skip_assignment,
        member_id=joined.member_id,
        members=[
            wire.JoinGroupResponseMember(
                member_id=each.member_id, group_instance_id=each.instance_id, metadata=each.metadata
            )
            for each in joined.members
        ],
    )


def _membership(request: wire.SyncGroupRequest | wire.HeartbeatRequest) -> groups.Membership:
    return groups.Membership(request.member_id, request.generation_id, request.group_instance_id)


async def sync_group(call: Call, request: wire.SyncGroupRequest) -> wire.SyncGroupResponse:
    if call.version >= 5 and None in (request.protocol_type, request.protocol_name):
        return wire.SyncGroupResponse(error_code=ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    assignments = {each.member_id: each.assignment for each in request.assignments}
    synced = await call.ask(
        groups.SyncGroupRequest(
            request.group_id, _membership(request), assignments, request.protocol_type, request.protocol_name
        )
    )
    if isinstance(synced, KafkaliteError):
        return wire.SyncGroupResponse(error_code=synced.code)
    return wire.SyncGroupResponse(
        protocol_type=synced.protocol_type, protocol_name=synced.protocol, assignment=synced.assignment
    )


async def heartbeat(call: Call, request: wire.HeartbeatRequest) -> wire.HeartbeatResponse:
    outcome = await call.ask(groups.HeartbeatRequest(request.group_id, _membership(request)))
    return wire.HeartbeatResponse(error_code=code_of(outcome))


async def leave_group(call: Call, request: wire.LeaveGroupRequest) -> wire.LeaveGroupResponse:
    is_batch = call.version >= 3
    members = []
    for each in request.members if is_batch else [wire.MemberIdentity(member_id=request.member_id)]:
        leave = groups.LeaveGroupRequest(request.group_id, each.member_id or None, each.group_instance_id)
        code = code_of(await call.ask(leave))
        if not is_batch or code not in _ERRORS_OF_A_MEMBER:
            return wire.LeaveGroupResponse(error_code=code)
        members.append(
            wire.MemberResponse(
                member_id=each.member_id, group_instance_id=each.group_instance_id, error_code=code
            )
        )
    return wire.LeaveGroupResponse(members=members)


HANDLERS: dict[Any, Any] = {
    wire.FIND_COORDINATOR: find_coordinator,
    wire.JOIN_GROUP: join_group,
    wire.SYNC_GROUP: sync_group,
    wire.HEARTBEAT: heartbeat,
    wire.LEAVE_GROUP: leave_group,
}
