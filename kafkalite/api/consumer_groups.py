"""Requests of the consumer protocol (KIP-848), in which the coordinator assigns the partitions.

Only Kafka's protocol has them. The offsets of such a group go by the requests of `groups`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from kafkalite.api.request import Request

# The epochs with which a member joins, leaves, and leaves but keeps its place as a static member.
JOINING, LEAVING, AWAY = 0, -1, -2


class TopicIdPartition(NamedTuple):
    topic_id: bytes  # as `topic_uuid` gives it
    partition: int


def by_topic_id(partitions: Iterable[TopicIdPartition]) -> dict[bytes, list[int]]:
    runs = groupby(sorted(partitions), lambda each: each.topic_id)
    return {topic_id: [each.partition for each in run] for topic_id, run in runs}


@dataclass(frozen=True, slots=True)
class ConsumerHeartbeat:
    member_id: str
    member_epoch: int
    interval_ms: int = 0  # until the next heartbeat
    assignment: tuple[TopicIdPartition, ...] | None = None  # None if it is as the member was last told


@dataclass(frozen=True, slots=True, kw_only=True)
class ConsumerHeartbeatRequest(Request[ConsumerHeartbeat]):
    """A member joins, stays and leaves by this one request. A field that is None has not changed."""

    group_id: str
    member_id: str | None  # None, with JOINING, asks for one
    member_epoch: int
    instance_id: str | None = None
    rack_id: str | None = None
    rebalance_timeout_ms: int | None = None
    topics: tuple[str, ...] | None = None
    pattern: str | None = None  # in RE2's syntax. The empty one ends a subscription by pattern
    assignor: str | None = None
    owned: tuple[TopicIdPartition, ...] | None = None

    @property
    def is_full(self) -> bool:
        """A member says everything when it joins, and after a heartbeat that failed."""
        has_subscription = self.topics is not None or self.pattern is not None
        return has_subscription and self.rebalance_timeout_ms is not None and self.owned is not None


@dataclass(frozen=True, slots=True)
class TopicShare:
    topic_id: bytes
    topic: str
    partitions: tuple[int, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class DescribedConsumer:
    member_id: str
    instance_id: str | None
    rack_id: str | None
    member_epoch: int
    client_id: str
    client_host: str
    topics: tuple[str, ...]
    pattern: str
    assignment: tuple[TopicShare, ...]
    target: tuple[TopicShare, ...]  # what it will have once the group is stable
    is_classic: bool


@dataclass(frozen=True, slots=True)
class DescribedConsumerGroup:
    group_id: str
    state: str  # Empty, Assigning, Reconciling or Stable
    epoch: int
    assignment_epoch: int
    assignor: str
    members: tuple[DescribedConsumer, ...]


@dataclass(frozen=True, slots=True)
class DescribeConsumerGroupRequest(Request[DescribedConsumerGroup]):
    """A classic group is not found."""

    group_id: str
