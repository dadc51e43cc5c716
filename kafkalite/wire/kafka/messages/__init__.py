"""Every request and response, declared once with Kafka's names and defaults, and the table of calls.

A version range is given only where it is narrower than its call's, or than that of the field that holds it.
A field that has no sensible zero, such as a name or an offset, has no default and must be given.
"""

from typing import Any

from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.messages import (
    acls,
    cluster,
    configs,
    consumer_groups,
    fetch,
    groups,
    membership,
    offsets,
    produce,
    quotas,
    replicas,
    topics,
    transactions,
    users,
)

APIS: dict[int, Api[Any, Any]] = {
    api.key: api
    for module in (
        produce,
        fetch,
        cluster,
        membership,
        offsets,
        groups,
        consumer_groups,
        topics,
        configs,
        replicas,
        transactions,
        users,
        acls,
        quotas,
    )
    for api in vars(module).values()
    if isinstance(api, Api)
}
