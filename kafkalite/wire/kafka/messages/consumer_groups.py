"""ConsumerGroupHeartbeat and ConsumerGroupDescribe: the consumer protocol of KIP-848."""

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import Int8, Int16, Int32, Struct, Uuid, field
from kafkalite.wire.kafka.messages.cluster import OPERATIONS_OMITTED


class TopicPartitions(Struct):
    topic_id: Uuid
    partitions: list[Int32]


class ConsumerGroupHeartbeatRequest(Struct):
    group_id: str
    member_id: str
    member_epoch: Int32
    instance_id: str | None = None
    rack_id: str | None = None
    rebalance_timeout_ms: Int32 = -1
    subscribed_topic_names: list[str] | None = None
    subscribed_topic_regex: str | None = field(None, since=1)
    server_assignor: str | None = None
    topic_partitions: list[TopicPartitions] | None = None


class Assignment(Struct):
    topic_partitions: list[TopicPartitions]


class ConsumerGroupHeartbeatResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    member_id: str | None = None
    member_epoch: Int32 = 0
    heartbeat_interval_ms: Int32 = 0
    assignment: Assignment | None = None


CONSUMER_GROUP_HEARTBEAT = Api(
    68, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, versions=(0, 1), flexible_since=0
)


class ConsumerGroupDescribeRequest(Struct):
    group_ids: list[str]
    include_authorized_operations: bool = False


class NamedTopicPartitions(Struct):
    topic_id: Uuid
    topic_name: str
    partitions: list[Int32]


class NamedAssignment(Struct):
    topic_partitions: list[NamedTopicPartitions]


class Member(Struct):
    member_id: str
    instance_id: str | None = None
    rack_id: str | None = None
    member_epoch: Int32
    client_id: str
    client_host: str
    subscribed_topic_names: list[str]
    subscribed_topic_regex: str | None = None
    assignment: NamedAssignment
    target_assignment: NamedAssignment
    member_type: Int8 = field(-1, since=1)  # 0 for the classic protocol, and 1 for the consumer protocol


class DescribedGroup(Struct):
    error_code: Int16 = 0
    error_message: str | None = None
    group_id: str
    group_state: str = ""
    group_epoch: Int32 = 0
    assignment_epoch: Int32 = 0
    assignor_name: str = ""
    members: list[Member] = field([])
    authorized_operations: Int32 = OPERATIONS_OMITTED


class ConsumerGroupDescribeResponse(Struct):
    throttle_time_ms: Int32 = 0
    groups: list[DescribedGroup]


CONSUMER_GROUP_DESCRIBE = Api(
    69, ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, versions=(0, 1), flexible_since=0
)
