"""OffsetCommit, OffsetFetch and OffsetDelete."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kafkalite.api import groups
from kafkalite.api.admin import PartitionOutcomes
from kafkalite.api.errors import ErrorCode, KafkaliteError
from kafkalite.api.ids import TopicPartition
from kafkalite.listeners.kafka.handlers.call import Call, by_topic, code_of, errors_of, optional, or_unset
from kafkalite.wire.kafka.messages import offsets as wire
from kafkalite.wire.kafka.messages.transactions import TxnOffsetCommitRequest

_Commit = wire.OffsetCommitRequest | TxnOffsetCommitRequest
_COORDINATOR_HAS_MOVED = ErrorCode.NOT_COORDINATOR, ErrorCode.COORDINATOR_NOT_AVAILABLE


def member_of(member_id: str, generation: int, instance_id: str | None) -> groups.Membership | None:
    is_member = generation >= 0 or member_id or instance_id is not None
    return groups.Membership(member_id, generation, instance_id) if is_member else None


def offsets_of(request: _Commit) -> tuple[groups.CommittedOffset, ...]:
    return tuple(
        groups.CommittedOffset(
            TopicPartition(topic.name, each.partition_index),
            each.committed_offset,
            optional(each.committed_leader_epoch),
            each.committed_metadata or "",
        )
        for topic in request.topics
        for each in topic.partitions
    )


def commit_outcomes(
    request: _Commit, outcome: PartitionOutcomes | KafkaliteError, code: Callable[[object], int] = code_of
) -> list[wire.OffsetCommitResponseTopic]:
    error_of = errors_of(outcome)
    return [
        wire.OffsetCommitResponseTopic(
            name=topic.name,
            partitions=[
                wire.OffsetCommitResponsePartition(
                    partition_index=each.partition_index,
                    error_code=code(error_of(topic.name, each.partition_index)),
                )
                for each in topic.partitions
            ],
        )
        for topic in request.topics
    ]


async def offset_commit(call: Call, request: wire.OffsetCommitRequest) -> wire.OffsetCommitResponse:
    member = member_of(request.member_id, request.generation_id_or_member_epoch, request.group_instance_id)
    outcome = await call.ask(groups.CommitOffsetsRequest(request.group_id, member, offsets_of(request)))
    return wire.OffsetCommitResponse(topics=commit_outcomes(request, outcome))


def _offset_of(partition: TopicPartition, found: object) -> groups.CommittedOffset:
    held = found.offsets if isinstance(found, groups.CommittedOffsets) else ()
    return held[0] if held else groups.CommittedOffset(partition, -1)


async def offset_fetch(call: Call, request: wire.OffsetFetchRequest) -> wire.OffsetFetchResponse:
    asked = dict.fromkeys(
        TopicPartition(topic.name, index)
        for topic in request.topics or ()
        for index in topic.partition_indexes
    )
    whole = groups.FetchOffsetsRequest(
        request.group_id, tuple(asked), request.topics is None, request.require_stable
    )
    found = await call.ask(whole)
    is_unstable = code_of(found) == ErrorCode.UNSTABLE_OFFSET_COMMIT
    if is_unstable:
        found = await call.ask(replace(whole, require_stable=False))
    # librdkafka never asks again after these errors, and leaves its partitions unread until a rebalance.
    # It does if the partitions are also pending. Other clients look no further than the group's error.
    has_moved = request.require_stable and code_of(found) in _COORDINATOR_HAS_MOVED
    if isinstance(found, KafkaliteError) and call.version >= 2 and not has_moved:
        return wire.OffsetFetchResponse(error_code=found.code)  # v1 has only its partitions' errors
    offsets = {partition: _offset_of(partition, None) for partition in asked}
    if not isinstance(found, KafkaliteError):
        offsets |= {each.partition: each for each in found.offsets}
    codes = dict.fromkeys(offsets, ErrorCode.UNSTABLE_OFFSET_COMMIT if has_moved else code_of(found))
    for partition in offsets if is_unstable else ():  # clients expect to hear which are pending
        one = await call.ask(replace(whole, partitions=(partition,), all_partitions=False))
        offsets[partition], codes[partition] = _offset_of(partition, one), code_of(one)
    return wire.OffsetFetchResponse(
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
