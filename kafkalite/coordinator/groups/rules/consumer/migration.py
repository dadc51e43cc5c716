"""A live group's move from one protocol to the other, in which every member keeps its partitions.

The new form is stored before the old one is deleted. A coordinator that finds both takes the classic one:
either the move to the consumer protocol was never answered, or the move back was already whole.
"""

from dataclasses import replace

from kafkalite.api.assignors import BUILT_IN
from kafkalite.api.consumer_groups import TopicIdPartition
from kafkalite.api.consumer_protocol import PROTOCOL_TYPE, Assignment, decode_assignment, encode_assignment
from kafkalite.api.errors import ErrorCode, InvalidRequestError, KafkaliteError, error_for
from kafkalite.coordinator.groups.rules.consumer.classic_members import profile_of, with_ids
from kafkalite.coordinator.groups.rules.consumer.group import FIRST_EPOCH, ConsumerGroup
from kafkalite.coordinator.groups.rules.consumer.member import Holding, MemberState, Profile
from kafkalite.coordinator.groups.rules.consumer.subscriptions import ClusterView
from kafkalite.coordinator.groups.rules.group import Group
from kafkalite.coordinator.groups.rules.members import Member


def upgrade(classic: Group, cluster: ClusterView) -> ConsumerGroup:
    """For a member of the consumer protocol that is about to join. It raises before anything changes."""
    # One that has yet to be in a generation owns nothing, and simply joins again.
    members = [each for each in classic.members.by_id.values() if not each.is_new]
    if not classic.is_empty:
        _check_upgrade(classic)
    try:
        places = _places(members, classic, cluster)
    except InvalidRequestError as error:
        raise _stays_classic(classic, str(error)) from None
    deletion = classic.end()
    group = ConsumerGroup(classic.id, classic.config, classic.turn, cluster)
    group.begin(classic.generation if members else FIRST_EPOCH)
    for id, (profile, holding) in places.items():
        group.renew_session(group.place(id, profile, holding, frozenset(holding.assigned)))
    group.unstored += deletion
    return group


def downgrade(group: ConsumerGroup) -> Group | None:
    """Once only classic members are left, and they share an epoch that can be their generation.

    Until they do, the group carries on as it is, so that no member is fenced by the move.
    """
    members = group.members.by_id.values()
    if (
        not 0 < group.classic_count == len(members) <= group.config.group_max_size
        or group.config.group_consumer_migration_policy not in ("bidirectional", "downgrade")
        or group.classic_count not in group.classic_protocols.values()
        or any(each.holding.epoch != next(iter(members)).holding.epoch for each in members)
    ):
        return None
    classic = Group(group.id, group.config, group.turn)
    for each in members:
        profile, assignment = each.profile, Assignment(group.named(each.holding.partitions))
        assert profile.classic
        member = Member(
            each.id,
            profile.instance_id,
            profile.client_id,
            profile.client_host,
            profile.rebalance_timeout_ms,
            profile.classic.session_timeout_ms,
            {protocol.name: protocol.metadata for protocol in profile.classic.protocols},
            encode_assignment(assignment),
        )
        classic.members.add(member)
        classic.generation = each.holding.epoch
    classic.protocol_type, classic.protocol = PROTOCOL_TYPE, classic.members.vote()
    if not (record := classic.record_if_it_fits()):
        return None
    assert record.value
    # It is stored with no leader, so that a new coordinator too knows that it must rebalance.
    group.unstored.append(record._replace(value=record.value._replace(leader_id=None)))
    group.turn.store(group.end())
    classic.resume(must_rebalance=True)
    return classic


def _check_upgrade(classic: Group) -> None:
    config = classic.config
    if config.group_consumer_migration_policy not in ("bidirectional", "upgrade"):
        raise _stays_classic(
            classic, f"group.consumer.migration.policy is {config.group_consumer_migration_policy}"
        )
    if classic.protocol_type != PROTOCOL_TYPE:
        raise _stays_classic(classic, f"its protocol type is {classic.protocol_type!r:.300}")
    if len(classic.members.by_id) >= config.group_consumer_max_size:
        raise _stays_classic(classic, f"group.consumer.max.size is {config.group_consumer_max_size}")


def _places(
    members: list[Member], classic: Group, cluster: ClusterView
) -> dict[str, tuple[Profile, Holding]]:
    epoch, places, owned = classic.generation, {}, {}
    taken: set[TopicIdPartition] = set()

    def take(partitions: set[TopicIdPartition]) -> dict[TopicIdPartition, int]:
        taken.update(free := partitions - taken)
        return dict.fromkeys(sorted(free), epoch)

    for member in members:
        profile, subscription = profile_of(member)
        assignment = decode_assignment(member.assignment)
        if assignment.user_data and classic.protocol not in BUILT_IN:
            raise InvalidRequestError(f"its assignor {classic.protocol!r:.300} sends data of its own")
        places[member.id] = (
            profile,
            Holding(epoch, epoch, assigned=take(with_ids(assignment.partitions, cluster))),
        )
        owned[member.id] = with_ids(subscription.owned, cluster)
    # A cooperative member reads a partition that has been taken from it until it next joins.
    for id, (profile, holding) in places.items():
        if revoking := take(owned[id]):
            places[id] = profile, replace(holding, state=MemberState.UNREVOKED, revoking=revoking)
    return places


def _stays_classic(classic: Group, reason: str) -> KafkaliteError:
    return error_for(
        ErrorCode.GROUP_ID_NOT_FOUND,
        f"Group {classic.id!r} has classic members, and cannot move to the consumer protocol: {reason}",
    )
