"""A request past each limit, under the same cap on memory as the loads."""

import contextlib
import time

import cramjam
import crc32c
import grpc

from kafkalite import Admin, KafkaliteError
from kafkalite.api.groups import CommitOffsetsRequest, CommittedOffset
from kafkalite.api.ids import TopicPartition
from kafkalite.api.metadata import MetadataRequest
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.records.batch import HEADER
from kafkalite.records.compression import MAX_UNCOMPRESSED_BYTES, Compression
from kafkalite.wire.grpc.stream import MAX_FRAME_BYTES
from tests.listeners.kafka.client import Client, batch, creating
from tests.support.waiting import eventually
from tests.system.load.gauges import MB, descriptors
from tests.system.load.peers import GrpcClient, fetch_request, frame, produce_request
from tests.system.load.trials import scrape_beside_requests, trial

ALLOWED_S = 10


def timed(attempt, cause):
    start = time.monotonic()
    said = attempt()
    taken_s = time.monotonic() - start
    assert cause in said and taken_s < ALLOWED_S, f"After {taken_s:.2f} s: {said}"
    return f"{said[:150]!r} in {taken_s:.2f} s"


def closed_by(broker, data):
    with Client(broker.kafka_address) as client:
        with contextlib.suppress(ConnectionError):
            client.socket.sendall(data)
        assert client.receive() is None
    return broker.log_file.read_text().splitlines()[-1].split(": ", 1)[1]


def answer_to(broker, data):
    with GrpcClient(broker.grpc_address) as client:
        client.receive()
        client.send(data)
        try:
            return str(client.receive())
        except grpc.RpcError as error:
            return error.details()


@trial(allowed_mb=10)
def kafka_frame_size(broker, _):
    return timed(lambda: closed_by(broker, (101 * MB).to_bytes(4) + bytes(MB)), "outside the limits")


@trial(allowed_mb=300)
def grpc_frame_size(broker, _):
    return timed(lambda: answer_to(broker, bytes(MAX_FRAME_BYTES + 1)), "larger than max")


@trial(allowed_mb=30)
def kafka_array_length(broker, stack):
    client = stack.enter_context(Client(broker.kafka_address))
    request = client.frame("Metadata", topics=[{"name": "t"}] * 200_000)
    return timed(lambda: closed_by(broker, request), "50000")


@trial(allowed_mb=300)
def grpc_array_length(broker, _):
    one = frame(MetadataRequest(("t",) * 1_000_000))
    small_calls = frame(MetadataRequest()) * 600_000  # frames that are joined read as one
    requests = [(one, "50000"), (small_calls, "50000"), (small_calls * 10, "besides its records")]
    return ", ".join(timed(lambda data=data: answer_to(broker, data), cause) for data, cause in requests)


@trial(allowed_mb=300)
def decompressed_size(broker, stack):
    header = bytearray(batch(b"")[: HEADER.size])
    records = header + bytes(cramjam.zstd.compress(bytes(2 * MAX_UNCOMPRESSED_BYTES)))
    records[8:12] = (len(records) - 12).to_bytes(4)
    records[22] = Compression.ZSTD
    records[17:21] = crc32c.crc32c(records[21:]).to_bytes(4)
    client = stack.enter_context(Client(broker.kafka_address))
    timed(lambda: answer_to(broker, frame(*[produce_request("load", records)] * 5)), "256 MiB")
    return timed(lambda: client.produce("load", bytes(records)).error_message, "256 MiB")


@trial(allowed_mb=50, config={"max.connections": 200})
def connection_count(broker, _):
    def native():
        try:
            with Admin(broker.grpc_address, timeout=2) as admin:
                return str(admin.list_topics())
        except KafkaliteError as error:
            return str(error)

    idle = descriptors(broker)
    with contextlib.ExitStack() as held:
        for _ in range(200):
            held.enter_context(Client(broker.kafka_address))
            held.enter_context(GrpcClient(broker.grpc_address)).receive()
        seen = [timed(each, "max.connections") for each in (lambda: closed_by(broker, b""), native)]
    eventually(lambda: descriptors(broker) < idle + 50)
    return ", ".join(seen)


@trial(allowed_mb=30)
def requests_in_flight(broker, stack):
    client = stack.enter_context(GrpcClient(broker.grpc_address))
    for _ in range(100):
        client.send(frame(*[fetch_request("load", max_wait_ms=600_000)] * 1000))
    time.sleep(2)
    return "100,000 fetches that wait"


@trial(allowed_mb=30, config={"max.partitions": 1000})
def partition_count(broker, stack):
    def create(count):
        return client.ask("CreateTopics", **creating("wide", count)).topics[0].error_message

    client = stack.enter_context(Client(broker.kafka_address))
    return f"{timed(lambda: create(2**31 - 1), '10000')}, {timed(lambda: create(10_000), 'max.partitions')}"


@trial(allowed_mb=400)
def group_count(broker, stack):
    def commits(numbers):
        offsets = (CommittedOffset(TopicPartition("load", 0), 0),)
        return frame(*[CommitOffsetsRequest(f"group-{number}", None, offsets) for number in numbers])

    client, limit = stack.enter_context(GrpcClient(broker.grpc_address)), BrokerConfig().max_groups
    client.receive()
    for start in range(0, limit, 1000):
        client.send(commits(range(start, start + 1000)))
        answers = []
        while len(answers) < 1000:
            answers += client.receive()
        assert not any(each.partitions[0].error for each in answers)
    refusal = timed(lambda: answer_to(broker, commits([limit])), "max.groups")
    return f"{refusal}; {scrape_beside_requests(broker, 'group-0')}"
