import pytest

from kafkalite import ConfigError
from kafkalite.config.broker_config import BrokerConfig

REQUIRED = {"broker.id": "1", "log.dirs": "data", "zookeeper.connect": "localhost:2181"}


def parse(**properties):
    return BrokerConfig.parse(REQUIRED | {name.replace("_", "."): text for name, text in properties.items()})


def test_the_defaults_are_the_safe_ones():
    config = parse()
    assert {listener.host for listener in config.listeners} == {"127.0.0.1"}
    assert config.log_flush_before_ack
    assert not config.topic_defaults.unclean_leader_election_enable
    assert [config.topic_defaults.min_isr(replicas) for replicas in (1, 2, 3, 5)] == [1, 2, 2, 3]
    assert [parse(cluster_size=size).replication_factor(None) for size in "1259"] == [1, 2, 3, 3]


def test_values_are_read_whatever_their_case_and_padding():
    config = parse(log_cleanup_policy=" Compact, DELETE ", auto_create_topics_enable="FALSE ")
    assert config.topic_defaults.cleanup_policy == ("compact", "delete")
    assert not config.auto_create_topics_enable


def test_the_finest_unit_of_retention_wins_as_in_kafka():
    assert parse(log_retention_hours="2").topic_defaults.retention_ms == 7_200_000
    assert parse(log_retention_hours="2", log_retention_minutes="1").topic_defaults.retention_ms == 60_000
    assert parse(log_retention_hours="2", log_retention_ms="5").topic_defaults.retention_ms == 5
    assert parse(log_retention_hours="-1").topic_defaults.retention_ms is None


def test_each_listener_advertises_its_own_address():
    config = parse(
        listeners="INSIDE://:9092,grpc://[::1]:50051",
        advertised_listeners="INSIDE://broker-1:19092",
        listener_security_protocol_map="INSIDE:PLAINTEXT",
        allow_unauthenticated_network="true",
    )
    assert [(each.protocol, each.address) for each in config.advertised_listeners] == [
        ("PLAINTEXT", "broker-1:19092"),
        ("GRPC", "[::1]:50051"),
    ]


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"broker_id": ""}, "broker.id must be set"),
        ({"log_dirs": "a,b"}, "one directory"),
        ({"listeners": "GRPC://0.0.0.0:1"}, "allow.unauthenticated.network"),
        ({"listeners": "GRPC://:1", "allow_unauthenticated_network": "true"}, "advertised.listeners"),
        ({"listeners": "PLAINTEXT://localhost:1"}, "speak gRPC to each other"),
        ({"listeners": "TLS://localhost:1,GRPC://localhost:2"}, "must speak one of PLAINTEXT"),
        ({"listeners": "GRPC://localhost:1,GRPC://localhost:2"}, "a name of their own"),
        ({"listeners": "localhost:1"}, "NAME://host:port"),
        ({"advertised_listeners": "OTHER://h:1"}, "not in listeners"),
    ],
)
def test_a_bad_setting_is_named(properties, message):
    with pytest.raises(ConfigError, match=message):
        parse(**properties)


@pytest.mark.parametrize(
    "setting",
    [
        {"ssl_client_auth": "required"},
        {"ssl_keystore_location": "broker.pem"},
        {"sasl_users_file": "users"},
    ],
)
def test_a_guard_that_no_listener_would_use_is_refused(setting):
    with pytest.raises(ConfigError, match="would protect nothing"):
        parse(**setting)


def test_a_listener_of_its_own_for_the_controller_is_refused():
    with pytest.raises(ConfigError, match=r"control\.plane\.listener\.name is not supported"):
        parse(control_plane_listener_name="CONTROLLER")
