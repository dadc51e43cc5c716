"""Classic members of a consumer group. Their generation is their member epoch, and none of them leads.

A join reports what the member owns and takes one step toward its target. The sync then tells it its
partitions, and a heartbeat tells it to join again whenever there is another step to take.
"""

from collections.abc import Iterable

from kafkalite.api.consumer_groups import TopicIdPartition
from kafkalite.api.consumer_protocol import (
    PROTOCOL_TYPE,
    Assignment,
    Subscription,
    decode_subscription,
    encode_assignment,
)
from kafkalite.api.errors import ErrorCode, InvalidRequestError, error_for
from kafkalite.api.groups import (
    GroupProtocol,
    HeartbeatRequest,
    Joined,
    JoinGroupRequest,
    LeaveGroupRequest,
    Membership,
    Synced,
    SyncGroupRequest,
)
from kafkalite.api.ids import TopicPartition, topic_uuid
from kafkalite.api.request import Done
from kafkalite.coordinator.groups.rules.consumer.group import ConsumerGroup
from kafkalite.coordinator.groups.rules.consumer.member import ClassicOffer, Consumer, Profile
from kafkalite.coordinator.groups.rules.consumer.membership import check_epoch, check_room
from kafkalite.coordinator.groups.rules.consumer.subscriptions import ClusterView
from kafkalite.coordinator.groups.rules.group import MAX_GROUP_BYTES
from kafkalite.coordinator.groups.rules.members import Member, member_id_for, unknown_member
from kafkalite.coordinator.runtime.rules.effects import Caller


def join(group: ConsumerGroup, request: JoinGroupRequest, caller: Caller, id_suffix: str) -> None:
    members, offer = group.members, Member.joining(member_id_for(request, id_suffix), request)
    shared = [name for name in offer.protocols if group.classic_protocols[name] == group.classic_count]
    if request.protocol_type != PROTOCOL_TYPE or not shared:
        raise error_for(
            ErrorCode.INCONSISTENT_GROUP_PROTOCOL,
            f"Group {group.id!r} takes consumers that offer a protocol which all its classic members support",
        )
    profile, subscription = profile_of(offer)
    if request.member_id and (request.instance_id is not None or offer.id in members.by_id):
        member = _classic(members.identify(offer.id, request.instance_id))
    elif subscription.owned and request.member_id:  # it was removed, and others may have its partitions
        raise unknown_member(offer.id)
    elif request.instance_id in members.by_instance:
        member = group.replace(members.by_instance[request.instance_id], offer.id)
    else:
        check_room(group)
        if not request.member_id and request.instance_id is None and request.can_take_member_id:
            group.turn.answer(caller, Joined(offer.id))
            return
        member = group.admit(offer.id, profile)
    group.update(member, profile)
    group.refresh()
    group.assign_if_due()
    group.reconcile(member, with_ids(subscription.owned, group.cluster))
    group.renew_session(member)
    group.set_deadline(member)
    group.store(caller, Joined(member.id, member.holding.epoch, PROTOCOL_TYPE, next(iter(offer.protocols))))


def sync(group: ConsumerGroup, request: SyncGroupRequest, caller: Caller) -> None:
    member = _current(group, request.member)
    assert member.profile.classic
    # If its join was answered before the group moved, it names the protocol that the group chose then.
    offered = [each.name for each in member.profile.classic.protocols]
    protocol = request.protocol or offered[0]
    if request.protocol_type not in (None, PROTOCOL_TYPE) or protocol not in offered:
        raise error_for(ErrorCode.INCONSISTENT_GROUP_PROTOCOL, f"This consumer offered {offered!r:.300}")
    group.set_deadline(member, is_due=False)
    assignment = encode_assignment(Assignment(group.named(member.holding.assigned)))
    group.store(caller, Synced(PROTOCOL_TYPE, protocol, assignment))


def heartbeat(group: ConsumerGroup, request: HeartbeatRequest, caller: Caller) -> None:
    member = _current(group, request.member)
    group.refresh()
    group.assign_if_due()
    group.store()
    if not group.must_rejoin(member.id):
        assert member.profile.classic
        group.answer_heartbeat(request, member.profile.classic.session_timeout_ms, caller)
        return
    if not member.has_deadline:
        group.set_deadline(member)
    group.turn.answer(caller, group.rebalancing())


def leave(group: ConsumerGroup, request: LeaveGroupRequest, caller: Caller) -> None:
    """It is also how an administrator removes a member, of either protocol."""
    group.remove(group.members.identify(request.member_id or None, request.instance_id))
    group.store(caller, Done())


def profile_of(member: Member) -> tuple[Profile, Subscription]:
    """Raises if its subscription cannot be read, or stored."""
    if sum(map(len, member.protocols.values())) > MAX_GROUP_BYTES // 4:
        raise InvalidRequestError(f"A member's subscriptions may total {MAX_GROUP_BYTES // 4} bytes")
    subscription = decode_subscription(next(iter(member.protocols.values())))
    protocols = tuple(GroupProtocol(*each) for each in member.protocols.items())
    profile = Profile(
        instance_id=member.instance_id,
        rack_id=subscription.rack,
        client_id=member.client_id,
        client_host=member.client_host,
        topics=tuple(sorted(set(subscription.topics))),
        rebalance_timeout_ms=member.rebalance_timeout_ms,
        classic=ClassicOffer(member.session_timeout_ms, protocols),
    )
    return profile, subscription


def with_ids(partitions: Iterable[TopicPartition], cluster: ClusterView) -> set[TopicIdPartition]:
    """Without those that do not exist."""
    return {
        TopicIdPartition(topic_uuid(topic.id), index)
        for name, index in partitions
        if (topic := cluster.topics.get(name)) and 0 <= index < len(topic.partitions)
    }


def _classic(member: Consumer) -> Consumer:
    if not member.profile.classic:
        raise unknown_member(member.id)
    return member


def _current(group: ConsumerGroup, claim: Membership) -> Consumer:
    member = _classic(group.members.identify(claim.member_id, claim.instance_id))
    check_epoch(group, member, claim.generation)
    group.renew_session(member)
    return member
