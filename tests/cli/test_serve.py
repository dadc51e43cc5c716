import itertools
import signal
import subprocess
import sys

import pytest

from kafkalite import Admin, ConfigError, Producer
from kafkalite.cli.properties import read_config

PLAIN = "broker.id=7\nlog.dirs=/data/café\nzookeeper.connect=127.0.0.1:2181/a\nnum.partitions=3\n"


@pytest.fixture
def properties(tmp_path, shared_cluster, fresh_name, free_port):
    """Writes a broker's file, for a cluster of this test's own. Gives its path and the broker's address."""
    numbers = itertools.count()

    def write(id=0, **changes):
        address = f"127.0.0.1:{free_port()}"
        settings = {
            "broker.id": id,
            "log.dirs": tmp_path / f"broker-{id}",
            "zookeeper.connect": f"{shared_cluster.zookeeper}/{fresh_name}",
            "listeners": f"GRPC://{address}",
            "cluster.size": 1,
        } | {name.replace("_", "."): value for name, value in changes.items()}
        path = tmp_path / f"{next(numbers)}.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        return path, address

    return write


@pytest.fixture
def serve(kafkalite, properties):
    def start(id=0, **changes):
        path, address = properties(id, **changes)
        command = kafkalite("serve", path)
        command.await_text("serves on")
        return command, address

    return start


@pytest.fixture
def refusal(kafkalite, properties):
    return lambda **changes: kafkalite("serve", properties(**changes)[0]).refusal()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", " \t\n\n  "),
        PLAIN.replace("=", " = ").rstrip(),
        "# A comment\n! Another\n" + PLAIN.replace("2181", "\\\n    2181").replace("é", "\\u00e9"),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "broker.properties").write_bytes(text.encode())

    config = read_config(path)

    assert (config.broker_id, config.log_dirs) == (7, "/data/café")
    assert (config.zookeeper_connect, config.num_partitions) == ("127.0.0.1:2181/a", 3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "broker.id must be set"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        (b"log.dirs=C:\\users", "escape"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "broker.properties"
    if content is not None:
        path.write_bytes(content)

    with pytest.raises(ConfigError, match=f"(?s)broker.properties.*{cause}"):
        read_config(path)


def test_set_takes_the_place_of_the_files_value_and_needs_no_file(tmp_path):
    path = tmp_path / "shared.properties"
    path.write_text("broker.id=0\nlog.dirs=logs\nzookeeper.connect=127.0.0.1\n")

    config = read_config(path, {"broker.id": "2"})

    assert (config.broker_id, config.log_dirs) == (2, "logs")
    assert read_config(None, config.properties) == config


def test_sigterm_hands_leaderships_over_before_the_broker_goes(serve):
    stays, address = serve(0, cluster_size=2)
    leaves, _ = serve(1, cluster_size=2)
    with Admin(address) as admin:
        admin.create_topic("orders", assignment=[[1, 0]])

        assert leaves.end_with(signal.SIGTERM) == 0
        assert admin.describe_topic("orders").partitions[0].leader == 0
    stays.await_text("after the end of [1]")
    assert "Leader 1 -> 0" in stays.err.partition("after the end of [1]")[0]
    assert stays.end_with(signal.SIGINT) == 0


def test_a_broken_invariant_exits_with_its_traceback_though_a_worker_thread_is_stuck(properties):
    program = """
import asyncio, threading
from kafkalite.broker.broker import Broker
from kafkalite.cli import main

def break_invariant():
    raise AssertionError("the watermark went back")

def start(broker, start=Broker.start):
    start(broker)
    loop = asyncio.get_running_loop()
    loop.run_in_executor(None, threading.Event().wait)
    loop.create_task(broker.ready.wait()).add_done_callback(lambda _: loop.call_soon(break_invariant))

Broker.start = start
main()
"""
    command = [sys.executable, "-c", program, "serve", properties()[0]]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert run.returncode == 1
    assert "Traceback" in run.stderr
    assert "AssertionError: the watermark went back" in run.stderr


def test_an_unknown_setting_is_refused_with_the_nearest(refusal):
    assert "did you mean 'log.retention.hours'" in refusal(log_retention_hour=1)


def test_a_listener_beyond_loopback_needs_the_opt_in(refusal, used_port):
    told = {"advertised_listeners": f"GRPC://broker:{used_port}"}
    assert "allow.unauthenticated.network=true" in refusal(listeners=f"GRPC://0.0.0.0:{used_port}", **told)


def test_a_port_in_use_is_named(refusal, used_port):
    assert f"{used_port}: Address already in use" in refusal(listeners=f"GRPC://127.0.0.1:{used_port}")


def test_an_unreachable_zookeeper_is_named(refusal, free_port):
    address = f"127.0.0.1:{free_port()}"

    assert f"{address} did not answer" in refusal(
        zookeeper_connect=address, zookeeper_connection_timeout_ms=300
    )


def test_a_malformed_zookeeper_address_is_named(refusal):
    assert "zookeeper.connect" in refusal(zookeeper_connect="127.0.0.1:port")


def test_a_live_broker_keeps_its_id_and_its_directory(serve, refusal, tmp_path):
    _, address = serve()

    assert f"broker.id 0 is taken by a live broker at {address}" in refusal(log_dirs=tmp_path / "other")
    assert "in use by another broker" in refusal()
    with Producer(address) as producer:
        assert producer.send("orders", b"paid").result().offset == 0


def test_a_used_directory_is_left_alone_under_any_zookeeper_but_its_own(
    serve, refusal, tmp_path, shared_cluster, fresh_name
):
    def contents():
        return {path: path.read_bytes() for path in (tmp_path / "broker-9").rglob("*.log")}

    broker, address = serve(9)
    with Producer(address) as producer:
        producer.send("orders", b"paid")
    assert broker.end_with(signal.SIGTERM) == 0
    before = contents()
    assert any(b"paid" in content for content in before.values())

    empty = f"{shared_cluster.zookeeper}/{fresh_name}-empty"
    assert "holds no cluster" in refusal(id=9, zookeeper_connect=empty)
    assert "but ZooKeeper holds cluster" in refusal(id=9, zookeeper_connect=shared_cluster.zookeeper)
    assert contents() == before

    _, address = serve(9)
    with Producer(address) as producer:
        assert producer.send("orders", b"shipped").result().offset == 1
