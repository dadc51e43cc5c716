"""Writes docs/settings.md from the settings' declarations: `make settings`."""

import dataclasses
from pathlib import Path

from kafkalite.api.metadata import Endpoint
from kafkalite.cluster.cluster import KAFKA_DEFAULTS, LOCAL_DEFAULTS
from kafkalite.config.broker_config import _SYNONYMS, BrokerConfig
from kafkalite.config.dynamic_settings import BROKER_SETTINGS, CLUSTER_WIDE, DYNAMIC, THROTTLES
from kafkalite.config.settings import declared, limit, to_text
from kafkalite.config.topic_config import TopicConfig
from kafkalite.config.topic_defaults import TOPIC_DEFAULTS
from kafkalite.config.unsupported_settings import UNSUPPORTED, WITHOUT_EFFECT

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"

_TEMPLATE = """\
# Settings

`make settings` writes this page from the code. Names are Kafka's. An unknown name, or a value that is
not allowed, is an error that names the setting.

## Broker

Give them in the file of `kafkalite serve`, with `kafkalite up --set NAME=VALUE`, or as
`Cluster(config={{...}})`.

{broker}

These settings of classic Kafka have no meaning here. They are accepted, and `serve` and `up` name each one:

{without_effect}

These are refused, unless they have Kafka's default value:

{unsupported}

## Changing a running broker

```python
admin.alter_broker_config(None, {{"log.retention.ms": 3_600_000}})  # the default of every broker
admin.alter_broker_config(2, {{"log.scrub.bytes.per.second": 0}})  # broker 2 alone
```

Stock clients and `kafka-configs.sh --entity-type brokers` do the same. A change is in force on every
reachable broker when it is answered, and is kept in ZooKeeper until it is removed. A topic's own value
comes first, then the broker's, then the cluster's default, and then the broker's file.

| Settings | Can change for |
|---|---|
| {cluster_wide} | The whole cluster only |
| Every other default of a topic setting, and {dynamic} | One broker, or the whole cluster |
| {idle} | Either, with no effect |

Any other is refused with `INVALID_REQUEST`.
A gRPC listener takes no more clients than `max.connections` allowed at its start.

## Topic

Give them to `Admin.create_topic` or `Admin.alter_topic_config`. The broker setting changes the default
for every topic.

{topic}

## Other spellings

The main name wins if both are set, and a finer unit wins over a coarser one.

{synonyms}

## A local cluster

`Cluster` and `kafkalite up` choose `broker.id`, `log.dirs`, `zookeeper.connect` and `listeners`
themselves. They set `cluster.size` to the number of brokers, turn `log.flush.before.ack` off when there
is no data directory, and change these defaults:

{local}

With [`kafka_defaults=True`](testing.md#kafkas-own-defaults) they set these instead, and
`transaction.state.log.min.isr` to 2, or to 1 on one broker:

{as_kafka}
"""


def render():
    broker, topic = declared(BrokerConfig), declared(TopicConfig)
    broker_name = {name: f"`{on_broker}`" for on_broker, name in TOPIC_DEFAULTS.items()}
    return _TEMPLATE.format(
        broker=_table(
            ["Setting", "Default", "Meaning"],
            [[f"`{name}`", _default(field), field.metadata["doc"]] for name, field in broker.items()],
        ),
        without_effect=_by_reason(WITHOUT_EFFECT),
        unsupported=_by_reason({name: reason for name, (reason, _) in UNSUPPORTED.items()}),
        cluster_wide=_listed(CLUSTER_WIDE),
        dynamic=_listed(name for name in DYNAMIC if name in broker and name not in CLUSTER_WIDE),
        idle=_listed(name for name in DYNAMIC if name not in (*BROKER_SETTINGS, *THROTTLES)),
        topic=_table(
            ["Setting", "Broker setting", "Default", "Meaning"],
            [
                [f"`{name}`", broker_name.get(name, ""), _default(field), field.metadata["doc"]]
                for name, field in topic.items()
            ],
        ),
        synonyms=_table(
            ["Name", "Sets"], [[f"`{name}`", f"`{main}`"] for name, (main, _) in _SYNONYMS.items()]
        ),
        as_kafka=_table(
            ["Setting", "Value"], [[f"`{name}`", f"`{text}`"] for name, text in KAFKA_DEFAULTS.items()]
        ),
        local=_table(
            ["Setting", "Local", "Deployed"],
            [[f"`{name}`", f"`{value}`", _default(broker[name])] for name, value in LOCAL_DEFAULTS.items()],
        ),
    )


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)


def _default(field: dataclasses.Field):
    value = field.default
    if field.metadata["doc"].endswith("Required.") or value in ("", ()):
        return ""
    if value is None:
        return "`-1` (no limit)" if field.metadata["parse"] is limit else ""
    if isinstance(value, tuple) and isinstance(value[0], Endpoint):
        value = [f"{endpoint.listener}://{endpoint.address}" for endpoint in value]
    return f"`{to_text(value)}`"


def _by_reason(reasons):
    return _table(
        ["Settings", "Why"],
        [
            [_listed(name for name in reasons if reasons[name] == why), why[0].upper() + why[1:]]
            for why in dict.fromkeys(reasons.values())
        ],
    )


def _table(heads, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in [heads, *rows]]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


if __name__ == "__main__":
    PAGE.write_text(render())
