"""What the controller makes of a request to change a topic's, a broker's or a group's settings."""

import re
from collections.abc import Mapping
from dataclasses import replace

from kafkalite.api.admin import AlterBrokerConfigRequest, AlterGroupConfigRequest, AlterTopicConfigRequest
from kafkalite.api.control import Topic
from kafkalite.api.errors import ConfigError
from kafkalite.api.ids import INTERNAL_TOPICS
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.dynamic_settings import check_dynamic, usable, with_dynamic
from kafkalite.config.group_config import GroupConfig
from kafkalite.config.settings import declared, list_of, unknown_setting
from kafkalite.config.topic_config import TopicConfig
from kafkalite.config.topic_defaults import TOPIC_DEFAULTS

_MAX_REPLICAS_CHARACTERS = 32_767  # the longest string in Kafka's protocol

_Request = AlterTopicConfigRequest | AlterBrokerConfigRequest | AlterGroupConfigRequest


def alter_topic(topic: Topic, request: AlterTopicConfigRequest, defaults: TopicConfig) -> Topic:
    for name in {*request.unset, *request.append, *request.subtract} - declared(TopicConfig).keys():
        raise unknown_setting(name, list(declared(TopicConfig)))
    kept = _kept(topic.config, request)
    in_force = defaults.overridden(kept)
    values = {name: getattr(in_force, field.name) for name, field in declared(in_force).items()}
    config = checked_topic_config(kept | request.set | _edited_lists(values, request))
    if topic.name in INTERNAL_TOPICS and TopicConfig().overridden(config).cleanup_policy != ("compact",):
        raise ConfigError(
            f"{topic.name} must keep cleanup.policy=compact, or retention would delete its state"
        )
    return replace(topic, config=config)


def alter_broker(
    old: Mapping[str, str], request: AlterBrokerConfigRequest, inherited: BrokerConfig
) -> dict[str, str]:
    """`inherited` is in force where `old` says nothing. To unset a fixed setting is no change."""
    is_for_one_broker = request.broker_id is not None
    kept = usable(_kept(old, request), is_for_one_broker=is_for_one_broker)
    defaults = with_dynamic(inherited, kept, {}).topic_defaults
    values = {name: getattr(defaults, declared(defaults)[each].name) for name, each in TOPIC_DEFAULTS.items()}
    config = kept | request.set | _edited_lists(values, request)
    check_dynamic(config, is_for_one_broker=is_for_one_broker)
    return _trimmed(config)


def alter_group(
    old: Mapping[str, str], request: AlterGroupConfigRequest, broker: BrokerConfig
) -> dict[str, str]:
    config = _kept(old, request) | request.set | _edited_lists({}, request)
    GroupConfig.check(broker, config)
    return _trimmed(config)


def checked_topic_config(properties: Mapping[str, str]) -> dict[str, str]:
    TopicConfig().overridden(properties)
    return _trimmed(properties)


def _kept(old: Mapping[str, str], request: _Request) -> dict[str, str]:
    return {} if request.replace else {name: text for name, text in old.items() if name not in request.unset}


def _edited_lists(values: Mapping[str, object], request: _Request) -> dict[str, str]:
    items, edited = list_of(str), {}
    for name in request.append | request.subtract:
        if not isinstance(value := values.get(name), tuple):
            raise ConfigError(f"{name} is not a list, so nothing can be appended to it or subtracted from it")
        removed = set(items(request.subtract.get(name, "")))
        grown = dict.fromkeys(value + items(request.append.get(name, "")))
        edited[name] = ",".join(item for item in grown if item not in removed)
    return edited


def _trimmed(properties: Mapping[str, str]) -> dict[str, str]:
    for name, text in properties.items():
        is_replicas = name.endswith(".throttled.replicas")
        if len(text) > (most := _MAX_REPLICAS_CHARACTERS if is_replicas else 1000):
            raise ConfigError(f"The value of {name} may have at most {most} characters")
        if is_replicas and not all(re.fullmatch(r"\*|\d+:\d+", each) for each in list_of(str)(text)):
            raise ConfigError(f"{name} must be a list of PARTITION:BROKER, or *, not {text!r:.100}")
    return {name: text.strip() for name, text in properties.items()}
