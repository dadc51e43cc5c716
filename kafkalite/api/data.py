"""Requests to a partition's leader. Each answer lists its partitions in the order of the request."""

from dataclasses import dataclass
from typing import Final

from kafkalite.api.errors import KafkaliteError
from kafkalite.api.ids import Records, TopicPartition
from kafkalite.api.request import Request

ACKS_ALL: Final = -1

# Far above the producer ids that brokers hand out. The gateway's may begin an epoch at any sequence.
FIRST_GATEWAY_PRODUCER_ID: Final = 2**62

# What ListOffsets takes in place of a timestamp, as Kafka numbers them.
LATEST: Final = -1
EARLIEST: Final = -2
MAX_TIMESTAMP: Final = -3


@dataclass(frozen=True, slots=True)
class ProduceBatch:
    partition: TopicPartition
    records: Records  # exactly one batch


@dataclass(frozen=True, slots=True)
class Appended:
    offset: int | None = None  # of the batch's first record
    log_append_time_ms: int | None = None
    log_start_offset: int | None = None
    error: KafkaliteError | None = None


@dataclass(frozen=True, slots=True)
class ProduceResponse:
    batches: tuple[Appended, ...]


@dataclass(frozen=True, slots=True)
class ProduceRequest(Request[ProduceResponse]):
    """Batches are appended in order, and a partition may appear more than once."""

    batches: tuple[ProduceBatch, ...]
    acks: int
    timeout_ms: int
    transactional_id: str | None = None
    own_epoch: bool = False  # as in Transaction


@dataclass(frozen=True, slots=True)
class FetchPosition:
    partition: TopicPartition
    offset: int
    max_bytes: int
    leader_epoch: int | None = None  # the leader refuses any but its own
    topic_id: str | None = None  # likewise


@dataclass(frozen=True, slots=True)
class AbortedRange:
    """The producer's transactional batches from `first_offset` up to its marker are aborted."""

    producer_id: int
    first_offset: int
    marker_offset: int


@dataclass(frozen=True, slots=True)
class Fetched:
    records: Records = b""  # the first batch may start before the offset asked for
    next_offset: int | None = None  # where the records end
    high_watermark: int | None = None  # None while a new leader does not know it yet
    log_start_offset: int | None = None
    error: KafkaliteError | None = None
    last_stable_offset: int | None = None  # None when the watermark is
    aborted: tuple[AbortedRange, ...] = ()  # with read_committed, all that overlap the records
    preferred_replica: int | None = None  # the broker to ask instead, for a request that names a rack


@dataclass(frozen=True, slots=True)
class FetchResponse:
    partitions: tuple[Fetched, ...]


@dataclass(frozen=True, slots=True)
class FetchRequest(Request[FetchResponse]):
    """Waits until `min_bytes` are committed. The first batch is sent whole, whatever the limits."""

    partitions: tuple[FetchPosition, ...]
    max_wait_ms: int
    max_bytes: int
    min_bytes: int = 1
    read_committed: bool = False  # stop at the last stable offset
    rack: str = ""  # the consumer's. With one, a follower may answer


@dataclass(frozen=True, slots=True)
class OffsetQuery:
    partition: TopicPartition
    timestamp_ms: int  # or LATEST, EARLIEST or MAX_TIMESTAMP
    leader_epoch: int | None = None


@dataclass(frozen=True, slots=True)
class FoundOffset:
    offset: int | None = None  # None if no record is that late
    timestamp_ms: int | None = None
    leader_epoch: int | None = None
    error: KafkaliteError | None = None


@dataclass(frozen=True, slots=True)
class FoundOffsets:
    partitions: tuple[FoundOffset, ...]


@dataclass(frozen=True, slots=True)
class ListOffsetsRequest(Request[FoundOffsets]):
    partitions: tuple[OffsetQuery, ...]
    read_committed: bool = False  # the latest is then the last stable offset


@dataclass(frozen=True, slots=True)
class EpochQuery:
    partition: TopicPartition
    epoch: int
    leader_epoch: int | None = None


@dataclass(frozen=True, slots=True)
class EpochEndRequest(Request[FoundOffsets]):
    """Where the largest epoch up to each one asked for ends (KIP-320)."""

    partitions: tuple[EpochQuery, ...]


@dataclass(frozen=True, slots=True)
class PartitionOffset:
    partition: TopicPartition
    offset: int


@dataclass(frozen=True, slots=True)
class DeleteRecordsRequest(Request[FoundOffsets]):
    """Delete what lies before each offset, or before LATEST. The answer gives the new start offsets."""

    partitions: tuple[PartitionOffset, ...]
    timeout_ms: int


@dataclass(frozen=True, slots=True)
class ProducerId:
    id: int
    epoch: int


@dataclass(frozen=True, slots=True)
class InitProducerIdRequest(Request[ProducerId]):
    """Any broker answers."""
