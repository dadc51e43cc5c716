"""Writing and reading with confluent-kafka."""

import contextlib

from confluent_kafka import Consumer

from tests.waiting import eventually


def closing_consumer(cluster, group, **config):
    common = {
        "bootstrap.servers": cluster.bootstrap_servers,
        "group.id": group,
        "auto.offset.reset": "earliest",
    }
    return contextlib.closing(Consumer(common | config))


def write(producer, topic, values):
    errors = []
    for value in values:
        producer.produce(topic, value, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(60) == 0
    assert errors == [None] * len(values)


def read(consumer, count):
    values = []

    def has_all():
        for message in consumer.consume(count - len(values), 0.05):
            assert not message.error(), message.error()
            values.append(message.value())
        return len(values) == count

    eventually(has_all)
    return values
