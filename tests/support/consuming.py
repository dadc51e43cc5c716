"""What the consumer's tests share: a topic to fill, and polling until something is so."""

from kafkalite import Admin, Consumer, Producer
from tests.support.waiting import eventually


class Topic:
    def __init__(self, cluster, name, partitions=1, **options):
        self.name = name
        self.servers = cluster.grpc_servers
        self.partitions = [(name, number) for number in range(partitions)]
        with Admin(self.servers) as admin:
            admin.create_topic(name, partitions=partitions, **options)

    def fill(self, values, partitions=None, **options):
        """Sends the values, as text, to each partition."""
        with Producer(self.servers) as producer:
            for number in range(len(self.partitions)) if partitions is None else partitions:
                for value in values:
                    producer.send(self.name, str(value).encode(), partition=number, **options)
        return self

    def reader(self, **settings):
        consumer = Consumer(self.servers, **settings)
        consumer.assign(self.partitions)
        return consumer

    def member(self, callbacks=None, **settings):
        consumer = Consumer(self.servers, **{"group_id": self.name} | settings)
        consumer.subscribe([self.name], **callbacks or {})
        return consumer

    def committed(self):
        """By the group of the same name."""
        with Admin(self.servers) as admin:
            return {p.partition: offset for p, offset in admin.group_offsets(self.name).items()}


def poll_until(condition, *consumers):
    """Gives the records that came meanwhile."""
    records = []

    def turn():
        for consumer in consumers:
            records.extend(consumer.poll(0.01))
        return condition()

    eventually(turn)
    return records


def read(consumer, count):
    records = []
    while len(records) < count:
        polled = consumer.poll(30, count - len(records))
        assert polled, f"Only {len(records)} of {count} records came"
        records += polled
    return records


def offsets(records):
    return [record.offset for record in records]


def settle(sizes, *consumers):
    """Polls until the members are in one generation, with this many partitions each in some order."""

    def is_settled():
        counts = sorted(len(consumer.assignment()) for consumer in consumers)
        return counts == sorted(sizes) and len({consumer.generation() for consumer in consumers}) == 1

    return poll_until(is_settled, *consumers)
