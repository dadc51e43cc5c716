"""Clients of both listeners that send what they are told to, and read only when asked."""

import queue
import socket

import grpc

from kafkalite import Consumer, Producer
from kafkalite.api.data import FetchPosition, FetchRequest, ProduceBatch, ProduceRequest
from kafkalite.api.ids import TopicPartition
from kafkalite.wire.grpc.frames import encode_call, join_frame, split_frame
from kafkalite.wire.grpc.stream import CLIENT_EXCHANGE
from tests.listeners.kafka.client import Client, batch, values_in
from tests.support.waiting import eventually

_OPTIONS = [
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.max_receive_message_length", -1),
]
HTTP2_START = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"  # with empty settings


class GrpcClient:
    """One stream on a socket of its own."""

    def __init__(self, address, frames=None):
        self._queue = queue.SimpleQueue()
        self._channel = grpc.insecure_channel(address, _OPTIONS)
        exchange = self._channel.stream_stream(CLIENT_EXCHANGE)
        self._call = exchange(frames or iter(self._queue.get, None), timeout=300)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._queue.put(None)
        self._channel.close()

    def send(self, frame):
        self._queue.put(frame)

    def receive(self):
        """The bodies in the next frame, of which the first is the broker's greeting."""
        return [body for _, body in split_frame(next(self._call))]


def frame(*requests):
    return join_frame([encode_call(id, request) for id, request in enumerate(requests, 1)])


def fetch_request(topic, max_bytes=50 << 20, max_wait_ms=0):
    return FetchRequest((FetchPosition(TopicPartition(topic, 0), 0, max_bytes),), max_wait_ms, max_bytes)


def produce_request(topic, records, acks=-1):
    return ProduceRequest((ProduceBatch(TopicPartition(topic, 0), records),), acks, 60_000)


def connect(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=30)


def check_is_served(broker, topic):
    """A new client of each listener writes a record and reads it back."""
    with Client(broker.kafka_address) as client:
        offset = client.produce(topic, batch(b"kafka")).base_offset
        assert values_in(client.fetch(topic, offset).records)[0] == b"kafka"
    with Producer(broker.grpc_address) as producer, Consumer(broker.grpc_address) as consumer:
        offset = producer.send(topic, b"grpc").result().offset
        consumer.assign([(topic, 0)])
        consumer.seek((topic, 0), offset)
        assert eventually(lambda: consumer.poll(timeout=1))[0].value == b"grpc"
