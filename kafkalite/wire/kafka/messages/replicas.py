"""ElectLeaders and the two reassignment calls: moving leadership and replicas."""

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import Int8, Int16, Int32, Struct, field


class TopicPartitions(Struct):
    topic: str
    partitions: list[Int32]


class ElectLeadersRequest(Struct):
    election_type: Int8 = field(0, since=1)
    topic_partitions: list[TopicPartitions] | None
    timeout_ms: Int32 = 60_000


class PartitionResult(Struct):
    partition_id: Int32
    error_code: Int16 = 0
    error_message: str | None = ""


class ReplicaElectionResult(Struct):
    topic: str
    partition_result: list[PartitionResult]


class ElectLeadersResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = field(0, since=1)
    replica_election_results: list[ReplicaElectionResult] = field([])


ELECT_LEADERS = Api(43, ElectLeadersRequest, ElectLeadersResponse, versions=(0, 2), flexible_since=2)


class ReassignablePartition(Struct):
    partition_index: Int32
    replicas: list[Int32] | None = None


class ReassignableTopic(Struct):
    name: str
    partitions: list[ReassignablePartition]


class AlterPartitionReassignmentsRequest(Struct):
    timeout_ms: Int32 = 60_000
    allow_replication_factor_change: bool = field(True, since=1)
    topics: list[ReassignableTopic]


class ReassignablePartitionResponse(Struct):
    partition_index: Int32
    error_code: Int16 = 0
    error_message: str | None = ""


class ReassignableTopicResponse(Struct):
    name: str
    partitions: list[ReassignablePartitionResponse]


class AlterPartitionReassignmentsResponse(Struct):
    throttle_time_ms: Int32 = 0
    allow_replication_factor_change: bool = field(True, since=1)
    error_code: Int16 = 0
    error_message: str | None = ""
    responses: list[ReassignableTopicResponse] = field([])


ALTER_PARTITION_REASSIGNMENTS = Api(
    45,
    AlterPartitionReassignmentsRequest,
    AlterPartitionReassignmentsResponse,
    versions=(0, 1),
    flexible_since=0,
)


class ListPartitionReassignmentsTopics(Struct):
    name: str
    partition_indexes: list[Int32]


class ListPartitionReassignmentsRequest(Struct):
    timeout_ms: Int32 = 60_000
    topics: list[ListPartitionReassignmentsTopics] | None = None


class OngoingPartitionReassignment(Struct):
    partition_index: Int32
    replicas: list[Int32]
    adding_replicas: list[Int32]
    removing_replicas: list[Int32]


class OngoingTopicReassignment(Struct):
    name: str
    partitions: list[OngoingPartitionReassignment]


class ListPartitionReassignmentsResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = ""
    topics: list[OngoingTopicReassignment] = field([])


LIST_PARTITION_REASSIGNMENTS = Api(
    46,
    ListPartitionReassignmentsRequest,
    ListPartitionReassignmentsResponse,
    versions=(0, 0),
    flexible_since=0,
)
