"""The offsets of one partition's groups: as decided, and as committed to the log."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from kafkalite.api.control import Topic
from kafkalite.api.errors import ErrorCode, error_for
from kafkalite.api.groups import CommittedOffset, CommittedOffsets, FetchOffsetsRequest
from kafkalite.api.ids import TopicPartition
from kafkalite.coordinator.groups.rules.consumer.group import ConsumerGroup
from kafkalite.coordinator.groups.rules.group import Group
from kafkalite.coordinator.groups.rules.records import OffsetRecord, PendingOffset, StoredOffset
from kafkalite.coordinator.runtime.rules.effects import Ended

Change = OffsetRecord | PendingOffset | Ended
_Change = TypeVar("_Change", bound=Change)


class _Table:
    """Of two writes to one key the later in the log wins, whichever commits first, as in compaction."""

    def __init__(self) -> None:
        self.settled: dict[str, dict[TopicPartition, StoredOffset]] = {}
        # By producer, oldest first.
        self.pending: dict[tuple[str, TopicPartition], dict[int, OffsetRecord]] = {}
        self._keys_of_producer: dict[int, set[tuple[str, TopicPartition]]] = {}

    def apply(self, change: Change) -> None:
        if isinstance(change, OffsetRecord):
            self._settle(change)
            if self.pending:
                self.pending.pop((change.group_id, change.partition), None)
        elif isinstance(change, PendingOffset):
            key = (change.record.group_id, change.record.partition)
            writes = self.pending.setdefault(key, {})
            writes.pop(change.producer_id, None)
            writes[change.producer_id] = change.record
            self._keys_of_producer.setdefault(change.producer_id, set()).add(key)
        else:
            for key in self._keys_of_producer.pop(change.producer_id, ()):
                self._end(key, change)

    def _end(self, key: tuple[str, TopicPartition], ended: Ended) -> None:
        writes = self.pending.get(key, {})
        if ended.commit and ended.producer_id in writes:
            self._settle(writes[ended.producer_id])
            for earlier in list(writes)[: list(writes).index(ended.producer_id)]:
                del writes[earlier]
        writes.pop(ended.producer_id, None)
        if not writes:
            self.pending.pop(key, None)

    def _settle(self, record: OffsetRecord) -> None:
        group_id, partition, value = record
        if value is not None:
            self.settled.setdefault(group_id, {})[partition] = value
        elif (offsets := self.settled.get(group_id)) and offsets.pop(partition, None) and not offsets:
            del self.settled[group_id]


class GroupOffsets:
    """The committed offsets of one partition's groups, and those that are pending in transactions."""

    def __init__(self, topics: Mapping[str, Topic]) -> None:
        self._topics = topics
        # Decisions read `_decided`, so that a deletion covers a commit in flight. Clients read `_committed`.
        self._decided, self._committed = _Table(), _Table()
        self.latest = self._decided.settled

    def load(self, change: Change) -> None:
        self._decided.apply(change)
        self._committed.apply(change)

    def replay(self, change: Change) -> None:
        self._committed.apply(change)

    def decide(self, change: _Change) -> _Change:
        self._decided.apply(change)
        return change

    def pending_groups(self) -> set[str]:
        return {group_id for group_id, _ in self._decided.pending}

    def delete(self, group_id: str, partitions: Iterable[TopicPartition] | None = None) -> list[OffsetRecord]:
        """With None, all that the group has."""
        held = {
            *self.latest.get(group_id, ()),
            *(each for id, each in self._decided.pending if id == group_id),
        }
        doomed = held if partitions is None else held.intersection(partitions)
        return [self.decide(OffsetRecord(group_id, each, None)) for each in sorted(doomed)]

    def fetch(self, request: FetchOffsetsRequest) -> CommittedOffsets:
        for pending in (self._decided.pending, self._committed.pending) if request.require_stable else ():
            asked = ((request.group_id, partition) for partition in request.partitions)
            for group_id, partition in pending if request.all_partitions else asked:
                if group_id == request.group_id and (group_id, partition) in pending:
                    raise error_for(
                        ErrorCode.UNSTABLE_OFFSET_COMMIT,
                        f"A transaction is committing {group_id!r}'s offset of {partition}",
                    )
        held = self._committed.settled.get(request.group_id, {})
        return CommittedOffsets(
            tuple(
                CommittedOffset(partition, stored.offset, stored.leader_epoch, stored.metadata)
                for partition in (sorted(held) if request.all_partitions else request.partitions)
                if (stored := held.get(partition)) and self._topic_lives(partition, stored)
            )
        )

    def delete_orphans(self) -> list[OffsetRecord]:
        """Deletes the offsets of topics that are gone. It goes by topic id, so any coordinator can."""
        orphans = [
            (group_id, partition)
            for group_id, offsets in self.latest.items()
            for partition, stored in offsets.items()
            if not self._topic_lives(partition, stored)
        ]
        return [self.decide(OffsetRecord(group_id, partition, None)) for group_id, partition in orphans]

    def delete_expired(self, group: Group | ConsumerGroup, before_ms: int) -> list[OffsetRecord]:
        """An offset expires when it is old and has not been in use for as long (KIP-211)."""
        if not group.may_expire_offsets(before_ms):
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
