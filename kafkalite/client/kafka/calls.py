"""Translates the requests that a reader makes into Kafka's calls, and their answers back."""

import asyncio
import base64
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Protocol, TypeVar

from kafkalite.api import data, groups, metadata
from kafkalite.api.admin import PartitionOutcome, PartitionOutcomes
from kafkalite.api.errors import (
    ErrorCode,
    KafkaliteError,
    UnavailableError,
    UnknownTopicError,
    error_for,
)
from kafkalite.api.ids import INTERNAL_TOPICS, TopicPartition, topic_uuid
from kafkalite.api.request import Request
from kafkalite.client.kafka.channel import Q, R
from kafkalite.client.kafka.fetched import as_fetched
from kafkalite.client.servers import only_reads
from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import NO_UUID
from kafkalite.wire.kafka.messages import cluster, fetch, membership, offsets
from kafkalite.wire.kafka.messages import groups as group_messages

T = TypeVar("T")

LISTENER = "KAFKA"  # Kafka lists the addresses of the listener that was asked, and does not name it
_CONSUMER = -1  # in place of a replica's id
_FETCH_BY_ID_SINCE = 13
_NEW_TOPIC_GRACE_S = 0.5  # Kafka reports a topic as made before all of its brokers have heard of it
_LIST_TIMEOUT_MS = 30_000  # of a search in tiered storage
_PASSING = (ErrorCode.REPLICA_NOT_AVAILABLE, ErrorCode.LISTENER_NOT_FOUND, ErrorCode.REBOOTSTRAP_REQUIRED)
_NEEDS = {
    ErrorCode.TOPIC_AUTHORIZATION_FAILED: ". A reader needs an ACL for Read on the topic",
    ErrorCode.GROUP_AUTHORIZATION_FAILED: ". It needs an ACL for Read on the group",
}


class Broker(Protocol):
    address: str

    async def version(self, api: Api[Q, R]) -> int: ...

    async def call(self, api: Api[Q, R], request: Q, newest: int | None = None) -> R: ...


async def translated(broker: Broker, request: Request[T]) -> T:
    if (translate := _CALLS.get(type(request))) is None:
        raise only_reads(broker.address, f"make a {type(request).__name__}")
    answer: T = await translate(broker, request)
    return answer


async def _metadata(broker: Broker, request: metadata.MetadataRequest) -> metadata.Metadata:
    found = await _metadata_once(broker, None if request.all_topics else request.topics)
    if any(isinstance(topic.error, UnknownTopicError) for topic in found.topics):
        await asyncio.sleep(_NEW_TOPIC_GRACE_S)
        return await _metadata_once(broker, None if request.all_topics else request.topics)
    return found


async def _metadata_once(broker: Broker, names: Iterable[str] | None) -> metadata.Metadata:
    topics = None if names is None else [cluster.MetadataRequestTopic(name=name) for name in names]
    request = cluster.MetadataRequest(topics=topics, allow_auto_topic_creation=False)
    answer = await broker.call(cluster.METADATA, request)
    _check(answer.error_code, broker.address)
    if not answer.brokers:  # it would call every topic unknown
        raise UnavailableError(f"{broker.address} has not yet heard from its controller")
    return metadata.Metadata(
        answer.cluster_id or "",
        answer.controller_id,
        tuple(_broker(each.node_id, each.host, each.port, each.rack) for each in answer.brokers),
        tuple(map(_topic, answer.topics if topics else filter(_is_listed, answer.topics))),
    )


def _is_listed(topic: cluster.MetadataResponseTopic) -> bool:
    """Clients know internal topics by name, so one that only Kafka has would pass for a user's."""
    return not topic.is_internal or topic.name in INTERNAL_TOPICS


def _broker(node_id: int, host: str, port: int, rack: str | None = None) -> metadata.BrokerMetadata:
    return metadata.BrokerMetadata(node_id, (metadata.Endpoint(LISTENER, "", host, port),), rack)


def _topic(topic: cluster.MetadataResponseTopic) -> metadata.TopicMetadata:
    """Its id is empty in a cluster whose inter.broker.protocol.version is below 2.8."""
    name = topic.name or ""
    if topic.error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION:
        return metadata.TopicMetadata(name, error=UnknownTopicError(f"There is no topic {name!r}"))
    partitions = tuple(
        metadata.PartitionMetadata(
            each.partition_index,
            _optional(each.leader_id),
            each.leader_epoch,
            tuple(each.replica_nodes),
            tuple(each.isr_nodes),
            tuple(each.offline_replicas),
            adding_replicas=(),
            removing_replicas=(),
        )
        for each in sorted(topic.partitions, key=lambda each: each.partition_index)
    )
    topic_id = "" if topic.topic_id == NO_UUID else base64.urlsafe_b64encode(topic.topic_id).decode()[:22]
    return metadata.TopicMetadata(
        name, topic_id, partitions, error=_error(topic.error_code, f"topic {name!r}")
    )


async def _fetch(broker: Broker, request: data.FetchRequest) -> data.FetchResponse:
    ids = {each.partition.topic: each.topic_id for each in request.partitions if each.topic_id}
    is_by_id = await broker.version(fetch.FETCH) >= _FETCH_BY_ID_SINCE and all(
        each.topic_id for each in request.partitions
    )
    topics: list[fetch.FetchTopic] = []
    for each in request.partitions:  # in their order, since the first are served first
        name, uuid = each.partition.topic, topic_uuid(each.topic_id) if each.topic_id else NO_UUID
        if not topics or topics[-1].topic != name:
            topics.append(fetch.FetchTopic(topic=name, topic_id=uuid, partitions=[]))
        topics[-1].partitions.append(
            fetch.FetchPartition(
                partition=each.partition.partition,
                current_leader_epoch=_or_unset(each.leader_epoch),
                fetch_offset=each.offset,
                partition_max_bytes=each.max_bytes,
            )
        )
    asked = fetch.FetchRequest(
        max_wait_ms=request.max_wait_ms,
        min_bytes=request.min_bytes,
        max_bytes=request.max_bytes,
        isolation_level=request.read_committed,
        topics=topics,
    )
    answer = await broker.call(fetch.FETCH, asked, None if is_by_id else _FETCH_BY_ID_SINCE - 1)
    _check(answer.error_code, "a fetch")
    names = {topic.topic_id: topic.topic for topic in topics}
    found = {
        TopicPartition(names[topic.topic_id] if is_by_id else topic.topic, each.partition_index): each
        for topic in answer.responses
        for each in topic.partitions
    }
    if ids and not is_by_id and any(each.records for each in found.values()):
        # Before 3.1 a fetch names its topic, which may have been made again since its id was seen.
        for topic in (await _metadata_once(broker, ids)).topics:
            if topic.error or topic.id not in (ids[topic.name], ""):
                raise UnavailableError(f"{broker.address} has no topic {topic.name!r} of the id that is read")

    def fetched(partition: TopicPartition) -> data.Fetched:
        if (part := found.get(partition)) is None:  # a quota empties the answer
            return data.Fetched()
        error = _leader_error(part.error_code, partition)
        return data.Fetched(error=error) if error else as_fetched(partition, part)

    return data.FetchResponse(tuple(fetched(each.partition) for each in request.partitions))


async def _list_offsets(broker: Broker, request: data.ListOffsetsRequest) -> data.FoundOffsets:
    topics = _by_topic(
        (
            each.partition,
            fetch.ListOffsetsPartition(
                partition_index=each.partition.partition,
                current_leader_epoch=_or_unset(each.leader_epoch),
                timestamp=each.timestamp_ms,
            ),
        )
        for each in request.partitions
    )
    asked = fetch.ListOffsetsRequest(
        replica_id=_CONSUMER,
        isolation_level=request.read_committed,
        topics=[fetch.ListOffsetsTopic(name=name, partitions=parts) for name, parts in topics],
        timeout_ms=_LIST_TIMEOUT_MS,
    )
    found = {
        (partition := TopicPartition(topic.name, each.partition_index)): data.FoundOffset(
            _optional(each.offset),
            _optional(each.timestamp),
            _optional(each.leader_epoch),
            _leader_error(each.error_code, partition),
        )
        for topic in (await broker.call(fetch.LIST_OFFSETS, asked)).topics
        for each in topic.partitions
    }
    return data.FoundOffsets(tuple(found[each.partition] for each in request.partitions))


async def _epoch_ends(broker: Broker, request: data.EpochEndRequest) -> data.FoundOffsets:
    topics = _by_topic(
        (
            each.partition,
            fetch.OffsetForLeaderPartition(
                partition=each.partition.partition,
                current_leader_epoch=_or_unset(each.leader_epoch),
                leader_epoch=each.epoch,
            ),
        )
        for each in request.partitions
    )
    asked = fetch.OffsetForLeaderEpochRequest(
        replica_id=_CONSUMER,
        topics=[fetch.OffsetForLeaderTopic(topic=name, partitions=parts) for name, parts in topics],
    )
    found = {
        (partition := TopicPartition(topic.topic, each.partition)): data.FoundOffset(
            _optional(each.end_offset),
            leader_epoch=_optional(each.leader_epoch),
            error=_leader_error(each.error_code, partition),
        )
        for topic in (await broker.call(fetch.OFFSET_FOR_LEADER_EPOCH, asked)).topics
        for each in topic.partitions
    }
    return data.FoundOffsets(tuple(found[each.partition] for each in request.partitions))


async def _find_coordinator(
    broker: Broker, request: groups.FindCoordinatorRequest
) -> metadata.BrokerMetadata:
    asked = membership.FindCoordinatorRequest(key=request.group_id)
    answer = await broker.call(membership.FIND_COORDINATOR, asked, newest=3)  # the last for one group
    _check(answer.error_code, f"group {request.group_id!r}")
    return _broker(answer.node_id, answer.host, answer.port)


async def _describe_group(broker: Broker, request: groups.DescribeGroupRequest) -> groups.DescribedGroup:
    asked = group_messages.DescribeGroupsRequest(groups=[request.group_id])
    [group] = (await broker.call(group_messages.DESCRIBE_GROUPS, asked)).groups
    _check(group.error_code, f"group {request.group_id!r}", group.error_message)
    members = tuple(
        groups.DescribedMember(
            each.member_id,
            each.group_instance_id,
            each.client_id,
            each.client_host,
            each.member_metadata,
            each.member_assignment,
        )
        for each in group.members
    )
    # Kafka does not tell the generation.
    return groups.DescribedGroup(
        group.group_id, group.group_state, group.protocol_type, group.protocol_data, -1, members
    )


async def _commit(broker: Broker, request: groups.CommitOffsetsRequest) -> PartitionOutcomes:
    """Never a member's, since joining a group is not among the calls."""
    topics = _by_topic(
        (
            each.partition,
            offsets.OffsetCommitRequestPartition(
                partition_index=each.partition.partition,
                committed_offset=each.offset,
                committed_leader_epoch=_or_unset(each.leader_epoch),
                committed_metadata=each.metadata,
            ),
        )
        for each in request.offsets
    )
    asked = offsets.OffsetCommitRequest(
        group_id=request.group_id,
        topics=[offsets.OffsetCommitRequestTopic(name=name, partitions=parts) for name, parts in topics],
    )
    outcomes = []
    for topic in (await broker.call(offsets.OFFSET_COMMIT, asked, newest=9)).topics:  # the last with names
        for each in topic.partitions:
            partition = TopicPartition(topic.name, each.partition_index)
            error = _error(each.error_code, f"{partition} in group {request.group_id!r}")
            if isinstance(error, UnavailableError):  # the coordinator's, so the router must find it again
                raise error
            outcomes.append(PartitionOutcome(partition, error))
    return PartitionOutcomes(tuple(outcomes))


async def _committed(broker: Broker, request: groups.FetchOffsetsRequest) -> groups.CommittedOffsets:
    topics = [
        offsets.OffsetFetchRequestTopic(name=name, partition_indexes=numbers)
        for name, numbers in _by_topic((each, each.partition) for each in request.partitions)
    ]
    asked = offsets.OffsetFetchRequest(
        group_id=request.group_id,
        topics=None if request.all_partitions else topics,
        require_stable=request.require_stable,
    )
    answer = await broker.call(offsets.OFFSET_FETCH, asked, newest=7)  # the last for one group
    _check(answer.error_code, f"group {request.group_id!r}")
    commits = []
    for topic in answer.topics:
        for each in topic.partitions:
            partition = TopicPartition(topic.name, each.partition_index)
            _check(each.error_code, f"{partition} in group {request.group_id!r}")
            if each.committed_offset >= 0:
                epoch = _optional(each.committed_leader_epoch)
                commits.append(
                    groups.CommittedOffset(partition, each.committed_offset, epoch, each.metadata or "")
                )
    return groups.CommittedOffsets(tuple(commits))


_CALLS: dict[type, Callable[[Broker, Any], Awaitable[Any]]] = {
    metadata.MetadataRequest: _metadata,
    data.FetchRequest: _fetch,
    data.ListOffsetsRequest: _list_offsets,
    data.EpochEndRequest: _epoch_ends,
    groups.FindCoordinatorRequest: _find_coordinator,
    groups.DescribeGroupRequest: _describe_group,
    groups.CommitOffsetsRequest: _commit,
    groups.FetchOffsetsRequest: _committed,
}


def _error(number: int, subject: str, detail: str | None = None) -> KafkaliteError | None:
    if not number:
        return None
    try:
        code = ErrorCode(number)
    except ValueError:
        return KafkaliteError(f"Kafka answered error {number} for {subject}")
    message = f"Kafka answered {code.name} for {subject}" + (
        f": {detail}" if detail else _NEEDS.get(code, "")
    )
    return UnavailableError(message, code) if code in _PASSING else error_for(code, message)


def _check(number: int, subject: str, detail: str | None = None) -> None:
    if error := _error(number, subject, detail):
        raise error


def _leader_error(number: int, partition: TopicPartition) -> KafkaliteError | None:
    """A leader that is starting knows no such topic either, so only metadata can say that one is gone."""
    error = _error(number, str(partition))
    return UnavailableError(str(error), error.code) if isinstance(error, UnknownTopicError) else error


def _by_topic(parts: Iterable[tuple[TopicPartition, T]]) -> Iterable[tuple[str, list[T]]]:
    topics: dict[str, list[T]] = {}
    for partition, part in parts:
        topics.setdefault(partition.topic, []).append(part)
    return topics.items()


def _optional(number: int) -> int | None:
    return None if number < 0 else number


def _or_unset(number: int | None) -> int:
    return -1 if number is None else number
