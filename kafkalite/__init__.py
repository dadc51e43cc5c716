"""A real, replicated Kafka cluster that installs with pip.

Names load on first use, so that importing the package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING

from kafkalite.model.errors import (
    ConfigError,
    ErrorCode,
    FencedError,
    InvalidRecordError,
    InvalidRequestError,
    KafkaliteError,
    OffsetOutOfRangeError,
    RebalanceError,
    RecordTooLargeError,
    StartError,
    TimedOutError,
    TopicExistsError,
    TransactionAbortedError,
    UnavailableError,
    UnknownTopicError,
)
from kafkalite.model.faults import Fault
from kafkalite.model.ids import TopicPartition

if TYPE_CHECKING:
    from kafkalite.client.admin import Admin
    from kafkalite.client.consumer import Consumer
    from kafkalite.client.consumer.assignors import Assignor
    from kafkalite.client.producer import Delivery, Partitioner, Producer, RecordMetadata
    from kafkalite.cluster.cluster import Cluster
    from kafkalite.records.reader import Record

_MODULE_OF = {
    "Admin": "kafkalite.client.admin",
    "Assignor": "kafkalite.client.consumer.assignors",
    "Cluster": "kafkalite.cluster.cluster",
    "Consumer": "kafkalite.client.consumer",
    "Delivery": "kafkalite.client.producer",
    "Partitioner": "kafkalite.client.producer",
    "Producer": "kafkalite.client.producer",
    "Record": "kafkalite.records.reader",
    "RecordMetadata": "kafkalite.client.producer",
}

__all__ = [
    "Admin",
    "Assignor",
    "Cluster",
    "ConfigError",
    "Consumer",
    "Delivery",
    "ErrorCode",
    "Fault",
    "FencedError",
    "InvalidRecordError",
    "InvalidRequestError",
    "KafkaliteError",
    "OffsetOutOfRangeError",
    "Partitioner",
    "Producer",
    "RebalanceError",
    "Record",
    "RecordMetadata",
    "RecordTooLargeError",
    "StartError",
    "TimedOutError",
    "TopicExistsError",
    "TopicPartition",
    "TransactionAbortedError",
    "UnavailableError",
    "UnknownTopicError",
]


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'kafkalite' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
