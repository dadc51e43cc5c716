"""One broker, as a program with nothing but the stubs sees it."""

import contextlib
import queue

import grpc
import pytest

from tests.gateway.stubs import RecordsStub, TopicsStub, records, topics

PATIENCE_S = 60


class Caller:
    def __init__(self, address):
        self.channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self.records = RecordsStub(self.channel)
        self.topics = TopicsStub(self.channel)

    def create(self, name, **fields):
        return self.topics.CreateTopic(topics.CreateTopicRequest(name=name, **fields))

    def token(self, topic):
        return self.records.CreateToken(records.CreateTokenRequest(topic=topic)).token

    def publish(self, topic, new_records, **fields):
        return self.records.Publish(records.PublishRequest(topic=topic, records=new_records, **fields))

    def read(self, topic, partition=0, **fields):
        request = records.ReadRequest(topic=topic, partition=partition, **fields)
        return [each for response in self.records.Read(request) for each in response.records]

    def values(self, topic, partition=0, **fields):
        return [record.value for record in self.read(topic, partition, **fields)]

    def subscribe(self, group, *names, **fields):
        return Subscriber(self.records, {"group_id": group, "topics": names, **fields})


class Subscriber:
    """Reads its stream only when asked to."""

    def __init__(self, stub, start):
        self._requests = queue.SimpleQueue()
        self.send(start=start)
        self.call = stub.Subscribe(iter(self._requests.get, None), timeout=PATIENCE_S)
        self.call.add_done_callback(lambda _: self._requests.put(None))
        self.delivered = []  # partition and offset
        self.assigned = []
        self.committed = {}

    def send(self, **request):
        self._requests.put(records.SubscribeRequest(**request))

    def ack(self, topic, offsets, partition=0):
        self.send(ack={"topic": topic, "partition": partition, "offsets": offsets})

    def until(self, condition):
        while not condition():
            self._note(next(self.call))

    def take(self, count):
        """All that has been delivered since the last take, once that is at least so many."""
        self.until(lambda: len(self.delivered) >= count)
        taken, self.delivered = self.delivered, []
        return taken

    def offsets(self, count):
        return [offset for _, offset in self.take(count)]

    def finish(self):
        self._requests.put(None)
        for response in self.call:
            self._note(response)

    def _note(self, response):
        self.delivered += [(response.delivery.partition, each.offset) for each in response.delivery.records]
        self.committed |= {each.partition: each.offset for each in response.commit.offsets}
        if response.HasField("assignment"):
            self.assigned = [each.partition for each in response.assignment.partitions]


@contextlib.contextmanager
def callers_of(cluster):
    """One for each broker, by id."""
    callers = [Caller(address) for address in cluster.grpc_servers.split(",")]
    try:
        yield callers
    finally:
        for caller in callers:
            caller.channel.close()


@contextlib.contextmanager
def refused(status, saying=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    assert caught.value.code().name == status, caught.value.details()
    assert saying in caught.value.details()


def numbered(count, **fields):
    return [{"value": b"%d" % number, **fields} for number in range(count)]
