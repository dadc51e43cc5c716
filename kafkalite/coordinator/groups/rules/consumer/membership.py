"""What the requests of the consumer protocol do to a group. A refusal is raised before anything changes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import Any

from kafkalite.api.consumer_groups import (
    AWAY,
    JOINING,
    LEAVING,
    ConsumerHeartbeat,
    ConsumerHeartbeatRequest,
    TopicIdPartition,
)
from kafkalite.api.errors import ErrorCode, InvalidRequestError, error_for
from kafkalite.api.groups import Membership
from kafkalite.api.ids import TopicPartition, topic_uuid
from kafkalite.api.patterns import compile_pattern
from kafkalite.api.request import Identity, Request
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.coordinator.groups.rules.consumer.group import ConsumerGroup
from kafkalite.coordinator.groups.rules.consumer.member import Consumer, Holding, MemberState, Profile
from kafkalite.coordinator.groups.rules.members import only_members_commit
from kafkalite.coordinator.runtime.rules.effects import Caller

_MAX_TOPIC_CHARACTERS = 249
_WAITING_INTERVAL_MS = 100


@dataclass(frozen=True, slots=True)
class Beat(Request[ConsumerHeartbeat]):
    """A heartbeat, with what the broker knows of its sender."""

    request: ConsumerHeartbeatRequest
    member_id: str  # the request's, or else a random one
    identity: Identity
    may_describe: Callable[[str], bool] | None = None  # a topic. None if it may describe them all


def check_heartbeat(request: ConsumerHeartbeatRequest, config: BrokerConfig) -> None:
    is_joining = request.member_epoch == JOINING
    for is_wrong, problem in (
        (not request.group_id.strip(), "The group id is empty"),
        (
            any(id is not None and not id.strip() for id in (request.instance_id, request.rack_id)),
            "An instance id or a rack must be null or not empty",
        ),
        (request.member_epoch < AWAY, f"There is no member epoch {request.member_epoch}"),
        (not is_joining and request.member_id is None, "The member id is empty"),
        (request.member_epoch == AWAY and not request.instance_id, "Only a static member can keep its place"),
        (
            is_joining and not request.is_full,
            "A join needs a rebalance timeout, a subscription and a list of partitions",
        ),
        (is_joining and request.owned, "A member must give up its partitions before it joins"),
        (
            any(len(name) > _MAX_TOPIC_CHARACTERS for name in request.topics or ()),
            f"A topic's name has at most {_MAX_TOPIC_CHARACTERS} characters",
        ),
    ):
        if is_wrong:
            raise InvalidRequestError(problem)
    if request.assignor is not None and request.assignor not in config.group_consumer_assignors:
        raise error_for(
            ErrorCode.UNSUPPORTED_ASSIGNOR,
            f"There is no assignor {request.assignor!r:.300}: "
            f"group.consumer.assignors has {', '.join(config.group_consumer_assignors)}",
        )
    if request.pattern:
        compile_pattern(request.pattern)


def heartbeat(group: ConsumerGroup, beat: Beat, caller: Caller) -> None:
    request = beat.request
    if request.member_epoch in (LEAVING, AWAY):
        _leave(group, group.members.identify(beat.member_id, request.instance_id), request.member_epoch)
        group.store(caller, ConsumerHeartbeat(beat.member_id, request.member_epoch))
        return
    member = _join(group, beat) if request.member_epoch == JOINING else _current(group, beat)
    before = member.holding
    group.update(member, _profile(member.profile, beat))
    group.refresh()
    matched, may_describe = group.subscriptions.matched_by(member), beat.may_describe
    group.hide(member, frozenset(filterfalse(may_describe, matched) if may_describe else ()))
    group.assign_if_due()
    group.reconcile(member, None if request.owned is None else set(request.owned))
    group.renew_session(member)
    holding = member.holding
    if holding is not before or not holding.revoking:
        group.set_deadline(member, is_due=bool(holding.revoking))
    is_news = request.is_full or (holding is not before and holding.assigned.keys() != before.assigned.keys())
    assignment = tuple(sorted(holding.assigned)) if is_news else None
    group.store(caller, ConsumerHeartbeat(member.id, holding.epoch, _interval_ms(group, member), assignment))


def check_room(group: ConsumerGroup) -> None:
    if len(group.members.by_id) >= (limit := group.config.group_consumer_max_size):
        raise error_for(
            ErrorCode.GROUP_MAX_SIZE_REACHED,
            f"Group {group.id!r} is full: group.consumer.max.size is {limit}",
        )


def admit_commit(
    group: ConsumerGroup,
    claim: Membership | None,
    partitions: Iterable[TopicPartition],
    *,
    if_stale: ErrorCode | None,
) -> None:
    """An older epoch will do for partitions that the member has held ever since (KIP-1251).

    `if_stale` is None for a client that would not understand a refusal of its epoch.
    """
    if group.is_empty and (claim is None or claim.generation < 0):
        return
    if claim is None:
        raise only_members_commit(group.id)
    member = group.members.identify(claim.member_id, claim.instance_id)
    if member.profile.classic:
        check_epoch(group, member, claim.generation)
    elif if_stale is None:
        raise error_for(
            ErrorCode.UNSUPPORTED_VERSION, "A member of the consumer protocol needs OffsetCommit v9"
        )
    elif claim.generation != member.holding.epoch:
        held, topics = member.holding.partitions, group.cluster.topics
        since = [held.get(TopicIdPartition(topic_uuid(topics[name].id), index)) for name, index in partitions]
        if not all(epoch is not None and epoch <= claim.generation < member.holding.epoch for epoch in since):
            check_epoch(group, member, claim.generation, if_stale)


def check_epoch(
    group: ConsumerGroup, member: Consumer, epoch: int, if_stale: ErrorCode = ErrorCode.STALE_MEMBER_EPOCH
) -> None:
    if epoch != member.holding.epoch:
        raise error_for(
            ErrorCode.ILLEGAL_GENERATION if member.profile.classic else if_stale,
            f"This member of group {group.id!r} is in epoch {member.holding.epoch}, not {epoch}",
        )


def _join(group: ConsumerGroup, beat: Beat) -> Consumer:
    """A member that is known already has been fenced, or has lost the answer to its join."""
    instance_id, members = beat.request.instance_id, group.members
    if beat.member_id in members.by_id:
        if (member := members.by_id[beat.member_id]).instance_id != instance_id:
            raise InvalidRequestError(f"Member {member.id!r:.300} has joined with another instance id")
        return member
    if instance_id is not None and (old := members.by_instance.get(instance_id)):
        if old.holding.epoch != AWAY and not old.profile.classic:
            raise error_for(
                ErrorCode.UNRELEASED_INSTANCE_ID,
                f"Member {old.id!r:.300} has instance id {instance_id!r:.300}, and has not left",
            )
        return group.replace(old, beat.member_id)
    check_room(group)
    return group.admit(beat.member_id, _profile(Profile(instance_id=instance_id), beat))


def _current(group: ConsumerGroup, beat: Beat) -> Consumer:
    request = beat.request
    member = group.members.identify(beat.member_id, request.instance_id)
    holding = member.holding
    has_lost_an_answer = (
        request.member_epoch == holding.previous_epoch < holding.epoch
        and request.owned is not None
        and all(each in holding.assigned for each in request.owned)
    )
    if request.member_epoch != holding.epoch and not has_lost_an_answer:
        raise error_for(
            ErrorCode.FENCED_MEMBER_EPOCH,
            f"This member of group {group.id!r} is in epoch {holding.epoch}, not {request.member_epoch}: "
            "give up all partitions and join again",
        )
    return member


def _leave(group: ConsumerGroup, member: Consumer, epoch: int) -> None:
    if epoch == AWAY and not member.profile.classic:  # its partitions wait for it until its session ends
        group.hold(member, Holding(AWAY, assigned=dict.fromkeys(member.holding.assigned, 0)))
        group.set_deadline(member, is_due=False)
    else:
        group.remove(member)


def _profile(old: Profile, beat: Beat) -> Profile:
    request = beat.request
    said = {
        "rack_id": request.rack_id,
        "topics": request.topics and tuple(sorted(set(request.topics))),
        "pattern": request.pattern,
        "rebalance_timeout_ms": request.rebalance_timeout_ms,
        "assignor": request.assignor,
        "client_id": beat.identity.client_id,
        "client_host": f"/{beat.identity.host}",
    }
    if request.member_epoch == JOINING:  # nothing is left of what it, or its old self, once said
        old = Profile(instance_id=old.instance_id)
    news: dict[str, Any] = {
        name: value for name, value in said.items() if value is not None and value != getattr(old, name)
    }
    return replace(old, **news, classic=None) if news or old.classic else old


def _interval_ms(group: ConsumerGroup, member: Consumer) -> int:
    """A member that waits for the coordinator or for another member asks again soon.

    The pause grows with the group, so that all of its members together send at most one each millisecond.
    """
    usual_ms = group.settings.consumer_heartbeat_interval_ms
    is_waiting = member.holding.state is MemberState.UNRELEASED
    is_waiting = is_waiting or group.is_assigning or group.subscriptions.is_matching
    if is_waiting and not group.config.strict_answers_enable:
        return min(usual_ms, max(_WAITING_INTERVAL_MS, len(group.members.by_id)))
    return usual_ms
