"""Turns settings that were written for Apache Kafka into a kafkalite broker's."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from kafkalite.api.errors import ConfigError
from kafkalite.api.metadata import Endpoint
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.listener_config import GRPC, PLAINTEXT, SECURED, is_loopback
from kafkalite.config.settings import declared, parse_value, raise_together
from kafkalite.config.unsupported_settings import ignored_settings

OWN_ZOOKEEPER = "own.invalid"  # as zookeeper.connect: the broker is to run a server for itself
EVERYWHERE = "0.0.0.0"

_FIRST_GRPC_PORT = 50051
_NO_QUORUM = "the metadata is in ZooKeeper, and any broker can be the controller"
# How the names start of settings that may be ignored, unless a broker has one of that name.
_FAMILIES = {
    _NO_QUORUM: """
        broker.heartbeat. broker.session. controller.listener.names controller.quorum. early.start.listeners
        initial.broker.registration. metadata.log. metadata.max. process.roles""",
    "it tunes a kind of group that has no such setting here": """
        group.consumer. group.coordinator. group.share. group.streams. share.""",
    "it is for Confluent's own server": """
        confluent.balancer. confluent.cluster.link. confluent.command. confluent.license confluent.metrics.
        confluent.reporters. confluent.telemetry. confluent.durability.topic. confluent.tier.metadata.""",
}


class KafkaFile:
    """`config` is the result. `ignored` gives the reason for each name, and `changes` tells the rest.

    Whatever is wrong with the settings is raised in one error.
    """

    def __init__(self, given: Mapping[str, str]) -> None:
        self.changes: list[str] = []
        self._settings, self._problems = dict(given), list[str]()
        with contextlib.suppress(ConfigError):  # a value that cannot be read is reported below
            self._leave_kraft()
            self._keep_to_loopback()
            self._add_grpc_listener()
            self._limit_replicas()
        self.ignored = {name: reason for name in given if (reason := _why_ignored(name))}
        kept = {name: text for name, text in self._settings.items() if name not in self.ignored}
        try:
            self.config = BrokerConfig.parse(kept)
            self._check_own_zookeeper()
        except ConfigError as error:
            self._problems += error.problems
        raise_together(self._problems)
        self.ignored |= ignored_settings(kept)

    def _parsed(self, name: str) -> Any:
        return parse_value(name, declared(BrokerConfig)[name].metadata["parse"], self._settings.get(name, ""))

    def _listed(self, name: str) -> list[str]:
        return [each.strip().upper() for each in self._settings.get(name, "").split(",") if each.strip()]

    def _store(self, name: str, endpoints: Iterable[Endpoint]) -> None:
        if name in self._settings:
            self._settings[name] = ",".join(f"{each.listener}://{each.address}" for each in endpoints)

    def _protocol(self, listener: Endpoint) -> str:
        return str(
            dict(self._parsed("listener.security.protocol.map")).get(listener.listener, listener.protocol)
        )

    def _leave_kraft(self) -> None:
        roles = self._listed("process.roles")
        voters = self._listed("controller.quorum.voters") or self._listed(
            "controller.quorum.bootstrap.servers"
        )
        if roles and not self._settings.get("zookeeper.connect"):
            self._settings["zookeeper.connect"] = OWN_ZOOKEEPER
            self._settings.setdefault("cluster.size", "1")
            self.changes.append("This node is a cluster by itself, so it runs its own ZooKeeper")
            if "CONTROLLER" not in roles or len(voters) > 1:
                self._problems.append(
                    "zookeeper.connect must be set: this is one of several KRaft nodes, and kafkalite's "
                    "brokers find each other through ZooKeeper"
                )
        if roles and "BROKER" not in roles:
            self._problems.append(
                "process.roles lacks broker: run ZooKeeper in the place of KRaft's controllers"
            )
        if controllers := self._listed("controller.listener.names"):
            for name in ("listeners", "advertised.listeners"):
                self._store(name, [each for each in self._parsed(name) if each.listener not in controllers])

    def _keep_to_loopback(self) -> None:
        """Kafka's sample listens everywhere, but sends its clients to localhost, so they lose nothing."""
        if self._settings.get("allow.unauthenticated.network", "").strip().lower() == "true":
            return
        told = {each.listener: each.host for each in self._parsed("advertised.listeners")}
        listeners = []
        for each in self._parsed("listeners"):
            host = told.get(each.listener, "")
            if each.host == EVERYWHERE and is_loopback(host) and self._protocol(each) == PLAINTEXT:
                each = replace(each, host="127.0.0.1" if host.lower() == "localhost" else host)
                self.changes.append(
                    f"{each.listener} does not authenticate, so it listens only on {each.address}. "
                    "allow.unauthenticated.network=true opens it to the network"
                )
            listeners.append(each)
        self._store("listeners", listeners)

    def _add_grpc_listener(self) -> None:
        """Where there is none, one on the host that the brokers would have used, and secured as that is."""
        given = self._settings
        kinds = {each.listener: self._protocol(each) for each in self._parsed("listeners")}
        named = given.get("inter.broker.listener.name") or given.get(
            "security.inter.broker.protocol", PLAINTEXT
        )
        peer = named.strip().upper()
        id = given.get("broker.id", given.get("node.id", "")).strip()
        if kinds.get(peer) not in (PLAINTEXT, *SECURED) or any(k.startswith(GRPC) for k in kinds.values()):
            return
        name = GRPC if kinds[peer] == PLAINTEXT else f"{GRPC}_{kinds[peer]}"
        port = _FIRST_GRPC_PORT + (int(id) % 1000 if id.isdecimal() else 0)
        given["inter.broker.listener.name"] = name
        given.pop("security.inter.broker.protocol", None)
        for setting in ("listeners", "advertised.listeners"):
            listed = self._parsed(setting)
            added = [replace(each, listener=name, port=port) for each in listed if each.listener == peer]
            self._store(setting, [*listed, *added])
        self.changes.append(
            "listeners has none for gRPC, which brokers speak to each other, "
            f"so {given['listeners'].rpartition(',')[2]} is added"
        )

    def _limit_replicas(self) -> None:
        """Kafka's sample file is for one broker, which could create no topic of three replicas."""
        replicas = self._settings.get("offsets.topic.replication.factor", "").strip()
        if replicas in ("1", "2") and not self._settings.keys() & {
            "cluster.size",
            "default.replication.factor",
        }:
            self._settings["default.replication.factor"] = replicas
            self.changes.append(
                f"default.replication.factor is taken to be {replicas}, "
                "as offsets.topic.replication.factor is"
            )

    def _check_own_zookeeper(self) -> None:
        config = self.config
        is_open = config.zookeeper_connect == OWN_ZOOKEEPER and not config.zookeeper_credentials_file
        if is_open and all(map(config.authenticates, config.listeners)):
            self._problems.append(
                "zookeeper.credentials.file must be set: every listener authenticates, but any user of this "
                "machine could change the metadata in the broker's own ZooKeeper"
            )


def _why_ignored(name: str) -> str | None:
    reasons = (reason for reason, starts in _FAMILIES.items() if name.startswith(tuple(starts.split())))
    return None if name in declared(BrokerConfig) else next(reasons, None)
