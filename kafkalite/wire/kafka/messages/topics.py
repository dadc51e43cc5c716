"""CreateTopics, DeleteTopics, CreatePartitions and DeleteRecords."""

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import NO_UUID, Int8, Int16, Int32, Int64, Struct, Uuid, field


class CreatableReplicaAssignment(Struct):
    partition_index: Int32
    broker_ids: list[Int32]


class CreatableTopicConfig(Struct):
    name: str
    value: str | None


class CreatableTopic(Struct):
    name: str
    num_partitions: Int32
    replication_factor: Int16
    assignments: list[CreatableReplicaAssignment] = field([])
    configs: list[CreatableTopicConfig] = field([])


class CreateTopicsRequest(Struct):
    topics: list[CreatableTopic]
    timeout_ms: Int32 = 60_000
    validate_only: bool = False


class CreatableTopicConfigs(Struct):
    name: str
    value: str | None
    read_only: bool = False
    config_source: Int8 = -1
    is_sensitive: bool = False


class CreatableTopicResult(Struct):
    name: str
    topic_id: Uuid = field(NO_UUID, since=7)
    error_code: Int16 = 0
    error_message: str | None = ""
    topic_config_error_code: Int16 = field(0, since=5, tag=0)
    num_partitions: Int32 = field(-1, since=5)
    replication_factor: Int16 = field(-1, since=5)
    configs: list[CreatableTopicConfigs] | None = field([], since=5)


class CreateTopicsResponse(Struct):
    throttle_time_ms: Int32 = 0
    topics: list[CreatableTopicResult]


CREATE_TOPICS = Api(19, CreateTopicsRequest, CreateTopicsResponse, versions=(2, 7), flexible_since=5)


class DeleteTopicState(Struct):
    name: str | None = None
    topic_id: Uuid = NO_UUID


class DeleteTopicsRequest(Struct):
    topics: list[DeleteTopicState] = field([], since=6)
    topic_names: list[str] = field([], until=5)
    timeout_ms: Int32


class DeletableTopicResult(Struct):
    name: str | None = field("", nullable_since=6)
    topic_id: Uuid = field(NO_UUID, since=6)
    error_code: Int16 = 0
    error_message: str | None = field(None, since=5)


class DeleteTopicsResponse(Struct):
    throttle_time_ms: Int32 = 0
    responses: list[DeletableTopicResult]


DELETE_TOPICS = Api(20, DeleteTopicsRequest, DeleteTopicsResponse, versions=(1, 6), flexible_since=4)


class CreatePartitionsAssignment(Struct):
    broker_ids: list[Int32]


class CreatePartitionsTopic(Struct):
    name: str
    count: Int32
    assignments: list[CreatePartitionsAssignment] | None


class CreatePartitionsRequest(Struct):
    topics: list[CreatePartitionsTopic]
    timeout_ms: Int32
    validate_only: bool = False


class CreatePartitionsTopicResult(Struct):
    name: str
    error_code: Int16 = 0
    error_message: str | None = None


class CreatePartitionsResponse(Struct):
    throttle_time_ms: Int32 = 0
    results: list[CreatePartitionsTopicResult]


CREATE_PARTITIONS = Api(
    37, CreatePartitionsRequest, CreatePartitionsResponse, versions=(0, 3), flexible_since=2
)


class DeleteRecordsPartition(Struct):
    partition_index: Int32
    offset: Int64


class DeleteRecordsTopic(Struct):
    name: str
    partitions: list[DeleteRecordsPartition]


class DeleteRecordsRequest(Struct):
    topics: list[DeleteRecordsTopic]
    timeout_ms: Int32


class DeleteRecordsPartitionResult(Struct):
    partition_index: Int32
    low_watermark: Int64
    error_code: Int16 = 0


class DeleteRecordsTopicResult(Struct):
    name: str
    partitions: list[DeleteRecordsPartitionResult]


class DeleteRecordsResponse(Struct):
    throttle_time_ms: Int32 = 0
    topics: list[DeleteRecordsTopicResult]


DELETE_RECORDS = Api(21, DeleteRecordsRequest, DeleteRecordsResponse, versions=(0, 2), flexible_since=2)
