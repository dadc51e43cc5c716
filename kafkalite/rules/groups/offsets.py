"""The offsets of one partition's groups: as decided, and as committed to the log."""

from collections.abc import Iterable, Mapping

from kafkalite.model.control import Topic
from kafkalite.model.groups import CommittedOffset, CommittedOffsets, FetchOffsetsRequest
from kafkalite.model.ids import TopicPartition
from kafkalite.rules.groups.group import Group, State
from kafkalite.rules.groups.records import OffsetRecord, StoredOffset

_ByGroup = dict[str, dict[TopicPartition, StoredOffset]]


class Offsets:
    def __init__(self, topics: Mapping[str, Topic]) -> None:
        self._topics = topics
        # Decisions read `latest`, so that a deletion covers a commit in flight. Clients read `_committed`.
        self.latest: _ByGroup = {}
        self._committed: _ByGroup = {}

    def replay(self, record: OffsetRecord) -> None:
        _apply(self._committed, record)

    def on_loaded(self) -> None:
        self.latest = {group_id: dict(offsets) for group_id, offsets in self._committed.items()}

    def decide(self, group_id: str, partition: TopicPartition, value: StoredOffset | None) -> OffsetRecord:
        _apply(self.latest, record := OffsetRecord(group_id, partition, value))
        return record

    def delete(self, group_id: str, partitions: Iterable[TopicPartition]) -> list[OffsetRecord]:
        held = self.latest.get(group_id, {})
        return [self.decide(group_id, each, None) for each in list(partitions) if each in held]

    def fetch(self, request: FetchOffsetsRequest) -> CommittedOffsets:
        held = self._committed.get(request.group_id, {})
        return CommittedOffsets(
            tuple(
                CommittedOffset(partition, stored.offset, stored.leader_epoch, stored.metadata)
                for partition in (sorted(held) if request.all_partitions else request.partitions)
                if (stored := held.get(partition)) and self._topic_lives(partition, stored)
            )
        )

    def delete_orphans(self) -> list[OffsetRecord]:
        """Those of topics that are gone. Ids tell, so it does not matter who led when the topic went."""
        orphans = [
            (group_id, partition)
            for group_id, offsets in self.latest.items()
            for partition, stored in offsets.items()
            if not self._topic_lives(partition, stored)
        ]
        return [self.decide(group_id, partition, None) for group_id, partition in orphans]

    def delete_expired(self, group: Group, before_ms: int) -> list[OffsetRecord]:
        """An offset expires when it is old and has not been in use for as long (KIP-211)."""
        is_long_empty = group.state is State.EMPTY and (
            not group.protocol_type or group.state_since_ms <= before_ms
        )
        if not is_long_empty and group.state is not State.STABLE:
            return []
        old = [
            each for each, stored in self.latest.get(group.id, {}).items() if stored.commit_ms <= before_ms
        ]
        if not old or (in_use := group.subscribed_topics()) is None:
            return []
        return self.delete(group.id, [each for each in old if each.topic not in in_use])

    def _topic_lives(self, partition: TopicPartition, stored: StoredOffset) -> bool:
        topic = self._topics.get(partition.topic)
        return topic is not None and topic.id == stored.topic_id


def _apply(groups: _ByGroup, record: OffsetRecord) -> None:
    group_id, partition, value = record
    if value is not None:
        groups.setdefault(group_id, {})[partition] = value
    elif (offsets := groups.get(group_id)) and offsets.pop(partition, None) and not offsets:
        del groups[group_id]
