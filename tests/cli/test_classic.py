"""A broker.properties that was written for classic Kafka."""

import os

import psutil
import pytest
from confluent_kafka import Producer

from kafkalite import Admin, ConfigError
from kafkalite.cli.properties import read_config
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.settings import declared
from kafkalite.config.topic_defaults import TOPIC_DEFAULTS
from kafkalite.config.unsupported_settings import UNSUPPORTED, WITHOUT_EFFECT
from tests.support.waiting import eventually

REQUIRED = "broker.id=2\nlog.dirs=/data\nzookeeper.connect=localhost:2181\n"
MEANINGLESS = {
    "num.network.threads": 3,
    "socket.send.buffer.bytes": 102400,
    "transaction.state.log.segment.bytes": 1048576,
    "inter.broker.protocol.version": "3.4",
    "log.cleaner.enable": "TRUE",
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(*lines):
        (path := tmp_path / "server.properties").write_text(REQUIRED + "\n".join(lines))
        return read_config(path)

    return write_and_read


def test_it_starts_and_says_once_which_settings_have_no_effect(
    kafkalite, tmp_path, shared_cluster, fresh_name, free_port
):
    grpc = f"127.0.0.1:{free_port()}"
    settings = MEANINGLESS | {
        "broker.id": 0,
        "listeners": f"PLAINTEXT://localhost:{free_port()},GRPC://{grpc}",
        "log.dirs": tmp_path / "kafka-logs",
        "zookeeper.connect": f"{shared_cluster.zookeeper}/{fresh_name}",
        "log.retention.hours": 1,
        "offsets.topic.replication.factor": 1,
    }
    (path := tmp_path / "server.properties").write_text("".join(f"{k}={v}\r\n" for k, v in settings.items()))

    broker = kafkalite("serve", path)

    broker.await_text("serves on")
    assert broker.err.count("no effect") == 1
    assert {broker.err.count(name) for name in MEANINGLESS} == {1}
    with Admin(grpc) as admin:
        admin.create_topic("orders")
        assert admin.topic_config("orders")["retention.ms"] == "3600000"


def test_brokers_get_a_grpc_listener_beside_the_one_that_they_would_have_used(read, capsys):
    config = read(
        "listeners=OUTSIDE://127.0.0.1:9092,INSIDE://127.0.0.2:29092",
        "advertised.listeners=INSIDE://kafka-2:29092",
        "listener.security.protocol.map=OUTSIDE:PLAINTEXT,INSIDE:PLAINTEXT",
        "inter.broker.listener.name=INSIDE",
    )

    assert (config.listeners[-1].address, config.inter_broker_listener.address) == (
        "127.0.0.2:50053",
        "kafka-2:50053",
    )
    assert "GRPC://127.0.0.2:50053 is added" in capsys.readouterr().err


def test_the_added_listener_is_no_less_secure(read):
    config = read(
        "listeners=SSL://localhost:9093", "security.inter.broker.protocol=SSL", "ssl.keystore.location=k"
    )

    assert config.inter_broker_listener.protocol == "GRPC_SSL"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("num.network.thread=3", "did you mean 'num.network.threads'"),
        ("authorizer.class.name=kafka.security.authorizer.AclAuthorizer", "inter.broker.secret.file"),
        ("authorizer.class.name=com.example.Authorizer", "no Java class"),
        ("super.users=User:admin", "would protect nothing"),
        ("super.users=User:a,User:b", "User:alice;User:bob"),
        ("log.cleaner.enable=false", "always cleaned"),
        ("process.roles=controller", "lacks broker"),
        ("zookeeper.set.acl=true", "zookeeper.credentials.file"),
        ("listeners=PLAINTEXT://:9092", "allow.unauthenticated.network"),
    ],
)
def test_a_setting_that_is_misspelt_or_unsafe_to_ignore_is_refused(read, line, cause):
    with pytest.raises(ConfigError, match=cause):
        read(line)


def test_all_that_is_wrong_is_reported_together_a_line_each(run, tmp_path):
    (path := tmp_path / "server.properties").write_text(
        "num.partitions=many\nlog.retention.hour=1\nlog.segment.bytes=-5\nlog.cleaner.enable=false\n"
        "listeners=PLAINTEXT://localhost:1,SSL://localhost:2\nadvertised.listeners=OTHER://localhost:3\n"
        "log.dirs=logs\nnum.io.threads=8\nprocess.roles=broker\n"
    )

    heading, *lines = run("serve", str(path)).err.splitlines()

    causes = ["KRaft nodes", "num.partitions", "log.retention.hours", "log.segment.bytes", "always cleaned"]
    causes += ["broker.id must be set", "ssl.keystore.location", "names OTHER"]
    assert heading.endswith("server.properties: The settings have 8 problems:")
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))


def test_a_lone_kraft_node_serves_on_loopback_and_keeps_its_data(kafkalite, tmp_path, free_port):
    port, id = free_port(), 900 + os.getpid() % 100  # the id chooses the gRPC port
    (path := tmp_path / "server.properties").write_text(f"""
process.roles=broker,controller
node.id={id}
controller.quorum.bootstrap.servers=localhost:9093
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://:{port},CONTROLLER://:9093
advertised.listeners=PLAINTEXT://localhost:{port},CONTROLLER://localhost:9093
inter.broker.listener.name=PLAINTEXT
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
log.dirs={tmp_path}/logs
share.coordinator.state.topic.min.isr=1
""")
    offsets = []
    for _ in range(2):
        broker = kafkalite("serve", path)
        broker.await_text("serves on")
        process = psutil.Process(broker.process.pid)
        family = [process, *process.children(recursive=True)]
        listening = [
            each for member in family for each in member.net_connections() if each.status == "LISTEN"
        ]
        assert {each.laddr.ip.removeprefix("::ffff:") for each in listening} == {"127.0.0.1"}
        producer = Producer({"bootstrap.servers": f"127.0.0.1:{port}"})
        producer.produce("orders", b"paid", on_delivery=lambda _, record: offsets.append(record.offset()))
        assert producer.flush(30) == 0
        process.kill()
        eventually(lambda family=family: all(map(has_ended, family)))

    assert offsets == [0, 1]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_node_that_authenticates_runs_no_zookeeper_that_is_open_to_all(read):
    secured = [
        "listeners=GRPC_SASL_PLAINTEXT://localhost:1",
        "sasl.users.file=u",
        "inter.broker.secret.file=s",
    ]
    with pytest.raises(ConfigError, match=r"zookeeper\.credentials\.file"):
        read("zookeeper.connect=", "process.roles=broker,controller", *secured)


def test_no_setting_that_works_is_listed_as_one_that_does_not():
    assert not {*declared(BrokerConfig), *TOPIC_DEFAULTS} & {*WITHOUT_EFFECT, *UNSUPPORTED}
