"""The cluster as the controller last described it to this broker."""

import logging
from dataclasses import replace

from kafkalite.api.control import ClusterUpdate, PartitionState, Registration, Topic
from kafkalite.api.entities import broker_path
from kafkalite.api.errors import ErrorCode, KafkaliteError, UnknownTopicError, error_for
from kafkalite.api.ids import TopicPartition, topic_uuid
from kafkalite.api.metadata import BrokerMetadata, PartitionMetadata, TopicMetadata
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.dynamic_settings import with_dynamic
from kafkalite.config.topic_config import TopicConfig
from kafkalite.metadata.rules.entity_configs import EntityConfigs
from kafkalite.world.world import World

logger = logging.getLogger(__name__)


class MetadataCache:
    """The cluster as the controller last described it. An older update never replaces a newer one."""

    def __init__(self, config: BrokerConfig, world: World) -> None:
        self.config = config  # this broker's settings in force
        self.cluster_id = ""
        self.controller_id = 0
        self.brokers: dict[int, Registration] = {}
        self.broker_epochs: dict[int, int] = {}  # every Leader reads this very dict
        self.racks: dict[int, str | None] = {}  # as each broker last registered
        self.topics: dict[str, Topic] = {}
        self.names_by_uuid: dict[bytes, str] = {}  # of the topics, by their ids in Kafka's protocol
        self.topics_version = 0  # rises whenever a topic is created, deleted or given more partitions
        self.configs: dict[str, TopicConfig] = {}
        self.entities = EntityConfigs()
        self.entities.watch("brokers", self._reconfigure)
        self._static_config = config
        self._world = world
        self._described: dict[str, TopicMetadata] = {}
        self._departed: dict[int, tuple[BrokerMetadata, int]] = {}  # and when
        self._position = (0, 0)

    def apply(self, update: ClusterUpdate) -> list[str]:
        """Returns the names of the topics that are gone, or have been made again."""
        if (update.controller_epoch, update.sequence) <= self._position:
            raise error_for(
                ErrorCode.STALE_CONTROLLER_EPOCH,
                f"This broker has newer news, from controller epoch {self._position[0]}",
            )
        self._position = (update.controller_epoch, update.sequence)
        self.cluster_id, self.controller_id = update.cluster_id, update.controller_id
        brokers = {broker.id: broker for broker in update.brokers}
        for id in self.brokers.keys() - brokers.keys():
            self._departed[id] = (self.describe_broker(id), self._world.steady_ms())
        self.brokers = brokers
        self.racks |= {broker.id: broker.rack for broker in update.brokers}
        self.broker_epochs.clear()
        self.broker_epochs.update({broker.id: broker.epoch for broker in update.brokers})
        self._described.clear()
        self.entities.apply(self.entities.news(update.entities, full=update.full))

        ids = {topic.name: topic.id for topic in update.topics}
        gone = [
            name
            for name, topic in self.topics.items()
            if topic.id in update.deleted_topic_ids
            or ids.get(name, "" if update.full else topic.id) != topic.id
        ]
        self.topics_version += len(gone)
        for name in gone:
            self.names_by_uuid.pop(topic_uuid(self.topics[name].id), None)
            del self.topics[name], self.configs[name]
        for topic in update.topics:
            known = self.topics[topic.name].partitions if topic.name in self.topics else ()
            states = {state.index: state for state in (*known, *topic.partitions)}
            self.topics_version += len(states) != len(known)
            self.topics[topic.name] = replace(topic, partitions=tuple(states[i] for i in range(len(states))))
            self.names_by_uuid[topic_uuid(topic.id)] = topic.name
            self.configs[topic.name] = self._topic_config(topic)
        return gone

    def _reconfigure(self, _: object) -> None:
        cluster, own = (self.entities.get(broker_path(id)) for id in (None, self.config.broker_id))
        old, new = self.config, with_dynamic(self._static_config, cluster, own)
        self.config = new
        if ignored := (cluster.keys() - new.dynamic_defaults) | (own.keys() - new.dynamic_properties):
            logger.error(
                "These settings under /config/brokers are not valid, and are ignored: %s", sorted(ignored)
            )
        if new != old:
            logger.info("Dynamic settings are now %s", new.dynamic_defaults | new.dynamic_properties)
        if new.topic_defaults != old.topic_defaults:
            self.configs.update({name: self._topic_config(topic) for name, topic in self.topics.items()})

    def _topic_config(self, topic: Topic) -> TopicConfig:
        return self.config.topic_defaults.overridden(topic.config).with_timestamp_bounds()

    def topic(self, name: str) -> Topic:
        if name not in self.topics:
            raise UnknownTopicError(f"There is no topic {name[:300]!r}")
        return self.topics[name]

    def state(self, partition: TopicPartition) -> PartitionState:
        return self.topic(partition.topic).state(partition.partition)

    def describe_broker(self, broker_id: int) -> BrokerMetadata:
        broker = self.brokers[broker_id]
        return BrokerMetadata(broker_id, broker.endpoints, broker.rack)

    def just_departed(self, within_ms: int) -> list[BrokerMetadata]:
        return [
            broker
            for broker, left_ms in self._departed.values()
            if broker.id not in self.brokers and self._world.steady_ms() - left_ms < within_ms
        ]

    def describe_topic(self, name: str) -> TopicMetadata:
        if name not in self._described:
            try:
                topic = self.topic(name)
            except KafkaliteError as error:
                return TopicMetadata(name, error=error)
            partitions = tuple(map(self._describe_partition, topic.partitions))
            self._described[name] = TopicMetadata(
                name, topic.id, partitions, self.configs[name].max_message_bytes
            )
        return self._described[name]

    def _describe_partition(self, state: PartitionState) -> PartitionMetadata:
        return PartitionMetadata(
            partition=state.index,
            leader=state.leader if state.leader in self.brokers else None,
            leader_epoch=state.leader_epoch,
            replicas=state.replicas,
            isr=tuple(replica for replica in state.replicas if replica in state.isr),
            offline_replicas=tuple(replica for replica in state.replicas if replica not in self.brokers),
            adding_replicas=state.adding,
            removing_replicas=state.removing,
        )
