"""Kafka's names for the requests that clients make, and what in each a fault can single out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kafkalite.model import admin, data, groups, transactions
from kafkalite.model.metadata import MetadataRequest


@dataclass(frozen=True, slots=True)
class KafkaCall:
    requests: tuple[type, ...]
    parts: str | None = None  # the request's field that lists partitions, each with an outcome of its own
    answers: str = "partitions"  # the answer's field that lists those outcomes
    # Makes a part's outcome from its error, where outcomes go by order. Else they are PartitionOutcomes.
    failed: Callable[..., Any] | None = None
    topic: str | None = None  # the request's field that names its topic, or its topics

    @property
    def names_a_group(self) -> bool:
        return hasattr(self.requests[0], "group_id")


KAFKA_CALLS = {
    "Produce": KafkaCall((data.ProduceRequest,), "batches", "batches", data.Appended),
    "Fetch": KafkaCall((data.FetchRequest,), "partitions", failed=data.Fetched),
    "ListOffsets": KafkaCall((data.ListOffsetsRequest,), "partitions", failed=data.FoundOffset),
    "OffsetForLeaderEpoch": KafkaCall((data.EpochEndRequest,), "partitions", failed=data.FoundOffset),
    "DeleteRecords": KafkaCall((data.DeleteRecordsRequest,), "partitions", failed=data.FoundOffset),
    "Metadata": KafkaCall((MetadataRequest,), topic="topics"),
    "FindCoordinator": KafkaCall(
        (groups.FindCoordinatorRequest, transactions.FindTransactionCoordinatorRequest)
    ),
    "JoinGroup": KafkaCall((groups.JoinGroupRequest,)),
    "SyncGroup": KafkaCall((groups.SyncGroupRequest,)),
    "Heartbeat": KafkaCall((groups.HeartbeatRequest,)),
    "LeaveGroup": KafkaCall((groups.LeaveGroupRequest,)),
    "OffsetCommit": KafkaCall((groups.CommitOffsetsRequest,), "offsets"),
    "OffsetFetch": KafkaCall((groups.FetchOffsetsRequest,)),
    "OffsetDelete": KafkaCall((groups.DeleteOffsetsRequest,), "partitions"),
    "DescribeGroups": KafkaCall((groups.DescribeGroupRequest,)),
    "ListGroups": KafkaCall((groups.ListGroupsRequest,)),
    "DeleteGroups": KafkaCall((groups.DeleteGroupRequest,)),
    "InitProducerId": KafkaCall((data.InitProducerIdRequest, transactions.InitTransactionsRequest)),
    "AddPartitionsToTxn": KafkaCall((transactions.AddPartitionsToTransactionRequest,), "partitions"),
    "AddOffsetsToTxn": KafkaCall((transactions.AddOffsetsToTransactionRequest,)),
    "TxnOffsetCommit": KafkaCall((transactions.CommitTransactionOffsetsRequest,), "offsets"),
    "EndTxn": KafkaCall((transactions.EndTransactionRequest,)),
    "DescribeTransactions": KafkaCall((transactions.DescribeTransactionRequest,)),
    "ListTransactions": KafkaCall((transactions.ListTransactionsRequest,)),
    "DescribeProducers": KafkaCall((transactions.DescribeProducersRequest,)),
    "CreateTopics": KafkaCall((admin.CreateTopicRequest,), topic="name"),
    "DeleteTopics": KafkaCall((admin.DeleteTopicRequest,), topic="id"),
    "CreatePartitions": KafkaCall((admin.AddPartitionsRequest,), topic="topic"),
    "DescribeConfigs": KafkaCall((admin.DescribeConfigRequest,), topic="topic"),
    "AlterConfigs": KafkaCall((admin.AlterTopicConfigRequest,), topic="topic"),
    "IncrementalAlterConfigs": KafkaCall((admin.AlterTopicConfigRequest,), topic="topic"),
    "DescribeLogDirs": KafkaCall((admin.DescribeLogsRequest,)),
    "ElectLeaders": KafkaCall((admin.ElectLeadersRequest,), "partitions"),
    "AlterPartitionReassignments": KafkaCall((admin.ReassignRequest,), "partitions"),
}
_NAME_OF = {request: name for name, call in KAFKA_CALLS.items() for request in call.requests}


def kafka_name(request: object) -> str | None:
    if isinstance(request, admin.AlterTopicConfigRequest) and request.replace:
        return "AlterConfigs"
    return _NAME_OF.get(type(request))
