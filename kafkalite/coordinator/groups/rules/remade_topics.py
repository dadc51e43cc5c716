"""A member's commit that names its topic without an id is for the topic that the member was assigned."""

from kafkalite.api.consumer_groups import TopicIdPartition
from kafkalite.api.control import Topic
from kafkalite.api.errors import ErrorCode, KafkaliteError, error_for
from kafkalite.api.groups import CommitOffsetsRequest
from kafkalite.api.ids import topic_uuid
from kafkalite.api.transactions import CommitTransactionOffsetsRequest
from kafkalite.coordinator.groups.rules.consumer.group import ConsumerGroup
from kafkalite.coordinator.groups.rules.group import Group, State


def refuse_if_remade(
    group: Group | ConsumerGroup,
    request: CommitOffsetsRequest | CommitTransactionOffsetsRequest,
    topic: Topic,
    index: int,
) -> KafkaliteError | None:
    """For a commit that the group has admitted. Clients meet the error by dropping their positions."""
    code = ErrorCode.ILLEGAL_GENERATION
    if isinstance(group, Group):
        if not group.was_assigned_before(topic):
            return None
        if group.state is State.STABLE:  # its leader may see no change, and so never assign again
            group.rebalance()
    else:
        member = group.members.by_id.get(request.member.member_id) if request.member else None
        if member is None or TopicIdPartition(topic_uuid(topic.id), index) in member.holding.assigned:
            return None
        living = group.cluster.names_by_uuid
        if not any(id not in living and held == index for id, held in member.holding.partitions):
            return None
        if isinstance(request, CommitOffsetsRequest) and not member.profile.classic:
            code = ErrorCode.STALE_MEMBER_EPOCH
    return error_for(code, f"{topic.name} has been deleted and made again since it was assigned")
