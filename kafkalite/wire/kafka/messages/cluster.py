"""ApiVersions and SASL, which open a connection; and the calls that describe the cluster."""

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import NO_UUID, Int8, Int16, Int32, Int64, Struct, Uuid, field

OPERATIONS_OMITTED = -(2**31)  # in place of a bit set of authorized operations


class ApiVersionsRequest(Struct):
    client_software_name: str = field("", since=3)
    client_software_version: str = field("", since=3)
    cluster_id: str | None = field(None, since=5)
    node_id: Int32 = field(-1, since=5)


class ApiVersion(Struct):
    api_key: Int16
    min_version: Int16
    max_version: Int16


class SupportedFeatureKey(Struct):
    name: str
    min_version: Int16
    max_version: Int16


class FinalizedFeatureKey(Struct):
    name: str
    max_version_level: Int16
    min_version_level: Int16


class ApiVersionsResponse(Struct):
    error_code: Int16 = 0
    api_keys: list[ApiVersion] = field([])
    throttle_time_ms: Int32 = field(0, since=1)
    supported_features: list[SupportedFeatureKey] = field([], since=3, tag=0)
    finalized_features_epoch: Int64 = field(-1, since=3, tag=1)
    finalized_features: list[FinalizedFeatureKey] = field([], since=3, tag=2)
    zk_migration_ready: bool = field(False, since=3, tag=3)


API_VERSIONS = Api(18, ApiVersionsRequest, ApiVersionsResponse, versions=(0, 5), flexible_since=3)


class SaslHandshakeRequest(Struct):
    mechanism: str


class SaslHandshakeResponse(Struct):
    error_code: Int16 = 0
    mechanisms: list[str] = field([])


SASL_HANDSHAKE = Api(17, SaslHandshakeRequest, SaslHandshakeResponse, versions=(0, 1), flexible_since=None)


class SaslAuthenticateRequest(Struct):
    auth_bytes: bytes


class SaslAuthenticateResponse(Struct):
    error_code: Int16 = 0
    error_message: str | None = None
    auth_bytes: bytes = b""
    session_lifetime_ms: Int64 = field(0, since=1)


SASL_AUTHENTICATE = Api(
    36, SaslAuthenticateRequest, SaslAuthenticateResponse, versions=(0, 2), flexible_since=2
)


class MetadataRequestTopic(Struct):
    topic_id: Uuid = field(NO_UUID, since=10)
    name: str | None = field("", nullable_since=10)


class MetadataRequest(Struct):
    topics: list[MetadataRequestTopic] | None = field([], nullable_since=1)
    allow_auto_topic_creation: bool = field(True, since=4)
    include_cluster_authorized_operations: bool = field(False, since=8, until=10)
    include_topic_authorized_operations: bool = field(False, since=8)


class MetadataResponseBroker(Struct):
    node_id: Int32
    host: str
    port: Int32
    rack: str | None = field(None, since=1)


class MetadataResponsePartition(Struct):
    error_code: Int16 = 0
    partition_index: Int32
    leader_id: Int32
    leader_epoch: Int32 = field(-1, since=7)
    replica_nodes: list[Int32]
    isr_nodes: list[Int32]
    offline_replicas: list[Int32] = field([], since=5)


class MetadataResponseTopic(Struct):
    error_code: Int16 = 0
    name: str | None = field("", nullable_since=12)
    topic_id: Uuid = field(NO_UUID, since=10)
    is_internal: bool = field(False, since=1)
    partitions: list[MetadataResponsePartition] = field([])
    topic_authorized_operations: Int32 = field(OPERATIONS_OMITTED, since=8)


class MetadataResponse(Struct):
    throttle_time_ms: Int32 = field(0, since=3)
    brokers: list[MetadataResponseBroker]
    cluster_id: str | None = field(None, since=2)
    controller_id: Int32 = field(-1, since=1)
    topics: list[MetadataResponseTopic]
    cluster_authorized_operations: Int32 = field(OPERATIONS_OMITTED, since=8, until=10)
    error_code: Int16 = field(0, since=13)


METADATA = Api(3, MetadataRequest, MetadataResponse, versions=(0, 13), flexible_since=9)


class DescribedTopicName(Struct):
    name: str


class Cursor(Struct):
    topic_name: str
    partition_index: Int32


class DescribeTopicPartitionsRequest(Struct):
    topics: list[DescribedTopicName]
    response_partition_limit: Int32 = 2000
    cursor: Cursor | None = None


class DescribedPartition(Struct):
    error_code: Int16 = 0
    partition_index: Int32
    leader_id: Int32
    leader_epoch: Int32 = -1
    replica_nodes: list[Int32]
    isr_nodes: list[Int32]
    eligible_leader_replicas: list[Int32] | None = None
    last_known_elr: list[Int32] | None = None
    offline_replicas: list[Int32]


class DescribedTopic(Struct):
    error_code: Int16 = 0
    name: str | None
    topic_id: Uuid = NO_UUID
    is_internal: bool = False
    partitions: list[DescribedPartition] = field([])
    topic_authorized_operations: Int32 = OPERATIONS_OMITTED


class DescribeTopicPartitionsResponse(Struct):
    throttle_time_ms: Int32 = 0
    topics: list[DescribedTopic] = field([])
    next_cursor: Cursor | None = None


DESCRIBE_TOPIC_PARTITIONS = Api(
    75, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, versions=(0, 0), flexible_since=0
)


class DescribeClusterRequest(Struct):
    include_cluster_authorized_operations: bool = False
    endpoint_type: Int8 = field(1, since=1)
    include_fenced_brokers: bool = field(False, since=2)


class DescribeClusterBroker(Struct):
    broker_id: Int32
    host: str
    port: Int32
    rack: str | None = None
    is_fenced: bool = field(False, since=2)


class DescribeClusterResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    endpoint_type: Int8 = field(1, since=1)
    cluster_id: str = ""
    controller_id: Int32 = -1
    brokers: list[DescribeClusterBroker] = field([])
    cluster_authorized_operations: Int32 = OPERATIONS_OMITTED


DESCRIBE_CLUSTER = Api(60, DescribeClusterRequest, DescribeClusterResponse, versions=(0, 2), flexible_since=0)


class DescribableLogDirTopic(Struct):
    topic: str
    partitions: list[Int32]


class DescribeLogDirsRequest(Struct):
    topics: list[DescribableLogDirTopic] | None


class DescribeLogDirsPartition(Struct):
    partition_index: Int32
    partition_size: Int64
    offset_lag: Int64 = 0
    is_future_key: bool = False


class DescribeLogDirsTopic(Struct):
    name: str
    partitions: list[DescribeLogDirsPartition]


class DescribeLogDirsResult(Struct):
    error_code: Int16 = 0
    log_dir: str
    topics: list[DescribeLogDirsTopic] = field([])
    total_bytes: Int64 = field(-1, since=4)
    usable_bytes: Int64 = field(-1, since=4)
    is_cordoned: bool = field(False, since=5)


class DescribeLogDirsResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = field(0, since=3)
    results: list[DescribeLogDirsResult] = field([])


DESCRIBE_LOG_DIRS = Api(
    35, DescribeLogDirsRequest, DescribeLogDirsResponse, versions=(1, 5), flexible_since=2
)
