"""Settings that change on a running cluster, and how every setting is described."""

import shutil

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, ConfigSource

from kafkalite import Admin, ErrorCode, KafkaliteError
from kafkalite.api.admin import AlterBrokerConfigRequest
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.config.describing import describe_broker_config
from kafkalite.config.dynamic_settings import with_dynamic
from kafkalite.config.settings import declared, type_of
from kafkalite.config.topic_config import FOREVER_MS, TopicConfig
from kafkalite.controller.rules.configs import alter_broker
from tests.cli.commands import run_here
from tests.support.probe import await_isr, node, write

STATIC = BrokerConfig.parse(
    {"broker.id": "0", "log.dirs": ".", "zookeeper.connect": "127.0.0.1", "log.retention.hours": "1"}
)


def test_a_brokers_own_value_wins_over_the_clusters_and_that_over_its_file():
    config = with_dynamic(
        STATIC, {"log.retention.ms": "2", "max.connections": "7"}, {"log.retention.ms": "3"}
    )
    assert (config.topic_defaults.retention_ms, config.max_connections) == (3, 7)
    [entry] = [each for each in describe_broker_config(config) if each.name == "log.retention.ms"]
    assert [(each.source, each.value) for each in entry.synonyms] == [
        ("dynamic_broker", "3"),
        ("dynamic_default", "2"),
        ("broker", "3600000"),
        ("default", "604800000"),
    ]


def test_what_another_tool_left_in_zookeeper_is_taken_only_if_it_is_valid():
    left = {"log.retention.ms": "soon", "log.dirs": "/", "log.roll.ms": "5"}
    assert with_dynamic(STATIC, left, {"min.insync.replicas": "1"}) == with_dynamic(
        STATIC, {"log.roll.ms": "5"}, {}
    )


@pytest.mark.parametrize(
    ("broker_id", "name", "value", "cause"),
    [
        (None, "log.dirs", "/tmp", "Cannot update these configs dynamically: log.dirs"),
        (0, "ssl.key.password", "hunter2", "Cannot update these configs dynamically"),
        (0, "leader.replication.throttled.rate", "0", "whole number from 1"),
        (0, "min.insync.replicas", "1", "must be the same on every broker"),
        (None, "log.retention.ms", "soon", "log.retention.ms must be a whole number"),
        (None, "num.io.threads", "0", "num.io.threads must be a whole number"),
    ],
)
def test_a_change_that_cannot_be_honoured_is_refused(broker_id, name, value, cause):
    with pytest.raises(KafkaliteError, match=cause) as refusal:
        alter_broker({}, AlterBrokerConfigRequest(broker_id, {name: value}), STATIC)
    assert refusal.value.code == ErrorCode.INVALID_REQUEST and "hunter2" not in str(refusal.value)


def test_a_list_grows_from_its_value_in_force():
    request = AlterBrokerConfigRequest(0, {}, ("log.dirs",), append={"log.cleanup.policy": "compact"})
    assert alter_broker({"log.roll.ms": "5"}, request, STATIC) == {
        "log.roll.ms": "5",
        "log.cleanup.policy": "delete,compact",
    }


def test_kafka_3s_timestamp_bound_sets_each_side_that_has_its_default():
    def bounds(config):
        config = config.with_timestamp_bounds()
        return config.message_timestamp_before_max_ms, config.message_timestamp_after_max_ms

    both = TopicConfig().overridden({"message.timestamp.difference.max.ms": "5"})
    assert bounds(both) == (5, 5)
    assert bounds(both.overridden({"message.timestamp.after.max.ms": "9"})) == (5, 9)
    lifted = both.overridden({"message.timestamp.difference.max.ms": str(FOREVER_MS)})
    assert bounds(lifted) == bounds(TopicConfig())


@pytest.mark.parametrize("name", ["max.decompressed.message.bytes", "remote.storage.enable"])
def test_a_guard_that_would_not_be_enforced_is_refused(name):
    with pytest.raises(KafkaliteError, match=name):
        TopicConfig().overridden({name: "true" if "enable" in name else "1000"})


def test_types_have_kafkas_names():
    names = (
        "cleanup.policy",
        "retention.ms",
        "flush.ms",
        "min.insync.replicas",
        "preallocate",
        "compression.type",
    )
    types = [type_of(declared(TopicConfig)[name]) for name in names]
    assert types == ["LIST", "LONG", "LONG", "INT", "BOOLEAN", "STRING"]


def test_a_change_is_in_force_when_it_is_answered_and_outlives_every_broker(cluster, admin):
    admin.create_topic("t")
    stock = AdminClient({"bootstrap.servers": cluster.bootstrap_servers, "log_level": 0})

    def alter(broker, name, value):
        change = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("broker", broker, incremental_configs=[change])
        stock.incremental_alter_configs([resource])[resource].result(10)

    alter("0", "message.max.bytes", "200")
    with pytest.raises(KafkaException, match="Cannot update these configs dynamically"):
        alter("0", "num.partitions", "2")
    assert write(cluster.broker(0), b"x" * 300).error.code == ErrorCode.MESSAGE_TOO_LARGE
    resource = ConfigResource("broker", "0")
    described = stock.describe_configs([resource])[resource].result(10)
    assert described["message.max.bytes"].source == ConfigSource.DYNAMIC_BROKER_CONFIG.value
    assert not described["message.max.bytes"].is_read_only and described["num.partitions"].is_read_only
    assert admin.broker_config(1)["message.max.bytes"] == "1048588"

    admin.alter_broker_config(None, {"min.insync.replicas": 3})
    assert node(cluster, "/config/brokers/<default>")["config"] == {"min.insync.replicas": "3"}
    for broker in cluster.brokers:
        broker.kill()
    cluster.heal()
    assert admin.broker_config() == {"min.insync.replicas": "3"}
    assert admin.broker_config(0, defaults=False) == {"message.max.bytes": "200"}

    cluster.broker(0).stop()  # the preferred leader, so that no rebalance can move the leadership from now on
    await_isr(cluster, *cluster.brokers[1:])
    leader = cluster.broker(cluster.leader("t", 0))
    assert write(leader, b"x").error.code == ErrorCode.NOT_ENOUGH_REPLICAS
    admin.alter_broker_config(None, {"min.insync.replicas": None})
    assert write(leader, b"x").error is None


def test_a_recovery_brings_the_settings_back(start_cluster, tmp_path, capfdbinary):
    with start_cluster(1, data_dir=tmp_path) as cluster, Admin(cluster.grpc_servers) as admin:
        admin.alter_broker_config(None, {"log.retention.ms": -1})
    shutil.rmtree(tmp_path / "zookeeper")
    run_here(["recover", "--data-dir", str(tmp_path), "--apply"], capfdbinary)
    with Admin(start_cluster(1, data_dir=tmp_path).grpc_servers) as admin:
        assert admin.broker_config() == {"log.retention.ms": "-1"}
