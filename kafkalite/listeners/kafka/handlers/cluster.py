"""SASL out of its turn, Metadata, DescribeTopicPartitions, DescribeCluster and DescribeLogDirs."""

import contextlib
import shutil
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from kafkalite.api.admin import DescribeLogsRequest
from kafkalite.api.errors import ErrorCode, InvalidRequestError, KafkaliteError, UnknownTopicError
from kafkalite.api.ids import INTERNAL_TOPICS, topic_uuid
from kafkalite.api.metadata import (
    DescribeClusterRequest,
    Endpoint,
    Metadata,
    MetadataRequest,
    PartitionMetadata,
    TopicMetadata,
)
from kafkalite.api.request import ListenerRequest
from kafkalite.api.request_spec import CLUSTER_NAME, ResourceType
from kafkalite.listeners.kafka.handlers.call import Call, by_topic, code_of, message_of
from kafkalite.wire.kafka.codec.schema import NO_UUID
from kafkalite.wire.kafka.messages import cluster as wire

_MAX_DESCRIBED_PARTITIONS = 2000  # in one response
_LINGER_MS = 2000
_BROKER_ENDPOINTS, _CONTROLLER_ENDPOINTS = 1, 2


async def sasl_handshake(call: Call, request: wire.SaslHandshakeRequest) -> wire.SaslHandshakeResponse:
    """Where SASL is due, the gate has answered these two before the connection comes here."""
    code = code_of(await call.ask(ListenerRequest("SaslHandshake")))
    return wire.SaslHandshakeResponse(error_code=code or ErrorCode.ILLEGAL_SASL_STATE)


async def sasl_authenticate(
    call: Call, request: wire.SaslAuthenticateRequest
) -> wire.SaslAuthenticateResponse:
    if isinstance(error := await call.ask(ListenerRequest("SaslAuthenticate")), KafkaliteError):
        return wire.SaslAuthenticateResponse(error_code=error.code, error_message=message_of(error))
    return wire.SaslAuthenticateResponse(
        error_code=ErrorCode.ILLEGAL_SASL_STATE,
        error_message="This listener does not use SASL, or this connection has authenticated already",
    )


def _reachable(call: Call, cluster: Metadata) -> tuple[dict[int, Endpoint], int]:
    """The brokers that this listener's clients can reach, and one of them to call the controller."""
    brokers = {
        each.id: endpoint for each in cluster.brokers if (endpoint := each.endpoint(call.caller.listener))
    }
    return (
        brokers,
        cluster.controller_id if cluster.controller_id in brokers else call.broker.config.broker_id,
    )


async def metadata(call: Call, request: wire.MetadataRequest) -> wire.MetadataResponse:
    """The response has no error of its own: a failure closes the connection, and the client asks another."""
    asked = request.topics or []
    ids = dict.fromkeys(each.topic_id for each in asked if each.topic_id != NO_UUID)
    if (ids and call.version < 12) or (not ids and any(each.name is None for each in asked)):
        raise InvalidRequestError("Metadata needs a name for each topic, or from v12 an id")
    everything = bool(ids) or request.topics is None or (call.version == 0 and not asked)
    names = () if everything else tuple(each.name or "" for each in asked)
    await call.broker.await_failover()
    missing = (
        {name for name in names if name not in call.broker.metadata_cache.topics} if call.is_strict else ()
    )
    cluster = await call.handle(MetadataRequest(names, everything, request.allow_auto_topic_creation))
    brokers, controller_id = _reachable(call, cluster)
    topics = [
        _topic(_as_unknown(each) if each.name in missing else each, brokers, call.version)
        for each in cluster.topics
    ]
    if request.include_topic_authorized_operations:
        for topic, described in zip(topics, cluster.topics, strict=True):
            topic.topic_authorized_operations = _topic_operations(call, described)
    if ids:
        known = {topic.topic_id: topic for topic in topics}
        topics = [known.get(id) or _unlisted(call, id) for id in ids]
    return wire.MetadataResponse(
        brokers=[
            wire.MetadataResponseBroker(
                node_id=id, host=each.host, port=each.port, rack=call.broker.metadata_cache.racks.get(id)
            )
            for id, each in (
                brokers if everything or call.is_strict else brokers | _lingering(call, cluster)
            ).items()
        ],
        cluster_id=cluster.cluster_id,
        controller_id=controller_id,
        topics=topics,
        cluster_authorized_operations=_cluster_operations(
            call, request.include_cluster_authorized_operations
        ),
    )


def _as_unknown(topic: TopicMetadata) -> TopicMetadata:
    """Kafka answers before it has created a topic on demand."""
    return TopicMetadata(topic.name, error=topic.error or UnknownTopicError("It is being created"))


def _lingering(call: Call, cluster: Metadata) -> dict[int, Endpoint]:
    """Brokers that hold these topics and have only just gone. Kafka, slower to notice, would list them too.

    If one response both drops a broker and moves its partitions, librdkafka forgets their new leaders and
    asks again a second later.
    """
    return {
        broker.id: endpoint
        for broker in call.broker.metadata_cache.just_departed(_LINGER_MS)
        if (endpoint := broker.endpoint(call.caller.listener))
        and any(broker.id in each.replicas for topic in cluster.topics for each in topic.partitions)
    }


def _topic(topic: TopicMetadata, brokers: Collection[int], version: int) -> wire.MetadataResponseTopic:
    return wire.MetadataResponseTopic(
        error_code=code_of(topic.error),
        name=topic.name,
        topic_id=topic_uuid(topic.id) if topic.id else NO_UUID,
        is_internal=topic.name in INTERNAL_TOPICS,
        partitions=[_partition(each, brokers, version) for each in topic.partitions],
    )


def _partition(
    state: PartitionMetadata, brokers: Collection[int], version: int
) -> wire.MetadataResponsePartition:
    if state.leader is not None and state.leader in brokers:
        leader, code = state.leader, ErrorCode.NONE
    elif state.leader is not None and version >= 6:
        leader, code = -1, ErrorCode.LISTENER_NOT_FOUND
    else:
        leader, code = -1, ErrorCode.LEADER_NOT_AVAILABLE
    return wire.MetadataResponsePartition(
        error_code=code,
        partition_index=state.partition,
        leader_id=leader,
        leader_epoch=state.leader_epoch,
        replica_nodes=list(state.replicas),
        isr_nodes=list(state.isr),
        offline_replicas=[id for id in state.replicas if id in state.offline_replicas or id not in brokers],
    )


async def describe_topic_partitions(
    call: Call, request: wire.DescribeTopicPartitionsRequest
) -> wire.DescribeTopicPartitionsResponse:
    """One page of topics in the order of their names, from the cursor on (KIP-966)."""
    names = [each.name for each in request.topics]
    start = request.cursor or wire.Cursor(topic_name="", partition_index=0)
    cluster: Metadata | KafkaliteError
    if start.partition_index < 0 or (request.cursor and names and start.topic_name not in names):
        cluster = InvalidRequestError("The cursor must be at a partition of a topic that is asked for")
    else:
        await call.broker.await_failover()
        cluster = await call.ask(MetadataRequest(tuple(names), all_topics=not names))
    response = wire.DescribeTopicPartitionsResponse()
    if isinstance(cluster, KafkaliteError):
        response.topics = [wire.DescribedTopic(error_code=cluster.code, name=name) for name in names]
        return response
    brokers, _ = _reachable(call, cluster)
    room = max(1, min(request.response_partition_limit, _MAX_DESCRIBED_PARTITIONS))
    for topic in sorted(cluster.topics, key=lambda each: each.name):
        if topic.name < start.topic_name:
            continue
        first = start.partition_index if topic.name == start.topic_name else 0
        if room:
            page = replace(topic, partitions=topic.partitions[first : first + room])
            response.topics.append(_described_topic(call, page, brokers))
        if not room or first + room < len(topic.partitions):
            response.next_cursor = wire.Cursor(topic_name=topic.name, partition_index=first + room)
            break
        room -= len(page.partitions)
    return response


def _described_topic(call: Call, topic: TopicMetadata, brokers: Collection[int]) -> wire.DescribedTopic:
    listed = _topic(topic, brokers, call.version)
    known = call.broker.metadata_cache.topics.get(topic.name)
    states = known.partitions if known and known.id == topic.id else ()
    return wire.DescribedTopic(
        error_code=listed.error_code,
        name=listed.name,
        topic_id=listed.topic_id,
        is_internal=listed.is_internal,
        partitions=[
            wire.DescribedPartition(
                partition_index=each.partition_index,
                leader_id=each.leader_id,
                leader_epoch=each.leader_epoch,
                replica_nodes=each.replica_nodes,
                isr_nodes=each.isr_nodes,
                eligible_leader_replicas=sorted(states[each.partition_index].eligible) if states else [],
                last_known_elr=[],
                offline_replicas=each.offline_replicas,
            )
            for each in listed.partitions
        ],
        topic_authorized_operations=_topic_operations(call, topic),
    )


def _unlisted(call: Call, topic_id: bytes) -> wire.MetadataResponseTopic:
    name = call.topic_name(topic_id)
    is_hidden = name is not None and not call.may_describe(ResourceType.TOPIC, name)
    code = ErrorCode.TOPIC_AUTHORIZATION_FAILED if is_hidden else ErrorCode.UNKNOWN_TOPIC_ID
    return wire.MetadataResponseTopic(error_code=code, name=None, topic_id=topic_id)


def _topic_operations(call: Call, topic: TopicMetadata) -> int:
    if code_of(topic.error) == ErrorCode.TOPIC_AUTHORIZATION_FAILED:
        return wire.OPERATIONS_OMITTED
    return call.operations(ResourceType.TOPIC, topic.name)


def _cluster_operations(call: Call, wanted: bool) -> int:
    if not wanted:
        return wire.OPERATIONS_OMITTED
    cluster = ResourceType.CLUSTER, CLUSTER_NAME
    return call.operations(*cluster) if call.may_describe(*cluster) else 0


async def describe_cluster(call: Call, request: wire.DescribeClusterRequest) -> wire.DescribeClusterResponse:
    if request.endpoint_type != _BROKER_ENDPOINTS:
        is_known = request.endpoint_type == _CONTROLLER_ENDPOINTS
        return wire.DescribeClusterResponse(
            error_code=ErrorCode.MISMATCHED_ENDPOINT_TYPE
            if is_known
            else ErrorCode.UNSUPPORTED_ENDPOINT_TYPE,
            error_message=f"This is a broker's endpoint, and not one of type {request.endpoint_type}",
        )
    cluster = await call.ask(DescribeClusterRequest())
    if isinstance(cluster, KafkaliteError):
        return wire.DescribeClusterResponse(error_code=cluster.code, error_message=message_of(cluster))
    brokers, controller_id = _reachable(call, cluster)
    return wire.DescribeClusterResponse(
        cluster_id=cluster.cluster_id,
        controller_id=controller_id,
        brokers=[
            wire.DescribeClusterBroker(
                broker_id=id, host=each.host, port=each.port, rack=call.broker.metadata_cache.racks.get(id)
            )
            for id, each in brokers.items()
        ],
        cluster_authorized_operations=_cluster_operations(
            call, request.include_cluster_authorized_operations
        ),
    )


async def describe_log_dirs(call: Call, request: wire.DescribeLogDirsRequest) -> wire.DescribeLogDirsResponse:
    logs = await call.ask(DescribeLogsRequest())
    if isinstance(logs, KafkaliteError):
        return wire.DescribeLogDirsResponse(error_code=logs.code)
    wanted = {(topic.topic, index) for topic in request.topics or () for index in topic.partitions}
    replicas = [each for each in logs.replicas if request.topics is None or each.partition in wanted]
    topics = [
        wire.DescribeLogDirsTopic(
            name=name,
            partitions=[
                wire.DescribeLogDirsPartition(
                    partition_index=each.partition.partition, partition_size=each.size_bytes
                )
                for each in held
            ],
        )
        for name, held in by_topic(replicas, lambda each: each.partition).items()
    ]
    result = wire.DescribeLogDirsResult(log_dir=logs.directory, topics=topics)
    with contextlib.suppress(OSError):  # the protocol's -1 then says that they are not known
        result.total_bytes, _, result.usable_bytes = shutil.disk_usage(logs.directory)
    return wire.DescribeLogDirsResponse(results=[result])


HANDLERS: dict[Any, Any] = {
    wire.SASL_HANDSHAKE: sasl_handshake,
    wire.SASL_AUTHENTICATE: sasl_authenticate,
    wire.METADATA: metadata,
    wire.DESCRIBE_TOPIC_PARTITIONS: describe_topic_partitions,
    wire.DESCRIBE_CLUSTER: describe_cluster,
    wire.DESCRIBE_LOG_DIRS: describe_log_dirs,
}
