"""The image's own command and health check as plain processes, and what it is built from."""

import re
from pathlib import Path
from unittest import mock

import pytest
from confluent_kafka import Producer
from docker.errors import BuildError, ImageNotFound
from docker.utils.build import exclude_paths

from kafkalite import StartError
from kafkalite.testing.container_image import build_image, write_context
from tests.support.waiting import eventually
from tests.testing.containers.processes import (
    COMMAND,
    DOCKERFILE,
    HEALTH_CHECK,
    ROOT,
    Container,
    Network,
    published_port,
)


def test_with_no_arguments_it_is_a_cluster_on_the_usual_ports_that_stops_on_sigterm(tmp_path):
    with Network(tmp_path, {}) as network:
        container = Container(network, "cluster", COMMAND, {"KAFKA_NUM_PARTITIONS": "4"})
        assert container.exec(HEALTH_CHECK)[0] == 1
        container.start()
        eventually(lambda: container.passes(HEALTH_CHECK), 90)

        program = "import kafkalite; print(kafkalite.Admin('container:19192').describe_cluster().brokers)"
        advertised = container.exec(["python", "-c", program])[1].decode()
        for port in (9092, 9093, 9094, 50051, 50052, 50053):
            assert f"host='127.0.0.1', port={port}" in advertised

        assert container.exec(["kafkalite", "topics", "create", "orders"])[1].count(b"4 partitions") == 1

        container.process.terminate()
        assert container.process.wait(60) == 0


KRAFT = {
    "KAFKA_NODE_ID": "7",
    "KAFKA_PROCESS_ROLES": "broker,controller",
    "KAFKA_CONTROLLER_QUORUM_VOTERS": "7@kafka:9093",
    "KAFKA_CONTROLLER_LISTENER_NAMES": "QUORUM",
    "KAFKA_LISTENERS": "INSIDE://:29092,QUORUM://:9093,OUTSIDE://0.0.0.0:9092",
}
BITNAMI = {name.replace("KAFKA_", "KAFKA_CFG_"): text for name, text in KRAFT.items()}
CLASSIC = {"KAFKA_BROKER_ID": "7", "KAFKA_ZOOKEEPER_CONNECT": "kafka:2181"}


@pytest.mark.parametrize("variables", [KRAFT, BITNAMI, CLASSIC], ids=["kraft", "bitnami", "classic"])
def test_the_variables_for_one_of_kafkas_images_give_that_broker(tmp_path, variables):
    with Network(tmp_path, {9092: published_port()}, ["kafka"]) as network:
        outside = f"127.0.0.1:{network.published[9092]}"
        shared = {
            "KAFKA_ADVERTISED_LISTENERS": f"INSIDE://kafka:29092,OUTSIDE://{outside}",
            "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP": "INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,QUORUM:PLAINTEXT",
            "KAFKA_INTER_BROKER_LISTENER_NAME": "INSIDE",
            "KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR": "1",
            "KAFKA_NUM_PARTITIONS": "4",
            "KAFKA_HEAP_OPTS": "-Xmx1g",
            "KAFKA_JMX_PORT": "9101",
        }
        if variables is CLASSIC:
            shared["KAFKA_LISTENERS"] = "INSIDE://kafka:29092,OUTSIDE://:9092"
            Container(
                network, "zookeeper", ["container", "zookeeper", "--host=0.0.0.0", "--data-dir=z"]
            ).start()
        container = Container(network, "broker", COMMAND, variables | shared).start()
        eventually(lambda: container.passes(HEALTH_CHECK), 90)

        producer = Producer({"bootstrap.servers": outside})
        producer.produce("orders", b"paid")
        assert producer.flush(30) == 0
        described = producer.list_topics(timeout=30)
        assert (list(described.brokers), len(described.topics["orders"].partitions)) == ([7], 4)
        assert container.exec_apart(["kafkalite", "consume", "orders"])[1] == b"paid\n"
        assert container.log.count("no effect") == 1
        assert "KAFKA_HEAP_OPTS, KAFKA_JMX_PORT" in container.log
        container.process.terminate()
        assert container.process.wait(60) == 0


def test_an_installed_package_gives_the_context_that_the_repository_does(tmp_path):
    write_context(tmp_path)
    given = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    sent = exclude_paths(str(ROOT), (ROOT / ".dockerignore").read_text().split())

    assert given == {name for name in sent - {".dockerignore"} if (ROOT / name).is_file()} | {"Dockerfile"}
    assert (tmp_path / "Dockerfile").read_text() == DOCKERFILE
    copied = re.findall(r"^COPY (?!--from)(\S+)", DOCKERFILE, re.MULTILINE)
    assert {*copied, "Dockerfile"} == {path.name for path in tmp_path.iterdir()}


@pytest.fixture
def client():
    with mock.patch("testcontainers.core.image.DockerClient") as made:
        yield made.return_value


def test_the_image_is_built_only_when_the_engine_lacks_it(client):
    def build(path, dockerfile, **_):
        assert Path(path, dockerfile).read_text() == DOCKERFILE
        return mock.Mock(id="sha256:1"), []

    client.client.images.get.side_effect = [ImageNotFound(""), object()]
    client.build.side_effect = build

    name = build_image(None)
    build_image(None)

    assert [call.kwargs["tag"] for call in client.build.mock_calls] == [name]


def test_another_base_gives_another_image(client, monkeypatch):
    client.client.images.get.side_effect = ImageNotFound("")
    client.build.return_value = mock.Mock(id="sha256:1"), []
    monkeypatch.delenv("KAFKALITE_BASE_IMAGE", raising=False)
    usual = build_image(None)
    monkeypatch.setenv("KAFKALITE_BASE_IMAGE", "our-python:3")

    assert build_image(None) != usual
    assert client.build.call_args.kwargs["buildargs"] == {"BASE_IMAGE": "our-python:3"}
    assert set(re.findall(r"^FROM (\S+)", DOCKERFILE, re.MULTILINE)) == {"${BASE_IMAGE}"}


def test_a_failed_build_shows_the_end_of_its_log(client):
    client.client.images.get.side_effect = ImageNotFound("")
    client.build.side_effect = BuildError(
        "exit code 100", iter([{"stream": "No such package\n"}, {"error": ""}])
    )

    with pytest.raises(StartError, match="exit code 100\nNo such package"):
        build_image(None)
