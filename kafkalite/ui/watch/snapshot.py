"""A cluster at one moment, as values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from kafkalite.api.admin import ReplicaLog
from kafkalite.api.ids import INTERNAL_TOPICS, SCHEMAS_TOPIC, TopicPartition
from kafkalite.api.lag import PartitionLag, total_lag
from kafkalite.api.metadata import Metadata, PartitionMetadata
from kafkalite.client.admin import GroupDescription

Health = Literal["healthy", "under-replicated", "offline"]
SERVICE_TOPICS = frozenset({*INTERNAL_TOPICS, SCHEMAS_TOPIC})  # the page calls them all internal


@dataclass(frozen=True, slots=True)
class BrokerView:
    id: int
    address: str | None  # None if it has been gone for as long as we have looked
    is_registered: bool  # the controller counts it as live
    is_answering: bool  # us, whatever the controller thinks


@dataclass(frozen=True, slots=True)
class PartitionView:
    topic_id: str
    state: PartitionMetadata
    high_watermark: int | None = None
    logs: Mapping[int, ReplicaLog] = field(default_factory=dict)  # by broker; a silent one's is its last

    @property
    def health(self) -> Health:
        if self.state.leader is None:
            return "offline"
        return "healthy" if len(self.state.isr) == len(self.state.replicas) else "under-replicated"


@dataclass(frozen=True, slots=True)
class Snapshot:
    cluster_id: str
    controller: int | None
    brokers: Mapping[int, BrokerView]  # in order: the live ones, and those that hold replicas or were seen
    partitions: Mapping[TopicPartition, PartitionView]  # in order, with the internal topics last


@dataclass(frozen=True, slots=True)
class GroupView:
    description: GroupDescription
    lags: Mapping[TopicPartition, PartitionLag]
    is_current: bool = True  # if not, it is as it was last seen, and every lag is unknown

    def outdated(self) -> "GroupView":
        lags = {id: PartitionLag(each.committed, None) for id, each in self.lags.items()}
        return GroupView(self.description, lags, is_current=False)


@dataclass(frozen=True, slots=True)
class Sample:
    time_ms: int
    records_per_s: float  # committed to users' topics since the sample before
    replica_lag: int  # records that replicas lack of the high watermark, summed
    group_lag: int | None  # of all groups; None if a part is unknown


def partitions_of(metadata: Metadata, known: Snapshot | None) -> dict[TopicPartition, PartitionView]:
    """The partitions in their new states, with the offsets that were last seen."""
    partitions = {}
    for topic in sorted(metadata.topics, key=lambda topic: (topic.name in SERVICE_TOPICS, topic.name)):
        for state in topic.partitions:
            id = TopicPartition(topic.name, state.partition)
            old = known.partitions.get(id) if known else None
            if old is None or old.topic_id != topic.id:
                partitions[id] = PartitionView(topic.id, state)
            else:
                partitions[id] = old if old.state == state else replace(old, state=state)
    return partitions


def is_older(metadata: Metadata, known: Snapshot) -> bool:
    """Whether it comes from a broker that has missed an election."""
    return any(
        (view := known.partitions.get(TopicPartition(topic.name, state.partition)))
        and view.topic_id == topic.id
        and state.leader_epoch < view.state.leader_epoch
        for topic in metadata.topics
        for state in topic.partitions
    )


def with_logs(snapshot: Snapshot, told: Mapping[int, Mapping[TopicPartition, ReplicaLog]]) -> Snapshot:
    """`told` has the logs of each broker that answered."""
    partitions = {}
    for id, view in snapshot.partitions.items():
        fresh = {broker: told[broker][id] for broker in view.state.replicas if id in told.get(broker, ())}
        marks = [log.high_watermark for log in fresh.values()]
        if view.high_watermark is not None:  # a new leader's can trail what its predecessor committed
            marks.append(view.high_watermark)
        mark = max(marks, default=None)
        if mark is not None and view.state.leader in fresh:  # an unclean election takes records back
            mark = min(mark, fresh[view.state.leader].end_offset)
        kept = {broker: log for broker, log in view.logs.items() if broker in view.state.replicas}
        partitions[id] = PartitionView(view.topic_id, view.state, mark, kept | fresh)
    return replace(snapshot, partitions=partitions)


def committed_between(before: Snapshot, after: Snapshot) -> int:
    total = 0
    for id, view in after.partitions.items():
        if id.topic not in SERVICE_TOPICS and view.high_watermark is not None:
            old = before.partitions.get(id)
            start = old.high_watermark if old and old.topic_id == view.topic_id else 0
            if start is not None:
                total += max(0, view.high_watermark - start)
    return total


def replica_lag(snapshot: Snapshot) -> int:
    return sum(
        max(0, view.high_watermark - log.end_offset)
        for view in snapshot.partitions.values()
        if view.high_watermark is not None
        for log in view.logs.values()
    )


def group_lag(groups: Iterable[GroupView]) -> int | None:
    lags = [each for group in groups for each in group.lags.values()]
    return total_lag(lags) if lags else 0
