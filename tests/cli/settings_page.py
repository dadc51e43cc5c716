"""Writes docs/settings.md from the settings' declarations: `make settings`."""

import dataclasses
from pathlib import Path

from kafkalite.api.metadata import Endpoint
from kafkalite.cluster.cluster import LOCAL_DEFAULTS
from kafkalite.config.broker_config import _SYNONYMS, TOPIC_DEFAULTS, BrokerConfig
from kafkalite.config.settings import declared, limit, to_text
from kafkalite.config.topic_config import TopicConfig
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
        local=_table(
            ["Setting", "Local", "Deployed"],
            [[f"`{name}`", f"`{value}`", _default(broker[name])] for name, value in LOCAL_DEFAULTS.items()],
        ),
    )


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
            [", ".join(f"`{name}`" for name in reasons if reasons[name] == why), why[0].upper() + why[1:]]
            for why in dict.fromkeys(reasons.values())
        ],
    )


def _table(heads, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in [heads, *rows]]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


if __name__ == "__main__":
    PAGE.write_text(render())
