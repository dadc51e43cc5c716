"""Loads that must leave a broker's memory bounded and its other clients served. Each returns what it saw."""

import contextlib
import functools
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time

import psutil

from kafkalite import Cluster, Consumer, Producer
from kafkalite.api.metadata import MetadataRequest
from kafkalite.faults.kinds import Fault
from tests.listeners.kafka.client import Client, batch, fetching, producing
from tests.support import stock
from tests.support.waiting import eventually
from tests.system.load.bystander import Bystander
from tests.system.load.gauges import MB, Growth, descriptors, memory_mb
from tests.system.load.peers import (
    HTTP2_START,
    GrpcClient,
    check_is_served,
    connect,
    fetch_request,
    frame,
    produce_request,
)
from tests.system.load.scraping import scrape

TRIALS = {}
CAP_BYTES = 1 << 30
_NEIGHBOUR_P99_MS = 100
LARGE = batch(b"x" * 1_000_000)


def trial(allowed_mb, *, syncs=False, config=None, caps_memory=True):
    """On a broker of its own, beside a client whose small writes must stay quick.

    With `caps_memory`, the system refuses the broker any address space past the cap.
    """

    def register(load):
        @functools.wraps(load)
        def run():
            with (
                tempfile.TemporaryDirectory() as folder,
                Cluster(brokers=1, data_dir=folder if syncs else None, config=config) as cluster,
                contextlib.ExitStack() as stack,
            ):
                [broker] = cluster.brokers
                for topic in ("served", "load", "beside"):
                    cluster.create_topic(topic)
                check_is_served(broker, "served")
                cap = psutil.Process(broker.pid).memory_info().data + CAP_BYTES
                if caps_memory:
                    resource.prlimit(broker.pid, resource.RLIMIT_DATA, (cap, cap))
                with Growth([broker]) as growth, Bystander(broker, "beside") as bystander:
                    seen = load(broker, stack)
                    check_is_served(broker, "served")
                seen += f"; +{growth.mb:.0f} MB; a neighbour's p99 {bystander.p99_ms:.0f} ms"
                seen += f", and worst {max(bystander.waits_ms):.0f} ms"
                assert bystander.p99_ms < _NEIGHBOUR_P99_MS, seen
                assert growth.mb < allowed_mb, f"{seen}, and {allowed_mb} MB are allowed"
                assert "registration is gone" not in broker.log_file.read_text(), seen
                return seen

        TRIALS[load.__name__] = run
        return load

    return register


def fill(broker, count):
    """With 200 KB batches, of which a fetch of one is too small for sendfile."""
    with Client(broker.kafka_address) as client:
        for _ in range(count):
            assert not client.produce("load", batch(b"x" * 200_000)).error_code


def send_until_held(peer, data, times):
    peer.settimeout(2)
    for count in range(times):
        try:
            peer.sendall(data)
        except TimeoutError:
            return count
    return times


@trial(allowed_mb=30)
def kafka_connections(broker, stack):
    clients = [stack.enter_context(Client(broker.kafka_address)) for _ in range(1000)]
    assert all(each.ask("Metadata").brokers for each in clients)
    return "1,000 connections, each answered"


@trial(allowed_mb=150)
def grpc_connections(broker, stack):
    for _ in range(1000):
        client = stack.enter_context(GrpcClient(broker.grpc_address))
        client.send(frame(MetadataRequest()))
        eventually(lambda client=client: any(hasattr(each, "brokers") for each in client.receive()))
    assert descriptors(broker) > 1000
    return "1,000 connections, each answered"


@trial(allowed_mb=30)
def kafka_never_reads(broker, stack):
    fill(broker, 100)
    client = stack.enter_context(Client(broker.kafka_address))
    requests = [client.frame("Fetch", **fetching("load", partition_max_bytes=size)) for size in (1, 20 * MB)]
    sent = send_until_held(client.socket, b"".join(requests) * 500, 1000)
    assert sent < 1000
    return f"held back after {sent * 1000:,} fetches of up to 20 MB"


@trial(allowed_mb=200)
def grpc_never_reads(broker, stack):
    fill(broker, 100)
    client = stack.enter_context(GrpcClient(broker.grpc_address))
    for _ in range(10):
        client.send(frame(*[fetch_request("load")] * 1000))
    time.sleep(3)
    return "10,000 fetches of 20 MB"


@trial(allowed_mb=60)
def grpc_costly_requests(broker, stack):
    client = stack.enter_context(GrpcClient(broker.grpc_address))
    client.send(frame(*[MetadataRequest(all_topics=True)] * 20_000))
    time.sleep(1)
    return "20,000 requests for all metadata in one frame, never read"


@trial(allowed_mb=30)
def a_byte_a_second(broker, stack):
    def http2(kind, flags, length):
        return length.to_bytes(3) + bytes([kind, flags]) + (1).to_bytes(4)

    fields = {":method": "POST", ":scheme": "http", ":path": "/kafkalite.v1.Client/Exchange"}
    fields |= {":authority": "localhost", "content-type": "application/grpc", "te": "trailers"}
    headers = b"".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}".encode() for k, v in fields.items())
    claim = (90 * MB).to_bytes(4)
    call = HTTP2_START + http2(1, 4, len(headers)) + headers + http2(0, 0, 16_000) + b"\0" + claim
    peers = []
    for address, start in [(broker.kafka_address, claim), (broker.grpc_address, call)] * 100:
        peers.append(stack.enter_context(connect(address)))
        peers[-1].sendall(start)
    for _ in range(5):
        time.sleep(1)
        for peer in peers:
            peer.sendall(b"\0")
    return "100 clients of each listener, each in a frame of 90 MB"


@trial(allowed_mb=80, syncs=True)
def kafka_outruns_the_disk(broker, stack):
    client = stack.enter_context(Client(broker.kafka_address))
    with broker.inject(Fault("Sync", "hold")):
        sent = send_until_held(client.socket, client.frame("Produce", **producing("load", LARGE)), 1000)
        check_answers_without_the_disk(broker)
    assert sent < 1000
    return f"held back after {sent} MB while no sync ends"


@trial(allowed_mb=160, syncs=True)
def grpc_outruns_the_disk(broker, stack):
    request, taken = frame(produce_request("load", LARGE)), []
    frames, sent = (taken.append(1) or request for _ in range(1000)), -1
    with broker.inject(Fault("Sync", "hold")), GrpcClient(broker.grpc_address, frames):
        while sent < len(taken):
            sent = len(taken)
            time.sleep(2)
        check_answers_without_the_disk(broker)
    assert sent < 1000
    return f"held back after {sent} MB while no sync ends"


@trial(allowed_mb=80, syncs=True)
def unacknowledged_flood(broker, stack):
    with Client(broker.kafka_address) as client:
        client.socket.sendall(client.frame("Produce", **producing("load", LARGE, acks=0)) * 300)
        client.produce("load", LARGE)
    with (
        GrpcClient(
            broker.grpc_address, iter([frame(produce_request("load", LARGE, acks=1))] * 300)
        ) as client,
        contextlib.suppress(StopIteration),
    ):
        while True:
            client.receive()
    return "300 MB on each listener that wait for no sync"


def check_answers_without_the_disk(broker):
    with Client(broker.kafka_address) as kafka, GrpcClient(broker.grpc_address) as native:
        assert kafka.fetch("served").records
        native.receive()
        native.send(frame(fetch_request("served")))
        assert native.receive()[0].partitions[0].records


def busy_cores():
    """Two spinning processes for each core, of which none outlives this."""
    spin = "import time\nend = time.monotonic() + 20\nwhile time.monotonic() < end: pass"
    with Cluster() as cluster, contextlib.ExitStack() as stack:
        cluster.create_topic("load", partitions=6)
        producer = stack.enter_context(Producer(cluster.grpc_servers))
        cluster.wait_for_full_isr()
        before = [each.call("epochs") for each in cluster.brokers]
        count = 2 * len(os.sched_getaffinity(0))
        spinners = [stack.enter_context(subprocess.Popen([sys.executable, "-c", spin])) for _ in range(count)]
        written = 0
        while any(each.poll() is None for each in spinners):
            producer.send("load", b"x" * 1000).result()
            written += 1
        assert [each.call("epochs") for each in cluster.brokers] == before
    return f"{count} spinning processes for 20 s; {written:,} writes; no broker registered again"


def many_partitions(count=3000):
    with tempfile.TemporaryDirectory() as folder, Cluster(data_dir=folder) as cluster:
        # The hard limit, since a broker raises its soft one. It inherits both from its parent.
        resource.prlimit(cluster.pids()[0], resource.RLIMIT_NOFILE, (1024, 1024))
        for broker in cluster.brokers:
            broker.restart()
            assert resource.prlimit(broker.pid, resource.RLIMIT_NOFILE) == (1024, 1024)
        cluster.wait_for_full_isr()
        cluster.create_topic("wide", partitions=count)
        write_to_each(cluster, count)
        for broker in cluster.brokers:
            broker.kill()
        cluster.heal(timeout=120)
        write_to_each(cluster, count)

        read = []
        with Consumer(cluster.grpc_servers, group_id="wide") as consumer:
            consumer.subscribe(["wide"])
            eventually(lambda: read.extend(consumer.poll(timeout=1)) or len(read) >= 2 * count, 120)
            consumer.commit()
        expected = [(index, offset) for index in range(count) for offset in (0, 1)]
        assert sorted((each.partition, each.offset) for each in read) == expected
        with stock.consumer(cluster, "stock") as consumer:
            consumer.subscribe(["wide"])
            stock.take(consumer, 2 * count)
        assert not any("Too many open files" in each.log_file.read_text() for each in cluster.brokers)
        held = [max(map(gauge, cluster.brokers)) for gauge in (descriptors, memory_mb)]
        scraped = scrape_beside_requests(cluster.broker(cluster.coordinator("wide")), "wide")
    return (
        f"{count:,} written, all killed, written and read; {held[0]} descriptors; {held[1]:.0f} MB; {scraped}"
    )


def write_to_each(cluster, count):
    with Producer(cluster.grpc_servers) as producer:
        for index in range(count):
            producer.send("wide", b"value", partition=index)


def scrape_beside_requests(broker, group):
    texts, waits = [], []
    scrape(broker)  # which loads the library
    with Client(broker.kafka_address) as client:
        client.ask("ApiVersions")
        (scraper := threading.Thread(target=lambda: texts.append(scrape(broker)))).start()
        while scraper.is_alive():
            start = time.monotonic()
            client.ask("ApiVersions")
            waits.append(time.monotonic() - start)
    [text] = texts
    assert f'kafkalite_group_lag_records{{group="{group}",'.encode() in text
    assert text.count(b"# TYPE kafkalite_log_bytes ") == 1
    lines = text.count(b"\n")
    return (
        f"a scrape of {lines:,} lines took {sum(waits):.2f} s, and held a request {max(waits):.3f} s at most"
    )


TRIALS |= {each.__name__: each for each in (busy_cores, many_partitions)}
