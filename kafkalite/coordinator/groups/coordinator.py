"""The group coordinator: takes each request to the machine that holds its group."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from kafkalite.api import groups
from kafkalite.api.admin import PartitionOutcomes
from kafkalite.api.consumer_groups import (
    JOINING,
    ConsumerHeartbeat,
    ConsumerHeartbeatRequest,
    DescribeConsumerGroupRequest,
    DescribedConsumerGroup,
)
from kafkalite.api.data import Appended
from kafkalite.api.errors import ErrorCode, UnavailableError, error_for
from kafkalite.api.ids import OFFSETS_TOPIC
from kafkalite.api.metadata import BrokerMetadata
from kafkalite.api.request import Identity
from kafkalite.api.transactions import CommitTransactionOffsetsRequest
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.coordinator.groups.rules.consumer.membership import Beat
from kafkalite.coordinator.groups.rules.groups import Groups, Join, check_named
from kafkalite.coordinator.runtime.rules.effects import Ended
from kafkalite.coordinator.runtime.runtime import Runtime
from kafkalite.coordinator.runtime.shard import Shard
from kafkalite.coordinator.transactions.participant import Append, Participant
from kafkalite.metadata.metadata_cache import MetadataCache
from kafkalite.replication.local_replicas import LocalReplicas
from kafkalite.replication.partition import Partition


class GroupCoordinator:
    """Takes each group request to the state machine of the `__consumer_offsets` partition that holds it."""

    def __init__(
        self, config: BrokerConfig, cache: MetadataCache, replicas: LocalReplicas, participant: Participant
    ) -> None:
        self._participant = participant
        self._world = replicas.world
        self._max_groups = config.max_groups
        participant.marker_writers[OFFSETS_TOPIC] = self._write_marker
        self._runtime = Runtime(
            OFFSETS_TOPIC,
            lambda _: Groups(config, cache),
            config.offsets_commit_timeout_ms,
            cache,
            replicas,
        )

    def on_topics_gone(self) -> None:
        for shard in self._runtime.shards.values():
            shard.tell(Groups.on_topics_gone)

    def force_rebalance(self, group_id: str) -> None:
        self._runtime.shard(group_id).tell(lambda machine, now: machine.force_rebalance(group_id, now))

    async def find(self, request: groups.FindCoordinatorRequest) -> BrokerMetadata:
        return self._runtime.find(request.group_id)

    def ask(self, request: Any) -> Awaitable[Any]:
        return self._runtime.shard(request.group_id).ask(request)

    def write(self, request: Any) -> Awaitable[Any]:
        return self._runtime.shard(request.group_id).ask(request, writes=True)

    def commit(self, request: groups.CommitOffsetsRequest) -> Awaitable[PartitionOutcomes]:
        return self._shard_with_room(request.group_id).ask(request, writes=True)

    def _shard_with_room(self, group_id: str) -> Shard[Groups]:
        """For a request that may create the group. One that a failover brought here is never refused."""
        shard = self._runtime.shard(group_id)
        if shard.is_serving and group_id not in shard.machine.groups:
            count = sum(len(each.machine.groups) for each in self._runtime.shards.values())
            if count >= self._max_groups:
                raise error_for(
                    ErrorCode.POLICY_VIOLATION,
                    f"The coordinator has {count} groups, and max.groups is {self._max_groups}",
                )
        return shard

    def join(self, request: groups.JoinGroupRequest) -> Awaitable[groups.Joined]:
        """It counts as a write: a rebalance that cannot be stored would only stop the other members."""
        return self._shard_with_room(request.group_id).ask(
            Join(request, self._world.random_id()), writes=True
        )

    def heartbeat(
        self,
        request: ConsumerHeartbeatRequest,
        who: Identity,
        may_describe: Callable[[str], bool] | None,
    ) -> Awaitable[ConsumerHeartbeat]:
        """A pattern leaves out each topic for which `may_describe` is false."""
        beat = Beat(request, request.member_id or self._world.random_id(), who, may_describe)
        if request.member_epoch == JOINING:
            return self._shard_with_room(request.group_id).ask(beat, writes=True)
        return self._runtime.shard(request.group_id).ask(beat)

    async def describe_consumers(
        self, request: DescribeConsumerGroupRequest, may_describe: Callable[[str], bool] | None
    ) -> DescribedConsumerGroup:
        """It is refused whole if any member has a topic that the caller may not describe."""
        group = await self._runtime.shard(request.group_id).ask(request)
        topics = {share.topic for each in group.members for share in each.assignment + each.target}
        if may_describe and not all(map(may_describe, topics)):
            raise error_for(
                ErrorCode.TOPIC_AUTHORIZATION_FAILED,
                f"Group {group.group_id!r} reads a topic that the caller may not describe",
            )
        return group

    async def list_groups(self, request: groups.ListGroupsRequest) -> groups.ListedGroups:
        parts, error = await self._runtime.ask_each(request)
        return groups.ListedGroups(tuple(group for part in parts for group in part.groups), error)

    async def commit_in_transaction(self, request: CommitTransactionOffsetsRequest) -> PartitionOutcomes:
        check_named(request.group_id)
        shard = self._shard_with_room(request.group_id)
        try:
            await self._participant.confirm(request.transaction, [shard.partition])
        except UnavailableError as error:
            raise error_for(ErrorCode.COORDINATOR_NOT_AVAILABLE, str(error)) from None
        return await shard.ask(request, writes=True)

    def _write_marker(self, partition: Partition, ended: Ended, append: Append) -> asyncio.Future[Appended]:
        shard = self._runtime.shards[partition.id.partition]
        written = shard.write_marker(ended, append)
        shard.tell(lambda machine, now: machine.on_marker(ended, now))
        return written
