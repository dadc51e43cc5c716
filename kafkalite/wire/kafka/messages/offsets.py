"""OffsetCommit, OffsetFetch and OffsetDelete: a group's committed offsets."""

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import NO_UUID, Int16, Int32, Int64, Struct, Uuid, field


class OffsetCommitRequestPartition(Struct):
    partition_index: Int32
    committed_offset: Int64
    committed_leader_epoch: Int32 = field(-1, since=6)
    commit_timestamp: Int64 = field(-1, since=1, until=1)
    committed_metadata: str | None = ""


class OffsetCommitRequestTopic(Struct):
    name: str = field("", until=9)
    topic_id: Uuid = field(NO_UUID, since=10)
    partitions: list[OffsetCommitRequestPartition]


class OffsetCommitRequest(Struct):
    group_id: str
    generation_id_or_member_epoch: Int32 = -1
    member_id: str = ""
    group_instance_id: str | None = field(None, since=7)
    retention_time_ms: Int64 = field(-1, since=2, until=4)
    topics: list[OffsetCommitRequestTopic]


class OffsetCommitResponsePartition(Struct):
    partition_index: Int32
    error_code: Int16 = 0


class OffsetCommitResponseTopic(Struct):
    name: str = field("", until=9)
    topic_id: Uuid = field(NO_UUID, since=10)
    partitions: list[OffsetCommitResponsePartition]


class OffsetCommitResponse(Struct):
    throttle_time_ms: Int32 = field(0, since=3)
    topics: list[OffsetCommitResponseTopic]


OFFSET_COMMIT = Api(8, OffsetCommitRequest, OffsetCommitResponse, versions=(1, 10), flexible_since=8)


class OffsetFetchRequestTopic(Struct):
    name: str = field("", until=9)
    topic_id: Uuid = field(NO_UUID, since=10)
    partition_indexes: list[Int32]


class OffsetFetchRequestGroup(Struct):
    group_id: str
    member_id: str | None = field(None, since=9)
    member_epoch: Int32 = field(-1, since=9)
    topics: list[OffsetFetchRequestTopic] | None = field([])


class OffsetFetchRequest(Struct):
    group_id: str = field("", until=7)
    topics: list[OffsetFetchRequestTopic] | None = field([], until=7, nullable_since=2)
    groups: list[OffsetFetchRequestGroup] = field([], since=8)
    require_stable: bool = field(False, since=7)


class OffsetFetchResponsePartition(Struct):
    partition_index: Int32
    committed_offset: Int64
    committed_leader_epoch: Int32 = field(-1, since=5)
    metadata: str | None = ""
    error_code: Int16 = 0


class OffsetFetchResponseTopic(Struct):
    name: str = field("", until=9)
    topic_id: Uuid = field(NO_UUID, since=10)
    partitions: list[OffsetFetchResponsePartition]


class OffsetFetchResponseGroup(Struct):
    group_id: str
    topics: list[OffsetFetchResponseTopic] = field([])
    error_code: Int16 = 0


class OffsetFetchResponse(Struct):
    throttle_time_ms: Int32 = field(0, since=3)
    topics: list[OffsetFetchResponseTopic] = field([], until=7)
    error_code: Int16 = field(0, since=2, until=7)
    groups: list[OffsetFetchResponseGroup] = field([], since=8)


OFFSET_FETCH = Api(9, OffsetFetchRequest, OffsetFetchResponse, versions=(1, 10), flexible_since=6)


class OffsetDeleteRequestPartition(Struct):
    partition_index: Int32


class OffsetDeleteRequestTopic(Struct):
    name: str
    partitions: list[OffsetDeleteRequestPartition]


class OffsetDeleteRequest(Struct):
    group_id: str
    topics: list[OffsetDeleteRequestTopic]


class OffsetDeleteResponsePartition(Struct):
    partition_index: Int32
    error_code: Int16 = 0


class OffsetDeleteResponseTopic(Struct):
    name: str
    partitions: list[OffsetDeleteResponsePartition]


class OffsetDeleteResponse(Struct):
    error_code: Int16 = 0
    throttle_time_ms: Int32 = 0
    topics: list[OffsetDeleteResponseTopic] = field([])


OFFSET_DELETE = Api(47, OffsetDeleteRequest, OffsetDeleteResponse, versions=(0, 0), flexible_since=None)
