"""How many clients a listener takes."""

import resource

from kafkalite.config.broker_config import BrokerConfig


def max_connections(config: BrokerConfig) -> int:
    """How many clients one listener takes.

    The listeners share half of the descriptors. A log that could not open its file would go offline.
    """
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if allowed == resource.RLIM_INFINITY:
        return config.max_connections
    return min(config.max_connections, allowed // 2 // len(config.listeners))


def describe_full(config: BrokerConfig, listener: str) -> str:
    limit = max_connections(config)
    remedy = "max.connections" if limit == config.max_connections else "`ulimit -n`"
    return f"Listener {listener} has its limit of {limit} connections; raise {remedy} for more"
