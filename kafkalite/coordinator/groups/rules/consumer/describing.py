"""A consumer group as an administrator sees it."""

from collections.abc import Iterable

from kafkalite.api.consumer_groups import (
    DescribedConsumer,
    DescribedConsumerGroup,
    TopicIdPartition,
    TopicShare,
    by_topic_id,
)
from kafkalite.api.consumer_protocol import Assignment, Subscription, encode_assignment, encode_subscription
from kafkalite.api.groups import DescribedGroup, DescribedMember
from kafkalite.coordinator.groups.rules.consumer.group import ConsumerGroup


def describe(group: ConsumerGroup) -> DescribedConsumerGroup:
    def shares(partitions: Iterable[TopicIdPartition]) -> tuple[TopicShare, ...]:
        names, topics = group.cluster.names_by_uuid, by_topic_id(partitions).items()
        return tuple(TopicShare(id, names[id], tuple(indexes)) for id, indexes in topics if id in names)

    members = tuple(
        DescribedConsumer(
            member_id=each.id,
            instance_id=each.instance_id,
            rack_id=each.profile.rack_id,
            member_epoch=each.holding.epoch,
            client_id=each.profile.client_id,
            client_host=each.profile.client_host,
            topics=each.profile.topics,
            pattern=each.profile.pattern,
            assignment=shares(each.holding.assigned),
            target=shares(each.target),
            is_classic=each.profile.classic is not None,
        )
        for each in group.members.by_id.values()
    )
    epochs = group.epoch, group.assignment_epoch
    return DescribedConsumerGroup(group.id, group.state.value, *epochs, group.assignor, members)


def describe_as_classic(group: ConsumerGroup) -> DescribedGroup:
    """In the form that native clients read. The assignor is its protocol, and the epoch its generation."""
    members = tuple(
        DescribedMember(
            *(each.id, each.instance_id, each.profile.client_id, each.profile.client_host),
            metadata=encode_subscription(
                Subscription(group.subscriptions.of(each), rack=each.profile.rack_id)
            ),
            assignment=encode_assignment(Assignment(group.named(each.holding.assigned))),
        )
        for each in group.members.by_id.values()
    )
    return DescribedGroup(
        group.id, group.state.value, group.protocol_type, group.assignor, group.epoch, members, group.type
    )
