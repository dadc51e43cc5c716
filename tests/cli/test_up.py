import os
import signal
from pathlib import Path

import psutil
import pytest

from kafkalite import Admin, Consumer, Producer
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
    arguments += ["--kafka-port", kafka, "--grpc-port", grpc]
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
