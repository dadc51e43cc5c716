"""Every request that a broker takes: who may send it, what it needs in Kafka's ACL terms, and who answers it.

Dispatch, faults and metrics all read this table. A handler is given the broker, the context and the request.
"""

import functools
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Protocol

from kafkalite.access.authorizer import Authorizer
from kafkalite.access.client_quotas import ClientQuotas
from kafkalite.api import (
    acls,
    admin,
    consumer_groups,
    control,
    data,
    groups,
    metadata,
    quotas,
    transactions,
    users,
)
from kafkalite.api.errors import InvalidRequestError
from kafkalite.api.request import Done, ListenerRequest, Origin, Request, RequestContext
from kafkalite.api.request_spec import AclOperation as Op
from kafkalite.api.request_spec import Need, Parts, RequestSpec, ResourceType
from kafkalite.broker.fetch_requests import Reads
from kafkalite.broker.lifecycle import Lifecycle
from kafkalite.broker.metadata_requests import MetadataRequests
from kafkalite.broker.produce_requests import Writes
from kafkalite.broker.producer_ids import ProducerIds
from kafkalite.controller import access_requests, user_requests
from kafkalite.controller import requests as controller
from kafkalite.coordinator.groups.coordinator import GroupCoordinator
from kafkalite.coordinator.transactions.coordinator import TransactionCoordinator
from kafkalite.coordinator.transactions.participant import Participant
from kafkalite.replication.local_replicas import LocalReplicas
from kafkalite.replication.scrubber import Scrubber


class Subsystems(Protocol):
    """What handlers use of the broker."""

    authorizer: Authorizer
    quotas: ClientQuotas
    replicas: LocalReplicas
    reads: Reads
    writes: Writes
    metadata_requests: MetadataRequests
    scrubber: Scrubber
    groups: GroupCoordinator
    transactions: TransactionCoordinator
    participant: Participant
    producer_ids: ProducerIds
    lifecycle: Lifecycle

    async def take_update(self, update: control.ClusterUpdate) -> control.UpdateTaken: ...
    async def open_envelope(self, envelope: control.EnvelopeRequest) -> Any: ...
    async def forward(self, context: RequestContext, request: Request[Any]) -> Any: ...


Row = RequestSpec[Subsystems]
Handler = Callable[[Subsystems, RequestContext, Any], Awaitable[Any]]

TOPIC, GROUP = ResourceType.TOPIC, ResourceType.GROUP
CLUSTER, TRANSACTIONAL_ID = ResourceType.CLUSTER, ResourceType.TRANSACTIONAL_ID

_PEERS = (Origin.PEER,)
_CLIENTS_AND_PEERS = (Origin.CLIENT, Origin.LOCAL, Origin.PEER)
_AS_BROKER = Need(Op.CLUSTER_ACTION, CLUSTER)
_IN_TRANSACTION = Need(Op.WRITE, TRANSACTIONAL_ID)


def _for_controller(request: type, api: str, work: controller.Work, *needs: Need, **fields: Any) -> Row:
    """The controller does the `work`. Any broker takes a client's request for it, and forwards that."""

    def handler(broker: Subsystems, context: RequestContext, request: Any) -> Awaitable[Any]:
        if context.origin in (Origin.CLIENT, Origin.LOCAL):
            return broker.forward(context, request)
        return controller.serve(broker.lifecycle.elected(), work, request)

    senders = _PEERS if needs == (_AS_BROKER,) else tuple(Origin)
    return Row(request, api, handler, needs, senders, **fields)


def _changing_acls(request: type, api: str, work: controller.Work) -> Row:
    """A client is refused where there is no authorizer, since its ACLs would guard nothing."""
    row = _for_controller(request, api, work, Need(Op.ALTER, CLUSTER))

    def handler(broker: Subsystems, context: RequestContext, request: Any) -> Awaitable[Any]:
        if context.origin is Origin.CLIENT:
            broker.authorizer.check_is_on()
        return row.handler(broker, context, request)

    return replace(row, handler=handler)


def _changing_users(request: type, api: str, work: controller.Work) -> Row:
    """Guarded even where there is no authorizer."""
    row = _for_controller(request, api, work, Need(Op.ALTER, CLUSTER))

    def handler(broker: Subsystems, context: RequestContext, request: Any) -> Awaitable[Any]:
        broker.authorizer.check_may_alter_users(context.identity, request)
        return row.handler(broker, context, request)

    return replace(row, handler=handler)


def _from_peers(request: type, api: str, handler: Handler) -> Row:
    return Row(request, api, handler, (_AS_BROKER,), _PEERS)


def _of_group(request: type, api: str, handler: Handler, *needs: Need, **fields: Any) -> Row:
    return Row(request, api, handler, needs, group="group_id", **fields)


def _may_describe(broker: Subsystems, context: RequestContext) -> Callable[[str], bool] | None:
    """For a need on topics that only the group knows: those that a pattern matches, or that members hold."""
    if context.origin is Origin.LOCAL or not broker.authorizer.is_on:
        return None
    return functools.partial(broker.authorizer.allows, context.identity, Op.DESCRIBE, TOPIC)


def _of_listener(api: str, **fields: Any) -> Row:
    async def let_pass(*_: object) -> Done:
        return Done()

    return Row(ListenerRequest, api, let_pass, (), (Origin.CLIENT,), **fields)


async def _no_session(*_: object) -> None:
    raise InvalidRequestError("This stream has no login to renew")


# fmt: off
_RECORDS = (
    Row(data.ProduceRequest, "Produce", lambda b, c, r: b.writes.produce(r),
        (_IN_TRANSACTION, Need(Op.WRITE, TOPIC)), parts=Parts("batches", "batches", data.Appended)),
    Row(data.FetchRequest, "Fetch", lambda b, c, r: b.reads.fetch(r),
        (Need(Op.READ, TOPIC),), parts=Parts("partitions", failed=data.Fetched)),
    Row(data.ListOffsetsRequest, "ListOffsets", lambda b, c, r: b.reads.list_offsets(r),
        (Need(Op.DESCRIBE, TOPIC),), _CLIENTS_AND_PEERS, Parts("partitions", failed=data.FoundOffset)),
    Row(data.EpochEndRequest, "OffsetForLeaderEpoch", lambda b, c, r: b.reads.epoch_ends(r),
        (Need(Op.DESCRIBE, TOPIC, or_on_cluster=Op.CLUSTER_ACTION),),
        parts=Parts("partitions", failed=data.FoundOffset)),
    Row(data.DeleteRecordsRequest, "DeleteRecords", lambda b, c, r: b.writes.delete_records(r),
        (Need(Op.DELETE, TOPIC),), parts=Parts("partitions", failed=data.FoundOffset)),
    Row(data.InitProducerIdRequest, "InitProducerId", lambda b, c, r: b.producer_ids.take(r),
        (Need(Op.WRITE, TOPIC, or_on_cluster=Op.IDEMPOTENT_WRITE, if_unnamed="any"),)),
    Row(transactions.DescribeProducersRequest, "DescribeProducers",
        lambda b, c, r: b.participant.describe_producers(r), (Need(Op.READ, TOPIC),), topics="partition"),
)

_DESCRIBING = (
    Row(metadata.MetadataRequest, "Metadata",
        lambda b, c, r: b.metadata_requests.metadata(r, functools.partial(b.forward, c)),
        (Need(Op.DESCRIBE, TOPIC, if_unnamed="listed"),), topics="topics", listing="topics",
        other_apis=("DescribeTopicPartitions",)),
    Row(metadata.DescribeClusterRequest, "DescribeCluster",
        lambda b, c, r: b.metadata_requests.cluster(), ()),
    Row(metadata.ListReassignmentsRequest, "ListPartitionReassignments",
        lambda b, c, r: b.metadata_requests.cluster(with_topics=True), (Need(Op.DESCRIBE, CLUSTER),)),
    Row(admin.DescribeConfigRequest, "DescribeConfigs", lambda b, c, r: b.metadata_requests.config(r),
        (Need(Op.DESCRIBE_CONFIGS, TOPIC, if_unnamed="cluster"),), topics="topic"),
    _of_group(admin.DescribeGroupConfigRequest, "DescribeConfigs",
        lambda b, c, r: b.metadata_requests.group_config(r), Need(Op.DESCRIBE_CONFIGS, GROUP)),
    Row(admin.DescribeLogsRequest, "DescribeLogDirs", lambda b, c, r: b.metadata_requests.logs(r),
        (Need(Op.DESCRIBE, CLUSTER),)),
    Row(admin.CheckLogRequest, "DescribeLogDirs", lambda b, c, r: b.scrubber.check(r),
        (Need(Op.ALTER, CLUSTER),)),
)

_CHANGES = (
    _for_controller(admin.CreateTopicRequest, "CreateTopics", controller.create_topic,
        Need(Op.CREATE, TOPIC, or_on_cluster=Op.CREATE), Need(Op.DESCRIBE_CONFIGS, TOPIC, withheld="config"),
        topics="name"),
    _for_controller(admin.DeleteTopicRequest, "DeleteTopics", controller.delete_topic,
        Need(Op.DELETE, TOPIC, or_on_cluster=Op.DELETE), topics="id"),
    _for_controller(admin.AddPartitionsRequest, "CreatePartitions", controller.add_partitions,
        Need(Op.ALTER, TOPIC), topics="topic"),
    _for_controller(admin.AlterTopicConfigRequest, "IncrementalAlterConfigs", controller.alter_topic_config,
        Need(Op.ALTER_CONFIGS, TOPIC), topics="topic", other_apis=("AlterConfigs",)),
    _for_controller(admin.AlterBrokerConfigRequest, "IncrementalAlterConfigs", controller.alter_broker_config,
        Need(Op.ALTER_CONFIGS, CLUSTER), other_apis=("AlterConfigs",)),
    _for_controller(admin.AlterGroupConfigRequest, "IncrementalAlterConfigs", controller.alter_group_config,
        Need(Op.ALTER_CONFIGS, GROUP), group="group_id", other_apis=("AlterConfigs",)),
    _for_controller(admin.ElectLeadersRequest, "ElectLeaders", controller.elect_leaders,
        Need(Op.ALTER, CLUSTER), parts=Parts("partitions")),
    _for_controller(admin.ReassignRequest, "AlterPartitionReassignments", controller.reassign,
        Need(Op.ALTER, CLUSTER), parts=Parts("partitions")),
)

_GROUPS = (
    _of_group(groups.FindCoordinatorRequest, "FindCoordinator", lambda b, c, r: b.groups.find(r),
        Need(Op.DESCRIBE, GROUP)),
    _of_group(groups.JoinGroupRequest, "JoinGroup",
        lambda b, c, r: b.groups.join(replace(r, client_host=f"/{c.identity.host}")), Need(Op.READ, GROUP)),
    _of_group(groups.SyncGroupRequest, "SyncGroup", lambda b, c, r: b.groups.ask(r), Need(Op.READ, GROUP)),
    _of_group(groups.HeartbeatRequest, "Heartbeat", lambda b, c, r: b.groups.ask(r), Need(Op.READ, GROUP)),
    _of_group(groups.LeaveGroupRequest, "LeaveGroup", lambda b, c, r: b.groups.ask(r), Need(Op.READ, GROUP)),
    _of_group(consumer_groups.ConsumerHeartbeatRequest, "ConsumerGroupHeartbeat",
        lambda b, c, r: b.groups.heartbeat(r, c.identity, _may_describe(b, c)),
        Need(Op.READ, GROUP), Need(Op.DESCRIBE, TOPIC), topics="topics"),
    _of_group(consumer_groups.DescribeConsumerGroupRequest, "ConsumerGroupDescribe",
        lambda b, c, r: b.groups.describe_consumers(r, _may_describe(b, c)), Need(Op.DESCRIBE, GROUP)),
    _of_group(groups.CommitOffsetsRequest, "OffsetCommit", lambda b, c, r: b.groups.commit(r),
        Need(Op.READ, GROUP), Need(Op.READ, TOPIC),
        parts=Parts("offsets", has_own_error=False)),
    _of_group(groups.FetchOffsetsRequest, "OffsetFetch", lambda b, c, r: b.groups.ask(r),
        Need(Op.DESCRIBE, GROUP), Need(Op.DESCRIBE, TOPIC, if_unnamed="listed"), topics="partitions",
        listing="offsets"),
    _of_group(groups.DeleteOffsetsRequest, "OffsetDelete", lambda b, c, r: b.groups.write(r),
        Need(Op.DELETE, GROUP), Need(Op.READ, TOPIC), parts=Parts("partitions")),
    _of_group(groups.DescribeGroupRequest, "DescribeGroups", lambda b, c, r: b.groups.ask(r),
        Need(Op.DESCRIBE, GROUP)),
    _of_group(groups.DeleteGroupRequest, "DeleteGroups", lambda b, c, r: b.groups.write(r),
        Need(Op.DELETE, GROUP)),
    Row(groups.ListGroupsRequest, "ListGroups", lambda b, c, r: b.groups.list_groups(r),
        (Need(Op.DESCRIBE, GROUP, or_on_cluster=Op.DESCRIBE, if_unnamed="listed"),), listing="groups"),
)

_TRANSACTIONS = (
    Row(transactions.FindTransactionCoordinatorRequest, "FindCoordinator",
        lambda b, c, r: b.transactions.find(r), (Need(Op.DESCRIBE, TRANSACTIONAL_ID),)),
    Row(transactions.InitTransactionsRequest, "InitProducerId",
        lambda b, c, r: b.transactions.init(r), (_IN_TRANSACTION,)),
    Row(transactions.AddPartitionsToTransactionRequest, "AddPartitionsToTxn",
        lambda b, c, r: b.transactions.change(r), (_IN_TRANSACTION, Need(Op.WRITE, TOPIC)),
        parts=Parts("partitions", is_all_or_none=True)),
    _of_group(transactions.AddOffsetsToTransactionRequest, "AddOffsetsToTxn",
        lambda b, c, r: b.transactions.change(r), _IN_TRANSACTION, Need(Op.READ, GROUP)),
    _of_group(transactions.CommitTransactionOffsetsRequest, "TxnOffsetCommit",
        lambda b, c, r: b.groups.commit_in_transaction(r),
        _IN_TRANSACTION, Need(Op.READ, GROUP), Need(Op.READ, TOPIC),
        parts=Parts("offsets", has_own_error=False)),
    Row(transactions.EndTransactionRequest, "EndTxn",
        lambda b, c, r: b.transactions.end(r), (_IN_TRANSACTION,)),
    Row(transactions.ConfirmTransactionRequest, "AddPartitionsToTxn",
        lambda b, c, r: b.transactions.change(r), (_AS_BROKER,), _CLIENTS_AND_PEERS),
    Row(transactions.ForceMarkersRequest, "WriteTxnMarkers",
        lambda b, c, r: b.participant.force_markers(r, b.transactions.find_live),
        (Need(Op.ALTER, CLUSTER, or_on_cluster=Op.CLUSTER_ACTION),), parts=Parts("partitions")),
    Row(transactions.JoinTransactionRequest, "InitProducerId",
        lambda b, c, r: b.transactions.join(r), (_IN_TRANSACTION,)),
    Row(transactions.RenewJointTransactionRequest, "InitProducerId",
        lambda b, c, r: b.transactions.renew_joint(r), (_IN_TRANSACTION,)),
    Row(transactions.EndJointTransactionRequest, "EndTxn",
        lambda b, c, r: b.transactions.change(r), (_IN_TRANSACTION,)),
    Row(transactions.DescribeTransactionRequest, "DescribeTransactions",
        lambda b, c, r: b.transactions.describe(r),
        (Need(Op.DESCRIBE, TRANSACTIONAL_ID), Need(Op.DESCRIBE, TOPIC, if_unnamed="listed")),
        listing="partitions"),
    Row(transactions.ListTransactionsRequest, "ListTransactions",
        lambda b, c, r: b.transactions.list_transactions(r),
        (Need(Op.DESCRIBE, TRANSACTIONAL_ID, if_unnamed="listed"),), listing="transactions"),
)

_ACCESS = (
    Row(acls.DescribeAclsRequest, "DescribeAcls", lambda b, c, r: b.authorizer.describe(r),
        (Need(Op.DESCRIBE, CLUSTER),)),
    Row(acls.AuthorizeRequest, "DescribeAcls", lambda b, c, r: b.authorizer.authorize(c.identity, r), ()),
    _changing_acls(acls.CreateAclsRequest, "CreateAcls", access_requests.create_acls),
    _changing_acls(acls.DeleteAclsRequest, "DeleteAcls", access_requests.delete_acls),
    Row(quotas.DescribeQuotasRequest, "DescribeClientQuotas", lambda b, c, r: b.quotas.describe(),
        (Need(Op.DESCRIBE_CONFIGS, CLUSTER),)),
    _for_controller(quotas.AlterQuotaRequest, "AlterClientQuotas", access_requests.alter_quota,
        Need(Op.ALTER_CONFIGS, CLUSTER)),
)

_USERS = (
    Row(users.DescribeUsersRequest, "DescribeUserScramCredentials",
        lambda b, c, r: b.metadata_requests.users(r), (Need(Op.DESCRIBE, CLUSTER),)),
    _changing_users(users.AlterUsersRequest, "AlterUserScramCredentials", user_requests.alter_users),
    # A listener that holds a login for the stream gives its own handler.
    Row(users.ReauthenticateRequest, "SaslAuthenticate", _no_session, (), (Origin.CLIENT,)),
)

_BETWEEN_BROKERS = (
    _from_peers(control.ClusterUpdate, "UpdateMetadata", lambda b, c, r: b.take_update(r)),
    _from_peers(control.EnvelopeRequest, "Envelope", lambda b, c, r: b.open_envelope(r)),
    _from_peers(control.ReplicaEndsRequest, "ReplicaEnds", lambda b, c, r: b.replicas.ends(r)),
    _from_peers(control.ClockRequest, "Clock", lambda b, c, r: b.replicas.clock.reading(r)),
    _from_peers(transactions.WriteMarkersRequest, "WriteTxnMarkers",
        lambda b, c, r: b.participant.write_markers(r)),
    _from_peers(transactions.LiveTransactionsRequest, "ListTransactions",
        lambda b, c, r: b.transactions.list_live(r)),
    _for_controller(control.AlterIsrRequest, "AlterPartition", controller.alter_isr,
        _AS_BROKER),
    _for_controller(control.OfflineReplicasRequest, "OfflineReplicas", controller.offline_replicas,
        _AS_BROKER),
    _for_controller(control.HandOverRequest, "ControlledShutdown", controller.hand_over,
        _AS_BROKER),
)

# The gateway's calls need nothing here: it serves each by requests above, which it makes as its caller.
_OF_LISTENERS = (
    _of_listener("ApiVersions"),
    _of_listener("SaslHandshake"),
    _of_listener("SaslAuthenticate"),
    _of_listener("Records.CreateToken", topics="topics"),
    _of_listener("Records.Publish", topics="topics"),
    _of_listener("Records.PublishStream", topics="topics"),
    _of_listener("Records.Read", topics="topics"),
    _of_listener("Records.Subscribe", topics="topics", group="group_id"),
    _of_listener("Topics.CreateTopic", topics="topics"),
    _of_listener("Topics.GetTopic", topics="topics"),
    _of_listener("Topics.ListTopics"),
    _of_listener("Topics.UpdateTopic", topics="topics"),
    _of_listener("Topics.DeleteTopic", topics="topics"),
    _of_listener("Health.Check"),
    _of_listener("Health.Watch"),
    _of_listener("ServerReflection.ServerReflectionInfo"),
)
# fmt: on

TABLE = (
    *_RECORDS,
    *_DESCRIBING,
    *_CHANGES,
    *_GROUPS,
    *_TRANSACTIONS,
    *_ACCESS,
    *_USERS,
    *_BETWEEN_BROKERS,
    *_OF_LISTENERS,
)
_ROWS = {row.api if row.request is ListenerRequest else row.request: row for row in TABLE}


def row_for(origin: Origin, request: Request[Any]) -> Row:
    """Raises unless the request may come from there."""
    row = _ROWS.get(request.api if type(request) is ListenerRequest else type(request))
    if row is None or origin not in row.senders:
        raise InvalidRequestError(f"{type(request).__name__} is not a request that this service takes")
    return row
