"""The records of __transaction_state, in the formats that Kafka's tools read.

Those of joint transactions have key versions that Kafka does not use.
"""

import itertools
import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from kafkalite.api.data import ProducerId
from kafkalite.api.ids import TopicPartition
from kafkalite.api.transactions import JointTransaction
from kafkalite.coordinator.runtime.rules.effects import Headers
from kafkalite.coordinator.runtime.rules.fields import INT32, INT64, Fields, text, varint

_PREVIOUS_HEADER = "producer.previous"  # the value has no field for its epoch
_KEY, _CLASSIC, _FLEXIBLE = b"\0\0", b"\0\0", b"\0\1"  # the versions that they begin with
_JOINT_HEADER = "joint"
_BRANCH_KEY, _DECISION_KEY = b"\x40\0", b"\x40\1"
_PRODUCER = struct.Struct(">qh")
_HEAD = struct.Struct(">qhib")
_NO_TAGS = b"\0"
_OWN_EPOCH_TAGS = b"\1\2\2\0\2"  # one tagged field: number 2, the client's transaction version, is 2


class Status(IntEnum):
    Empty = 0
    Ongoing = 1
    PrepareCommit = 2
    PrepareAbort = 3
    CompleteCommit = 4
    CompleteAbort = 5


@dataclass(frozen=True, slots=True)
class Stored:
    producer: ProducerId
    timeout_ms: int
    status: Status
    updated_ms: int
    started_ms: int | None = None
    partitions: frozenset[TopicPartition] = frozenset()
    own_epoch: bool = False
    # What the same instance had before its epoch last rose, so that its retry is not taken for a zombie's.
    previous: ProducerId | None = None


class TransactionRecord(NamedTuple):
    transactional_id: str
    value: Stored | None

    def encode(self) -> tuple[bytes, bytes | None, Headers]:
        key, stored = _KEY + text(self.transactional_id), self.value
        if stored is None:
            return key, None, ()
        flexible = stored.own_epoch

        def count(size: int) -> bytes:
            return varint(size + 1) if flexible else INT32.pack(size)

        topics = [
            (name, [each.partition for each in group])
            for name, group in itertools.groupby(sorted(stored.partitions), key=lambda each: each.topic)
        ]
        parts = [
            _FLEXIBLE if flexible else _CLASSIC,
            _HEAD.pack(stored.producer.id, stored.producer.epoch, stored.timeout_ms, stored.status),
            count(len(topics)),
        ]
        for name, indexes in topics:
            parts += count(len(name)) + name.encode() if flexible else text(name), count(len(indexes))
            parts += *map(INT32.pack, indexes), _NO_TAGS if flexible else b""
        parts += (
            INT64.pack(stored.updated_ms),
            INT64.pack(-1 if stored.started_ms is None else stored.started_ms),
        )
        parts.append(_OWN_EPOCH_TAGS if flexible else b"")
        previous = stored.previous
        headers = [(_PREVIOUS_HEADER, _PRODUCER.pack(previous.id, previous.epoch))] if previous else []
        return key, b"".join(parts), headers


@dataclass(frozen=True, slots=True)
class Branch:
    """One producer's part of a joint transaction."""

    joint: JointTransaction
    stored: Stored


class BranchRecord(NamedTuple):
    transactional_id: str
    producer_id: int
    value: Branch | None

    def encode(self) -> tuple[bytes, bytes | None, Headers]:
        key = _BRANCH_KEY + text(self.transactional_id) + INT64.pack(self.producer_id)
        if self.value is None:
            return key, None, ()
        _, value, headers = TransactionRecord(self.transactional_id, self.value.stored).encode()
        return key, value, [*headers, (_JOINT_HEADER, _CLASSIC + _encode_joint(self.value.joint))]


@dataclass(frozen=True, slots=True)
class Decision:
    """The last joint transaction of an id that committed, and the last since then that aborted."""

    committed: JointTransaction | None = None
    aborted: JointTransaction | None = None
    updated_ms: int = 0


class DecisionRecord(NamedTuple):
    transactional_id: str
    value: Decision | None

    def encode(self) -> tuple[bytes, bytes | None, Headers]:
        key, decision = _DECISION_KEY + text(self.transactional_id), self.value
        if decision is None:
            return key, None, ()
        joints = _encode_joint(decision.committed) + _encode_joint(decision.aborted)
        return key, _CLASSIC + joints + INT64.pack(decision.updated_ms), ()


def decode(
    key: bytes, value: bytes | None, headers: Headers
) -> TransactionRecord | BranchRecord | DecisionRecord:
    key_fields = Fields(key, _KEY, _BRANCH_KEY, _DECISION_KEY)
    name = key_fields.text()
    if key.startswith(_DECISION_KEY):
        return DecisionRecord(name, None if value is None else _decode_decision(name, value))
    stored = None if value is None else _decode_stored(value, headers)
    if key.startswith(_KEY):
        return TransactionRecord(name, stored)
    header = dict(headers).get(_JOINT_HEADER)
    joint = _decode_joint(name, Fields(header, _CLASSIC)) if header else None
    return BranchRecord(name, key_fields.number(INT64), Branch(joint, stored) if joint and stored else None)


def _encode_joint(joint: JointTransaction | None) -> bytes:
    if joint is None:
        return text(None)
    return text(joint.run) + INT64.pack(-1 if joint.sequence is None else joint.sequence)


def _decode_joint(name: str, fields: Fields) -> JointTransaction | None:
    if (run := fields.nullable_text()) is None:
        return None
    sequence = fields.number(INT64)
    return JointTransaction(name, run, None if sequence == -1 else sequence)


def _decode_decision(name: str, value: bytes) -> Decision:
    fields = Fields(value, _CLASSIC)
    return Decision(_decode_joint(name, fields), _decode_joint(name, fields), fields.number(INT64))


def _decode_stored(value: bytes, headers: Headers) -> Stored:
    fields, flexible = Fields(value, _CLASSIC, _FLEXIBLE), value.startswith(_FLEXIBLE)

    def count() -> int:
        return fields.varint() - 1 if flexible else fields.number(INT32)

    producer_id, epoch, timeout_ms, status = _HEAD.unpack(fields.take(_HEAD.size))
    partitions = set()
    for _ in range(count()):
        name = fields.take(count()).decode() if flexible else fields.text()
        partitions |= {TopicPartition(name, fields.number(INT32)) for _ in range(count())}
        fields.take(len(_NO_TAGS) if flexible else 0)
    updated_ms, started_ms = fields.number(INT64), fields.number(INT64)
    previous = dict(headers).get(_PREVIOUS_HEADER)
    return Stored(
        ProducerId(producer_id, epoch),
        timeout_ms,
        Status(status),
        updated_ms,
        None if started_ms == -1 else started_ms,
        frozenset(partitions),
        own_epoch=flexible,
        previous=ProducerId(*_PRODUCER.unpack(previous)) if previous else None,
    )
