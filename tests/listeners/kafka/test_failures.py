"""Stock clients and bare sockets, while brokers stop and die."""

import pytest
from confluent_kafka import TopicPartition

from kafkalite.api.errors import ErrorCode
from kafkalite.faults.kinds import Fault
from tests.listeners.kafka.client import Client, batch, creating, producing, values_in
from tests.support import stock
from tests.support.waiting import eventually


def test_resent_batches_get_their_first_offsets_from_the_next_leader(cluster, admin):
    admin.create_topic("t", assignment=[[0, 1, 2]])
    values = [b"%d" % number for number in range(1, 10_001)]
    with Client(cluster.brokers[0].kafka_address) as client:
        id = client.ask("InitProducerId", transactional_id=None, transaction_timeout_ms=0).producer_id
        batches = {at: batch(*values[at : at + 100], producer=(id, 0, at)) for at in range(0, 10_000, 100)}
        assert all(client.produce("t", batches[at]).base_offset == at for at in range(0, 5000, 100))
    cluster.brokers[0].kill()

    with Client(cluster.broker(cluster.leader("t", 0)).kafka_address) as client:
        assert all(client.produce("t", batches[at]).base_offset == at for at in range(4500, 10_000, 100))
        assert values_in(client.fetch("t").records) == values


def test_a_stock_producer_and_group_ride_through_a_killed_leader(cluster, admin):
    admin.create_topic("t", assignment=[[0, 1, 2]])
    values = [b"%d" % number for number in range(10_000)]
    producer = stock.producer(cluster, enable_idempotence=True)
    with stock.consumer(cluster, enable_auto_commit=True) as consumer:
        consumer.subscribe(["t"])
        stock.write(producer, "t", values[:5000])
        first = stock.take(consumer, 5000)
        with cluster.brokers[0].inject(Fault("ProduceRequest.reply")) as unanswered:
            producer.produce("t", values[5000])
            unanswered.wait()
            cluster.brokers[0].kill()
        stock.write(producer, "t", values[5001:])
        assert first + stock.take(consumer, 5000) == values


def test_an_idempotent_producer_that_idles_past_its_expiry_goes_on(start_cluster):
    cluster = start_cluster(
        brokers=1, config={"producer.id.expiration.ms": 1, "log.retention.check.interval.ms": 20}
    )
    producer = stock.producer(cluster, enable_idempotence=True)
    stock.write(producer, "t", [b"before"])
    with Client(cluster.bootstrap_servers) as client:
        # A later producer's gap in its sequence is refused until its state, and so the first one's, expires.
        client.produce("t", batch(b"clock", producer=(10**6, 0, 0)))
        eventually(lambda: not client.produce("t", batch(b"expired", producer=(10**6, 0, 9))).error_code)
        stock.write(producer, "t", [b"after"])
        assert values_in(client.fetch("t").records) == [b"before", b"clock", b"expired", b"after"]


def test_a_consumer_gets_the_rest_from_a_broker_that_has_restarted(start_cluster):
    cluster = start_cluster(brokers=1)
    broker, values = cluster.brokers[0], [b"%05d" % number * 200 for number in range(200)]
    small = {"queued.min.messages": 1, "max.partition.fetch.bytes": 1, "fetch.queue.backoff.ms": 1}
    with Client(broker.kafka_address) as idle, stock.consumer(cluster, **small) as consumer:
        idle.ask("CreateTopics", **creating("t"))
        for at in range(0, 200, 10):
            idle.produce("t", batch(*values[at : at + 10]))
        consumer.assign([TopicPartition("t", 0, 0)])
        first = stock.take(consumer, 100)

        broker.stop()
        assert idle.receive() is None
        with pytest.raises(ConnectionRefusedError):
            Client(broker.kafka_address)
        broker.start()

        assert first + stock.take(consumer, 100) == values


def test_a_waiting_produce_fails_when_its_leader_hands_over(cluster, admin):
    admin.create_topic("t", assignment=[[0, 1, 2]])
    leader = cluster.brokers[0]
    with Client(leader.kafka_address) as client, leader.inject(Fault("ReplicaFetch")):
        client.send("Produce", **producing("t", batch(b"a")))
        eventually(lambda: admin.describe_logs(0)["t", 0].end_offset)
        leader.stop()
        [result] = client.receive()[1].responses[0].partition_responses
    assert result.error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER


@pytest.mark.parametrize("point", ["CreateTopicRequest", "CreateTopicRequest.reply"])
def test_a_forwarded_request_is_retried_through_a_controllers_death(cluster, point):
    controller = cluster.broker(cluster.controller())
    other = next(broker for broker in cluster.brokers if broker is not controller)
    with Client(other.kafka_address) as client, controller.inject(Fault(point)) as held:
        client.send("CreateTopics", **creating("t", 1, 2))
        held.wait()
        controller.kill()
        assert client.receive()[1].topics[0].error_code == 0
        metadata = client.ask("Metadata", topics=[{"name": "t"}], allow_auto_topic_creation=False)
    assert metadata.topics[0].partitions and metadata.controller_id != controller.id


def test_a_forwarded_request_ends_at_its_timeout(broker, client, fresh_name):
    with broker.inject(Fault("CreateTopicRequest", "fail", code=ErrorCode.NOT_CONTROLLER)):
        [result] = client.ask("CreateTopics", **creating(fresh_name, timeout_ms=50)).topics
    assert result.error_code == ErrorCode.REQUEST_TIMED_OUT


def test_metadata_waits_for_a_failover_and_then_lets_the_dead_broker_go(cluster, admin):
    controller = cluster.broker(cluster.controller())
    victim = next(broker for broker in cluster.brokers if broker is not controller)
    admin.create_topic("t", assignment=[[victim.id, controller.id]])
    with Client(controller.kafka_address) as client:
        with controller.inject(Fault("Eviction")) as eviction:
            victim.kill()
            eviction.wait()
            # The wait is bounded: with the failover stuck, the answer is the old one.
            assert (
                client.ask("Metadata", topics=[{"name": "t"}]).topics[0].partitions[0].leader_id == victim.id
            )

        def named():
            return client.ask("Metadata", topics=[{"name": "t"}])

        eventually(lambda: named().topics[0].partitions[0].leader_id == controller.id)
        assert victim.id not in [each.node_id for each in client.ask("Metadata").brokers]
        eventually(lambda: victim.id not in [each.node_id for each in named().brokers])
