"""The records of a consumer group in __consumer_offsets, in the formats that Kafka's tools read."""

import sys
from collections.abc import Mapping
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

from kafkalite.api.consumer_groups import TopicIdPartition, by_topic_id
from kafkalite.api.groups import GroupProtocol
from kafkalite.coordinator.groups.rules.consumer.member import ClassicOffer, Holding, MemberState, Profile
from kafkalite.coordinator.runtime.rules.effects import Headers
from kafkalite.coordinator.runtime.rules.fields import INT16, Fields, text
from kafkalite.wire.kafka.codec.reader import Reader, derive_reader
from kafkalite.wire.kafka.codec.schema import Int8, Int32, Int64, Struct, Uuid, field
from kafkalite.wire.kafka.codec.writer import Writer, derive_writer

_VALUE_VERSION = b"\0\0"


class Kind(IntEnum):
    """The version that a key begins with."""

    GROUP = 3
    PROFILE = 5
    TARGET_EPOCH = 6
    TARGET = 7
    HOLDING = 8
    PATTERN = 16


class GroupValue(Struct):
    epoch: Int32
    metadata_hash: Int64 = field(0, tag=0)


class TargetEpochValue(Struct):
    assignment_epoch: Int32
    assignment_timestamp: Int64 = field(0, tag=0)


class PatternValue(Struct):
    topics: list[str]
    version: Int64 = 0
    timestamp: Int64


class _Protocol(Struct):
    name: str
    metadata: bytes


class _Classic(Struct):
    is_present: Int8 = 1  # how Kafka begins a tagged struct that may be null
    session_timeout_ms: Int32
    protocols: list[_Protocol]


class _ProfileValue(Struct):
    instance_id: str | None
    rack_id: str | None
    client_id: str
    client_host: str
    topics: list[str]
    pattern: str | None
    rebalance_timeout_ms: Int32
    assignor: str | None
    classic: _Classic | None = field(None, tag=0)


class _Partitions(Struct):
    topic_id: Uuid
    partitions: list[Int32]
    epochs: list[Int32] | None = field(None, tag=0)


class _TargetValue(Struct):
    topics: list[_Partitions]


class _HoldingValue(Struct):
    epoch: Int32
    previous_epoch: Int32
    state: Int8
    assigned: list[_Partitions]
    revoking: list[_Partitions]


_STRUCTS: dict[Kind, type[Struct]] = {
    Kind.GROUP: GroupValue,
    Kind.PROFILE: _ProfileValue,
    Kind.TARGET_EPOCH: TargetEpochValue,
    Kind.TARGET: _TargetValue,
    Kind.HOLDING: _HoldingValue,
    Kind.PATTERN: PatternValue,
}
KEY_VERSIONS = tuple(INT16.pack(kind) for kind in Kind)
_OF_THE_GROUP = (Kind.GROUP, Kind.TARGET_EPOCH)


class ConsumerRecord(NamedTuple):
    group_id: str
    kind: Kind
    name: str  # a member's id, or a pattern; empty if it is of the whole group
    value: Any  # a Profile, a set of partitions, a Holding, or one of the public structs above; None deletes

    def encode(self) -> tuple[bytes, bytes | None, Headers]:
        group_id, kind, name, value = self
        key = INT16.pack(kind) + text(group_id) + (b"" if kind in _OF_THE_GROUP else text(name))
        if value is None:
            return key, None, ()
        return key, b"".join(_writer(kind)(_to_struct(value), bytearray(_VALUE_VERSION))), ()


def decode_consumer_record(key: bytes, value: bytes | None) -> ConsumerRecord:
    kind, named = Kind(INT16.unpack_from(key)[0]), Fields(key, *KEY_VERSIONS)
    group_id, name = named.text(), "" if kind in _OF_THE_GROUP else named.text()
    if value is None:
        return ConsumerRecord(group_id, kind, name, None)
    Fields(value, _VALUE_VERSION)
    struct, _ = _reader(kind)(memoryview(value), len(_VALUE_VERSION))
    return ConsumerRecord(group_id, kind, name, _from_struct(struct))


@cache
def _writer(kind: Kind) -> Writer:
    return derive_writer(_STRUCTS[kind], 0, flexible=True)


@cache
def _reader(kind: Kind) -> Reader[Any]:
    return derive_reader(_STRUCTS[kind], 0, flexible=True, max_elements=sys.maxsize)


def _to_struct(value: Profile | Holding | frozenset[TopicIdPartition] | Struct) -> Struct:
    if isinstance(value, Profile):
        fields = {name: getattr(value, name) for name in Profile.__slots__}
        if offer := value.classic:
            protocols = [_Protocol(name=each.name, metadata=each.metadata) for each in offer.protocols]
            fields["classic"] = _Classic(session_timeout_ms=offer.session_timeout_ms, protocols=protocols)
        return _ProfileValue(**fields)
    if isinstance(value, Holding):
        return _HoldingValue(
            epoch=value.epoch,
            previous_epoch=value.previous_epoch,
            state=value.state,
            assigned=_with_epochs(value.assigned),
            revoking=_with_epochs(value.revoking),
        )
    if isinstance(value, frozenset):
        topics = by_topic_id(value).items()
        return _TargetValue(topics=[_Partitions(topic_id=id, partitions=indexes) for id, indexes in topics])
    return value


def _from_struct(value: Struct) -> object:
    if isinstance(value, _ProfileValue):
        fields: dict[str, Any] = vars(value) | {"topics": tuple(value.topics), "pattern": value.pattern or ""}
        if offer := value.classic:
            protocols = tuple(GroupProtocol(each.name, each.metadata) for each in offer.protocols)
            fields["classic"] = ClassicOffer(offer.session_timeout_ms, protocols)
        return Profile(**fields)
    if isinstance(value, _HoldingValue):
        held = _epochs_of(value.assigned), _epochs_of(value.revoking)
        return Holding(value.epoch, value.previous_epoch, MemberState(value.state), *held)
    if isinstance(value, _TargetValue):
        return frozenset(TopicIdPartition(each.topic_id, i) for each in value.topics for i in each.partitions)
    return value


def _with_epochs(epochs: Mapping[TopicIdPartition, int]) -> list[_Partitions]:
    return [
        _Partitions(
            topic_id=id, partitions=indexes, epochs=[epochs[TopicIdPartition(id, i)] for i in indexes]
        )
        for id, indexes in by_topic_id(epochs).items()
    ]


def _epochs_of(topics: list[_Partitions]) -> dict[TopicIdPartition, int]:
    return {
        TopicIdPartition(each.topic_id, index): epoch
        for each in topics
        for index, epoch in zip(each.partitions, each.epochs or (), strict=True)
    }
