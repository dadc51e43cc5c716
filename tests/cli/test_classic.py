"""A broker.properties that was written for classic Kafka."""

import pytest

from kafkalite import Admin, ConfigError
from kafkalite.cli.properties import read_config
from kafkalite.config.broker_config import TOPIC_DEFAULTS, BrokerConfig
from kafkalite.config.settings import declared
from kafkalite.config.unsupported_settings import UNSUPPORTED, WITHOUT_EFFECT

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


def test_it_starts_with_a_word_on_each_setting_that_has_no_effect(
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
    assert [line.split()[1] for line in broker.err.splitlines() if "has no effect: " in line] == [
        *MEANINGLESS
    ]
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
        ("process.roles=broker", "KRaft"),
        ("zookeeper.set.acl=true", "zookeeper.credentials.file"),
        ("listeners=PLAINTEXT://:9092", "allow.unauthenticated.network"),
    ],
)
def test_a_setting_that_is_misspelt_or_unsafe_to_ignore_is_refused(read, line, cause):
    with pytest.raises(ConfigError, match=cause):
        read(line)


def test_no_setting_that_works_is_listed_as_one_that_does_not():
    assert not {*declared(BrokerConfig), *TOPIC_DEFAULTS} & {*WITHOUT_EFFECT, *UNSUPPORTED}
