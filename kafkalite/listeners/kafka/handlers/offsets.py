"""OffsetCommit, OffsetFetch and OffsetDelete."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from kafkalite.api import groups
from kafkalite.api.admin import PartitionOutcomes
from kafkalite.api.errors import ErrorCode, KafkaliteError
from kafkalite.api.ids import TopicPartition, topic_uuid
from kafkalite.api.request_spec import ResourceType
from kafkalite.listeners.kafka.handlers.call import Call, by_topic, code_of, errors_of, optional, or_unset
from kafkalite.wire.kafka.messages import offsets as wire
from kafkalite.wire.kafka.messages.transactions import TxnOffsetCommitRequest, TxnOffsetCommitRequestTopic

_Commit = wire.OffsetCommitRequest | TxnOffsetCommitRequest
_Topic = wire.OffsetCommitRequestTopic | wire.OffsetFetchRequestTopic | TxnOffsetCommitRequestTopic
_COORDINATOR_HAS_MOVED = ErrorCode.NOT_COORDINATOR, ErrorCode.COORDINATOR_NOT_AVAILABLE


def member_of(member_id: str, generation: int, instance_id: str | None) -> groups.Membership | None:
    is_member = generation >= 0 or member_id or instance_id is not None
    return groups.Membership(member_id, generation, instance_id) if is_member else None


def name_topics(call: Call, topics: Iterable[_Topic]) -> None:
    """For a version that has only ids. An id that no topic has leaves the name empty."""
    for topic in topics:
        topic.name = call.topic_name(topic.topic_id) or ""


def offsets_of(call: Call, request: _Commit, *, by_id: bool) -> tuple[groups.CommittedOffset, ...]:
    """With `by_id` each keeps its topic's id: the name may be another's by the time that it is stored."""
    if by_id:
        name_topics(call, request.topics)
    known = call.broker.metadata_cache.topics
    return tuple(
        groups.CommittedOffset(
            TopicPartition(topic.name, each.partition_index),
            each.committed_offset,
            optional(each.committed_leader_epoch),
            each.committed_metadata or "",
            topic_id=known[topic.name].id if by_id else None,
        )
        for topic in request.topics
        if topic.name or not by_id
        for each in topic.partitions
    )


def commit_outcomes(
    request: _Commit,
    outcome: PartitionOutcomes | KafkaliteError,
    code: Callable[[object], int] = code_of,
    *,
    by_id: bool,
) -> list[wire.OffsetCommitResponseTopic]:
    error_of = errors_of(outcome)

    def code_at(topic: str, index: int) -> int:
        found = code(error_of(topic, index))
        is_unknown = by_id and (not topic or found == ErrorCode.INCONSISTENT_TOPIC_ID)
        return ErrorCode.UNKNOWN_TOPIC_ID if is_unknown else found

    return [
        wire.OffsetCommitResponseTopic(
            name=topic.name,
            topic_id=topic.topic_id,
            partitions=[
                wire.OffsetCommitResponsePartition(
                    partition_index=each.partition_index, error_code=code_at(topic.name, each.partition_index)
                )
                for each in topic.partitions
            ],
        )
        for topic in request.topics
    ]


async def offset_commit(call: Call, request: wire.OffsetCommitRequest) -> wire.OffsetCommitResponse:
    member = member_of(request.member_id, request.generation_id_or_member_epoch, request.group_instance_id)
    by_id = call.version >= 10
    offsets = offsets_of(call, request, by_id=by_id)
    outcome = await call.ask(
        groups.CommitOffsetsRequest(request.group_id, member, offsets, call.version >= 9)
    )
    return wire.OffsetCommitResponse(topics=commit_outcomes(request, outcome, by_id=by_id))


def _offset_of(partition: TopicPartition, found: object) -> groups.CommittedOffset:
    held = found.offsets if isinstance(found, groups.CommittedOffsets) else ()
    return held[0] if held else groups.CommittedOffset(partition, -1)


async def offset_fetch(call: Call, request: wire.OffsetFetchRequest) -> wire.OffsetFetchResponse:
    if call.version < 8:
        asked = wire.OffsetFetchRequestGroup(group_id=request.group_id, topics=request.topics)
        one = await _fetch_group(call, asked, request.require_stable)
        return wire.OffsetFetchResponse(topics=one.topics, error_code=one.error_code)
    fetch = _fetch_by_ids if call.version >= 10 else _fetch_group
    distinct = {each.group_id: each for each in request.groups}.values()
    return wire.OffsetFetchResponse(
        groups=[await fetch(call, each, request.require_stable) for each in distinct]
    )


async def _fetch_by_ids(
    call: Call, request: wire.OffsetFetchRequestGroup, require_stable: bool
) -> wire.OffsetFetchResponseGroup:
    name_topics(call, asked := request.topics or [])
    request.topics = request.topics and [topic for topic in asked if topic.name]
    response = await _fetch_group(call, request, require_stable)
    ids, known = {topic.name: topic.topic_id for topic in asked}, call.broker.metadata_cache.topics
    response.topics = [topic for topic in response.topics if topic.name in ids or topic.name in known]
    for topic in response.topics:
        topic.topic_id = ids.get(topic.name) or topic_uuid(known[topic.name].id)
    response.topics += [
        wire.OffsetFetchResponseTopic(
            topic_id=topic.topic_id,
            partitions=[
                wire.OffsetFetchResponsePartition(
                    partition_index=index, committed_offset=-1, error_code=ErrorCode.UNKNOWN_TOPIC_ID
                )
                for index in topic.partition_indexes
            ],
        )
        for topic in asked
        if not topic.name and not response.error_code
    ]
    return response


async def _fetch_group(
    call: Call, request: wire.OffsetFetchRequestGroup, require_stable: bool
) -> wire.OffsetFetchResponseGroup:
    asked = dict.fromkeys(
        TopicPartition(topic.name, index)
        for topic in request.topics or ()
        for index in topic.partition_indexes
    )
    member = member_of(request.member_id or "", request.member_epoch, None)
    whole = groups.FetchOffsetsRequest(
        request.group_id, tuple(asked), request.topics is None, require_stable, member
    )
    found = await call.ask(whole)
    hidden = []
    if code_of(found) == ErrorCode.TOPIC_AUTHORIZATION_FAILED:  # clients expect the other topics' offsets
        hidden = [each for each in asked if not call.may_describe(ResourceType.TOPIC, each.topic)]
    if hidden:
        whole = replace(whole, partitions=tuple(asked.keys() - hidden))
        found = await call.ask(whole)
    is_unstable = code_of(found) == ErrorCode.UNSTABLE_OFFSET_COMMIT
    if is_unstable:
        found = await call.ask(replace(whole, require_stable=False))
    # librdkafka never asks again after these errors, and leaves its partitions unread until a rebalance.
    # It does if the partitions are also pending. Other clients look no further than the group's error.
    has_moved = require_stable and code_of(found) in _COORDINATOR_HAS_MOVED and not call.is_strict
    if isinstance(found, KafkaliteError) and call.version >= 2 and not has_moved:
        # v1 has only its partitions' errors.
        return wire.OffsetFetchResponseGroup(group_id=request.group_id, error_code=found.code)
    offsets = {partition: _offset_of(partition, None) for partition in asked}
    if not isinstance(found, KafkaliteError):
        offsets |= {each.partition: each for each in found.offsets}
    codes = dict.fromkeys(offsets, ErrorCode.UNSTABLE_OFFSET_COMMIT if has_moved else code_of(found))
    for partition in offsets if is_unstable else ():  # clients expect to hear which are pending
        one = await call.ask(replace(whole, partitions=(partition,), all_partitions=False))
        offsets[partition], codes[partition] = _offset_of(partition, one), code_of(one)
    codes |= dict.fromkeys(hidden, ErrorCode.TOPIC_AUTHORIZATION_FAILED)
    return wire.OffsetFetchResponseGroup(
        group_id=request.group_id,
        error_code=code_of(found) if has_moved else 0,
        topics=[
            wire.OffsetFetchResponseTopic(
                name=name,
                partitions=[
                    wire.OffsetFetchResponsePartition(
                        partition_index=each.partition.partition,
                        committed_offset=each.offset,
                        committed_leader_epoch=or_unset(each.leader_epoch),
                        metadata=each.metadata,
                        error_code=codes[each.partition],
                    )
                    for each in committed
                ],
            )
            for name, committed in by_topic(offsets.values(), lambda each: each.partition).items()
        ],
    )


async def offset_delete(call: Call, request: wire.OffsetDeleteRequest) -> wire.OffsetDeleteResponse:
    partitions = tuple(
        TopicPartition(topic.name, each.partition_index)
        for topic in request.topics
        for each in topic.partitions
    )
    outcome = await call.ask(groups.DeleteOffsetsRequest(request.group_id, partitions))
    if isinstance(outcome, KafkaliteError):
        return wire.OffsetDeleteResponse(error_code=outcome.code)
    return wire.OffsetDeleteResponse(
        topics=[
            wire.OffsetDeleteResponseTopic(
                name=name,
                partitions=[
                    wire.OffsetDeleteResponsePartition(
                        partition_index=each.partition.partition, error_code=code_of(each.error)
                    )
                    for each in outcomes
                ],
            )
            for name, outcomes in by_topic(outcome.partitions, lambda each: each.partition).items()
        ]
    )


HANDLERS: dict[Any, Any] = {
    wire.OFFSET_COMMIT: offset_commit,
    wire.OFFSET_FETCH: offset_fetch,
    wire.OFFSET_DELETE: offset_delete,
}
