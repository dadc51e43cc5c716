"""ConsumerGroupHeartbeat and ConsumerGroupDescribe."""

from typing import Any

from kafkalite.api import consumer_groups as model
from kafkalite.api.errors import InvalidRequestError, KafkaliteError
from kafkalite.listeners.kafka.handlers.call import Call, message_of, optional
from kafkalite.listeners.kafka.handlers.groups import group_operations
from kafkalite.wire.kafka.messages import consumer_groups as wire


async def heartbeat(
    call: Call, request: wire.ConsumerGroupHeartbeatRequest
) -> wire.ConsumerGroupHeartbeatResponse:
    try:
        if call.version >= 1 and not request.member_id.strip():
            raise InvalidRequestError("From v1, a member chooses its own id")
        answer = await call.handle(_translated(request))
    except KafkaliteError as error:
        return wire.ConsumerGroupHeartbeatResponse(error_code=error.code, error_message=message_of(error))
    response = wire.ConsumerGroupHeartbeatResponse(
        member_id=answer.member_id, member_epoch=answer.member_epoch, heartbeat_interval_ms=answer.interval_ms
    )
    if answer.assignment is not None:
        topics = model.by_topic_id(answer.assignment).items()
        response.assignment = wire.Assignment(
            topic_partitions=[wire.TopicPartitions(topic_id=id, partitions=indexes) for id, indexes in topics]
        )
    return response


def _translated(request: wire.ConsumerGroupHeartbeatRequest) -> model.ConsumerHeartbeatRequest:
    names, topics = request.subscribed_topic_names, request.topic_partitions
    owned = (
        model.TopicIdPartition(each.topic_id, index) for each in topics or () for index in each.partitions
    )
    return model.ConsumerHeartbeatRequest(
        group_id=request.group_id,
        member_id=request.member_id or None,
        member_epoch=request.member_epoch,
        instance_id=request.instance_id,
        rack_id=request.rack_id,
        rebalance_timeout_ms=optional(request.rebalance_timeout_ms),
        topics=None if names is None else tuple(names),
        pattern=request.subscribed_topic_regex,
        assignor=request.server_assignor,
        owned=None if topics is None else tuple(owned),
    )


async def describe(
    call: Call, request: wire.ConsumerGroupDescribeRequest
) -> wire.ConsumerGroupDescribeResponse:
    return wire.ConsumerGroupDescribeResponse(
        groups=[
            await _describe(call, group_id, request.include_authorized_operations)
            for group_id in dict.fromkeys(request.group_ids)
        ]
    )


async def _describe(call: Call, group_id: str, with_operations: bool) -> wire.DescribedGroup:
    group = await call.ask(model.DescribeConsumerGroupRequest(group_id))
    if isinstance(group, KafkaliteError):
        return wire.DescribedGroup(error_code=group.code, error_message=message_of(group), group_id=group_id)
    return wire.DescribedGroup(
        group_id=group_id,
        group_state=group.state,
        group_epoch=group.epoch,
        assignment_epoch=group.assignment_epoch,
        assignor_name=group.assignor,
        members=[
            wire.Member(
                member_id=each.member_id,
                instance_id=each.instance_id,
                rack_id=each.rack_id,
                member_epoch=each.member_epoch,
                client_id=each.client_id,
                client_host=each.client_host,
                subscribed_topic_names=list(each.topics),
                subscribed_topic_regex=each.pattern,
                assignment=_assignment(each.assignment),
                target_assignment=_assignment(each.target),
                member_type=0 if each.is_classic else 1,
            )
            for each in group.members
        ],
        authorized_operations=group_operations(call, group_id, with_operations),
    )


def _assignment(shares: tuple[model.TopicShare, ...]) -> wire.NamedAssignment:
    return wire.NamedAssignment(
        topic_partitions=[
            wire.NamedTopicPartitions(
                topic_id=each.topic_id, topic_name=each.topic, partitions=list(each.partitions)
            )
            for each in shares
        ]
    )


HANDLERS: dict[Any, Any] = {wire.CONSUMER_GROUP_HEARTBEAT: heartbeat, wire.CONSUMER_GROUP_DESCRIBE: describe}
