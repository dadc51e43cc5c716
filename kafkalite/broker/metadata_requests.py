"""Requests that ask how things are."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable

from kafkalite.api.admin import (
    BrokerLogs,
    ConfigEntries,
    ConfigEntry,
    CreateTopicRequest,
    DescribeConfigRequest,
    DescribeLogsRequest,
    ReplicaLog,
)
from kafkalite.api.errors import ErrorCode, KafkaliteError, TopicExistsError, UnavailableError, error_for
from kafkalite.api.ids import INTERNAL_TOPICS, TRANSACTIONS_TOPIC, check_topic_name
from kafkalite.api.metadata import Metadata, MetadataRequest, TopicMetadata
from kafkalite.config.broker_config import TOPIC_DEFAULTS, BrokerConfig
from kafkalite.config.settings import declared, to_text
from kafkalite.config.topic_config import TopicConfig
from kafkalite.controller.rules.topics import describe_config
from kafkalite.metadata.metadata_cache import MetadataCache
from kafkalite.replication.local_replicas import LocalReplicas

_CREATE_TIMEOUT_S = 5

Forward = Callable[[CreateTopicRequest], Awaitable[object]]


class MetadataRequests:
    """Answers the requests that describe the cluster, its settings and this broker's logs."""

    def __init__(self, config: BrokerConfig, cache: MetadataCache, replicas: LocalReplicas) -> None:
        self._config = config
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
                        and self._config.auto_create_topics_enable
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
            cache.controller_id if cache.controller_id in cache.brokers else self._config.broker_id,
            tuple(map(cache.describe_broker, sorted(cache.brokers))),
            tuple(topics),
        )

    async def config(self, request: DescribeConfigRequest) -> ConfigEntries:
        if request.topic is not None:
            return ConfigEntries(describe_config(self._cache.topic(request.topic), self._config))
        return ConfigEntries(tuple(sorted(self._broker_config(), key=lambda entry: entry.name)))

    async def logs(self, _: DescribeLogsRequest) -> BrokerLogs:
        return BrokerLogs(
            self._config.log_dirs,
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

    def _broker_config(self) -> list[ConfigEntry]:
        config, defaults = self._config, declared(TopicConfig)
        values = {name: getattr(config, field.name) for name, field in declared(config).items()}
        values |= {
            name: getattr(config.topic_defaults, defaults[target].name)
            for name, target in TOPIC_DEFAULTS.items()
        }
        factor = config.replication_factor(config.default_replication_factor)
        values |= {
            "default.replication.factor": factor,
            "offsets.topic.replication.factor": config.replication_factor(
                config.offsets_topic_replication_factor
            ),
            "transaction.state.log.replication.factor": config.internal_replication_factors()[
                TRANSACTIONS_TOPIC
            ],
            "transaction.state.log.min.isr": config.transaction_state_log_min_isr
            or config.topic_defaults.min_isr(config.internal_replication_factors()[TRANSACTIONS_TOPIC]),
            "min.insync.replicas": config.topic_defaults.min_isr(factor),
            "listeners": [f"{each.listener}://{each.address}" for each in config.listeners],
            "advertised.listeners": [
                f"{each.listener}://{each.address}" for each in config.advertised_listeners
            ],
            "listener.security.protocol.map": [
                f"{each.listener}:{each.protocol}" for each in config.listeners
            ],
        }
        return [
            ConfigEntry(name, to_text(value), "broker" if name in config.properties else "default")
            for name, value in values.items()
        ]
