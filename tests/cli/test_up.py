import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from kafkalite import Admin, Consumer, Producer
from kafkalite.config.container_ports import SCHEMA_REGISTRY
from tests.cli.commands import ON_FREE_PORTS, have_ended, printed
from tests.support.waiting import eventually


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_with_its_settings_until_a_signal_and_leaves_nothing(kafkalite, number):
    up = kafkalite("up", *ON_FREE_PORTS, "--set", "num.partitions=4", "--set", "log.retention.hours=1")
    with Admin(printed(up, "gRPC clients")) as admin:
        admin.create_topic("orders")
        assert len(admin.describe_cluster().brokers) == 3
        assert len(admin.describe_topic("orders").partitions) == 4
        assert admin.topic_config("orders")["retention.ms"] == "3600000"
    children = psutil.Process(up.process.pid).children(recursive=True)

    assert up.end_with(number) == 0
    assert up.err == ""
    assert have_ended(children)
    assert not Path(printed(up, "Data and logs")).exists()


def test_a_data_directory_and_the_ports_carry_over_to_the_next_run(kafkalite, tmp_path, free_port):
    kafka, grpc = free_port(), free_port()
    arguments = ["up", "--brokers", 1, "--data-dir", tmp_path / "data"]
    arguments += ["--kafka-port", kafka, "--grpc-port", grpc, "--registry-port", 0]
    first = kafkalite(*arguments)
    assert printed(first, "Kafka clients") == f"127.0.0.1:{kafka}"
    with Producer(f"127.0.0.1:{grpc}") as producer:
        producer.send("orders", b"paid")
    assert "in use by another cluster" in kafkalite(*arguments).refusal()
    assert first.end_with(signal.SIGINT) == 0

    kafkalite(*arguments).await_text("Ready")
    with Consumer(f"127.0.0.1:{grpc}") as consumer:
        consumer.assign([("orders", 0)])
        assert [record.value for record in consumer.poll(30)] == [b"paid"]


@pytest.fixture
def up_with_default_registry_port(kafkalite, free_port, tmp_path):
    """Another port stands in for the real default, which any program on the machine may hold."""

    def start(port):
        script = (
            f"from kafkalite.config import container_ports; container_ports.SCHEMA_REGISTRY = {port}\n"
            "from kafkalite.cli import main; main()"
        )
        arguments = ["up", "--brokers", 1, "--no-ui", "--data-dir", tmp_path / "data"]
        ports = ["--kafka-port", free_port(), "--grpc-port", 0]
        return kafkalite(*arguments, *ports, program=[sys.executable, "-c", script])

    return start


def test_the_registry_takes_its_default_port_quietly(up_with_default_registry_port, free_port):
    up = up_with_default_registry_port(port := free_port())

    assert printed(up, "Schemas") == f"http://127.0.0.1:{port}"
    assert up.err == ""
    assert SCHEMA_REGISTRY == 8081


def test_only_a_start_that_succeeds_says_that_the_registry_gave_way(up_with_default_registry_port, used_port):
    up = up_with_default_registry_port(used_port)

    assert printed(up, "Schemas") != f"http://127.0.0.1:{used_port}"
    assert up.err == f"kafkalite: Port {used_port} is in use, so the schema registry takes a free one\n"
    assert "in use by another cluster" in up_with_default_registry_port(used_port).refusal()


def test_ctrl_c_while_it_starts_is_quiet_and_leaves_nothing(kafkalite, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    up = kafkalite("up", *ON_FREE_PORTS, env=os.environ | {"TMPDIR": str(scratch)})
    children = eventually(lambda: psutil.Process(up.process.pid).children(recursive=True)[1:])

    assert up.end_with(signal.SIGINT) in (130, 0)  # 0 if it was ready by then
    assert up.err == ""
    assert have_ended(children)
    assert not list(scratch.iterdir())


def test_it_joins_a_given_zookeeper(kafkalite, shared_cluster, fresh_name):
    connect = f"{shared_cluster.zookeeper}/{fresh_name}"
    up = kafkalite("up", "--brokers", 1, "--zookeeper", connect, *ON_FREE_PORTS)

    assert printed(up, "ZooKeeper") == connect
    assert "another cluster" in kafkalite("up", "--zookeeper", connect, *ON_FREE_PORTS).refusal()
    assert up.end_with(signal.SIGINT) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set", "num.partition=3"], "did you mean 'num.partitions'"),
        (["--set", "num.partitions=0"], "num.partitions must be"),
        (["--brokers", "0"], "brokers must be"),
    ],
)
def test_a_bad_setting_is_refused(kafkalite, arguments, cause):
    assert cause in kafkalite("up", *ON_FREE_PORTS, *arguments).refusal()


@pytest.mark.parametrize(
    ("taken", "other"), [("--grpc-port", "--kafka-port"), ("--kafka-port", "--grpc-port")]
)
def test_a_port_in_use_is_named(kafkalite, used_port, taken, other):
    line = kafkalite("up", "--brokers", 1, taken, used_port, other, 0).refusal()

    assert f"127.0.0.1:{used_port}: Address already in use" in line


def test_an_unreachable_zookeeper_is_named(kafkalite, free_port):
    address = f"127.0.0.1:{free_port()}"

    assert f"{address} did not answer" in kafkalite("up", "--zookeeper", address, *ON_FREE_PORTS).refusal()


@pytest.mark.parametrize("arguments", [["up", *ON_FREE_PORTS], ["demo"]])
def test_without_java_it_says_how_to_install_it(kafkalite, tmp_path, arguments):
    line = kafkalite(*arguments, env=os.environ | {"PATH": str(tmp_path), "JAVA_HOME": ""}).refusal()

    assert "needs Java 17" in line
