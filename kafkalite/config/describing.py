"""Settings as DescribeConfigs shows them: each value in force, and the values that it overrides."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from kafkalite.api.admin import ConfigEntry, ConfigSynonym
from kafkalite.api.control import Topic
from kafkalite.api.ids import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.dynamic_settings import BROKER_SETTINGS
from kafkalite.config.group_config import GroupConfig
from kafkalite.config.settings import declared, limit, to_text
from kafkalite.config.topic_defaults import TOPIC_DEFAULTS

_BROKER_NAMES = {target: name for name, target in TOPIC_DEFAULTS.items()}


def describe_topic_config(topic: Topic, broker: BrokerConfig) -> tuple[ConfigEntry, ...]:
    own = topic.config
    config = broker.topic_defaults.overridden(own)
    values = {name: getattr(config, field.name) for name, field in declared(config).items()}
    values["min.insync.replicas"] = config.min_isr(topic.partitions[0].replication_factor)
    return tuple(
        _entry(
            name,
            values[name],
            [ConfigSynonym(name, own[name], "topic")] if name in own else [],
            _synonyms(_BROKER_NAMES[name], broker) if name in _BROKER_NAMES else [],
        )
        for name in sorted(values)
    )


def describe_group_config(own: Mapping[str, str], broker: BrokerConfig) -> tuple[ConfigEntry, ...]:
    config = GroupConfig.in_force(broker, own)
    return tuple(
        _entry(
            name,
            getattr(config, field.name),
            [ConfigSynonym(name, own[name], "group")] if name in own else [],
            _synonyms(f"group.{name}", broker),
        )
        for name, field in sorted(declared(config).items())
    )


def describe_broker_config(config: BrokerConfig) -> tuple[ConfigEntry, ...]:
    values: dict[str, object] = {**config.dynamic_defaults, **config.dynamic_properties}
    for name, field in BROKER_SETTINGS.items():
        values[name] = getattr(config.topic_defaults if name in TOPIC_DEFAULTS else config, field.name)
    values |= _resolved(config)
    return tuple(_entry(name, values[name], [], _synonyms(name, config)) for name in sorted(values))


def describe_cluster_defaults(config: BrokerConfig) -> tuple[ConfigEntry, ...]:
    """Only those that were set on the running cluster, as in Kafka."""
    return tuple(
        _entry(name, text, [ConfigSynonym(name, text, "dynamic_default")], [])
        for name, text in sorted(config.dynamic_defaults.items())
    )


def _entry(name: str, value: object, own: list[ConfigSynonym], inherited: list[ConfigSynonym]) -> ConfigEntry:
    synonyms = (*own, *inherited)
    return ConfigEntry(name, to_text(value), synonyms[0].source if synonyms else "default", synonyms)


def _synonyms(name: str, config: BrokerConfig) -> list[ConfigSynonym]:
    """The first is the one in force."""
    field = BROKER_SETTINGS.get(name)
    layers = {
        "dynamic_broker": config.dynamic_properties,
        "dynamic_default": config.dynamic_defaults,
        "broker": config.properties,
        "default": {name: to_text(field.default)} if field and _has_fixed_default(name, field) else {},
    }
    return [ConfigSynonym(name, layer[name], source) for source, layer in layers.items() if name in layer]


def _has_fixed_default(name: str, field: dataclasses.Field[Any]) -> bool:
    return name != "listeners" and (field.default not in (None, "", ()) or field.metadata["parse"] is limit)


def _resolved(config: BrokerConfig) -> dict[str, object]:
    """Those whose value follows from other settings."""
    factor = config.replication_factor(config.default_replication_factor)
    internal, min_isr = config.internal_replication_factors(), config.topic_defaults.min_isr
    return {
        "default.replication.factor": factor,
        "offsets.topic.replication.factor": internal[OFFSETS_TOPIC],
        "transaction.state.log.replication.factor": internal[TRANSACTIONS_TOPIC],
        "transaction.state.log.min.isr": config.transaction_state_log_min_isr
        or min_isr(internal[TRANSACTIONS_TOPIC]),
        "min.insync.replicas": min_isr(factor),
        "listeners": [f"{each.listener}://{each.address}" for each in config.listeners],
        "advertised.listeners": [f"{each.listener}://{each.address}" for each in config.advertised_listeners],
        "listener.security.protocol.map": [f"{each.listener}:{each.protocol}" for each in config.listeners],
    }
