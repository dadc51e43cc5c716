"""The command on a real Spark Connect server, which runs in the JVM that the other tests share."""

import contextlib
import json
import signal

import psutil
import pytest

from kafkalite import Admin, Producer
from tests.cli.commands import Command
from tests.spark.landed import table_in


@pytest.fixture
def remote(spark):
    settings = spark._jsc.sc().conf()
    settings.set("spark.connect.grpc.binding.address", "127.0.0.1").set(
        "spark.connect.grpc.binding.port", "0"
    )
    package = spark._jvm.org.apache.spark.sql.connect.service
    service = getattr(getattr(package, "SparkConnectService$"), "MODULE$")  # Scala's object
    service.start(spark._jsc.sc())
    yield f"sc://127.0.0.1:{service.localPort()}"
    service.stop(*[spark._jvm.scala.Option.empty()] * 2)


@pytest.mark.timeout(360)
def test_a_follower_with_no_jvm_outlasts_its_broker_ends_on_sigterm_and_names_a_wrong_schema(
    remote, start_cluster, tmp_path
):
    cluster, out = start_cluster(brokers=1), tmp_path / "out"
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t")
    options = ["--to", out, "--servers", cluster.grpc_servers, "--master", remote, "--schema", "id INT"]
    arguments = ["ingest", "t", *options, "--json", "--follow", "--interval", 0.1, "--max-rejected", 0]

    def send(value):
        with Producer(cluster.grpc_servers) as producer:
            producer.send("t", value)

    with contextlib.ExitStack() as stack:
        send(b'{"id":1}')
        stack.callback((command := Command(arguments, tmp_path / "first")).process.kill)
        command.await_text('"offsets": {"0": 1}')
        cluster.broker(0).kill()
        cluster.broker(0).start()
        send(b'{"id":2}')
        command.await_text('"offsets": {"0": 2}')
        assert not psutil.Process(command.process.pid).children()
        assert command.end_with(signal.SIGTERM) == 0

        send(b"oops")
        stack.callback((refused := Command(arguments, tmp_path / "second")).process.kill)
        assert refused.wait() == 6

    lines = [line for line in map(json.loads, command.out.splitlines()) if line["status"] != "retrying"]
    assert [(line["status"], line["records"]) for line in lines] == [
        ("landed", 1),
        ("landed", 1),
        ("done", 2),
    ]
    assert json.loads(refused.out)["cause"] == "too_many_rejected"
    assert sorted(table_in(out)["id"].to_pylist()) == [1, 2]
