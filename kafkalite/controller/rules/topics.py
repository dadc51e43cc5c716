"""What the controller makes of a request to create or grow a topic."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from kafkalite.api.admin import (
    AddPartitionsRequest,
    CreateTopicRequest,
    Replicas,
)
from kafkalite.api.control import PartitionState, Topic
from kafkalite.api.errors import ErrorCode, InvalidRequestError, error_for
from kafkalite.api.ids import INTERNAL_TOPICS, TRANSACTIONS_TOPIC, check_topic_name
from kafkalite.config.broker_config import MAX_PARTITIONS, BrokerConfig
from kafkalite.controller.rules.configs import checked_topic_config
from kafkalite.controller.rules.election import Roster, first_state
from kafkalite.controller.rules.placement import place


def assign(indexes: range, replication_factor: int, roster: Roster) -> list[tuple[int, ...]]:
    """Live brokers are used if there are enough. A death never lowers the factor."""
    brokers = sorted(roster.staying())
    if len(brokers) < replication_factor:
        brokers = sorted(roster.known)
    if not 1 <= replication_factor <= len(brokers):
        raise error_for(
            ErrorCode.INVALID_REPLICATION_FACTOR,
            f"The replication factor must be from 1 to the number of brokers, {len(brokers)}, "
            f"not {replication_factor}",
        )
    return place(indexes, replication_factor, {id: roster.racks.get(id) for id in brokers})


def check_replicas(replicas: Replicas, roster: Roster) -> tuple[int, ...]:
    brokers = replicas.brokers
    if not brokers or len(set(brokers)) < len(brokers) or not set(brokers) <= set(roster.known):
        raise error_for(
            ErrorCode.INVALID_REPLICA_ASSIGNMENT,
            f"Replicas must be one or more distinct brokers of {sorted(roster.known)}, not {list(brokers)}",
        )
    return brokers


def create(request: CreateTopicRequest, config: BrokerConfig, roster: Roster) -> Topic:
    check_topic_name(request.name)
    check_topic_name(request.id)  # it names a node too
    if request.assignment and (request.partitions is not None or request.replication_factor is not None):
        raise InvalidRequestError("Give either an assignment, or a partition count and a replication factor")
    count, factor = request.partitions, request.replication_factor
    if request.assignment:
        count, factor = len(request.assignment), len(request.assignment[0].brokers)
    partitions = _partitions(
        range(config.num_partitions if count is None else count),
        config.replication_factor(config.default_replication_factor) if factor is None else factor,
        request.assignment,
        roster,
    )
    return Topic(request.name, request.id, checked_topic_config(request.config), partitions)


def internal_topic_config(name: str, config: BrokerConfig) -> dict[str, str]:
    properties = {
        "cleanup.policy": "compact",
        "compression.type": "producer",
        "segment.bytes": str(config.offsets_topic_segment_bytes),
    }
    if name == TRANSACTIONS_TOPIC and config.transaction_state_log_min_isr:
        properties["min.insync.replicas"] = str(config.transaction_state_log_min_isr)
    return properties


def missing_internal_topics(
    existing: Collection[str], config: BrokerConfig, roster: Roster
) -> list[CreateTopicRequest]:
    """Requests, without ids, for the internal topics that are missing and have brokers for all replicas."""
    count = config.offsets_topic_num_partitions
    return [
        CreateTopicRequest(name, "", count, factor, config=internal_topic_config(name, config))
        for name, factor in config.internal_replication_factors().items()
        if name not in existing and len(roster.known) >= max(factor, config.cluster_size or 1)
    ]


def add_partitions(topic: Topic, request: AddPartitionsRequest, roster: Roster) -> Topic:
    if topic.name in INTERNAL_TOPICS:
        raise InvalidRequestError(
            f"{topic.name} cannot grow: its partition count decides who coordinates what"
        )
    if request.is_retry and request.total == len(topic.partitions):
        return topic
    first = topic.partitions[0]
    indexes = range(len(topic.partitions), request.total)
    added = _partitions(indexes, first.replication_factor, request.assignment, roster)
    return replace(topic, partitions=topic.partitions + added)


def _partitions(
    indexes: range, replication_factor: int, given: Sequence[Replicas], roster: Roster
) -> tuple[PartitionState, ...]:
    if not indexes or indexes.stop > MAX_PARTITIONS:
        raise error_for(
            ErrorCode.INVALID_PARTITIONS,
            f"The partition count must be from {indexes.start + 1} to {MAX_PARTITIONS}, not {indexes.stop}",
        )
    assignment = [check_replicas(each, roster) for each in given] or assign(
        indexes, replication_factor, roster
    )
    if len(assignment) != len(indexes) or any(len(each) != replication_factor for each in assignment):
        raise error_for(
            ErrorCode.INVALID_REPLICA_ASSIGNMENT,
            f"The assignment must give {replication_factor} replicas to each of {len(indexes)} partitions",
        )
    return tuple(first_state(index, each, roster) for index, each in zip(indexes, assignment, strict=True))
