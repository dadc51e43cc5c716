"""Produce and InitProducerId: writing records."""

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import NO_UUID, Int16, Int32, Int64, RecordsView, Struct, Uuid, field
from kafkalite.wire.kafka.messages.fetch import LeaderIdAndEpoch, NodeEndpoint


class PartitionProduceData(Struct):
    index: Int32
    records: RecordsView | None


class TopicProduceData(Struct):
    name: str = field("", until=12)
    topic_id: Uuid = field(NO_UUID, since=13)
    partition_data: list[PartitionProduceData]


class ProduceRequest(Struct):
    transactional_id: str | None = None
    acks: Int16
    timeout_ms: Int32
    topic_data: list[TopicProduceData]


class BatchIndexAndErrorMessage(Struct):
    batch_index: Int32
    batch_index_error_message: str | None = None


class PartitionProduceResponse(Struct):
    index: Int32
    error_code: Int16 = 0
    base_offset: Int64
    log_append_time_ms: Int64 = -1
    log_start_offset: Int64 = field(-1, since=5)
    record_errors: list[BatchIndexAndErrorMessage] = field([], since=8)
    error_message: str | None = field(None, since=8)
    current_leader: LeaderIdAndEpoch | None = field(None, since=10, tag=0)


class TopicProduceResponse(Struct):
    name: str = field("", until=12)
    topic_id: Uuid = field(NO_UUID, since=13)
    partition_responses: list[PartitionProduceResponse]


class ProduceResponse(Struct):
    responses: list[TopicProduceResponse]
    throttle_time_ms: Int32 = 0
    node_endpoints: list[NodeEndpoint] = field([], since=10, tag=0)


# librdkafka before 2.11.1 stops compressing unless Produce is advertised from 0.
PRODUCE = Api(0, ProduceRequest, ProduceResponse, versions=(3, 13), flexible_since=9, advertised_since=0)


class InitProducerIdRequest(Struct):
    transactional_id: str | None
    transaction_timeout_ms: Int32
    producer_id: Int64 = field(-1, since=3)
    producer_epoch: Int16 = field(-1, since=3)


class InitProducerIdResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    producer_id: Int64 = -1
    producer_epoch: Int16 = 0


INIT_PRODUCER_ID = Api(22, InitProducerIdRequest, InitProducerIdResponse, versions=(0, 5), flexible_since=2)
