"""ElectLeaders, AlterPartitionReassignments and ListPartitionReassignments."""

from collections.abc import Callable, Sequence
from typing import Any

from kafkalite.api import admin
from kafkalite.api.errors import AuthorizationError, ErrorCode, KafkaliteError
from kafkalite.api.ids import TopicPartition, check_topic_name
from kafkalite.api.metadata import ListReassignmentsRequest
from kafkalite.api.request import Request
from kafkalite.listeners.kafka.handlers.call import Call, Forwarding, by_topic, code_of, errors_of, message_of
from kafkalite.wire.kafka.messages import replicas as wire

_PREFERRED, _UNCLEAN = 0, 1
_PARTITIONS_PER_ASK = 10_000


async def _for_each(
    controller: Forwarding,
    partitions: Sequence[TopicPartition],
    request_for: Callable[[tuple[TopicPartition, ...]], Request[admin.PartitionOutcomes]],
) -> list[admin.PartitionOutcome]:
    """Brokers repeat the topic's name with each partition, so its length and their number are bounded."""
    outcomes, legal = [], []
    for name, group in by_topic(partitions, lambda each: each).items():
        try:
            check_topic_name(name)
            legal += group
        except KafkaliteError as error:
            error.code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
            outcomes += [admin.PartitionOutcome(each, error) for each in group]
    for start in range(0, len(legal), _PARTITIONS_PER_ASK):
        some = tuple(legal[start : start + _PARTITIONS_PER_ASK])
        error_of = errors_of(await controller.ask(request_for(some)))
        outcomes += [admin.PartitionOutcome(each, error_of(*each)) for each in some]
    return outcomes


def _denial(outcomes: Sequence[admin.PartitionOutcome]) -> KafkaliteError | None:
    """The right is one on the cluster, so its lack is the whole request's error too."""
    return next((each.error for each in outcomes if isinstance(each.error, AuthorizationError)), None)


async def elect_leaders(call: Call, request: wire.ElectLeadersRequest) -> wire.ElectLeadersResponse:
    if request.election_type not in (_PREFERRED, _UNCLEAN):
        return wire.ElectLeadersResponse(error_code=ErrorCode.INVALID_REQUEST)
    controller, unclean = Forwarding(call, request.timeout_ms), request.election_type == _UNCLEAN
    outcomes: Sequence[admin.PartitionOutcome]
    if request.topic_partitions is None:
        elected = await controller.ask(admin.ElectLeadersRequest(all_partitions=True, unclean=unclean))
        if isinstance(elected, KafkaliteError):
            return wire.ElectLeadersResponse(error_code=elected.code)
        outcomes = elected.partitions
    else:
        partitions = [
            TopicPartition(each.topic, index)
            for each in request.topic_partitions
            for index in each.partitions
        ]
        outcomes = await _for_each(
            controller, partitions, lambda some: admin.ElectLeadersRequest(some, unclean=unclean)
        )
    return wire.ElectLeadersResponse(
        error_code=code_of(_denial(outcomes)),
        replica_election_results=[
            wire.ReplicaElectionResult(
                topic=name,
                partition_result=[
                    wire.PartitionResult(
                        partition_id=each.partition.partition,
                        error_code=code_of(each.error),
                        error_message=message_of(each.error),
                    )
                    for each in group
                ],
            )
            for name, group in by_topic(outcomes, lambda each: each.partition).items()
        ],
    )


async def alter_partition_reassignments(
    call: Call, request: wire.AlterPartitionReassignmentsRequest
) -> wire.AlterPartitionReassignmentsResponse:
    targets = {
        TopicPartition(topic.name, each.partition_index): (
            None if each.replicas is None else admin.Replicas(tuple(each.replicas))
        )
        for topic in request.topics
        for each in topic.partitions
    }
    outcomes = await _for_each(
        Forwarding(call, request.timeout_ms),
        list(targets),
        lambda some: admin.ReassignRequest(
            tuple(admin.Reassignment(each, targets[each]) for each in some),
            keep_replication_factor=not request.allow_replication_factor_change,
        ),
    )
    return wire.AlterPartitionReassignmentsResponse(
        allow_replication_factor_change=request.allow_replication_factor_change,
        error_code=code_of(_denial(outcomes)),
        error_message=message_of(_denial(outcomes)),
        responses=[
            wire.ReassignableTopicResponse(
                name=name,
                partitions=[
                    wire.ReassignablePartitionResponse(
                        partition_index=each.partition.partition,
                        error_code=code_of(each.error),
                        error_message=message_of(each.error),
                    )
                    for each in group
                ],
            )
            for name, group in by_topic(outcomes, lambda each: each.partition).items()
        ],
    )


async def list_partition_reassignments(
    call: Call, request: wire.ListPartitionReassignmentsRequest
) -> wire.ListPartitionReassignmentsResponse:
    cluster = await call.ask(ListReassignmentsRequest())
    if isinstance(cluster, KafkaliteError):
        return wire.ListPartitionReassignmentsResponse(
            error_code=cluster.code, error_message=message_of(cluster)
        )
    wanted = {(topic.name, index) for topic in request.topics or () for index in topic.partition_indexes}
    topics = []
    for topic in cluster.topics:
        moving = [
            wire.OngoingPartitionReassignment(
                partition_index=each.partition,
                replicas=list(each.replicas),
                adding_replicas=list(each.adding_replicas),
                removing_replicas=list(each.removing_replicas),
            )
            for each in topic.partitions
            if (each.adding_replicas or each.removing_replicas)
            and (request.topics is None or (topic.name, each.partition) in wanted)
        ]
        if moving:
            topics.append(wire.OngoingTopicReassignment(name=topic.name, partitions=moving))
    return wire.ListPartitionReassignmentsResponse(error_message=None, topics=topics)


HANDLERS: dict[Any, Any] = {
    wire.ELECT_LEADERS: elect_leaders,
    wire.ALTER_PARTITION_REASSIGNMENTS: alter_partition_reassignments,
    wire.LIST_PARTITION_REASSIGNMENTS: list_partition_reassignments,
}
