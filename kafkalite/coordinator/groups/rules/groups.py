"""All the groups of one partition of __consumer_offsets, for one leader epoch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kafkalite.api import groups as model
from kafkalite.api.admin import PartitionOutcome, PartitionOutcomes
from kafkalite.api.consumer_protocol import PROTOCOL_TYPE
from kafkalite.api.control import Topic
from kafkalite.api.errors import ErrorCode, KafkaliteError, UnknownTopicError, error_for
from kafkalite.api.ids import TopicPartition
from kafkalite.api.request import Done, Request
from kafkalite.api.transactions import CommitTransactionOffsetsRequest
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.coordinator.groups.rules import membership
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
from kafkalite.coordinator.runtime.rules.effects import (
    Caller,
    Completion,
    CoordinatorRecord,
    Effect,
    Ended,
    Headers,
    Now,
    Turn,
)

_EXPIRY = "expiry"
_Commit = model.CommitOffsetsRequest | CommitTransactionOffsetsRequest


@dataclass(frozen=True, slots=True)
class Join(Request[model.Joined]):
    request: model.JoinGroupRequest
    id_suffix: str  # random, in case the member needs an id


class Groups:
    """The state machine of one `__consumer_offsets` partition: its groups and their offsets."""

    def __init__(self, config: BrokerConfig, topics: Mapping[str, Topic]) -> None:
        """`topics` is the broker's own, which changes. `on_topics_gone` follows each removal."""
        self.groups: dict[str, Group] = {}
        self._config = config
        self._topics = topics
        self._turn = Turn(Now(0, 0))
        self._offsets = GroupOffsets(topics)
        self._loaded: dict[str, StoredGroup | None] = {}

    def load(self, key: bytes, value: bytes | None, headers: Headers, producer_id: int | None = None) -> None:
        record = decode(key, value, headers)
        if isinstance(record, GroupRecord):
            self._loaded[record.group_id] = record.value
        else:
            self._offsets.load(record if producer_id is None else PendingOffset(producer_id, record))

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
                self._keep(group := self._found_or_new(group_id))
                group.restore(stored)
        self._loaded.clear()
        return effects + self.on_topics_gone(now)

    def on_request(self, request: Request[Any], caller: Caller, now: Now) -> list[Effect]:
        effects = self._turn.begin(now)
        try:
            _HANDLERS[type(request)](self, request, caller)
        except KafkaliteError as error:
            self._turn.answer(caller, error.with_traceback(None))
        return effects

    def on_written(self, completion: Completion, error: KafkaliteError | None, now: Now) -> list[Effect]:
        effects = self._turn.begin(now)
        completion(error)
        return effects

    def on_wake(self, key: Any, now: Now) -> list[Effect]:
        effects = self._turn.begin(now)
        if key == _EXPIRY:
            self._expire()
        elif group := self.groups.get(key[0]):
            group.on_wake(*key[1:])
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
        membership.join(group, request, caller, join.id_suffix)
        self._keep(group)

    def _sync(self, request: model.SyncGroupRequest, caller: Caller) -> None:
        membership.sync(self._group_of(request.group_id, request.member.member_id), request, caller)

    def _heartbeat(self, request: model.HeartbeatRequest, caller: Caller) -> None:
        membership.heartbeat(self._group_of(request.group_id, request.member.member_id), request, caller)

    def _leave(self, request: model.LeaveGroupRequest, caller: Caller) -> None:
        group = self._group_of(request.group_id, request.member_id or request.instance_id)
        membership.leave(group, request, caller)

    def _commit(self, request: _Commit, caller: Caller) -> None:
        unknown = [self._unknown(each.partition, each.topic_id) for each in request.offsets]
        refusal = None if all(unknown) else self._refusal_of_commit(request)
        if refusal and not any(unknown):
            raise refusal
        producer = None if isinstance(request, model.CommitOffsetsRequest) else request.transaction.producer
        records, outcomes, now_ms = [], [], self._turn.now.wall_ms
        for each, missing in zip(request.offsets, unknown, strict=True):
            error = missing or refusal or (self._too_long(each.metadata) if each.metadata else None)
            outcomes.append(PartitionOutcome(each.partition, error))
            if error is None:
                topic_id = self._topics[each.partition.topic].id
                stored = StoredOffset(each.offset, each.leader_epoch, each.metadata, now_ms, topic_id)
                record = OffsetRecord(request.group_id, each.partition, stored)
                change = record if producer is None else PendingOffset(producer.id, record)
                self._offsets.decide(change)
                records.append(change)
        self._turn.store_then_answer(records, caller, PartitionOutcomes(tuple(outcomes)), producer)

    def _refusal_of_commit(self, request: _Commit) -> KafkaliteError | None:
        if request.group_id not in self.groups and request.member and request.member.generation >= 0:
            code = (
                ErrorCode.GROUP_ID_NOT_FOUND if request.knows_member_epochs else ErrorCode.ILLEGAL_GENERATION
            )
            return error_for(code, f"There is no group {request.group_id!r}: join it")
        self._keep(group := self._found_or_new(request.group_id))
        try:
            if isinstance(request, model.CommitOffsetsRequest):
                membership.admit_commit(group, request.member)
            elif request.member:  # its generation fences it, whatever state the group is in (KIP-447)
                membership.current_member(group, request.member)
        except KafkaliteError as error:
            return error.with_traceback(None)
        return None

    def _fetch(self, request: model.FetchOffsetsRequest, caller: Caller) -> None:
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
        if group := self.groups.get(request.group_id):
            self._turn.answer(caller, group.describe())
        else:
            self._turn.answer(caller, model.DescribedGroup(request.group_id, State.DEAD.value, "", "", 0, ()))

    def _list(self, _: model.ListGroupsRequest, caller: Caller) -> None:
        listed = (
            model.ListedGroup(id, each.state.value, each.protocol_type) for id, each in self.groups.items()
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
            if group.state is State.EMPTY and not group.pending and group.id not in self._offsets.latest:
                records += self._bury(group)
        if records:
            self._turn.store(records)
        if self.groups:
            self._turn.wake(_EXPIRY, self._config.offsets_retention_check_interval_ms)

    def _bury(self, group: Group) -> list[CoordinatorRecord]:
        for member_id in sorted(group.pending):
            group.drop_pending(member_id)
        group.move_to(State.DEAD)
        del self.groups[group.id]
        offsets = self._offsets.delete(group.id)
        return [*offsets, GroupRecord(group.id, None)]

    def _found_or_new(self, group_id: str) -> Group:
        return self.groups.get(group_id) or Group(group_id, self._config, self._turn)

    def _keep(self, group: Group) -> None:
        if not self.groups:
            self._turn.wake(_EXPIRY, self._config.offsets_retention_check_interval_ms)
        self.groups[group.id] = group

    def _group_of(self, group_id: str, member_id: str | None) -> Group:
        check_named(group_id)
        if group_id not in self.groups:
            raise unknown_member(member_id)
        return self.groups[group_id]

    def _existing(self, group_id: str) -> Group:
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


def _check_empty(group: Group) -> None:
    if group.state is not State.EMPTY:
        raise error_for(ErrorCode.NON_EMPTY_GROUP, f"Group {group.id!r} has members: stop them first")
