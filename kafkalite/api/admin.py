"""Requests that describe or change the cluster. Any broker takes them, and passes a change to the controller.

A change is in force on every reachable broker when it is answered.
"""

from dataclasses import dataclass, field

from kafkalite.api.errors import KafkaliteError
from kafkalite.api.ids import TopicPartition
from kafkalite.api.request import Done, Request


@dataclass(frozen=True, slots=True)
class Replicas:
    brokers: tuple[int, ...]  # the first is the preferred leader


@dataclass(frozen=True, slots=True)
class ConfigSynonym:
    """A value that is set somewhere, under the name that it has there."""

    name: str
    value: str
    # In order of precedence: "topic" or "group", "dynamic_broker", "dynamic_default", "broker" (its file),
    # and "default".
    source: str


@dataclass(frozen=True, slots=True)
class ConfigEntry:
    name: str
    value: str
    source: str
    synonyms: tuple[ConfigSynonym, ...] = ()  # the first is in force


@dataclass(frozen=True, slots=True)
class CreatedTopic:
    partitions: int
    replication_factor: int
    config: tuple[ConfigEntry, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class CreateTopicRequest(Request[CreatedTopic]):
    name: str
    id: str  # the caller draws it, so a retry finds its own topic and is not told that it exists
    partitions: int | None = None
    replication_factor: int | None = None
    assignment: tuple[Replicas, ...] = ()
    config: dict[str, str] = field(default_factory=dict)
    validate_only: bool = False


@dataclass(frozen=True, slots=True)
class DeleteTopicRequest(Request[Done]):
    """By id, so a retry succeeds and cannot delete a newer topic of the same name."""

    id: str


@dataclass(frozen=True, slots=True)
class AddPartitionsRequest(Request[Done]):
    topic: str
    total: int
    assignment: tuple[Replicas, ...] = ()  # of the added partitions
    validate_only: bool = False
    is_retry: bool = False  # then a topic that already has the total is a success


@dataclass(frozen=True, slots=True)
class AlterTopicConfigRequest(Request[Done]):
    topic: str
    set: dict[str, str]
    unset: tuple[str, ...] = ()
    replace: bool = False  # unset all others
    validate_only: bool = False
    append: dict[str, str] = field(default_factory=dict)  # items to add to a list's value in force
    subtract: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class AlterBrokerConfigRequest(Request[Done]):
    """Its other fields are as a topic's."""

    broker_id: int | None  # None for the default of every broker
    set: dict[str, str]
    unset: tuple[str, ...] = ()
    replace: bool = False
    validate_only: bool = False
    append: dict[str, str] = field(default_factory=dict)
    subtract: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class AlterGroupConfigRequest(Request[Done]):
    """Its other fields are as a topic's. The group need not exist."""

    group_id: str
    set: dict[str, str]
    unset: tuple[str, ...] = ()
    replace: bool = False
    validate_only: bool = False
    append: dict[str, str] = field(default_factory=dict)
    subtract: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class PartitionOutcome:
    partition: TopicPartition
    error: KafkaliteError | None = None


@dataclass(frozen=True, slots=True)
class PartitionOutcomes:
    partitions: tuple[PartitionOutcome, ...]


@dataclass(frozen=True, slots=True)
class ElectLeadersRequest(Request[PartitionOutcomes]):
    partitions: tuple[TopicPartition, ...] = ()
    all_partitions: bool = False  # those that need no election are then left out of the answer
    unclean: bool = False  # else the preferred leader


@dataclass(frozen=True, slots=True)
class Reassignment:
    partition: TopicPartition
    replicas: Replicas | None  # None cancels one in progress


@dataclass(frozen=True, slots=True)
class ReassignRequest(Request[PartitionOutcomes]):
    """Answered once the moves have begun. Metadata shows those still in progress."""

    partitions: tuple[Reassignment, ...]
    keep_replication_factor: bool = False  # refuse a move that would change it


@dataclass(frozen=True, slots=True)
class ConfigEntries:
    entries: tuple[ConfigEntry, ...]


@dataclass(frozen=True, slots=True)
class DescribeGroupConfigRequest(Request[ConfigEntries]):
    """Only Kafka's protocol has it."""

    group_id: str


@dataclass(frozen=True, slots=True)
class DescribeConfigRequest(Request[ConfigEntries]):
    topic: str | None  # None for the answering broker's own settings
    cluster_defaults: bool = False  # in place of those, the defaults that were set on the running cluster


@dataclass(frozen=True, slots=True)
class ReplicaLog:
    partition: TopicPartition
    start_offset: int
    end_offset: int
    high_watermark: int
    last_epoch: int | None
    size_bytes: int
    problem: str | None  # why this replica is offline


@dataclass(frozen=True, slots=True)
class SetAsideRecords:
    """Records that left a replica's log although nobody deleted them. They are still on the broker's disk."""

    partition: str
    topic_id: str
    reason: str
    path: str
    size_bytes: int
    until_ms: int


@dataclass(frozen=True, slots=True)
class BrokerLogs:
    directory: str
    replicas: tuple[ReplicaLog, ...]
    set_aside: tuple[SetAsideRecords, ...] = ()


@dataclass(frozen=True, slots=True)
class DescribeLogsRequest(Request[BrokerLogs]):
    """The replicas that the answering broker holds."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckedLog:
    """The first three fields are the replica's own, as they are once the step is done."""

    start_offset: int
    high_watermark: int
    end_offset: int
    is_compacted: bool  # it is, or it once was
    next_offset: int  # where the next step begins
    size_bytes: int  # that this step read
    digest: bytes  # a hash of those bytes, or the records' fingerprints
    problem: str | None  # the damage that was found, or why the replica is offline


@dataclass(frozen=True, slots=True)
class CheckLogRequest(Request[CheckedLog]):
    """One step of a verification: the answering broker reads its own replica from its disk, and checks it."""

    partition: TopicPartition
    topic_id: str
    offset: int
    end_offset: int  # no batch that reaches past it is read
    max_bytes: int  # the step ends with the batch that reaches this many
    fingerprints: bool = False
