"""Trials of one client that stays within every limit, and would still harm the broker or itself."""

import struct
import subprocess
import sys
import time

from kafkalite import Admin, Cluster, Producer
from kafkalite.records.batch import assemble, read_header
from kafkalite.records.builder import BatchBuilder
from kafkalite.records.compression import Compression, compress
from tests.listeners.kafka.client import Client, fetching
from tests.system.load.gauges import MB
from tests.system.load.peers import GrpcClient, connect, fetch_request, frame
from tests.system.load.trials import TRIALS, fill, trial


def packed(values, codec=Compression.GZIP):
    builder = BatchBuilder(1 << 30)
    for value in values:
        builder.append(1000, None, value, None)
    plain = builder.finish()
    return bytes(assemble(read_header(plain)._replace(attributes=codec), compress(codec, plain[61:])))


def produce_to_each(client, topic, records, count):
    partitions = [{"index": index, "records": records} for index in range(count)]
    topics = [{"name": topic, "partition_data": partitions}]
    [answer] = client.ask("Produce", acks=1, timeout_ms=120_000, topic_data=topics).responses
    assert not any(each.error_code for each in answer.partition_responses)


@trial(allowed_mb=300)
def compressible_batches(broker, stack):
    stack.enter_context(Admin(broker.grpc_address)).create_topic("zeros", 20, 1)
    client = stack.enter_context(Client(broker.kafka_address))
    client.socket.settimeout(120)
    produce_to_each(client, "zeros", packed([bytes(200 * MB)]), 20)
    return "one request of 20 batches that expand to 200 MB each"


@trial(allowed_mb=200)
def first_writes(broker, stack):
    stack.enter_context(Admin(broker.grpc_address, timeout=120)).create_topic("wide", 10_000, 1)
    client = stack.enter_context(Client(broker.kafka_address))
    client.socket.settimeout(120)
    produce_to_each(client, "wide", packed([b"x"]), 10_000)
    return "a new topic of 10,000 partitions, and one request that writes to each"


@trial(allowed_mb=120, caps_memory=False)
def stalled_requests(broker, stack):
    for _ in range(1000):
        stack.enter_context(connect(broker.kafka_address)).sendall(struct.pack(">i", 2 * MB) + bytes(66_000))
    time.sleep(2)
    return "1,000 requests of 2 MB, stalled after 66 KB"


@trial(allowed_mb=200, config={"queued.max.request.bytes": 64 * MB})
def many_never_read(broker, stack):
    fill(broker, 100)
    for _ in range(20):
        native = stack.enter_context(GrpcClient(broker.grpc_address))
        native.send(frame(*[fetch_request("load", 10 * MB)] * 10))
        client = stack.enter_context(Client(broker.kafka_address))
        client.socket.sendall(client.frame("Fetch", **fetching("load", partition_max_bytes=1)) * 200)
    time.sleep(3)
    assert "hold all of queued.max.request.bytes" in broker.log_file.read_text()
    return "20 clients of each listener that fetch and never read, under a budget of 64 MB"


_POLL = """
import re, sys, pathlib, pyarrow
from kafkalite import Consumer

def peak_mb():
    return int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) >> 10

with Consumer(sys.argv[1]) as consumer:
    consumer.assign([("t", 0)])
    before, count = peak_mb(), 0
    while count < 1000:
        count += len(getattr(consumer, sys.argv[2])(30))
print(peak_mb() - before)
"""


def expanding_topic():
    with Cluster(brokers=1) as cluster:
        with Producer(cluster.grpc_servers, compression="zstd") as producer:
            for _ in range(1000):
                producer.send("t", bytes(900_000))
        command = [sys.executable, "-c", _POLL, cluster.grpc_servers]
        grown = {
            method: int(subprocess.check_output([*command, method])) for method in ("poll", "poll_arrow")
        }
    assert max(grown.values()) < 200, grown
    return f"reading 900 MB that is stored in about 100 KB, a consumer grew by these MB: {grown}"


TRIALS[expanding_topic.__name__] = expanding_topic
