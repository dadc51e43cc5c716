"""Requests that ask how things are."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable

from kafkalite.api.admin import (
    BrokerLogs,
    ConfigEntries,
    CreateTopicRequest,
    DescribeConfigRequest,
    DescribeGroupConfigRequest,
    DescribeLogsRequest,
    ReplicaLog,
)
from kafkalite.api.entities import group_path
from kafkalite.api.errors import ErrorCode, KafkaliteError, TopicExistsError, UnavailableError, error_for
from kafkalite.api.ids import INTERNAL_TOPICS, check_topic_name
from kafkalite.api.metadata import Metadata, MetadataRequest, TopicMetadata
from kafkalite.api.users import DescribeUsersRequest, UserOutcomes
from kafkalite.config.describing import (
    describe_broker_config,
    describe_cluster_defaults,
    describe_group_config,
    describe_topic_config,
)
from kafkalite.metadata.metadata_cache import MetadataCache
from kafkalite.metadata.rules import scram_credentials
from kafkalite.replication.local_replicas import LocalReplicas

_CREATE_TIMEOUT_S = 5
_USERS_PER_TURN = 500

Forward = Callable[[CreateTopicRequest], Awaitable[object]]


class MetadataRequests:
    """Answers the requests that describe the cluster, its settings and this broker's logs."""

    def __init__(self, cache: MetadataCache, replicas: LocalReplicas) -> None:
        self._cache = cache
        self._replicas = replicas

    async def metadata(self, request: MetadataRequest, forward: Forward) -> Metadata:
        """`forward` asks the controller, as the same caller, for a topic that is missing."""
        cache = self._cache
        names = list(cache.topics if request.all_topics else dict.fromkeys(request.topics))
        errors = {}
        for name in names:
            if name not in cache.topics:
                try:
                    check_topic_name(name)
                    if (
                        request.create
                        and self._cache.config.auto_create_topics_enable
                        and name not in INTERNAL_TOPICS
                    ):
                        await self._create(name, forward)
                except KafkaliteError as error:
                    errors[name] = TopicMetadata(name, error=error)
        return self._metadata(errors.get(name) or cache.describe_topic(name) for name in names)

    async def cluster(self, *, with_topics: bool = False) -> Metadata:
        return self._metadata(map(self._cache.describe_topic, self._cache.topics if with_topics else ()))

    def _metadata(self, topics: Iterable[TopicMetadata]) -> Metadata:
        cache = self._cache
        return Metadata(
            cache.cluster_id,
            cache.controller_id if cache.controller_id in cache.brokers else self._cache.config.broker_id,
            tuple(map(cache.describe_broker, sorted(cache.brokers))),
            tuple(topics),
        )

    async def config(self, request: DescribeConfigRequest) -> ConfigEntries:
        config = self._cache.config
        if request.topic is not None:
            return ConfigEntries(describe_topic_config(self._cache.topic(request.topic), config))
        describe = describe_cluster_defaults if request.cluster_defaults else describe_broker_config
        return ConfigEntries(describe(config))

    async def group_config(self, request: DescribeGroupConfigRequest) -> ConfigEntries:
        own = self._cache.entities.get(group_path(request.group_id))
        return ConfigEntries(describe_group_config(own, self._cache.config))

    async def users(self, request: DescribeUsersRequest) -> UserOutcomes:
        outcomes = []
        for outcome in scram_credentials.describe(self._cache.entities, request.users):
            outcomes.append(outcome)
            if not len(outcomes) % _USERS_PER_TURN:
                await asyncio.sleep(0)
        return UserOutcomes(tuple(outcomes))

    async def logs(self, _: DescribeLogsRequest) -> BrokerLogs:
        return BrokerLogs(
            self._cache.config.log_dirs,
            tuple(
                ReplicaLog(
                    id,
                    log.start_offset,
                    log.end_offset,
                    each.high_watermark,
                    log.last_epoch,
                    log.size_bytes,
                    each.problem,
                )
                for id, each in self._replicas.partitions.items()
                for log in [each.log]
            ),
            self._replicas.set_aside.entries,
        )

    async def _create(self, name: str, forward: Forward) -> None:
        with contextlib.suppress(TopicExistsError, UnavailableError, TimeoutError):
            request = CreateTopicRequest(name, self._replicas.world.random_id())
            await asyncio.wait_for(forward(request), _CREATE_TIMEOUT_S)
        if name not in self._cache.topics:
            raise error_for(
                ErrorCode.LEADER_NOT_AVAILABLE, f"Topic {name!r} is waiting for the controller to create it"
            )
