"""All the groups of one partition of __consumer_offsets, for one leader epoch."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kafkalite.api import groups as model
from kafkalite.api.admin import PartitionOutcome, PartitionOutcomes
from kafkalite.api.consumer_groups import JOINING, DescribeConsumerGroupRequest
from kafkalite.api.consumer_protocol import PROTOCOL_TYPE
from kafkalite.api.errors import ErrorCode, KafkaliteError, UnknownTopicError, error_for
from kafkalite.api.ids import TopicPartition
from kafkalite.api.request import Done, Request
from kafkalite.api.transactions import CommitTransactionOffsetsRequest
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.coordinator.groups.rules import membership
from kafkalite.coordinator.groups.rules.consumer import classic_members, describing, migration
from kafkalite.coordinator.groups.rules.consumer import membership as consumers
from kafkalite.coordinator.groups.rules.consumer.group import ConsumerGroup
from kafkalite.coordinator.groups.rules.consumer.records import ConsumerRecord, Kind
from kafkalite.coordinator.groups.rules.consumer.subscriptions import ClusterView
from kafkalite.coordinator.groups.rules.group import Group, State
from kafkalite.coordinator.groups.rules.members import unknown_member
from kafkalite.coordinator.groups.rules.offsets import GroupOffsets
from kafkalite.coordinator.groups.rules.records import (
    GroupRecord,
    OffsetRecord,
    PendingOffset,
    StoredGroup,
    StoredOffset,
    decode,
    fits,
)
from kafkalite.coordinator.groups.rules.remade_topics import refuse_if_remade
from kafkalite.coordinator.runtime.rules.effects import (
    Caller,
    CoordinatorRecord,
    Effect,
    Ended,
    Headers,
    Now,
    TurnTaker,
)

_EXPIRY = "expiry"
_Commit = model.CommitOffsetsRequest | CommitTransactionOffsetsRequest


@dataclass(frozen=True, slots=True)
class Join(Request[model.Joined]):
    request: model.JoinGroupRequest
    id_suffix: str  # random, in case the member needs an id


class Groups(TurnTaker):
    """The state machine of one `__consumer_offsets` partition: its groups and their offsets."""

    def __init__(self, config: BrokerConfig, cluster: ClusterView) -> None:
        """`on_topics_gone` follows each removal of topics from the `cluster`."""
        super().__init__()
        self.groups: dict[str, Group | ConsumerGroup] = {}
        self._config = config
        self._cluster = cluster
        self._topics = cluster.topics
        self._offsets = GroupOffsets(cluster.topics)
        self._loaded: dict[str, StoredGroup | None] = {}
        self._loaded_consumers: dict[str, dict[tuple[Kind, str], Any]] = defaultdict(dict)

    def load(self, key: bytes, value: bytes | None, headers: Headers, producer_id: int | None = None) -> None:
        record = decode(key, value, headers)
        if isinstance(record, GroupRecord):
            self._loaded[record.group_id] = record.value
        elif isinstance(record, OffsetRecord):
            self._offsets.load(record if producer_id is None else PendingOffset(producer_id, record))
        elif record.value is None:
            self._loaded_consumers[record.group_id].pop((record.kind, record.name), None)
        else:
            self._loaded_consumers[record.group_id][record.kind, record.name] = record.value

    def load_marker(self, ended: Ended) -> None:
        self._offsets.load(ended)

    def replay(self, record: CoordinatorRecord | Ended) -> None:
        """A live group is ahead of its record, which it wrote itself."""
        if isinstance(record, OffsetRecord | PendingOffset | Ended):
            self._offsets.replay(record)

    def on_marker(self, ended: Ended, now: Now) -> list[Effect]:
        """It has been appended, and will be replayed like a record."""
        self._offsets.decide(ended)
        return []

    def on_loaded(self, now: Now) -> list[Effect]:
        effects = self._turn.begin(now)
        for group_id in [*self._offsets.latest, *sorted(self._offsets.pending_groups())]:
            self._keep(self._found_or_new(group_id))
        for group_id, stored in self._loaded.items():
            if stored:
                self._keep(group := Group(group_id, self._config, self._turn))
                group.restore(stored)
        for group_id, records in self._loaded_consumers.items():
            if records and self._loaded.get(group_id):  # a move between the protocols was cut short
                self._turn.store(
                    [ConsumerRecord(group_id, *key, None) for key in sorted(records, reverse=True)]
                )
            elif records:
                self._keep(other := ConsumerGroup(group_id, self._config, self._turn, self._cluster))
                other.restore(records)
                self._settle(group_id)
        self._loaded.clear()
        self._loaded_consumers.clear()
        return effects + self.on_topics_gone(now)

    def on_request(self, request: Request[Any], caller: Caller, now: Now) -> list[Effect]:
        effects = self._turn.begin(now)
        try:
            _HANDLERS[type(request)](self, request, caller)
        except KafkaliteError as error:
            self._turn.answer(caller, error.with_traceback(None))
        return effects

    def on_wake(self, key: Any, now: Now) -> list[Effect]:
        effects = self._turn.begin(now)
        if key == _EXPIRY:
            self._expire()
        elif group := self.groups.get(key[0]):
            group.on_wake(*key[1:])
            self._settle(group.id)
        return effects

    def force_rebalance(self, group_id: str, now: Now) -> list[Effect]:
        effects = self._turn.begin(now)
        if (group := self.groups.get(group_id)) and not group.is_empty:
            group.rebalance()
        return effects

    def on_topics_gone(self, now: Now) -> list[Effect]:
        effects = self._turn.begin(now)
        if records := self._offsets.delete_orphans():
            self._turn.store(records)
        return effects

    def _join(self, join: Join, caller: Caller) -> None:
        request = join.request
        check_named(request.group_id)
        membership.check_join(request, self._config)
        if request.member_id:
            group = self._group_of(request.group_id, request.member_id)
        else:
            group = self._found_or_new(request.group_id)
        if isinstance(group, ConsumerGroup) and not group.is_empty:
            classic_members.join(group, request, caller, join.id_suffix)
            self._settle(group.id)
            return
        classic = group if isinstance(group, Group) else Group(group.id, self._config, self._turn)
        membership.join(classic, request, caller, join.id_suffix)
        if classic is not group:  # an empty group takes the type of whoever joins it, and keeps its offsets
            self._turn.store(group.end())
        self._keep(classic)

    def _sync(self, request: model.SyncGroupRequest, caller: Caller) -> None:
        group = self._group_of(request.group_id, request.member.member_id)
        if isinstance(group, Group):
            membership.sync(group, request, caller, self._topics)
        else:
            classic_members.sync(group, request, caller)

    def _heartbeat(self, request: model.HeartbeatRequest, caller: Caller) -> None:
        group = self._group_of(request.group_id, request.member.member_id)
        if isinstance(group, Group):
            membership.heartbeat(group, request, caller)
        else:
            classic_members.heartbeat(group, request, caller)

    def _leave(self, request: model.LeaveGroupRequest, caller: Caller) -> None:
        group = self._group_of(request.group_id, request.member_id or request.instance_id)
        if isinstance(group, Group):
            membership.leave(group, request, caller)
        else:
            classic_members.leave(group, request, caller)
            self._settle(group.id)

    def _consumer_heartbeat(self, beat: consumers.Beat, caller: Caller) -> None:
        request, group = beat.request, self.groups.get(beat.request.group_id)
        consumers.check_heartbeat(request, self._config)
        if not isinstance(group, ConsumerGroup):
            if request.member_epoch != JOINING:  # it was removed, and then its group went or changed type
                is_strict = self._config.strict_answers_enable
                raise error_for(
                    ErrorCode.GROUP_ID_NOT_FOUND if is_strict else ErrorCode.UNKNOWN_MEMBER_ID,
                    f"There is no consumer group {request.group_id!r}: join it anew",
                )
            if group:
                group = migration.upgrade(group, self._cluster)
            else:
                group = ConsumerGroup(request.group_id, self._config, self._turn, self._cluster)
                group.begin()
            self._keep(group)
        try:
            consumers.heartbeat(group, beat, caller)
        finally:
            self._settle(group.id)

    def _settle(self, group_id: str) -> None:
        """After anything that may have changed a consumer group's members."""
        if isinstance(group := self.groups[group_id], ConsumerGroup):
            group.store()
            self.groups[group_id] = migration.downgrade(group) or group

    def _commit(self, request: _Commit, caller: Caller) -> None:
        unknown = [self._unknown(each.partition, each.topic_id) for each in request.offsets]
        known = [each.partition for each, error in zip(request.offsets, unknown, strict=True) if not error]
        refusal = self._refusal_of_commit(request, known) if known else None
        if refusal and not any(unknown):
            raise refusal
        producer = None if isinstance(request, model.CommitOffsetsRequest) else request.transaction.producer
        records, outcomes, now_ms = [], [], self._turn.now.wall_ms
        for each, missing in zip(request.offsets, unknown, strict=True):
            error = missing or refusal or (self._too_long(each.metadata) if each.metadata else None)
            if error is None and each.topic_id is None and request.member:
                group, topic = self.groups[request.group_id], self._topics[each.partition.topic]
                error = refuse_if_remade(group, request, topic, each.partition.partition)
            outcomes.append(PartitionOutcome(each.partition, error))
            if error is None:
                topic_id = self._topics[each.partition.topic].id
                stored = StoredOffset(each.offset, each.leader_epoch, each.metadata, now_ms, topic_id)
                record = OffsetRecord(request.group_id, each.partition, stored)
                change = record if producer is None else PendingOffset(producer.id, record)
                self._offsets.decide(change)
                records.append(change)
        self._turn.store_then_answer(records, caller, PartitionOutcomes(tuple(outcomes)), producer)

    def _refusal_of_commit(self, request: _Commit, known: list[TopicPartition]) -> KafkaliteError | None:
        is_plain, claim = isinstance(request, model.CommitOffsetsRequest), request.member
        knows_epochs = request.knows_member_epochs
        if request.group_id not in self.groups and claim and claim.generation >= 0:
            code = ErrorCode.GROUP_ID_NOT_FOUND if knows_epochs else ErrorCode.ILLEGAL_GENERATION
            return error_for(code, f"There is no group {request.group_id!r}: join it")
        self._keep(group := self._found_or_new(request.group_id))
        try:
            if isinstance(group, ConsumerGroup):
                if_stale = None if is_plain else ErrorCode.ILLEGAL_GENERATION
                if_stale = ErrorCode.STALE_MEMBER_EPOCH if knows_epochs else if_stale
                if is_plain or claim:
                    consumers.admit_commit(group, claim, known, if_stale=if_stale)
            elif is_plain:
                membership.admit_commit(group, claim)
            elif claim:  # its generation fences it, whatever state the group is in (KIP-447)
                membership.current_member(group, claim)
        except KafkaliteError as error:
            return error.with_traceback(None)
        return None

    def _fetch(self, request: model.FetchOffsetsRequest, caller: Caller) -> None:
        if (claim := request.member) and isinstance(
            group := self.groups.get(request.group_id), ConsumerGroup
        ):
            consumers.check_epoch(group, group.members.identify(claim.member_id, None), claim.generation)
        self._turn.answer(caller, self._offsets.fetch(request))

    def _delete_offsets(self, request: model.DeleteOffsetsRequest, caller: Caller) -> None:
        check_named(request.group_id)
        group = self._existing(request.group_id)
        if group.protocol_type != PROTOCOL_TYPE:
            _check_empty(group)
        in_use, outcomes = group.subscribed_topics(), []
        for partition in request.partitions:
            error = self._unknown(partition)
            if error is None and (in_use is None or partition.topic in in_use):
                error = error_for(
                    ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC, f"Group {group.id!r} is reading {partition.topic!r}"
                )
            outcomes.append(PartitionOutcome(partition, error))
        records = self._offsets.delete(group.id, [each.partition for each in outcomes if not each.error])
        self._turn.store(
            records, lambda error: self._turn.answer(caller, error or PartitionOutcomes(tuple(outcomes)))
        )

    def _describe(self, request: model.DescribeGroupRequest, caller: Caller) -> None:
        if isinstance(group := self.groups.get(request.group_id), ConsumerGroup):
            self._turn.answer(caller, describing.describe_as_classic(group))
        elif group:
            self._turn.answer(caller, group.describe())
        else:
            self._turn.answer(caller, model.DescribedGroup(request.group_id, State.DEAD.value, "", "", 0, ()))

    def _describe_consumers(self, request: DescribeConsumerGroupRequest, caller: Caller) -> None:
        check_named(request.group_id)
        if not isinstance(group := self._existing(request.group_id), ConsumerGroup):
            raise error_for(ErrorCode.GROUP_ID_NOT_FOUND, f"Group {group.id!r} is a classic group")
        self._turn.answer(caller, describing.describe(group))

    def _list(self, _: model.ListGroupsRequest, caller: Caller) -> None:
        listed = (
            model.ListedGroup(id, each.state.value, each.protocol_type, each.type)
            for id, each in self.groups.items()
        )
        self._turn.answer(caller, model.ListedGroups(tuple(listed)))

    def _delete(self, request: model.DeleteGroupRequest, caller: Caller) -> None:
        _check_empty(group := self._existing(request.group_id))
        self._turn.store_then_answer(self._bury(group), caller, Done())

    def _expire(self) -> None:
        before_ms = self._turn.now.expiry_ms - self._config.offsets_retention_minutes * 60_000
        records: list[CoordinatorRecord] = []
        pending = self._offsets.pending_groups()
        for group in [each for each in self.groups.values() if each.id not in pending]:
            records += self._offsets.delete_expired(group, before_ms)
            is_awaited = isinstance(group, Group) and group.pending
            if group.is_empty and not is_awaited and group.id not in self._offsets.latest:
                records += self._bury(group)
        if records:
            self._turn.store(records)
        if self.groups:
            self._turn.wake(_EXPIRY, self._config.offsets_retention_check_interval_ms)

    def _bury(self, group: Group | ConsumerGroup) -> list[CoordinatorRecord]:
        del self.groups[group.id]
        return [*self._offsets.delete(group.id), *group.end()]

    def _found_or_new(self, group_id: str) -> Group | ConsumerGroup:
        return self.groups.get(group_id) or Group(group_id, self._config, self._turn)

    def _keep(self, group: Group | ConsumerGroup) -> None:
        if not self.groups:
            self._turn.wake(_EXPIRY, self._config.offsets_retention_check_interval_ms)
        self.groups[group.id] = group

    def _group_of(self, group_id: str, member_id: str | None) -> Group | ConsumerGroup:
        check_named(group_id)
        if group_id not in self.groups:
            raise unknown_member(member_id)
        return self.groups[group_id]

    def _existing(self, group_id: str) -> Group | ConsumerGroup:
        if group_id not in self.groups:
            raise error_for(ErrorCode.GROUP_ID_NOT_FOUND, f"There is no group {group_id!r}")
        return self.groups[group_id]

    def _unknown(self, partition: TopicPartition, topic_id: str | None = None) -> KafkaliteError | None:
        topic = self._topics.get(partition.topic)
        if topic and topic_id not in (None, topic.id):
            return UnknownTopicError(
                f"{topic.name} was deleted and made again", ErrorCode.INCONSISTENT_TOPIC_ID
            )
        if topic and 0 <= partition.partition < len(topic.partitions):
            return None
        return UnknownTopicError(f"There is no partition {partition!s:.300}")

    def _too_long(self, metadata: str) -> KafkaliteError | None:
        limit = self._config.offset_metadata_max_bytes
        if len(metadata) <= limit and fits(metadata):  # Kafka too counts characters
            return None
        return error_for(
            ErrorCode.OFFSET_METADATA_TOO_LARGE,
            f"A commit's metadata passes offset.metadata.max.bytes, {limit}",
        )


_HANDLERS: dict[type, Callable[[Groups, Any, Caller], None]] = {
    Join: Groups._join,
    consumers.Beat: Groups._consumer_heartbeat,
    DescribeConsumerGroupRequest: Groups._describe_consumers,
    model.SyncGroupRequest: Groups._sync,
    model.HeartbeatRequest: Groups._heartbeat,
    model.LeaveGroupRequest: Groups._leave,
    model.CommitOffsetsRequest: Groups._commit,
    CommitTransactionOffsetsRequest: Groups._commit,
    model.FetchOffsetsRequest: Groups._fetch,
    model.DeleteOffsetsRequest: Groups._delete_offsets,
    model.DescribeGroupRequest: Groups._describe,
    model.ListGroupsRequest: Groups._list,
    model.DeleteGroupRequest: Groups._delete,
}


def check_named(group_id: str) -> None:
    if not group_id:
        raise error_for(ErrorCode.INVALID_GROUP_ID, "This request needs a group id that is not empty")


def _check_empty(group: Group | ConsumerGroup) -> None:
    if not group.is_empty:
        raise error_for(ErrorCode.NON_EMPTY_GROUP, f"Group {group.id!r} has members: stop them first")
