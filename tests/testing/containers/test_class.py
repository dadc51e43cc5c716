"""KafkaliteContainer on testcontainers' own code, with plain processes in place of an engine."""

import json
import re
import subprocess
import sys
from unittest import mock

import pytest
from testcontainers.core.config import testcontainers_config
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

from kafkalite import ConfigError, StartError, UnavailableError
from kafkalite.cluster.disruptions import Disruptions
from kafkalite.registry import RegistryClient, Schema
from kafkalite.testing import KafkaliteContainer
from tests.testing.containers import stories
from tests.testing.containers.processes import HEALTH_CHECK, ROOT
from tests.testing.containers.stand_in import StandInClient


@pytest.fixture(scope="module", autouse=True)
def no_engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    with (
        mock.patch("testcontainers.core.container.DockerClient", lambda: StandInClient(folder)),
        mock.patch.object(testcontainers_config, "_ryuk_disabled", True),
    ):
        yield


@pytest.fixture(scope="module")
def container(no_engine):
    """Its strategy can be met only after the hand-over."""
    made = KafkaliteContainer("kafkalite", config={"num.partitions": 2})
    with made.waiting_for(LogMessageWaitStrategy("Ready with 3 brokers")) as started:
        yield started


def test_clients_on_the_host_ride_through_a_killed_leader(container):
    stories.clients_ride_through_a_killed_leader(container)


def test_the_schema_registry_is_published_and_faults_reach_it(container):
    with container.fail_requests("SchemaRegistry", 503, times=1) as fault:
        assert RegistryClient(container.schema_registry_url).register("a", Schema('"int"')) == 1
        assert fault.fired == 1


def test_controls_act_and_fail_as_a_clusters_do(container):
    stories.controls_act_and_fail_as_a_clusters_do(container)


def test_clients_on_its_network_are_given_addresses_on_that_network(container):
    program = """if True:
        import confluent_kafka, kafkalite
        producer = confluent_kafka.Producer({"bootstrap.servers": "kafka:19092"})
        producer.produce("inside", b"stock", partition=1)
        assert producer.flush(60) == 0
        with kafkalite.Producer("kafka:19192") as native:
            assert native.send("inside", b"native", partition=1).result().offset == 1
        print(*{each.host for each in producer.list_topics().brokers.values()})"""

    code, output = container.exec([sys.executable, "-c", program])

    assert (code, output.split()[-1]) == (0, b"127.0.0.2"), output


def test_it_is_seeded_and_read_as_a_cluster_is(container):
    container.produce("seeded", ["paid"])
    assert [record.value for record in container.records("seeded")] == [b"paid"]


def test_it_is_healthy_and_published_on_loopback_only(container):
    assert container.exec(HEALTH_CHECK).exit_code == 0
    bindings = container.get_wrapped_container().bindings
    assert list(bindings.values()) == [[{"HostIp": "127.0.0.1", "HostPort": ""}]] * 7  # and the registry


def test_a_call_reaches_no_private_member(container):
    _, output = container.exec(["kafkalite", "container", "call", "_stop_brokers", "{}"])
    assert json.loads(output.splitlines()[0])["error"] == "InvalidRequestError"


def test_it_has_every_operation_and_fault_of_a_cluster():
    members = {name for name in dir(Disruptions) if not name.startswith("_")}
    assert members - set(dir(KafkaliteContainer)) == {"faults"}


def test_the_example_in_the_docs_runs_on_an_image_that_it_builds():
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)
    [example] = [code for code in snippets if "KafkaliteContainer" in code]
    names = {}
    with mock.patch("kafkalite.testing.container.build_image", return_value="kafkalite:built"):
        exec(example, names)
    assert names["kafka"].image == "kafkalite:built"


def test_a_container_that_exits_gives_its_reason():
    doomed = KafkaliteContainer("kafkalite", config={"inter.broker.listener.name": "GRPC"})
    with pytest.raises(StartError, match=r"chooses inter\.broker\.listener\.name itself"), doomed:
        pass


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"brokers": 0}, "from 1 to 64"),
        ({"config": {"num.partition": 2}}, "num.partition"),
        ({"image": 3}, "brokers="),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_is_built(arguments, cause):
    with pytest.raises(ConfigError, match=cause):
        KafkaliteContainer(**arguments)


def test_it_has_no_addresses_before_it_starts():
    with pytest.raises(UnavailableError, match="not started"):
        KafkaliteContainer("kafkalite").get_bootstrap_server()


def test_ports_are_opened_on_a_remote_engine_only_on_request(monkeypatch):
    monkeypatch.setattr(StandInClient, "host", lambda _: "engine.invalid")
    with pytest.raises(ConfigError, match="publish_on"):
        KafkaliteContainer("kafkalite").start()


def test_the_plugin_needs_no_testcontainers_and_the_class_says_how_to_get_it():
    program = """if True:
        import sys
        sys.modules["testcontainers"] = sys.modules["docker"] = None
        import kafkalite.testing.plugin
        print("loaded")
        from kafkalite.testing import KafkaliteContainer"""

    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert run.stdout == "loaded\n"
    assert 'pip install ".[containers]"' in run.stderr
