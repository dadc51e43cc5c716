"""The group coordinator: takes each request to the machine that holds its group."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from kafkalite.broker.coordinator.runtime import Runtime
from kafkalite.broker.replicas import Replicas
from kafkalite.broker.tasks import Tasks
from kafkalite.broker.view import View
from kafkalite.model import groups
from kafkalite.model.broker_config import BrokerConfig
from kafkalite.model.errors import ErrorCode, KafkaliteError
from kafkalite.model.ids import OFFSETS_TOPIC
from kafkalite.model.metadata import BrokerMetadata
from kafkalite.random_id import random_id
from kafkalite.rules.groups.groups import Groups, Join


class GroupCoordinator:
    def __init__(self, config: BrokerConfig, view: View, replicas: Replicas, tasks: Tasks) -> None:
        self._runtime = Runtime(
            OFFSETS_TOPIC,
            lambda: Groups(config, view.topics),
            config.offsets_commit_timeout_ms,
            view,
            replicas,
            tasks,
        )
        self.handlers: dict[type, Callable[[Any], Awaitable[Any]]] = {
            groups.FindCoordinatorRequest: self._find,
            groups.ListGroupsRequest: self._list,
            groups.JoinGroupRequest: self._join,
            groups.SyncGroupRequest: self._ask,
            groups.HeartbeatRequest: self._ask,
            groups.LeaveGroupRequest: self._ask,
            groups.FetchOffsetsRequest: self._ask,
            groups.DescribeGroupRequest: self._ask,
            groups.CommitOffsetsRequest: self._write,
            groups.DeleteOffsetsRequest: self._write,
            groups.DeleteGroupRequest: self._write,
        }

    def on_topics_gone(self) -> None:
        for shard in self._runtime.shards.values():
            shard.tell(Groups.on_topics_gone)

    async def _find(self, request: groups.FindCoordinatorRequest) -> BrokerMetadata:
        return self._runtime.find(request.group_id)

    def _ask(self, request: Any) -> Awaitable[Any]:
        return self._runtime.shard(request.group_id).ask(request)

    def _write(self, request: Any) -> Awaitable[Any]:
        return self._runtime.shard(request.group_id).ask(request, writes=True)

    def _join(self, request: groups.JoinGroupRequest) -> Awaitable[groups.Joined]:
        """It counts as a write: a rebalance that cannot be stored would only stop the other members."""
        return self._runtime.shard(request.group_id).ask(Join(request, random_id()), writes=True)

    async def _list(self, request: groups.ListGroupsRequest) -> groups.ListedGroups:
        async def list_one(index: int) -> groups.ListedGroups:
            try:
                shard = self._runtime.shards.get(index)
                return await shard.ask(request) if shard else groups.ListedGroups(())
            except KafkaliteError as error:
                return groups.ListedGroups((), None if error.code == ErrorCode.NOT_COORDINATOR else error)

        parts = await asyncio.gather(*map(list_one, self._runtime.shards))
        listed = tuple(group for part in parts for group in part.groups)
        return groups.ListedGroups(listed, next((part.error for part in parts if part.error), None))
