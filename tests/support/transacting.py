"""What the tests of transactions share."""

from kafkalite import Consumer, Producer
from tests.support.consuming import poll_until
from tests.support.waiting import eventually


def transactional(topic, **settings):
    return Producer(topic.servers, **{"transactional_id": topic.name} | settings)


def send(producer, topic, *values, partition=0):
    return [producer.send(topic.name, str(value).encode(), partition=partition) for value in values]


def numbers(records):
    return [int(record.value) for record in records]


def visible(topic, **settings):
    """What a new consumer reads, once no transaction is open in the topic."""
    with (
        topic.reader(**settings) as consumer,
        Consumer(topic.servers, isolation_level="read_uncommitted") as raw,
    ):
        eventually(lambda: consumer.end_offsets() == raw.end_offsets(topic.partitions))
        records = poll_until(lambda: not any(consumer.lag().values()), consumer)
    return numbers(sorted(records, key=lambda record: (record.partition, record.offset)))
