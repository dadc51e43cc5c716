"""The records of __consumer_offsets, in the formats that Kafka's tools read."""

import json
import struct
from typing import NamedTuple

from kafkalite.api.ids import TopicPartition
from kafkalite.coordinator.groups.rules.consumer.records import (
    KEY_VERSIONS,
    ConsumerRecord,
    decode_consumer_record,
)
from kafkalite.coordinator.runtime.rules.effects import Headers
from kafkalite.coordinator.runtime.rules.fields import INT32, INT64, Fields, text

MAX_TEXT_BYTES = 32767
TOPIC_ID_HEADER = "topic.id"  # value version 3 has no field for it
_TOPIC_IDS_HEADER = "topic.ids"

_OFFSET_KEY, _GROUP_KEY, _VALUE = b"\0\1", b"\0\2", b"\0\3"  # the versions that they begin with
_POSITION = struct.Struct(">qi")


class StoredOffset(NamedTuple):
    offset: int
    leader_epoch: int | None
    metadata: str
    commit_ms: int
    topic_id: str


class OffsetRecord(NamedTuple):
    group_id: str
    partition: TopicPartition
    value: StoredOffset | None

    def encode(self) -> tuple[bytes, bytes | None, Headers]:
        group_id, (topic, index), value = self
        key = b"".join((_OFFSET_KEY, text(group_id), text(topic), INT32.pack(index)))
        if value is None:
            return key, None, ()
        offset, epoch, metadata, commit_ms, topic_id = value
        position = _POSITION.pack(offset, -1 if epoch is None else epoch)
        encoded = b"".join((_VALUE, position, text(metadata), INT64.pack(commit_ms)))
        return key, encoded, ((TOPIC_ID_HEADER, topic_id.encode()),)


class PendingOffset(NamedTuple):
    """One that a transaction has written. It counts only once that commits."""

    producer_id: int
    record: OffsetRecord

    def encode(self) -> tuple[bytes, bytes | None, Headers]:
        return self.record.encode()


class StoredMember(NamedTuple):
    id: str
    instance_id: str | None
    client_id: str
    client_host: str
    rebalance_timeout_ms: int
    session_timeout_ms: int
    subscription: bytes
    assignment: bytes


class StoredGroup(NamedTuple):
    protocol_type: str
    generation: int
    protocol: str | None
    leader_id: str | None
    state_since_ms: int
    members: tuple[StoredMember, ...]
    topic_ids: dict[str, str]


class GroupRecord(NamedTuple):
    group_id: str
    value: StoredGroup | None

    def encode(self) -> tuple[bytes, bytes | None, Headers]:
        key, group = _GROUP_KEY + text(self.group_id), self.value
        if group is None:
            return key, None, ()
        parts = [_VALUE, text(group.protocol_type), INT32.pack(group.generation), text(group.protocol)]
        parts += text(group.leader_id), INT64.pack(group.state_since_ms), INT32.pack(len(group.members))
        for member in group.members:
            parts += map(text, (member.id, member.instance_id, member.client_id, member.client_host))
            parts += INT32.pack(member.rebalance_timeout_ms), INT32.pack(member.session_timeout_ms)
            for payload in (member.subscription, member.assignment):
                parts += INT32.pack(len(payload)), payload
        headers = [(_TOPIC_IDS_HEADER, json.dumps(group.topic_ids).encode())] if group.topic_ids else []
        return key, b"".join(parts), headers


def decode(key: bytes, value: bytes | None, headers: Headers) -> OffsetRecord | GroupRecord | ConsumerRecord:
    if key.startswith(KEY_VERSIONS):
        return decode_consumer_record(key, value)
    named = Fields(key, _OFFSET_KEY, _GROUP_KEY)
    group_id, fields = named.text(), None if value is None else Fields(value, _VALUE)
    if key.startswith(_GROUP_KEY):
        return GroupRecord(group_id, None if fields is None else _group(fields, headers))
    partition = TopicPartition(named.text(), named.number(INT32))
    return OffsetRecord(group_id, partition, None if fields is None else _offset(fields, headers))


def fits(string: str, limit_bytes: int = MAX_TEXT_BYTES) -> bool:
    return len(string) * 4 <= limit_bytes or len(string.encode()) <= limit_bytes


def _offset(fields: Fields, headers: Headers) -> StoredOffset:
    offset, epoch = fields.number(INT64), fields.number(INT32)
    topic_id = (dict(headers)[TOPIC_ID_HEADER] or b"").decode()
    return StoredOffset(offset, None if epoch == -1 else epoch, fields.text(), fields.number(INT64), topic_id)


def _group(fields: Fields, headers: Headers) -> StoredGroup:
    return StoredGroup(
        protocol_type=fields.text(),
        generation=fields.number(INT32),
        protocol=fields.nullable_text(),
        leader_id=fields.nullable_text(),
        state_since_ms=fields.number(INT64),
        members=tuple(_member(fields) for _ in range(fields.number(INT32))),
        topic_ids=json.loads(bytes(dict(headers).get(_TOPIC_IDS_HEADER) or b"{}")),
    )


def _member(fields: Fields) -> StoredMember:
    return StoredMember(
        id=fields.text(),
        instance_id=fields.nullable_text(),
        client_id=fields.text(),
        client_host=fields.text(),
        rebalance_timeout_ms=fields.number(INT32),
        session_timeout_ms=fields.number(INT32),
        subscription=fields.blob(),
        assignment=fields.blob(),
    )
