"""The image's own command and health check as plain processes, and what it is built from."""

import re
from pathlib import Path
from unittest import mock

import pytest
from docker.errors import BuildError, ImageNotFound
from docker.utils.build import exclude_paths

from kafkalite import StartError
from kafkalite.testing.container_image import build_image, write_context
from tests.support.waiting import eventually
from tests.testing.containers.processes import COMMAND, DOCKERFILE, HEALTH_CHECK, ROOT, Container, Network


def test_with_no_arguments_it_is_a_cluster_on_the_usual_ports_that_stops_on_sigterm(tmp_path):
    with Network(tmp_path, {}) as network:
        container = Container(network, "cluster", COMMAND)
        assert container.exec(HEALTH_CHECK)[0] == 1
        container.start()
        eventually(lambda: container.passes(HEALTH_CHECK), 90)

        program = "import kafkalite; print(kafkalite.Admin('container:19192').describe_cluster().brokers)"
        advertised = container.exec(["python", "-c", program])[1].decode()
        for port in (9092, 9093, 9094, 50051, 50052, 50053):
            assert f"host='127.0.0.1', port={port}" in advertised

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
