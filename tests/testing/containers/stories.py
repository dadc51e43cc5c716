"""What must hold both on an engine and as plain processes."""

import confluent_kafka
import pytest

from kafkalite import Consumer, InvalidRequestError, Producer, TimedOutError, UnknownTopicError
from tests.support.waiting import eventually

VALUES = [b"%d" % number for number in range(300)]


def ride_through(bootstrap_servers, topic, kill_leader):
    """One stock producer and one stock consumer see every record once, in order, across the kill."""
    settings = {"bootstrap.servers": bootstrap_servers, "reconnect.backoff.max.ms": 500}
    producer = confluent_kafka.Producer(settings | {"enable.idempotence": True})
    consumer = confluent_kafka.Consumer(settings | {"group.id": topic, "enable.auto.commit": False})
    failures, read = [], []

    def send(values):
        for value in values:
            producer.produce(topic, value, partition=0, on_delivery=lambda error, _: failures.append(error))

    def has_read(count):
        read.extend(each.value() for each in consumer.consume(100, 0.1) if not each.error())
        return len(read) >= count

    try:
        send(VALUES[:100])
        assert producer.flush(60) == 0
        consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0)])
        eventually(lambda: has_read(100), 60)
        send(VALUES[100:200])
        kill_leader()
        send(VALUES[200:])
        assert producer.flush(60) == 0
        eventually(lambda: has_read(300), 60)
    finally:
        consumer.close()
    assert failures == [None] * 300
    assert read == VALUES


def read_natively(grpc_servers, topic, count):
    with Consumer(grpc_servers) as consumer:
        consumer.assign([(topic, 0)])
        read = []
        eventually(lambda: read.extend(each.value for each in consumer.poll(0.1)) or len(read) >= count, 60)
    return read


def clients_ride_through_a_killed_leader(container):
    container.create_topic("orders", partitions=1)
    old = container.broker(container.leader("orders", 0))

    ride_through(container.get_bootstrap_server(), "orders", old.kill)

    assert not old.is_running
    assert container.leader("orders", 0) != old.id
    assert read_natively(container.get_grpc_servers(), "orders", 300) == VALUES
    old.start()
    container.wait_for_full_isr("orders")


def controls_act_and_fail_as_a_clusters_do(container):
    broker = container.broker(2)
    broker.pause()
    assert broker.is_paused
    broker.resume()
    before = broker.pid
    broker.restart()
    assert broker.pid != before

    container.create_topic("faults", 1, config={"retention.ms": 60_000})
    with Producer(container.grpc_servers) as producer:
        with container.lose_replies("Produce", topic="faults", times=1) as fault:
            assert producer.send("faults", b"once").result().offset == 0
            assert fault.fired == 1
        assert producer.send("faults", b"next").result().offset == 1

    with pytest.raises(UnknownTopicError, match="no topic 'absent'"):
        container.leader("absent", 0)
    with pytest.raises(TimedOutError, match=r"Waited 0\.1 s"):
        fault.wait(2, timeout=0.1)
    with pytest.raises(InvalidRequestError, match="syncs"):
        broker.cut_power()
    with pytest.raises(InvalidRequestError, match="no broker 3"):
        container.broker(3)
