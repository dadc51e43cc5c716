"""The settings that all the brokers of a local cluster share."""

from collections.abc import Mapping

from kafkalite.api.errors import ConfigError
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.settings import to_text

# On one machine nothing is far away, and nobody wants to wait minutes to see a rule act.
LOCAL_DEFAULTS = {
    "zookeeper.session.timeout.ms": "4000",
    "replica.lag.time.max.ms": "5000",
    "leader.imbalance.check.interval.seconds": "10",
    "log.retention.check.interval.ms": "1000",
    "log.cleaner.backoff.ms": "1000",
}
# In place of those: what Kafka does when it is told nothing.
KAFKA_DEFAULTS = {
    "default.replication.factor": "1",
    "min.insync.replicas": "1",
    "log.flush.before.ack": "false",
    "group.initial.rebalance.delay.ms": "3000",
    "group.min.session.timeout.ms": "6000",
    "group.consumer.min.session.timeout.ms": "45000",
    "group.consumer.max.session.timeout.ms": "60000",
    "group.consumer.min.heartbeat.interval.ms": "5000",
    "log.retention.check.interval.ms": "300000",
    "offsets.topic.segment.bytes": "104857600",
    "zookeeper.session.timeout.ms": "18000",
    "strict.answers.enable": "true",
}
_CHOSEN_BY_THE_CLUSTER = {"broker.id", "node.id", "log.dirs", "log.dir", "zookeeper.connect", "listeners"}


def refuse_chosen(names: set[str]) -> None:
    for name in names & _CHOSEN_BY_THE_CLUSTER:
        raise ConfigError(f"A local cluster chooses {name} itself")


def shared_properties(
    brokers: int, config: Mapping[str, object], *, sync: bool, as_kafka: bool
) -> dict[str, str]:
    refuse_chosen(set(config))
    if as_kafka:
        defaults = KAFKA_DEFAULTS | {"transaction.state.log.min.isr": str(min(2, brokers))}
    else:
        defaults = LOCAL_DEFAULTS | {"log.flush.before.ack": to_text(sync)}
    properties = (
        defaults | {"cluster.size": str(brokers)} | {name: to_text(value) for name, value in config.items()}
    )
    # Each broker checks these against its listeners, which are not known yet. Nor is the secret.
    later = ("ssl.client.auth", "sasl.oauthbearer.jwks.endpoint.url")
    checked = {name: text for name, text in properties.items() if name not in later}
    checked.setdefault("inter.broker.secret.file", "-")
    BrokerConfig.parse(checked | {"broker.id": "0", "log.dirs": ".", "zookeeper.connect": "localhost"})
    return properties
