"""The names of topics and partitions, and where a group's state lives."""

import base64
import re
import struct
import uuid
from typing import NamedTuple, TypeAlias

from kafkalite.api.errors import ErrorCode, error_for

OFFSETS_TOPIC = "__consumer_offsets"
TRANSACTIONS_TOPIC = "__transaction_state"
INTERNAL_TOPICS = (OFFSETS_TOPIC, TRANSACTIONS_TOPIC)
SCHEMAS_TOPIC = "_schemas"  # the schema registry's, and to the brokers an ordinary topic

Records: TypeAlias = bytes | bytearray | memoryview
"""Whole v2 record batches, end to end."""


class TopicPartition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}-{self.partition}"


def check_topic_name(name: str) -> None:
    if name in (".", "..") or not re.fullmatch(r"[a-zA-Z0-9._-]{1,249}", name):
        raise error_for(
            ErrorCode.INVALID_TOPIC_EXCEPTION,
            f"{name[:300]!r} is not a legal topic name: "
            "use 1 to 249 ASCII letters, digits, '.', '_' and '-', and not '.' or '..' alone",
        )


def topic_uuid(topic_id: str) -> bytes:
    """The id as Kafka's protocol has it. A gRPC client draws its own, and need not write it as Kafka does."""
    if re.fullmatch(r"[\w-]{22}", topic_id, re.ASCII):
        return base64.urlsafe_b64decode(topic_id + "==")
    return uuid.uuid5(uuid.NAMESPACE_OID, topic_id).bytes


def coordinator_partition(group_id: str, partition_count: int) -> int:
    """Java's `Math.abs(id.hashCode() % count)`: the internal partition whose leader coordinates the id."""
    hashed = 0
    for (unit,) in struct.iter_unpack(">H", group_id.encode("utf-16-be")):
        hashed = (31 * hashed + unit) & 0xFFFFFFFF
    return min(hashed, 2**32 - hashed) % partition_count
