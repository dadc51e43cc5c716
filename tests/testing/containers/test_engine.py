"""The class and the compose file on a real container engine. The first run builds the image."""

import contextlib
import os
import shutil
import subprocess
import uuid

import pytest
from docker.errors import DockerException
from testcontainers.core.container import DockerContainer
from testcontainers.core.docker_client import DockerClient
from testcontainers.core.network import Network

from kafkalite import Admin
from kafkalite.testing import KafkaliteContainer
from tests.support.ports import reserve_port
from tests.support.waiting import eventually
from tests.testing.containers import stories
from tests.testing.containers.processes import ROOT

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def engine():
    try:
        with contextlib.closing(DockerClient().client) as client:
            client.ping()
    except (DockerException, OSError):
        pytest.skip("No container engine answers on this machine")


@pytest.fixture(scope="module")
def network(engine):
    with Network() as network:
        yield network


@pytest.fixture(scope="module")
def container(network):
    with KafkaliteContainer(brokers=3).with_network(network).with_network_aliases("kafka") as container:
        yield container


def test_clients_on_the_host_ride_through_a_killed_leader(container):
    stories.clients_ride_through_a_killed_leader(container)


def test_controls_act_and_fail_as_a_clusters_do(container):
    stories.controls_act_and_fail_as_a_clusters_do(container)


def test_the_image_is_healthy_compiled_not_root_and_published_on_loopback(container):
    wrapped = container.get_wrapped_container()
    eventually(lambda: wrapped.reload() or wrapped.health == "healthy", 90)

    assert container.exec(["id", "-u"]).output == b"10001\n"
    assert b"(compiled codec)" in container.exec(["kafkalite", "--version"]).output
    assert container.exec(["python", "-c", "import pyspark"]).exit_code == 1
    assert {each["HostIp"] for bindings in wrapped.ports.values() for each in bindings} == {"127.0.0.1"}


def test_another_container_reaches_it_by_its_alias(container, network):
    container.create_topic("sibling", 1)
    command = ["-c", "echo hello | kafkalite produce sibling --servers kafka:19192"]
    sibling = DockerContainer(container.image, network=network, entrypoint="sh")
    with sibling.with_command(command):
        assert sibling.wait() == 0, sibling.get_logs()
    assert stories.read_natively(container.get_grpc_servers(), "sibling", 1) == [b"hello"]


def test_compose_keeps_records_through_a_killed_leader_and_down_and_ingests_them(engine):
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    project = ["-f", ROOT / "compose/compose.yaml", "-p", f"kafkalite-test-{uuid.uuid4().hex[:8]}"]
    with contextlib.ExitStack() as stack:
        ports = {
            f"{kind}_PORT_{id}": str(reserve_port(stack)) for kind in ("KAFKA", "GRPC") for id in range(3)
        } | {"SCHEMA_REGISTRY_PORT": str(reserve_port(stack))}
    kafka, grpc = (
        ",".join(f"127.0.0.1:{ports[f'{kind}_PORT_{id}']}" for id in range(3)) for kind in ("KAFKA", "GRPC")
    )

    def compose(*arguments):
        environment = os.environ | ports | {"TOPIC": "orders"}
        return subprocess.check_output([*program, *project, *arguments], env=environment, text=True)

    try:
        compose("up", "--build", "--wait")
        with Admin(grpc) as admin:
            admin.create_topic("orders", partitions=1)
            leader = admin.describe_topic("orders").partitions[0].leader
        stories.ride_through(kafka, "orders", lambda: compose("kill", f"broker-{leader}"))

        compose("down")
        compose("up", "--wait")
        assert stories.read_natively(grpc, "orders", 300) == stories.VALUES
        assert "Landed 300 records" in compose("run", "--rm", "--build", "-T", "ingest")
        assert "Nothing is new" in compose("run", "--rm", "-T", "ingest")
    finally:
        compose("--profile=*", "down", "--volumes", "--rmi=local")
