"""`kafkalite container`: a cluster that is reached both through published ports and from its own network."""

import json
import os
import re
import socket
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn, Self

from kafkalite.api.errors import ConfigError, StartError
from kafkalite.cli.discovery import announced_broker
from kafkalite.cluster.waiting import wait_for
from kafkalite.config import container_ports as ports

if TYPE_CHECKING:
    from kafkalite.cluster.cluster import Cluster

_HAND_OVER_TIMEOUT_S = 120
_ZOOKEEPER_PORT = 2181
_OF_ONE_BROKER = {
    "advertised.listeners",
    "broker.id",
    "listeners",
    "node.id",
    "process.roles",
    "zookeeper.connect",
}
_CHOSEN_HERE = ("advertised.listeners", "listener.security.protocol.map", "inter.broker.listener.name")


class Published(NamedTuple):
    """Each broker's addresses as the host sees them, in order of id."""

    kafka: list[str]
    grpc: list[str]

    @classmethod
    def as_up_has_them(cls, brokers: int) -> Self:
        return cls(*([f"127.0.0.1:{first + id}" for id in range(brokers)] for first in (9092, 50051)))


def hand_over(published: Published) -> None:
    """By a rename, so that the cluster never reads half of it."""
    with tempfile.NamedTemporaryFile("w", delete=False) as file:
        json.dump(published, file)
    os.replace(file.name, _letterbox())


def await_addresses() -> Published:
    """It takes the file away: a container that is started again may be given other ports."""
    path = _letterbox()
    print("Waiting for kafkalite container advertise", flush=True)
    wait_for(lambda: path.exists() or None, _HAND_OVER_TIMEOUT_S, "kafkalite container advertise")
    published = Published(*json.loads(path.read_text()))
    path.unlink()
    return published


def _letterbox() -> Path:
    return Path(tempfile.gettempdir(), "kafkalite-addresses.json")


def start_cluster(
    brokers: int, host: str, published: Published, settings: Mapping[str, str], data_dir: Path | None
) -> "Cluster":
    from kafkalite.cluster.cluster import Cluster

    for name in settings.keys() & set(_CHOSEN_HERE):
        raise ConfigError(f"A cluster in a container chooses {name} itself")
    if not len(published.kafka) == len(published.grpc) == brokers:
        raise ConfigError(f"Each of the {brokers} brokers needs one Kafka and one gRPC address to advertise")
    # An address and not a name, since the engine's default network has no DNS.
    own = socket.gethostbyname(socket.gethostname()) if host == "0.0.0.0" else host

    def listeners(id: int) -> dict[str, str]:
        if id >= brokers:
            raise ConfigError("A container cannot publish the ports of another broker")
        return {
            "listener.security.protocol.map": "HOST:PLAINTEXT",
            "listeners": f"HOST://{host}:{ports.KAFKA_FOR_HOST + id},"
            f"GRPC_HOST://{host}:{ports.GRPC_FOR_HOST + id}",
            "advertised.listeners": f"HOST://{published.kafka[id]},GRPC_HOST://{published.grpc[id]},"
            f"PLAINTEXT://{own}:{ports.KAFKA_FOR_NETWORK + id},GRPC://{own}:{ports.GRPC_FOR_NETWORK + id}",
        }

    return Cluster(
        brokers,
        data_dir=data_dir,
        config=settings,
        host=host,
        kafka_port=ports.KAFKA_FOR_NETWORK,
        grpc_port=ports.GRPC_FOR_NETWORK,
        registry_port=ports.SCHEMA_REGISTRY,
        broker_config=listeners,
    )


def describes_a_broker(settings: Mapping[str, str]) -> bool:
    """As the variables for one of Kafka's images do. The container is then that one broker."""
    return bool(settings.keys() & _OF_ONE_BROKER)


def become_broker(settings: Mapping[str, str], ignored: Mapping[str, str], data_dir: Path | None) -> NoReturn:
    """What the settings leave out is as in Kafka's images."""
    from kafkalite.cli.properties import read_config
    from kafkalite.cli.serve import run_broker

    told = settings.get("advertised.listeners", "")
    bound = settings.get("listeners") or re.sub(r"://[^,]*:", "://:", told) or "PLAINTEXT://:9092"
    # Kafka advertises the machine's name for a listener that has no host.
    named = {each.partition(":")[0].strip(): each for each in f"{bound},{told}".split(",") if each.strip()}
    told = re.sub(r"://(0\.0\.0\.0)?:", f"://{socket.gethostname()}:", ",".join(named.values()))
    defaults = {"node.id": "1", "log.dir": str(data_dir or "broker")}
    if "zookeeper.connect" not in settings:
        defaults["process.roles"] = "broker,controller"
    config = read_config(
        None, {**defaults, **settings, "listeners": bound, "advertised.listeners": told}, ignored
    )
    with announced_broker(config.inter_broker_listener.address):
        run_broker(config)


def become_zookeeper(host: str, directory: Path) -> NoReturn:
    from kafkalite_zk.local import NotInstalled, server_command

    try:
        command = server_command(directory, _ZOOKEEPER_PORT, sync=True, host=host)
    except NotInstalled as error:
        raise StartError(str(error)) from None
    print(f"Starting ZooKeeper on {host}:{_ZOOKEEPER_PORT}", flush=True)
    os.chdir(directory)
    os.execv(command[0], command)
