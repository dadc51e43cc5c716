"""The consumer over Kafka's protocol, under what a kafkalite cluster can be made to do at its Kafka port."""

import dataclasses

import pytest

from kafkalite import Admin, AuthenticationError, Cluster, ConfigError, Consumer, KafkaSecurity, Producer
from tests.support.waiting import eventually


def read(consumer, count):
    values = []
    while len(values) < count:
        records = consumer.poll(30)
        assert records
        values += [record.value for record in records]
    return values


def test_a_reader_rides_through_a_dead_leader_and_one_that_denies_the_topic(cluster, admin):
    admin.create_topic("orders", partitions=1, replication_factor=3)
    cluster.produce("orders", [b"1"])
    with Consumer(cluster.bootstrap_servers) as consumer:
        consumer.assign([("orders", 0)], topic_ids={"orders": admin.describe_topic("orders").id})
        assert read(consumer, 1) == [b"1"]
        before = consumer.leader_epoch(("orders", 0))
        cluster.broker(cluster.leader("orders", 0)).kill()
        cluster.produce("orders", [b"2"])
        assert read(consumer, 1) == [b"2"]
        assert consumer.leader_epoch(("orders", 0)) > before
        cluster.fail_requests("ListOffsets", "UNKNOWN_TOPIC_OR_PARTITION", times=2)
        assert consumer.end_offsets() == {("orders", 0): 2}


def test_a_quota_delays_a_reader_past_its_request_timeout_and_loses_nothing(start_cluster):
    cluster = start_cluster(brokers=1, config={"quota.window.num": 2})
    values = [b"%d" % number * 10_000 for number in range(10)]
    with Admin(cluster.grpc_servers) as admin, Producer(cluster.grpc_servers, batch_size=1) as producer:
        admin.create_topic("orders")
        admin.alter_quota({"consumer_byte_rate": 40_000}, client_id="slow")
        for value in values:
            producer.send("orders", value)
    with Consumer(cluster.bootstrap_servers, client_id="slow", request_timeout_ms=500) as consumer:
        consumer.assign([("orders", 0)])
        assert read(consumer, len(values)) == values
        assert max(link.throttled_until_s for link in consumer._router._connections.values()) > 0


@pytest.fixture(scope="module")
def secured_cluster():
    config = {"sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER", "connections.max.idle.ms": 1000}
    with Cluster(1, security="SASL_PLAINTEXT", users={"etl": "secret"}, config=config) as cluster:
        cluster.produce("orders", [b"paid"])
        yield cluster


def test_a_connection_that_the_broker_closed_for_idling_costs_no_retry(secured_cluster):
    with Admin(secured_cluster.bootstrap_servers, security=secured_cluster.security) as admin:
        admin.describe_topic("orders")
        [link] = admin._router._connections.values()
        eventually(lambda: link._channel.failure)
        assert admin.list_topics() == ["orders"]


def test_tokens_come_from_an_oauth_endpoint_and_are_renewed_as_they_expire(secured_cluster):
    oauth = secured_cluster.access(mechanism="OAUTHBEARER", token_lifetime_s=2).oauth
    security = KafkaSecurity(
        token_url=oauth.token_url, oauth_client_id=oauth.id, oauth_client_secret=oauth.secret
    )
    with Consumer(secured_cluster.bootstrap_servers, security=security) as consumer:
        consumer.assign([("orders", 0)])
        assert read(consumer, 1) == [b"paid"]
        assert consumer.poll(2.5) == []
        consumer.seek(("orders", 0), 0)
        assert read(consumer, 1) == [b"paid"]
    wrong = dataclasses.replace(security, oauth_client_secret="hunter2")
    with Admin(secured_cluster.bootstrap_servers, security=wrong) as admin:
        with pytest.raises(AuthenticationError, match="no token: HTTP 401") as raised:
            admin.list_topics()
        assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("servers", "mechanism", "kind", "cause"),
    [
        ("bootstrap_servers", "PLAIN", AuthenticationError, "does not take PLAIN: it has SCRAM-SHA-512"),
        ("grpc_servers", "SCRAM-SHA-512", ConfigError, "in the clear"),
    ],
)
def test_a_named_mechanism_is_never_swapped_for_another(secured_cluster, servers, mechanism, kind, cause):
    security = KafkaSecurity(username="etl", password="secret", mechanism=mechanism)
    with (
        Admin(getattr(secured_cluster, servers), security=security) as admin,
        pytest.raises(kind, match=cause),
    ):
        admin.list_topics()
