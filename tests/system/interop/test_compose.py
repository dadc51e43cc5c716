"""The compose file as docker-compose reads it, with each service's exact command run as a plain process."""

import json
import os
import subprocess

import pyarrow.parquet
import pytest

from kafkalite import Admin
from kafkalite.registry import RegistryClient, Schema
from tests.support.waiting import eventually
from tests.system.interop.toolchains import require
from tests.testing.containers.processes import HEALTH_CHECK, ROOT, Container, Network, published_port
from tests.testing.containers.stories import VALUES, read_natively, ride_through

BROKERS = ["broker-0", "broker-1", "broker-2"]


@pytest.fixture
def read_services(tmp_path):
    """It is given no settings of the user's, and no engine."""
    require("docker-compose")
    alone = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/none"}
    command = [
        "docker-compose",
        "-f",
        ROOT / "compose/compose.yaml",
        "--profile=*",
        "config",
        "--format=json",
    ]
    return lambda variables: json.loads(subprocess.check_output(command, env=alone | variables))["services"]


def test_every_service_has_the_image_and_a_volume_and_publishes_only_on_loopback(read_services):
    services = read_services({})

    assert set(services) == {"zookeeper", *BROKERS, "schema-registry", "ingest"}
    registry = services.pop("schema-registry")
    assert [(each["host_ip"], each["published"]) for each in registry["ports"]] == [("127.0.0.1", "8081")]
    for service in services.values():
        assert service["build"].items() >= {"context": str(ROOT), "dockerfile": "compose/Dockerfile"}.items()
        assert [(each["type"], each["target"]) for each in service["volumes"]] == [("volume", "/data")]
    assert len({service["volumes"][0]["source"] for service in services.values()}) == 5
    published = {(p["host_ip"], int(p["published"])) for s in services.values() for p in s.get("ports", [])}
    assert published == {("127.0.0.1", port) for port in (9092, 9093, 9094, 50051, 50052, 50053)}


def start_until_healthy(containers, services, names):
    for name in names:
        containers[name].start()
    for name in names:
        check = services[name].get("healthcheck", {"test": ["CMD", *HEALTH_CHECK]})["test"][1:]
        eventually(lambda name=name, check=check: containers[name].passes(check), 90)


@pytest.mark.long
def test_records_outlast_a_killed_leader_and_a_restart_of_everything_and_are_ingested(
    read_services, tmp_path
):
    listeners = {f"{kind}_PORT_{id}": published_port() for kind in ("KAFKA", "GRPC") for id in range(3)}
    listeners["SCHEMA_REGISTRY_PORT"] = published_port()
    variables = {name: str(each.getsockname()[1]) for name, each in listeners.items()}
    kafka, grpc = (
        ",".join(f"127.0.0.1:{variables[f'{kind}_PORT_{id}']}" for id in range(3))
        for kind in ("KAFKA", "GRPC")
    )
    services = read_services(variables)
    by_port = dict(zip(variables.values(), listeners.values(), strict=True))
    ports = {
        p["target"]: by_port[p["published"]] for each in services.values() for p in each.get("ports", ())
    }

    with Network(tmp_path, ports, services) as network:
        containers = {
            name: Container(network, name, service["command"], service.get("environment"))
            for name, service in services.items()
        }
        start_until_healthy(containers, services, ["zookeeper"])
        start_until_healthy(containers, services, BROKERS)
        with Admin(grpc) as admin:
            admin.create_topic("orders", partitions=1)
            leader = containers[BROKERS[admin.describe_topic("orders").partitions[0].leader]]

        start_until_healthy(containers, services, ["schema-registry"])
        registry = RegistryClient(f"http://127.0.0.1:{variables['SCHEMA_REGISTRY_PORT']}")

        ride_through(kafka, "orders", leader.process.kill)
        id = registry.register("orders-value", Schema('"string"'))
        assert [containers[name].exec(HEALTH_CHECK)[0] for name in BROKERS] == [
            int(containers[name] is leader) for name in BROKERS
        ]

        for names in (["schema-registry"], BROKERS, ["zookeeper"]):  # as compose stops them
            for name in names:
                containers[name].process.terminate()
            for name in names:
                containers[name].process.wait(60)
        start_until_healthy(containers, services, ["zookeeper"])
        start_until_healthy(containers, services, BROKERS)
        assert read_natively(grpc, "orders", 300) == VALUES
        start_until_healthy(containers, services, ["schema-registry"])
        assert registry.schema(id) == Schema('"string"')

        assert containers["ingest"].start().process.wait(300) == 0
        landed = pyarrow.parquet.read_table(containers["ingest"].data / "lake" / "orders")
        assert landed.sort_by("offset")["value"].to_pylist() == VALUES
