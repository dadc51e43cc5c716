"""The calls of a transactional producer after InitProducerId, and those that describe transactions."""

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import NO_UUID, Int8, Int16, Int32, Int64, Struct, Uuid, field
from kafkalite.wire.kafka.messages.offsets import OffsetCommitResponsePartition


class AddPartitionsToTxnTopic(Struct):
    name: str
    partitions: list[Int32]


class AddPartitionsToTxnTransaction(Struct):
    transactional_id: str
    producer_id: Int64
    producer_epoch: Int16
    verify_only: bool = False
    topics: list[AddPartitionsToTxnTopic]


class AddPartitionsToTxnRequest(Struct):
    transactions: list[AddPartitionsToTxnTransaction] = field([], since=4)
    v3_and_below_transactional_id: str = field("", until=3)
    v3_and_below_producer_id: Int64 = field(0, until=3)
    v3_and_below_producer_epoch: Int16 = field(0, until=3)
    v3_and_below_topics: list[AddPartitionsToTxnTopic] = field([], until=3)


class AddPartitionsToTxnPartitionResult(Struct):
    partition_index: Int32
    partition_error_code: Int16 = 0


class AddPartitionsToTxnTopicResult(Struct):
    name: str
    results_by_partition: list[AddPartitionsToTxnPartitionResult]


class AddPartitionsToTxnResult(Struct):
    transactional_id: str
    topic_results: list[AddPartitionsToTxnTopicResult]


class AddPartitionsToTxnResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = field(0, since=4)
    results_by_transaction: list[AddPartitionsToTxnResult] = field([], since=4)
    results_by_topic_v3_and_below: list[AddPartitionsToTxnTopicResult] = field([], until=3)


ADD_PARTITIONS_TO_TXN = Api(
    24, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, versions=(0, 5), flexible_since=3
)


class AddOffsetsToTxnRequest(Struct):
    transactional_id: str
    producer_id: Int64
    producer_epoch: Int16
    group_id: str


class AddOffsetsToTxnResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0


ADD_OFFSETS_TO_TXN = Api(
    25, AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, versions=(0, 4), flexible_since=3
)


class EndTxnRequest(Struct):
    transactional_id: str
    producer_id: Int64
    producer_epoch: Int16
    committed: bool


class EndTxnResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    producer_id: Int64 = field(-1, since=5)
    producer_epoch: Int16 = field(-1, since=5)


END_TXN = Api(26, EndTxnRequest, EndTxnResponse, versions=(0, 5), flexible_since=3)


class TxnOffsetCommitRequestPartition(Struct):
    partition_index: Int32
    committed_offset: Int64
    committed_leader_epoch: Int32 = field(-1, since=2)
    committed_metadata: str | None = ""


class TxnOffsetCommitRequestTopic(Struct):
    name: str = field("", until=5)
    topic_id: Uuid = field(NO_UUID, since=6)
    partitions: list[TxnOffsetCommitRequestPartition]


class TxnOffsetCommitRequest(Struct):
    transactional_id: str
    group_id: str
    producer_id: Int64
    producer_epoch: Int16
    generation_id: Int32 = field(-1, since=3)
    member_id: str = field("", since=3)
    group_instance_id: str | None = field(None, since=3)
    topics: list[TxnOffsetCommitRequestTopic]


class TxnOffsetCommitResponseTopic(Struct):
    name: str = field("", until=5)
    topic_id: Uuid = field(NO_UUID, since=6)
    partitions: list[OffsetCommitResponsePartition]


class TxnOffsetCommitResponse(Struct):
    throttle_time_ms: Int32 = 0
    topics: list[TxnOffsetCommitResponseTopic]


TXN_OFFSET_COMMIT = Api(
    28, TxnOffsetCommitRequest, TxnOffsetCommitResponse, versions=(0, 6), flexible_since=3
)


class TopicRequest(Struct):
    name: str
    partition_indexes: list[Int32]


class WritableTxnMarker(Struct):
    producer_id: Int64
    producer_epoch: Int16
    transaction_result: bool
    topics: list[TopicRequest]
    coordinator_epoch: Int32
    transaction_version: Int8 = field(0, since=2)


class WriteTxnMarkersRequest(Struct):
    markers: list[WritableTxnMarker]


class WritableTxnMarkerTopicResult(Struct):
    name: str
    partitions: list[OffsetCommitResponsePartition]


class WritableTxnMarkerResult(Struct):
    producer_id: Int64
    topics: list[WritableTxnMarkerTopicResult]


class WriteTxnMarkersResponse(Struct):
    markers: list[WritableTxnMarkerResult]


WRITE_TXN_MARKERS = Api(
    27, WriteTxnMarkersRequest, WriteTxnMarkersResponse, versions=(1, 2), flexible_since=1
)


class DescribeProducersRequest(Struct):
    topics: list[TopicRequest]


class ProducerState(Struct):
    producer_id: Int64
    producer_epoch: Int32
    last_sequence: Int32 = -1
    last_timestamp: Int64 = -1
    coordinator_epoch: Int32
    current_txn_start_offset: Int64 = -1


class PartitionResponse(Struct):
    partition_index: Int32
    error_code: Int16 = 0
    error_message: str | None = None
    active_producers: list[ProducerState]


class TopicResponse(Struct):
    name: str
    partitions: list[PartitionResponse]


class DescribeProducersResponse(Struct):
    throttle_time_ms: Int32 = 0
    topics: list[TopicResponse]


DESCRIBE_PRODUCERS = Api(
    61, DescribeProducersRequest, DescribeProducersResponse, versions=(0, 0), flexible_since=0
)


class DescribeTransactionsRequest(Struct):
    transactional_ids: list[str]


class TopicData(Struct):
    topic: str
    partitions: list[Int32]


class DescribedTransactionState(Struct):
    error_code: Int16 = 0
    transactional_id: str
    transaction_state: str = ""
    transaction_timeout_ms: Int32 = 0
    transaction_start_time_ms: Int64 = 0
    producer_id: Int64 = 0
    producer_epoch: Int16 = 0
    topics: list[TopicData] = field([])


class DescribeTransactionsResponse(Struct):
    throttle_time_ms: Int32 = 0
    transaction_states: list[DescribedTransactionState]


DESCRIBE_TRANSACTIONS = Api(
    65, DescribeTransactionsRequest, DescribeTransactionsResponse, versions=(0, 0), flexible_since=0
)


class ListTransactionsRequest(Struct):
    state_filters: list[str] = field([])
    producer_id_filters: list[Int64] = field([])
    duration_filter: Int64 = field(-1, since=1)
    transactional_id_pattern: str | None = field(None, since=2)


class ListedTransactionState(Struct):
    transactional_id: str
    producer_id: Int64
    transaction_state: str


class ListTransactionsResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    unknown_state_filters: list[str] = field([])
    transaction_states: list[ListedTransactionState] = field([])


LIST_TRANSACTIONS = Api(
    66, ListTransactionsRequest, ListTransactionsResponse, versions=(0, 2), flexible_since=0
)
