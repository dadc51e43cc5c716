"""The records of __consumer_offsets, in the formats that Kafka's tools read."""

import struct
from typing import NamedTuple

from kafkalite.model.ids import TopicPartition
from kafkalite.rules.groups.effects import Headers

MAX_TEXT_BYTES = 32767
TOPIC_ID_HEADER = "topic.id"  # value version 3 has no field for it

_OFFSET_KEY, _GROUP_KEY, _VALUE = b"\0\1", b"\0\2", b"\0\3"  # the versions that they begin with
_INT16, _INT32, _INT64 = struct.Struct(">h"), struct.Struct(">i"), struct.Struct(">q")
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
        key = b"".join((_OFFSET_KEY, _text(group_id), _text(topic), _INT32.pack(index)))
        if value is None:
            return key, None, ()
        offset, epoch, metadata, commit_ms, topic_id = value
        position = _POSITION.pack(offset, -1 if epoch is None else epoch)
        encoded = b"".join((_VALUE, position, _text(metadata), _INT64.pack(commit_ms)))
        return key, encoded, ((TOPIC_ID_HEADER, topic_id.encode()),)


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


class GroupRecord(NamedTuple):
    group_id: str
    value: StoredGroup | None

    def encode(self) -> tuple[bytes, bytes | None, Headers]:
        key, group = _GROUP_KEY + _text(self.group_id), self.value
        if group is None:
            return key, None, ()
        parts = [_VALUE, _text(group.protocol_type), _INT32.pack(group.generation), _text(group.protocol)]
        parts += _text(group.leader_id), _INT64.pack(group.state_since_ms), _INT32.pack(len(group.members))
        for member in group.members:
            parts += map(_text, (member.id, member.instance_id, member.client_id, member.client_host))
            parts += _INT32.pack(member.rebalance_timeout_ms), _INT32.pack(member.session_timeout_ms)
            for payload in (member.subscription, member.assignment):
                parts += _INT32.pack(len(payload)), payload
        return key, b"".join(parts), ()


def decode(key: bytes, value: bytes | None, headers: Headers) -> OffsetRecord | GroupRecord:
    named = _Fields(key, _OFFSET_KEY, _GROUP_KEY)
    group_id, fields = named.text(), None if value is None else _Fields(value, _VALUE)
    if key.startswith(_GROUP_KEY):
        return GroupRecord(group_id, None if fields is None else _group(fields))
    partition = TopicPartition(named.text(), named.number(_INT32))
    return OffsetRecord(group_id, partition, None if fields is None else _offset(fields, headers))


def fits(text: str, limit_bytes: int = MAX_TEXT_BYTES) -> bool:
    return len(text) * 4 <= limit_bytes or len(text.encode()) <= limit_bytes


def _text(text: str | None) -> bytes:
    return b"\xff\xff" if text is None else _INT16.pack(len(data := text.encode())) + data


class _Fields:
    """Reads what only a coordinator can have written."""

    def __init__(self, data: bytes, *versions: bytes) -> None:
        if not data.startswith(versions):
            raise ValueError(f"A coordinator's record has the unknown version 0x{data[:2].hex()}")
        self._data, self._position = data, _INT16.size

    def number(self, width: struct.Struct) -> int:
        number: int = width.unpack_from(self._data, self._position)[0]
        self._position += width.size
        return number

    def blob(self) -> bytes:
        return self._take(self.number(_INT32))

    def text(self) -> str:
        return self._take(self.number(_INT16)).decode()

    def nullable_text(self) -> str | None:
        return None if (size := self.number(_INT16)) < 0 else self._take(size).decode()

    def _take(self, size: int) -> bytes:
        self._position += size
        return self._data[self._position - size : self._position]


def _offset(fields: _Fields, headers: Headers) -> StoredOffset:
    offset, epoch = fields.number(_INT64), fields.number(_INT32)
    topic_id = (dict(headers)[TOPIC_ID_HEADER] or b"").decode()
    return StoredOffset(
        offset, None if epoch == -1 else epoch, fields.text(), fields.number(_INT64), topic_id
    )


def _group(fields: _Fields) -> StoredGroup:
    return StoredGroup(
        protocol_type=fields.text(),
        generation=fields.number(_INT32),
        protocol=fields.nullable_text(),
        leader_id=fields.nullable_text(),
        state_since_ms=fields.number(_INT64),
        members=tuple(_member(fields) for _ in range(fields.number(_INT32))),
    )


def _member(fields: _Fields) -> StoredMember:
    return StoredMember(
        id=fields.text(),
        instance_id=fields.nullable_text(),
        client_id=fields.text(),
        client_host=fields.text(),
        rebalance_timeout_ms=fields.number(_INT32),
        session_timeout_ms=fields.number(_INT32),
        subscription=fields.blob(),
        assignment=fields.blob(),
    )
