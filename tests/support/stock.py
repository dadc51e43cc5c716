"""confluent-kafka, as a user's test would hold it."""

from contextlib import closing, contextmanager

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.support.waiting import eventually

QUICK = {"retry.backoff.ms": 10, "reconnect.backoff.ms": 10, "log_level": 0}


def settings(cluster, **more):
    named = {name.replace("_", "."): value for name, value in more.items()}
    return {"bootstrap.servers": cluster.bootstrap_servers, **QUICK, **named}


def producer(cluster, **more):
    return Producer(settings(cluster, **more))


def admin(cluster):
    return AdminClient(settings(cluster))


def consumer(cluster, group="g", **more):
    usual = {"auto_offset_reset": "earliest", "enable_auto_commit": False, "fetch_wait_max_ms": 50}
    return closing(Consumer(settings(cluster, group_id=group, **usual | more)))


def send_all(client, records):
    """The delivery reports of (topic, partition, key, value), in that order."""
    reports = {}
    for place, (topic, partition, key, value) in enumerate(records):
        client.produce(
            topic, value, key, partition, on_delivery=lambda _, sent, at=place: reports.update({at: sent})
        )
    assert client.flush(60) == 0
    return [reports[place] for place in sorted(reports)]


def send(client, topic, value, key=None, partition=0):
    return send_all(client, [(topic, partition, key, value)])[0]


def error_name(message):
    return message.error() and message.error().name()


def poll(client):
    """The next record or error."""
    return eventually(lambda: client.consume(1, 0.05))[0]


def read(cluster, topic, partition=0):
    with consumer(cluster, "reader", enable_partition_eof=True) as client:
        client.assign([TopicPartition(topic, partition, -2)])
        values = []
        while error_name(message := poll(client)) != "_PARTITION_EOF":
            values += [] if message.error() else [message.value()]
        return values


def described(client, topic, partition=0):
    return client.list_topics(topic, timeout=30).topics[topic].partitions[partition]


@contextmanager
def member(cluster, topic, **more):
    """A consumer that has joined group g, and the list of its assignments so far."""
    assignments = []
    with consumer(cluster, heartbeat_interval_ms=50, **more) as client:
        client.subscribe([topic], on_assign=lambda _, partitions: assignments.append(partitions))
        yield client, assignments


def write(client, topic, values):
    """Each must be acknowledged. The client chooses the partitions."""
    reports = send_all(client, [(topic, -1, None, value) for value in values])
    assert [error_name(each) for each in reports] == [None] * len(values)


def take(client, count):
    """The values of the next so many records, with no error among them."""
    values = []

    def has_all():
        for message in client.consume(count - len(values), 0.05):
            assert not message.error(), message.error()
            values.append(message.value())
        return len(values) == count

    eventually(has_all)
    return values


def only(futures):
    """The result of an admin call about one thing."""
    [future] = futures.values()
    return future.result(60)
