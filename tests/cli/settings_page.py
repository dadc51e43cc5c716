"""Writes docs/settings.md from the settings' declarations: `make settings`."""

import dataclasses
from pathlib import Path

from kafkalite.api.metadata import Endpoint
from kafkalite.cluster.properties import KAFKA_DEFAULTS, LOCAL_DEFAULTS
from kafkalite.config.broker_config import _SYNONYMS, BrokerConfig
from kafkalite.config.dynamic_settings import BROKER_SETTINGS, CLUSTER_WIDE, DYNAMIC, THROTTLES
from kafkalite.config.settings import declared, limit, to_text
from kafkalite.config.topic_config import NO_EFFECT, TopicConfig
from kafkalite.config.topic_defaults import TOPIC_DEFAULTS
from kafkalite.config.unsupported_settings import UNSUPPORTED, WITHOUT_EFFECT

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"

_TEMPLATE = """\
# Settings

```python
from kafkalite import Admin, Cluster

with Cluster(1, config={{"num.partitions": 6}}) as cluster, Admin(cluster.grpc_servers) as admin:
    admin.alter_broker_config(None, {{"log.retention.ms": 3_600_000}})  # None: every broker
    admin.create_topic("prices", config={{"cleanup.policy": "compact"}})
    assert admin.topic_config("prices")["retention.ms"] == "3600000"
```

Names are Kafka's. An unknown name, or a value that is not allowed, is an error that names the setting.
`make settings` writes this page from the code.

## Broker

Give them in the file of `kafkalite serve`, with `kafkalite up --set NAME=VALUE`, or in a `Cluster`'s
`config`.

{broker}

## Changing a running broker

Use `Admin.alter_broker_config`, a stock client or `kafka-configs.sh --entity-type brokers`. A change is
kept in ZooKeeper until it is removed. A topic's own value comes first, then the broker's, then the
cluster's default, and then the broker's file.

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

## Kafka's other settings

These topic settings are checked and kept, but have no effect. The broker settings that give their defaults
are in brackets.

{topic_without_effect}

These broker settings are ignored, and `serve` and `up` name each one:

{without_effect}

These are refused, unless they have Kafka's default value:

{unsupported}

These are other spellings. The main name wins if both are set, and a finer unit wins over a coarser one.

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
    meanings = {name: field.metadata["doc"] for name, field in topic.items()}
    idle = {name: doc.removeprefix(NO_EFFECT) for name, doc in meanings.items() if doc.startswith(NO_EFFECT)}
    return _TEMPLATE.format(
        topic_without_effect=_by_reason(idle, _with_broker_name),
        broker=table(
            ["Setting", "Default", "Meaning"],
            [[f"`{name}`", _default(field), field.metadata["doc"]] for name, field in broker.items()],
        ),
        without_effect=_by_reason(WITHOUT_EFFECT),
        unsupported=_by_reason({name: reason for name, (reason, _) in UNSUPPORTED.items()}),
        cluster_wide=listed(CLUSTER_WIDE),
        dynamic=listed(name for name in DYNAMIC if name in broker and name not in CLUSTER_WIDE),
        idle=listed(name for name in DYNAMIC if name not in (*BROKER_SETTINGS, *THROTTLES)),
        topic=table(
            ["Setting", "Broker setting", "Default", "Meaning"],
            [
                [f"`{name}`", broker_name.get(name, ""), _default(field), field.metadata["doc"]]
                for name, field in topic.items()
                if name not in idle
            ],
        ),
        synonyms=table(
            ["Name", "Sets"], [[f"`{name}`", f"`{main}`"] for name, (main, _) in _SYNONYMS.items()]
        ),
        as_kafka=table(
            ["Setting", "Value"], [[f"`{name}`", f"`{text}`"] for name, text in KAFKA_DEFAULTS.items()]
        ),
        local=table(
            ["Setting", "Local", "Deployed"],
            [[f"`{name}`", f"`{value}`", _default(broker[name])] for name, value in LOCAL_DEFAULTS.items()],
        ),
    )


def listed(names):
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


def _with_broker_name(name):
    on_broker = [each for each, on_topic in TOPIC_DEFAULTS.items() if on_topic == name != each]
    return f"`{name}` ({listed(on_broker)})" if on_broker else f"`{name}`"


def _by_reason(reasons, show="`{}`".format):
    return table(
        ["Settings", "Why"],
        [
            [", ".join(show(name) for name in reasons if reasons[name] == why), why[0].upper() + why[1:]]
            for why in dict.fromkeys(reasons.values())
        ],
    )


def table(heads, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in [heads, *rows]]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


if __name__ == "__main__":
    PAGE.write_text(render())
