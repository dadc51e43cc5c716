"""Quotas and replication throttles on a real cluster. Their rates are measured by the load trials."""

import pytest

from kafkalite import Admin, Consumer, Producer, TimedOutError, TopicPartition
from kafkalite.api.admin import AlterBrokerConfigRequest
from kafkalite.api.quotas import Quota
from tests.listeners.kafka.client import Client, batch, fetching, producing
from tests.support.guarded import shop_may
from tests.support.waiting import eventually

LARGE = b"x" * 100_000


@pytest.fixture
def limit(shared_cluster, fresh_name):
    """Sets the quota of a client id, and makes a topic. Both are called `fresh_name`."""
    with Admin(shared_cluster.grpc_servers) as admin:
        admin.create_topic(fresh_name, assignment=[[0]])
        yield lambda **limits: admin.alter_quota(limits, client_id=fresh_name)
        for quota in admin.list_quotas():
            admin.alter_quota(dict.fromkeys(quota.limits), client_id=quota.client_id)


def test_quotas_are_listed_as_they_were_set_until_the_cluster_is_emptied(guarded_cluster, root):
    root.alter_quota({"producer_byte_rate": 10**9, "request_percentage": 500.5}, user="a/b", client_id="")
    root.alter_quota({"consumer_byte_rate": 10**9, "producer_byte_rate": None}, user="a/b", client_id="")
    root.create_acls([shop_may("READ", "TOPIC", "a")])
    assert root.list_quotas() == [Quota("a/b", "", {"consumer_byte_rate": 1e9, "request_percentage": 500.5})]
    guarded_cluster.empty()
    assert root.list_quotas() == root.list_acls() == []


def test_a_kafka_connection_is_answered_and_then_waits_until_its_quota_allows(
    shared_cluster, limit, fresh_name
):
    limit(producer_byte_rate=100, consumer_byte_rate=100)
    address = shared_cluster.broker(0).kafka_address
    with Client(address, fresh_name) as slow, Client(address, fresh_name) as reader, Client(address) as other:
        assert slow.ask("Produce", 9, **producing(fresh_name, batch(LARGE))).throttle_time_ms > 900_000
        slow.send("Produce", 9, **producing(fresh_name, batch(b"held")))
        overtaking = other.ask("Produce", 9, **producing(fresh_name, batch(b"other")))
        assert (overtaking.throttle_time_ms, overtaking.responses[0].partition_responses[0].base_offset) == (
            0,
            1,
        )
        assert reader.ask("Fetch", 12, **fetching(fresh_name)).throttle_time_ms > 900_000
        limit(producer_byte_rate=None)
        assert slow.receive()[1].responses[0].partition_responses[0].base_offset == 2


def test_request_time_is_limited_for_every_call(shared_cluster, limit, fresh_name):
    limit(request_percentage=1e-6)
    with Client(shared_cluster.broker(0).kafka_address, fresh_name) as client:
        assert 0 < client.ask("Metadata", topics=[]).throttle_time_ms <= 1000


def test_native_clients_outwait_a_throttle_that_is_longer_than_their_request_timeout(
    shared_cluster, limit, fresh_name
):
    limit(producer_byte_rate=40_000, consumer_byte_rate=40_000)
    settings = {"client_id": fresh_name, "request_timeout_ms": 1000}
    with Producer(shared_cluster.grpc_servers, delivery_timeout_ms=20_000, **settings) as producer:
        assert [producer.send(fresh_name, value).result().offset for value in (LARGE, b"2")] == [0, 1]
    with Consumer(shared_cluster.grpc_servers, **settings) as consumer:
        consumer.assign([(fresh_name, 0)])
        assert [next(consumer).value for _ in range(2)] == [LARGE, b"2"]


def test_a_native_producer_that_gives_up_says_that_its_quota_is_why(shared_cluster, limit, fresh_name):
    limit(producer_byte_rate=100)
    producer = Producer(shared_cluster.grpc_servers, client_id=fresh_name, delivery_timeout_ms=2000)
    producer.send(fresh_name, LARGE).result()
    producer.send(fresh_name, b"held")
    with pytest.raises(TimedOutError, match="over its quota"):
        producer.close()


@pytest.mark.parametrize(("side", "broker"), [("leader", 0), ("follower", 2)])
def test_a_throttle_holds_back_a_new_replica_and_not_those_in_sync(
    guarded_cluster, root, client_of, side, broker
):
    rate, moved = f"{side}.replication.throttled.rate", TopicPartition("moved", 0)
    root.create_topic("moved", assignment=[[0, 1]], config={f"{side}.replication.throttled.replicas": "*"})
    guarded_cluster.broker(0).ask(AlterBrokerConfigRequest(broker, {rate: "100"}))
    producer = client_of("admin", Producer)
    for _ in range(3):
        producer.send("moved", LARGE).result(20)

    root.reassign({moved: [0, 1, 2]})
    eventually(lambda: any(log.end_offset for id, log in root.describe_logs(2).items() if id == moved))
    assert producer.send("moved", LARGE).result(20).offset == 3
    assert root.describe_logs(2)[moved].end_offset == 1

    guarded_cluster.broker(0).ask(AlterBrokerConfigRequest(broker, {}, (rate,)))
    eventually(lambda: not root.reassignments())
