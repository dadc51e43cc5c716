"""What consumers put in the opaque payloads of a rebalance, encoded as Kafka's own clients encode it.

Each version only appends fields, so a payload newer than the last one known here is read as that one.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from kafkalite.api.errors import InvalidRequestError
from kafkalite.api.ids import TopicPartition

PROTOCOL_TYPE = "consumer"

_VERSION = 3
_INT16 = struct.Struct(">h")
_INT32 = struct.Struct(">i")


@dataclass(frozen=True, slots=True)
class Subscription:
    topics: tuple[str, ...]
    user_data: bytes | None = None
    owned: tuple[TopicPartition, ...] = ()  # since version 1
    generation: int | None = None  # in which they were owned; since version 2
    rack: str | None = None  # since version 3


@dataclass(frozen=True, slots=True)
class Assignment:
    partitions: tuple[TopicPartition, ...]
    user_data: bytes | None = None


def encode_subscription(subscription: Subscription) -> bytes:
    return b"".join(
        [
            _INT16.pack(_VERSION),
            _INT32.pack(len(subscription.topics)),
            *map(_text, subscription.topics),
            _blob(subscription.user_data),
            _partitions(subscription.owned),
            encode_generation(subscription.generation),
            _text(subscription.rack),
        ]
    )


def decode_subscription(payload: bytes) -> Subscription:
    reader = _Reader(payload, "subscription")
    version = reader.size(_INT16)
    return Subscription(
        topics=tuple([reader.text() for _ in range(reader.size(_INT32))]),
        user_data=reader.nullable(_INT32),
        owned=reader.partitions() if version >= 1 else (),
        generation=reader.generation() if version >= 2 else None,
        rack=reader.nullable_text() if version >= 3 else None,
    )


def encode_assignment(assignment: Assignment) -> bytes:
    return _INT16.pack(_VERSION) + _partitions(assignment.partitions) + _blob(assignment.user_data)


def decode_assignment(payload: bytes) -> Assignment:
    if not payload:  # what the coordinator gives a member that the leader left out
        return Assignment(())
    reader = _Reader(payload, "assignment")
    reader.size(_INT16)
    return Assignment(reader.partitions(), reader.nullable(_INT32))


def encode_generation(generation: int | None) -> bytes:
    """Encodes a generation, which is also the whole of the cooperative-sticky assignor's user data."""
    return _INT32.pack(-1 if generation is None else generation)


def encode_sticky_data(owned: Iterable[TopicPartition], generation: int | None) -> bytes:
    """The sticky assignor's user data. Its members give up all before they join, so `owned` cannot say it."""
    return _partitions(owned) + encode_generation(generation)


def decode_sticky_data(payload: bytes) -> tuple[tuple[TopicPartition, ...], int | None]:
    """What a member last owned, and when. Also reads the bare generation of cooperative-sticky."""
    reader = _Reader(payload, "sticky assignor's data")
    owned = () if len(payload) == _INT32.size else reader.partitions()
    return owned, reader.generation() if reader.left else None


def _text(text: str | None) -> bytes:
    return _INT16.pack(-1) if text is None else _INT16.pack(len(data := text.encode())) + data


def _blob(data: bytes | None) -> bytes:
    return _INT32.pack(-1) if data is None else _INT32.pack(len(data)) + data


def _partitions(partitions: Iterable[TopicPartition]) -> bytes:
    by_topic = defaultdict(list)
    for topic, number in partitions:
        by_topic[topic].append(number)
    return _INT32.pack(len(by_topic)) + b"".join(
        _text(topic) + struct.pack(f">i{len(numbers)}i", len(numbers), *numbers)
        for topic, numbers in by_topic.items()
    )


class _Reader:
    def __init__(self, payload: bytes, what: str) -> None:
        self.left = memoryview(payload)
        self._what = what

    def size(self, width: struct.Struct) -> int:
        if (size := self._number(width)) < 0:
            raise self._malformed(f"it has {size} for a version or a size")
        return size

    def generation(self) -> int | None:
        return None if (generation := self._number(_INT32)) < 0 else generation

    def nullable(self, width: struct.Struct) -> bytes | None:
        return None if (size := self._number(width)) < 0 else bytes(self._take(size))

    def nullable_text(self) -> str | None:
        try:
            return None if (data := self.nullable(_INT16)) is None else data.decode()
        except UnicodeDecodeError:
            raise self._malformed("a name is not UTF-8") from None

    def text(self) -> str:
        if (text := self.nullable_text()) is None:
            raise self._malformed("a topic has no name")
        return text

    def partitions(self) -> tuple[TopicPartition, ...]:
        found = []
        for _ in range(self.size(_INT32)):
            topic = self.text()
            numbers = self._take(self.size(_INT32) * _INT32.size)
            found += [TopicPartition(topic, number) for (number,) in _INT32.iter_unpack(numbers)]
        return tuple(found)

    def _number(self, width: struct.Struct) -> int:
        return int(width.unpack(self._take(width.size))[0])

    def _take(self, size: int) -> memoryview:
        if size > len(self.left):
            raise self._malformed("it is cut short")
        taken, self.left = self.left[:size], self.left[size:]
        return taken

    def _malformed(self, reason: str) -> InvalidRequestError:
        return InvalidRequestError(f"A consumer's {self._what} is malformed: {reason}")
