"""The settings that one group of the consumer protocol may have in place of the broker's."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from kafkalite.api.errors import ConfigError
from kafkalite.config.broker_config import INT32, BrokerConfig
from kafkalite.config.settings import boolean, declared, integer, parse_settings, setting

_BOUNDED = ("session_timeout_ms", "heartbeat_interval_ms", "assignment_interval_ms")


@dataclass(frozen=True, slots=True)
class GroupConfig:
    """Each default is the broker's setting of the same name after `group.`."""

    consumer_session_timeout_ms: int = setting(0, integer(1, INT32), "How long a member may be silent.")
    consumer_heartbeat_interval_ms: int = setting(0, integer(1, INT32), "How often a member reports.")
    consumer_assignment_interval_ms: int = setting(
        0, integer(0, INT32), "The least time between assignments."
    )
    consumer_assignor_offload_enable: bool = setting(True, boolean, "No effect: there is one event loop.")

    @classmethod
    def check(cls, broker: BrokerConfig, properties: Mapping[str, str]) -> None:
        """Refuses what the broker's bounds do not allow."""
        values = parse_settings(cls, properties)
        for name in _BOUNDED:
            least, _, most = _bounds(broker, name)
            if not least <= (value := values.get(f"consumer_{name}", least)) <= most:
                dotted = name.replace("_", ".")
                raise ConfigError(
                    f"consumer.{dotted} must be from {least} to {most} (group.consumer.min.{dotted} and "
                    f"group.consumer.max.{dotted}), not {value}"
                )
        config = cls.in_force(broker, properties)
        if config.consumer_heartbeat_interval_ms >= config.consumer_session_timeout_ms:
            raise ConfigError("consumer.heartbeat.interval.ms must be less than consumer.session.timeout.ms")

    @classmethod
    def in_force(cls, broker: BrokerConfig, properties: Mapping[str, str]) -> Self:
        """Never fails: the bounds may have changed since the group was set, or ZooKeeper been edited."""
        values: dict[str, Any] = {}
        for name in properties.keys() & declared(cls) if properties else ():
            with contextlib.suppress(ConfigError):
                values |= parse_settings(cls, {name: properties[name]})
        for name in _BOUNDED:
            least, default, most = _bounds(broker, name)
            values[f"consumer_{name}"] = min(max(values.get(f"consumer_{name}", default), least), most)
        return cls(**values)


def _bounds(broker: BrokerConfig, name: str) -> list[int]:
    """The least, the default and the most. The broker's own default is always allowed."""
    least, default, most = (getattr(broker, f"group_consumer_{kind}{name}") for kind in ("min_", "", "max_"))
    return [min(least, default), default, max(most, default)]
