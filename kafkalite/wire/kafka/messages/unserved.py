"""Kafka's calls that are not served: the names of all, and the replies of the two that can say why.

A client sends only what is advertised. So the first calls of a share group and of a streams group are, as in
a Kafka that has those features off. Their requests are never read.
"""

from typing import Any

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.schema import Int16, Int32, Int64, Struct, field


class _Absent(Struct):
    """Stands for a struct that a refusal never holds."""


class ShareGroupHeartbeatRequest(Struct):
    pass


class ShareGroupHeartbeatResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16
    error_message: str | None
    member_id: str | None = None
    member_epoch: Int32 = 0
    heartbeat_interval_ms: Int32 = 0
    assignment: _Absent | None = None


class StreamsGroupHeartbeatRequest(Struct):
    pass


class StreamsGroupHeartbeatResponse(Struct):
    throttle_time_ms: Int32 = 0
    error_code: Int16
    error_message: str | None
    member_id: str = ""
    member_epoch: Int32 = 0
    heartbeat_interval_ms: Int32 = 0
    acceptable_recovery_lag_legacy: Int32 = field(0, until=0)
    task_offset_interval_ms: Int32 = 0
    acceptable_recovery_lag: Int64 = field(-1, since=1)
    status: list[_Absent] | None = None
    active_tasks: list[_Absent] | None = None
    standby_tasks: list[_Absent] | None = None
    warmup_tasks: list[_Absent] | None = None
    topology_description_required: bool = field(False, since=1)
    endpoint_information_epoch: Int32 = 0
    partitions_by_user_endpoint: list[_Absent] | None = None


# Each with what its client is told.
REFUSED: dict[int, tuple[Api[Any, Any], str]] = {
    76: (
        Api(76, ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse, versions=(1, 1), flexible_since=0),
        "kafkalite has no share groups. Use a consumer group",
    ),
    88: (
        Api(
            88, StreamsGroupHeartbeatRequest, StreamsGroupHeartbeatResponse, versions=(0, 1), flexible_since=0
        ),
        "kafkalite has no streams groups. Set group.protocol=classic in Kafka Streams",
    ),
}

_RUNS_OF_NAMES = {
    4: "LeaderAndIsr StopReplica UpdateMetadata ControlledShutdown",
    29: "DescribeAcls CreateAcls DeleteAcls",
    34: "AlterReplicaLogDirs",
    38: "CreateDelegationToken RenewDelegationToken ExpireDelegationToken DescribeDelegationToken",
    48: """DescribeClientQuotas AlterClientQuotas DescribeUserScramCredentials AlterUserScramCredentials Vote
        BeginQuorumEpoch EndQuorumEpoch DescribeQuorum AlterPartition UpdateFeatures Envelope
        FetchSnapshot""",
    62: "BrokerRegistration BrokerHeartbeat UnregisterBroker",
    67: "AllocateProducerIds",
    70: """ControllerRegistration GetTelemetrySubscriptions PushTelemetry AssignReplicasToDirs
        ListConfigResources""",
    77: """ShareGroupDescribe ShareFetch ShareAcknowledge AddRaftVoter RemoveRaftVoter UpdateRaftVoter
        InitializeShareGroupState ReadShareGroupState WriteShareGroupState DeleteShareGroupState
        ReadShareGroupStateSummary""",
    89: """StreamsGroupDescribe DescribeShareGroupOffsets AlterShareGroupOffsets DeleteShareGroupOffsets
        StreamsGroupTopologyDescriptionUpdate UnregisterController""",
}
NAMES = {
    key: name for first, names in _RUNS_OF_NAMES.items() for key, name in enumerate(names.split(), first)
}
