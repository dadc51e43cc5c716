"""A real, replicated Kafka cluster that installs with pip.

Names load on first use, so that importing the package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kafkalite.api.acls import Acl as Acl
    from kafkalite.api.acls import AclFilter as AclFilter
    from kafkalite.api.assignors import Assignor as Assignor
    from kafkalite.api.data import ProducerId as ProducerId
    from kafkalite.api.errors import *  # noqa: F403
    from kafkalite.api.groups import CommittedOffset as CommittedOffset
    from kafkalite.api.ids import TopicPartition as TopicPartition
    from kafkalite.api.transactions import JointTransaction as JointTransaction
    from kafkalite.client.admin import Admin as Admin
    from kafkalite.client.consumer import Consumer as Consumer
    from kafkalite.client.kafka.security import KafkaSecurity as KafkaSecurity
    from kafkalite.client.producer import Delivery as Delivery
    from kafkalite.client.producer import Partitioner as Partitioner
    from kafkalite.client.producer import Producer as Producer
    from kafkalite.client.producer import RecordMetadata as RecordMetadata
    from kafkalite.cluster.cluster import Cluster as Cluster
    from kafkalite.extras import require_extra as require_extra
    from kafkalite.faults.kinds import Fault as Fault
    from kafkalite.log.files import replace_file as replace_file
    from kafkalite.log.files import sync_path as sync_path
    from kafkalite.records.reader import Record as Record
    from kafkalite.registry.client import RegistryClient as RegistryClient
    from kafkalite.registry.codec import SchemaCodec as SchemaCodec
    from kafkalite.registry.errors import RegistryError as RegistryError
    from kafkalite.wire.grpc.security import Security as Security

_NAMES_IN = {
    "client.admin": ["Admin"],
    "client.consumer": ["Consumer"],
    "client.kafka.security": ["KafkaSecurity"],
    "api.acls": ["Acl", "AclFilter"],
    "api.assignors": ["Assignor"],
    "client.producer": ["Delivery", "Partitioner", "Producer", "RecordMetadata"],
    "cluster.cluster": ["Cluster"],
    "log.files": ["replace_file", "sync_path"],  # for the Spark connector, which imports only from here
    "api.errors": [
        "AuthenticationError",
        "AuthorizationError",
        "ConfigError",
        "ErrorCode",
        "FencedError",
        "InvalidRecordError",
        "InvalidRequestError",
        "KafkaliteError",
        "OffsetOutOfRangeError",
        "RebalanceError",
        "RecordTooLargeError",
        "StartError",
        "TimedOutError",
        "TopicExistsError",
        "TransactionAbortedError",
        "UnavailableError",
        "UnknownTopicError",
    ],
    "extras": ["require_extra"],  # for the Spark connector
    "faults.kinds": ["Fault"],
    "api.groups": ["CommittedOffset"],
    "api.ids": ["TopicPartition"],
    "api.data": ["ProducerId"],
    "api.transactions": ["JointTransaction"],
    "records.reader": ["Record"],
    "registry": ["RegistryClient", "RegistryError", "SchemaCodec"],
    "wire.grpc.security": ["Security"],
}
_MODULE_OF = {name: module for module, names in _NAMES_IN.items() for name in names}

if not TYPE_CHECKING:  # a type checker goes by the imports above
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'kafkalite' has no attribute {name!r}")
        return getattr(importlib.import_module(f"kafkalite.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
