"""What a member's requests do to its group. A refusal is raised."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from kafkalite.api.control import Topic
from kafkalite.api.errors import ErrorCode, InvalidRequestError, KafkaliteError, error_for
from kafkalite.api.groups import (
    HeartbeatRequest,
    Joined,
    JoinGroupRequest,
    LeaveGroupRequest,
    Membership,
    SyncGroupRequest,
)
from kafkalite.api.request import Done
from kafkalite.config.broker_config import INT32, BrokerConfig
from kafkalite.coordinator.groups.rules.group import Group, State, Timer
from kafkalite.coordinator.groups.rules.members import Member, fenced, member_id_for, only_members_commit
from kafkalite.coordinator.groups.rules.records import MAX_TEXT_BYTES, fits
from kafkalite.coordinator.runtime.rules.effects import Caller

_MAX_NAME_BYTES = MAX_TEXT_BYTES - 64  # a member id is a name and a random suffix


def check_join(request: JoinGroupRequest, config: BrokerConfig) -> None:
    least_ms, most_ms = config.group_min_session_timeout_ms, config.group_max_session_timeout_ms
    if not least_ms <= request.session_timeout_ms <= most_ms:
        raise error_for(
            ErrorCode.INVALID_SESSION_TIMEOUT,
            f"A session timeout must be from {least_ms} to {most_ms} ms (group.min.session.timeout.ms and "
            f"group.max.session.timeout.ms), not {request.session_timeout_ms}",
        )
    if request.rebalance_timeout_ms > INT32:
        raise InvalidRequestError(f"A rebalance timeout may be at most {INT32} ms")
    names = [request.instance_id or "", request.client_id, request.client_host, request.protocol_type]
    if not all(fits(name, _MAX_NAME_BYTES) for name in names + [each.name for each in request.protocols]):
        raise InvalidRequestError(f"A member's ids and protocol names may have {_MAX_NAME_BYTES} bytes each")


def join(group: Group, request: JoinGroupRequest, caller: Caller, id_suffix: str) -> None:
    member_id = member_id_for(request, id_suffix)
    offer = Member.joining(member_id, request)
    _check_room(group, member_id)
    _check_protocols(group, request.protocol_type, offer)
    if member_id in group.pending and request.instance_id is None:
        group.pending.remove(member_id)
    elif request.member_id:
        _rejoin(group, group.members.identify(member_id, request.instance_id), offer, caller)
        return
    elif request.instance_id in group.members.by_instance:
        _replace_static(group, offer, caller, request.can_skip_assignment)
        return
    elif request.instance_id is None and request.can_take_member_id:
        group.pending.add(member_id)
        group.set_timer(Timer.SESSION, member_id, request.session_timeout_ms)
        group.turn.answer(caller, Joined(member_id))
        return
    group.protocol_type, offer.is_new = request.protocol_type, True
    group.members.add(offer)
    _await_join(group, offer, caller)
    group.rebalance()


def sync(group: Group, request: SyncGroupRequest, caller: Caller, topics: Mapping[str, Topic]) -> None:
    member = current_member(group, request.member)
    if request.protocol_type not in (None, group.protocol_type) or request.protocol not in (
        None,
        group.protocol,
    ):
        raise error_for(
            ErrorCode.INCONSISTENT_GROUP_PROTOCOL,
            f"Group {group.id!r} uses the {group.protocol_type} protocol {group.protocol!r}",
        )
    if group.state is State.PREPARING:
        raise group.rebalancing()
    group.extend_session(member)
    group.unsynced.discard(member.id)
    if not group.unsynced:
        group.set_timer(Timer.PHASE, "", None)
    if group.state is State.STABLE:
        group.turn.answer(caller, group.synced(member))
        return
    group.release(group.syncs, member.id, group.rebalancing())
    group.syncs[member.id] = caller
    # A leader that retries may have assigned anew. The first is on its way to the log, and stands.
    if member.id == group.members.leader_id and not group.is_assigned:
        group.assign(request.assignments, topics)


def heartbeat(group: Group, request: HeartbeatRequest, caller: Caller) -> None:
    member = current_member(group, request.member)
    group.extend_session(member)
    if group.state is State.PREPARING:
        raise group.rebalancing()
    group.answer_heartbeat(request, member.session_timeout_ms, caller)


def leave(group: Group, request: LeaveGroupRequest, caller: Caller) -> None:
    generation = group.generation
    if request.member_id and request.member_id in group.pending:
        group.drop_pending(request.member_id)
    else:
        group.drop(group.members.identify(request.member_id or None, request.instance_id))
        group.rebalance()
    if group.state is State.EMPTY and group.generation > generation:
        # It has left even if that cannot be stored: at worst, the next coordinator waits out its session.
        group.turn.store([], lambda _: group.turn.answer(caller, Done()))
    else:
        group.turn.answer(caller, Done())


def admit_commit(group: Group, claim: Membership | None) -> None:
    """A member may commit while joins are collected, which is when it gives up its partitions."""
    if group.state is State.EMPTY and (claim is None or claim.generation < 0):
        return
    if claim is None:
        raise only_members_commit(group.id)
    member = current_member(group, claim)
    if group.state is State.COMPLETING:
        raise group.rebalancing()
    group.extend_session(member)


def current_member(group: Group, claim: Membership) -> Member:
    member = group.members.identify(claim.member_id, claim.instance_id)
    if claim.generation != group.generation:
        raise error_for(
            ErrorCode.ILLEGAL_GENERATION,
            f"Group {group.id!r} is in generation {group.generation}, not {claim.generation}",
        )
    return member


def _check_room(group: Group, member_id: str) -> None:
    """During a rebalance the places go to whoever comes first, so a group that is too large shrinks."""
    placed = group.joins if group.state is State.PREPARING else group.members.by_id
    if member_id not in placed and len(placed) >= group.config.group_max_size:
        if member := group.members.by_id.get(member_id):
            group.drop(member)
            group.rebalance()
        elif member_id in group.pending:
            group.drop_pending(member_id)
        raise error_for(
            ErrorCode.GROUP_MAX_SIZE_REACHED,
            f"Group {group.id!r} is full: group.max.size is {group.config.group_max_size}",
        )


def _check_protocols(group: Group, protocol_type: str, offer: Member) -> None:
    if not protocol_type or not offer.protocols:
        problem = "A member must name a protocol type and at least one protocol"
    elif group.state is not State.EMPTY and protocol_type != group.protocol_type:
        problem = f"Group {group.id!r} has protocol type {group.protocol_type!r}, not {protocol_type!r}"
    elif not group.members.shared_protocols(offer):
        problem = f"None of {list(offer.protocols)!r:.300} is supported by all members of group {group.id!r}"
    else:
        return
    raise error_for(ErrorCode.INCONSISTENT_GROUP_PROTOCOL, problem)


def _await_join(group: Group, member: Member, caller: Caller) -> None:
    group.release(group.joins, member.id, group.rebalancing())
    group.joins[member.id] = caller
    group.begin_session(member)


def _rejoin(group: Group, member: Member, offer: Member, caller: Caller) -> None:
    # A leader joins a stable group to assign again. Any other join with nothing new is for a lost answer.
    is_settled = group.state is State.COMPLETING or (
        group.state is State.STABLE and member.id != group.members.leader_id
    )
    if is_settled and member.offers_same_as(offer):
        group.extend_session(member)
        group.turn.answer(caller, group.joined(member.id))
    else:
        group.members.update(member, offer)
        _await_join(group, member, caller)
        group.rebalance()


def _replace_static(group: Group, member: Member, caller: Caller, can_skip_assignment: bool) -> None:
    """A static member that restarts takes its old self's place, with no rebalance if it can (KIP-345)."""
    members, leader_id = group.members, group.members.leader_id or ""
    old = members.by_instance[member.instance_id or ""]
    member.assignment, member.is_new = old.assignment, old.is_new
    if old.id in group.unsynced:
        group.unsynced.add(member.id)
    group.drop(old, fenced(old))
    members.add(member)
    if old.id == leader_id:
        members.leader_id = member.id
    _await_join(group, member, caller)
    keeps_protocol = group.state is State.STABLE and members.vote() == group.protocol
    if not keeps_protocol or not (record := group.record_if_it_fits()):
        group.rebalance()
        return
    joined = group.joined(member.id, skip_assignment=True)
    if not can_skip_assignment:  # then it must not learn that it leads, or it would assign (KIP-814)
        joined = replace(joined, leader_id=leader_id, members=(), skip_assignment=False)
    group.turn.store([record], partial(_on_replacement_stored, group, member, joined))


def _on_replacement_stored(
    group: Group, member: Member, joined: Joined, error: KafkaliteError | None
) -> None:
    """If a rebalance has begun meanwhile, the join counts for that."""
    if group.state is State.STABLE and group.generation == joined.generation:
        group.extend_session(member)
        group.release(group.joins, member.id, error or joined)
