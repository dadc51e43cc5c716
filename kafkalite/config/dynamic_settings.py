"""The broker settings that change on a running cluster. A broker's own wins over the cluster's default."""

import contextlib
import dataclasses
from collections.abc import Mapping

from kafkalite.api.errors import ConfigError, InvalidRequestError
from kafkalite.config.broker_config import INT32, BrokerConfig
from kafkalite.config.settings import declared, integer, parse_settings, parse_value
from kafkalite.config.topic_defaults import TOPIC_DEFAULTS, parse_topic_defaults

LEADER_RATE, FOLLOWER_RATE = "leader.replication.throttled.rate", "follower.replication.throttled.rate"
_OWN = (
    "log.cleaner.backoff.ms",
    "log.scrub.bytes.per.second",
    "log.set.aside.min.free.bytes",
    "log.set.aside.ms",
    "max.connections",
    "max.partitions",
    "producer.id.expiration.ms",
)
# Tools tune these on a running Kafka. They are kept and described, and mean nothing here.
_WITHOUT_EFFECT = (
    "background.threads",
    "log.cleaner.dedupe.buffer.size",
    "log.cleaner.io.buffer.size",
    "log.cleaner.threads",
    "num.io.threads",
    "num.network.threads",
    "num.recovery.threads.per.data.dir",
    "num.replica.fetchers",
    "replica.alter.log.dirs.io.max.bytes.per.second",
)
# As in Kafka, a properties file cannot have these. A leader reads its followers' rates from the cluster.
THROTTLES = (LEADER_RATE, FOLLOWER_RATE)
DYNAMIC = (*TOPIC_DEFAULTS, *_OWN, *THROTTLES, *_WITHOUT_EFFECT)
# The controller acts on these, and any broker may be the controller.
CLUSTER_WIDE = ("max.partitions", "min.insync.replicas", "unclean.leader.election.enable")

# Every broker setting, by name. A topic's default is declared as the topic's setting is.
BROKER_SETTINGS = declared(BrokerConfig) | {
    name: declared(BrokerConfig().topic_defaults)[target] for name, target in TOPIC_DEFAULTS.items()
}


def check_dynamic(properties: Mapping[str, str], *, is_for_one_broker: bool) -> None:
    """Refuses with Kafka's error code. A fixed setting's value is not shown, since it may be a secret."""
    if fixed := sorted(name[:200] for name in properties if name not in DYNAMIC):
        raise InvalidRequestError(
            f"Cannot update these configs dynamically: {', '.join(fixed[:20])}. "
            "A setting that kafkalite has can be changed in the broker's properties, with a restart"
        )
    for name, text in properties.items():
        if is_for_one_broker and name in CLUSTER_WIDE:
            raise InvalidRequestError(f"{name} must be the same on every broker: set the cluster's default")
        parse = BROKER_SETTINGS[name].metadata["parse"] if name in BROKER_SETTINGS else integer(1, INT32)
        parse = integer(1) if name in THROTTLES else parse
        try:
            parse_value(name, parse, text)
        except ConfigError as error:
            raise InvalidRequestError(str(error)) from None


def usable(properties: Mapping[str, str], *, is_for_one_broker: bool) -> dict[str, str]:
    """Those that pass the check. Classic Kafka's tools can write anything to ZooKeeper."""
    passed = {}
    for name, text in properties.items():
        with contextlib.suppress(InvalidRequestError):
            check_dynamic({name: text}, is_for_one_broker=is_for_one_broker)
            passed[name] = text
    return passed


def with_dynamic(static: BrokerConfig, cluster: Mapping[str, str], own: Mapping[str, str]) -> BrokerConfig:
    """The settings in force."""
    cluster, own = usable(cluster, is_for_one_broker=False), usable(own, is_for_one_broker=True)
    changed = cluster | own
    return dataclasses.replace(
        static,
        **parse_settings(static, {name: changed[name] for name in _OWN if name in changed}),
        topic_defaults=parse_topic_defaults(changed, static.topic_defaults),
        dynamic_defaults=cluster,
        dynamic_properties=own,
    )
