"""Fetch, ListOffsets and OffsetForLeaderEpoch: reading records, and finding where to read from."""

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import NO_UUID, Int8, Int16, Int32, Int64, Payload, Struct, Uuid, field


class FetchPartition(Struct):
    partition: Int32
    current_leader_epoch: Int32 = field(-1, since=9)
    fetch_offset: Int64
    last_fetched_epoch: Int32 = field(-1, since=12)
    log_start_offset: Int64 = field(-1, since=5)
    partition_max_bytes: Int32
    replica_directory_id: Uuid = field(NO_UUID, since=17, tag=0)
    high_watermark: Int64 = field(2**63 - 1, since=18, tag=1)


class FetchTopic(Struct):
    topic: str = field("", until=12)
    topic_id: Uuid = field(NO_UUID, since=13)
    partitions: list[FetchPartition]


class ForgottenTopic(Struct):
    topic: str = field("", until=12)
    topic_id: Uuid = field(NO_UUID, since=13)
    partitions: list[Int32]


class ReplicaState(Struct):
    replica_id: Int32 = -1
    replica_epoch: Int64 = -1


class FetchRequest(Struct):
    cluster_id: str | None = field(None, since=12, tag=0)
    replica_id: Int32 = field(-1, until=14)
    replica_state: ReplicaState | None = field(None, since=15, tag=1)
    max_wait_ms: Int32
    min_bytes: Int32
    max_bytes: Int32 = 0x7FFFFFFF
    isolation_level: Int8 = 0
    session_id: Int32 = field(0, since=7)
    session_epoch: Int32 = field(-1, since=7)
    topics: list[FetchTopic]
    forgotten_topics_data: list[ForgottenTopic] = field([], since=7)
    rack_id: str = field("", since=11)


class DivergingEpoch(Struct):
    epoch: Int32 = -1
    end_offset: Int64 = -1


class LeaderIdAndEpoch(Struct):
    leader_id: Int32 = -1
    leader_epoch: Int32 = -1


class SnapshotId(Struct):
    end_offset: Int64 = -1
    epoch: Int32 = -1


class AbortedTransaction(Struct):
    producer_id: Int64
    first_offset: Int64


class PartitionData(Struct):
    partition_index: Int32
    error_code: Int16 = 0
    high_watermark: Int64
    last_stable_offset: Int64 = -1
    log_start_offset: Int64 = field(-1, since=5)
    diverging_epoch: DivergingEpoch | None = field(None, since=12, tag=0)
    current_leader: LeaderIdAndEpoch | None = field(None, since=12, tag=1)
    snapshot_id: SnapshotId | None = field(None, since=12, tag=2)
    aborted_transactions: list[AbortedTransaction] | None = field([])
    preferred_read_replica: Int32 = field(-1, since=11)
    records: Payload | None = b""  # the protocol allows null, but clients expect empty, even with an error


class FetchableTopicResponse(Struct):
    topic: str = field("", until=12)
    topic_id: Uuid = field(NO_UUID, since=13)
    partitions: list[PartitionData]


class NodeEndpoint(Struct):
    node_id: Int32
    host: str
    port: Int32
    rack: str | None = None


class FetchResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = field(0, since=7)
    session_id: Int32 = field(0, since=7)
    responses: list[FetchableTopicResponse] = field([])
    node_endpoints: list[NodeEndpoint] = field([], since=16, tag=0)


FETCH = Api(1, FetchRequest, FetchResponse, versions=(4, 18), flexible_since=12)


class ListOffsetsPartition(Struct):
    partition_index: Int32
    current_leader_epoch: Int32 = field(-1, since=4)
    timestamp: Int64


class ListOffsetsTopic(Struct):
    name: str
    partitions: list[ListOffsetsPartition]


class ListOffsetsRequest(Struct):
    replica_id: Int32
    isolation_level: Int8 = field(0, since=2)
    topics: list[ListOffsetsTopic]
    timeout_ms: Int32 = field(0, since=10)


class ListOffsetsPartitionResponse(Struct):
    partition_index: Int32
    error_code: Int16 = 0
    timestamp: Int64 = -1
    offset: Int64 = -1
    leader_epoch: Int32 = field(-1, since=4)


class ListOffsetsTopicResponse(Struct):
    name: str
    partitions: list[ListOffsetsPartitionResponse]


class ListOffsetsResponse(Struct):
    throttle_time_ms: Int32 = field(0, since=2)
    topics: list[ListOffsetsTopicResponse]


LIST_OFFSETS = Api(2, ListOffsetsRequest, ListOffsetsResponse, versions=(1, 11), flexible_since=6)


class OffsetForLeaderPartition(Struct):
    partition: Int32
    current_leader_epoch: Int32 = -1
    leader_epoch: Int32


class OffsetForLeaderTopic(Struct):
    topic: str
    partitions: list[OffsetForLeaderPartition]


class OffsetForLeaderEpochRequest(Struct):
    replica_id: Int32 = field(-2, since=3)
    topics: list[OffsetForLeaderTopic]


class EpochEndOffset(Struct):
    error_code: Int16 = 0
    partition: Int32
    leader_epoch: Int32 = -1
    end_offset: Int64 = -1


class OffsetForLeaderTopicResult(Struct):
    topic: str
    partitions: list[EpochEndOffset]


class OffsetForLeaderEpochResponse(Struct):
    throttle_time_ms: Int32 = 0
    topics: list[OffsetForLeaderTopicResult]


OFFSET_FOR_LEADER_EPOCH = Api(
    23, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, versions=(2, 4), flexible_since=4
)
