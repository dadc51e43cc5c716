"""CreateTopics, DeleteTopics, CreatePartitions and DeleteRecords."""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar

from kafkalite.api import admin, data
from kafkalite.api.errors import (
    AuthorizationError,
    ErrorCode,
    InvalidRequestError,
    KafkaliteError,
    UnknownTopicError,
    error_for,
)
from kafkalite.api.ids import TopicPartition, topic_uuid
from kafkalite.api.metadata import MetadataRequest
from kafkalite.api.request_spec import AclOperation, ResourceType
from kafkalite.faults.kinds import InjectedError
from kafkalite.listeners.kafka.handlers.call import (
    Call,
    Forwarding,
    code_of,
    message_of,
    optional,
    or_unset,
    unknown_topic_id,
    without_name,
)
from kafkalite.listeners.kafka.handlers.configs import SOURCES, properties_of
from kafkalite.listeners.kafka.handlers.list_offsets import each_found
from kafkalite.random_id import random_id
from kafkalite.wire.kafka.codec.schema import NO_UUID
from kafkalite.wire.kafka.messages import topics as wire

T = TypeVar("T")
R = TypeVar("R")


async def _once_each(
    topics: list[T], names: list[str], change: Callable[[T], Awaitable[R | KafkaliteError]]
) -> dict[str, R | KafkaliteError]:
    """Each topic's outcome. A response has one entry for a name, so one that is given twice is refused."""
    counts = Counter(names)
    outcomes: dict[str, R | KafkaliteError] = {}
    for name, topic in dict(zip(names, topics, strict=True)).items():
        try:
            if counts[name] > 1:
                raise InvalidRequestError("The request names this topic more than once")
            outcomes[name] = await change(topic)
        except KafkaliteError as error:
            outcomes[name] = error
    return outcomes


async def create_topics(call: Call, request: wire.CreateTopicsRequest) -> wire.CreateTopicsResponse:
    controller = Forwarding(call, request.timeout_ms)

    async def create(topic: wire.CreatableTopic) -> wire.CreatableTopicResult | KafkaliteError:
        asked = _creation(topic, validate_only=request.validate_only)
        created = await controller.ask(asked)
        if isinstance(created, KafkaliteError):
            return created
        if not created.config:  # it is withheld from one who may not describe it
            return wire.CreatableTopicResult(
                name=topic.name,
                topic_id=topic_uuid(asked.id),
                error_message=None,
                topic_config_error_code=ErrorCode.TOPIC_AUTHORIZATION_FAILED,
            )
        return wire.CreatableTopicResult(
            name=topic.name,
            topic_id=topic_uuid(asked.id),
            error_message=None,
            num_partitions=created.partitions,
            replication_factor=created.replication_factor,
            configs=[
                wire.CreatableTopicConfigs(
                    name=each.name, value=each.value, config_source=SOURCES[each.source]
                )
                for each in created.config
            ],
        )

    outcomes = await _once_each(request.topics, [topic.name for topic in request.topics], create)
    return wire.CreateTopicsResponse(
        topics=[
            wire.CreatableTopicResult(name=name, error_code=outcome.code, error_message=message_of(outcome))
            if isinstance(outcome, KafkaliteError)
            else outcome
            for name, outcome in outcomes.items()
        ]
    )


def _creation(topic: wire.CreatableTopic, *, validate_only: bool) -> admin.CreateTopicRequest:
    assignments = sorted(topic.assignments, key=lambda each: each.partition_index)
    if any(each.partition_index != index for index, each in enumerate(assignments)):
        raise error_for(
            ErrorCode.INVALID_REPLICA_ASSIGNMENT, "An assignment must name each partition once, from 0 up"
        )
    return admin.CreateTopicRequest(
        topic.name,
        random_id(),
        optional(topic.num_partitions),
        optional(topic.replication_factor),
        tuple(admin.Replicas(tuple(each.broker_ids)) for each in assignments),
        properties_of(topic.configs, ErrorCode.INVALID_CONFIG),
        validate_only,
    )


async def delete_topics(call: Call, request: wire.DeleteTopicsRequest) -> wire.DeleteTopicsResponse:
    controller = Forwarding(call, request.timeout_ms)
    counts: Counter[tuple[str | None, bytes]] = Counter((name, NO_UUID) for name in request.topic_names)
    counts.update((each.name, each.topic_id) for each in request.topics)
    names = {id: call.topic_name(id) for _, id in counts}

    async def delete(given: str | None, id: bytes, result: wire.DeletableTopicResult) -> object:
        if (given is None) == (id == NO_UUID):
            return InvalidRequestError("Give either a topic's name or its id")
        name = names[id] if given is None else given
        if counts[given, id] > 1:
            return InvalidRequestError("The request names this topic more than once")
        if name is None:
            return unknown_topic_id()
        described = await call.ask(MetadataRequest((name,)))
        if isinstance(described, KafkaliteError):
            return described
        [topic] = described.topics
        # As in Kafka, neither a right on the cluster nor a deletion by id needs the right to describe.
        if isinstance(topic.error, AuthorizationError) and (
            call.may_on_cluster(AclOperation.DELETE)
            or (given is None and call.may(AclOperation.DELETE, ResourceType.TOPIC, name))
        ):
            topic = call.broker.metadata_cache.describe_topic(name)
        if isinstance(topic.error, AuthorizationError) and given is None:
            return without_name(topic.error)
        if isinstance(topic.error, InjectedError | AuthorizationError):
            return topic.error
        if topic.error:
            return UnknownTopicError(str(topic.error))
        if id not in (NO_UUID, topic_uuid(topic.id)):  # it has just been deleted and made again
            return unknown_topic_id()
        result.name, result.topic_id = name, topic_uuid(topic.id)
        return await controller.ask(admin.DeleteTopicRequest(topic.id))

    results = []
    for name, id in counts:
        results.append(result := wire.DeletableTopicResult(name=name, topic_id=id))
        outcome = await delete(name, id, result)
        is_too_new = code_of(outcome) == ErrorCode.TOPIC_DELETION_DISABLED and call.version < 3
        result.error_code = ErrorCode.INVALID_REQUEST if is_too_new else code_of(outcome)
        result.error_message = message_of(outcome)
    return wire.DeleteTopicsResponse(responses=results)


async def create_partitions(
    call: Call, request: wire.CreatePartitionsRequest
) -> wire.CreatePartitionsResponse:
    controller = Forwarding(call, request.timeout_ms)

    async def grow(topic: wire.CreatePartitionsTopic) -> object:
        assignment = tuple(admin.Replicas(tuple(each.broker_ids)) for each in topic.assignments or ())
        asked = admin.AddPartitionsRequest(topic.name, topic.count, assignment, request.validate_only)
        return await controller.ask(asked, again=replace(asked, is_retry=True))

    outcomes = await _once_each(request.topics, [topic.name for topic in request.topics], grow)
    return wire.CreatePartitionsResponse(
        results=[
            wire.CreatePartitionsTopicResult(
                name=name, error_code=code_of(outcome), error_message=message_of(outcome)
            )
            for name, outcome in outcomes.items()
        ]
    )


async def delete_records(call: Call, request: wire.DeleteRecordsRequest) -> wire.DeleteRecordsResponse:
    targets = tuple(
        data.PartitionOffset(TopicPartition(topic.name, each.partition_index), each.offset)
        for topic in request.topics
        for each in topic.partitions
    )
    results = each_found(await call.ask(data.DeleteRecordsRequest(targets, request.timeout_ms)))
    return wire.DeleteRecordsResponse(
        topics=[
            wire.DeleteRecordsTopicResult(
                name=topic.name,
                partitions=[
                    wire.DeleteRecordsPartitionResult(
                        partition_index=each.partition_index,
                        low_watermark=or_unset(found.offset),
                        error_code=code_of(found.error),
                    )
                    for each, found in zip(topic.partitions, results, strict=False)
                ],
            )
            for topic in request.topics
        ]
    )


HANDLERS: dict[Any, Any] = {
    wire.CREATE_TOPICS: create_topics,
    wire.DELETE_TOPICS: delete_topics,
    wire.CREATE_PARTITIONS: create_partitions,
    wire.DELETE_RECORDS: delete_records,
}
