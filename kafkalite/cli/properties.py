"""A broker's settings as a user gives them, which may have been written for classic Kafka."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import javaproperties

from kafkalite.api.errors import ConfigError
from kafkalite.cli.terminal import report
from kafkalite.config.broker_config import GRPC, PLAINTEXT, SECURED, BrokerConfig
from kafkalite.config.settings import declared, parse_value
from kafkalite.config.unsupported_settings import ignored_settings

_FIRST_GRPC_PORT = 50051


def read_config(path: Path | None, overrides: Mapping[str, str] | None = None) -> BrokerConfig:
    try:
        given = javaproperties.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        given.update(overrides or {})
        completed = _with_grpc_listener(given)
        config = BrokerConfig.parse(completed)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (ConfigError, javaproperties.InvalidUEscapeError) as error:
        source = f"{path} with --set" if path and overrides else path or "--set"
        raise ConfigError(f"{source}: {error}") from None
    report_ignored(completed)
    if completed != given:
        added = completed["listeners"].rpartition(",")[2]
        report(f"listeners has none for gRPC, which brokers speak to each other, so {added} is added")
    return _sized(config)


def report_ignored(given: Mapping[str, str]) -> None:
    for name, reason in ignored_settings(given).items():
        report(f"{name} has no effect: {reason}")


def _sized(config: BrokerConfig) -> BrokerConfig:
    """Kafka's sample file is for one broker, which could create no topic of three replicas."""
    replicas = config.offsets_topic_replication_factor
    if config.cluster_size or config.default_replication_factor or replicas not in (1, 2):
        return config
    report(f"default.replication.factor is taken to be {replicas}, as offsets.topic.replication.factor is")
    return BrokerConfig.parse(config.properties | {"default.replication.factor": str(replicas)})


def _with_grpc_listener(given: dict[str, str]) -> dict[str, str]:
    """Where there is none, one on the host that the brokers would have used, and secured as that is."""

    def parsed(name: str) -> Any:
        return parse_value(name, declared(BrokerConfig)[name].metadata["parse"], given.get(name, ""))

    protocols = dict(parsed("listener.security.protocol.map"))
    bound = {each.listener: each for each in parsed("listeners")}
    kinds = {name: protocols.get(name, each.protocol) for name, each in bound.items()}
    named = given.get("inter.broker.listener.name") or given.get("security.inter.broker.protocol", PLAINTEXT)
    peer = named.strip().upper()
    id = given.get("broker.id", given.get("node.id", "")).strip()
    if kinds.get(peer) not in (PLAINTEXT, *SECURED) or not id.isdecimal():
        return given
    if any(kind.startswith(GRPC) for kind in kinds.values()):
        return given
    name = GRPC if kinds[peer] == PLAINTEXT else f"{GRPC}_{kinds[peer]}"
    port = _FIRST_GRPC_PORT + int(id) % 1000
    completed = given | {"inter.broker.listener.name": name}
    completed.pop("security.inter.broker.protocol", None)
    for setting in ("listeners", "advertised.listeners"):
        for each in parsed(setting):
            if each.listener == peer:
                completed[setting] += f",{name}://{replace(each, port=port).address}"
    return completed
