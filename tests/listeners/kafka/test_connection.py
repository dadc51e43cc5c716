"""The order of requests and replies on one socket, its bounds, and the ways in which it ends."""

import contextlib
import os
import resource
import socket
import struct

import psutil
import pytest

from kafkalite import Admin
from kafkalite.api.errors import ErrorCode
from kafkalite.faults.kinds import Fault
from kafkalite.listeners.kafka.connection import MAX_IN_FLIGHT
from tests.listeners.kafka.client import Client, batch, creating, fetching, producing, values_in
from tests.listeners.kafka.patched import patch_brokers
from tests.support.waiting import eventually


def numbered(count):
    return [b"%d" % number for number in range(count)]


def watch_log(broker, client):
    """Gives the lines about this connection from now on. Earlier ones may be of another that had its port."""
    start, subject = len(broker.log_file.read_text()), f"from 127.0.0.1:{client.socket.getsockname()[1]}:"
    return lambda: [line for line in broker.log_file.read_text()[start:].splitlines() if subject in line]


def open_logs(broker, topic):
    folder = f"{broker.log_dir}/{topic}-0/"
    return [file for file in psutil.Process(broker.pid).open_files() if file.path.startswith(folder)]


def test_pipelined_replies_leave_in_order_with_none_for_acks_0(shared_cluster, replicated_topic):
    with Client(shared_cluster.brokers[0].kafka_address) as client:
        frames = [client.frame("Fetch", **fetching(replicated_topic, max_wait_ms=100, min_bytes=2))]
        due = [client.last_id]
        for number, value in enumerate(numbered(50)):
            acks = (-1, 1, 0)[number % 3]
            frames.append(client.frame("Produce", **producing(replicated_topic, batch(value), acks=acks)))
            due += [client.last_id] if acks else []
        frames.append(client.frame("Metadata"))
        due.append(client.last_id)
        client.socket.sendall(b"".join(frames))

        replies = [client.receive() for _ in due]

        assert [id for id, _ in replies] == due
        assert not replies[0][1].responses[0].partitions[0].records
        eventually(lambda: values_in(client.fetch(replicated_topic).records) == numbered(50))


def test_produces_append_together_up_to_a_bound_while_replicas_are_awaited(shared_cluster, replicated_topic):
    leader, count = shared_cluster.brokers[0], MAX_IN_FLIGHT + 20
    with Client(leader.kafka_address) as client, Admin(shared_cluster.grpc_servers) as admin:

        def end_offset():
            return admin.describe_logs(0)[replicated_topic, 0].end_offset

        with leader.inject(Fault("ReplicaFetch")):
            for value in numbered(count):
                client.send("Produce", **producing(replicated_topic, batch(value)))
            client.send("Fetch", **fetching(replicated_topic))
            eventually(lambda: end_offset() >= MAX_IN_FLIGHT)
            assert end_offset() == MAX_IN_FLIGHT

        offsets = [client.receive()[1].responses[0].partition_responses[0].base_offset for _ in range(count)]
        assert offsets == list(range(count))
        assert values_in(client.receive()[1].responses[0].partitions[0].records) == numbered(count)


def test_a_request_sees_all_that_the_one_before_it_did(client, fresh_name):
    client.send("CreateTopics", **creating(fresh_name))
    client.send("Produce", **producing(fresh_name, batch(b"one")))
    client.receive()
    assert client.receive()[1].responses[0].partition_responses[0].base_offset == 0


def test_a_waiting_fetch_is_answered_by_another_connections_write(broker, client, topic):
    client.send("Fetch", **fetching(topic, max_wait_ms=600_000))
    with Client(broker.kafka_address) as writer:
        writer.produce(topic, batch(b"news"))
    assert values_in(client.receive()[1].responses[0].partitions[0].records) == [b"news"]


def test_an_error_with_acks_0_closes_the_connection(client, topic):
    client.send("Produce", **producing(topic, batch(b"lost"), partition=7, acks=0))
    assert client.receive() is None


@pytest.mark.parametrize("acks", [0, 1, -1])
@pytest.mark.parametrize("behind_a_fetch", [False, True])
def test_requests_followed_at_once_by_a_close_are_stored(broker, client, topic, acks, behind_a_fetch):
    with Client(broker.kafka_address) as hasty:
        patient = fetching(topic, max_wait_ms=600_000, min_bytes=2)  # for one byte, it would give way
        frames = [hasty.frame("Fetch", **patient)] if behind_a_fetch else []
        frames += [
            hasty.frame("Produce", **producing(topic, batch(each), acks=acks)) for each in numbered(300)
        ]
        hasty.socket.sendall(b"".join(frames))
    eventually(lambda: values_in(client.fetch(topic).records) == numbered(300))


def test_a_client_that_has_stopped_writing_still_gets_its_replies(client, fresh_name):
    client.send("CreateTopics", **creating(fresh_name))
    client.socket.shutdown(socket.SHUT_WR)
    assert client.receive()[1].topics[0].error_code == 0
    assert client.receive() is None


def test_a_request_may_arrive_a_byte_at_a_time(client, topic):
    client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in client.frame("Produce", **producing(topic, batch(b"slow"))):
        client.socket.sendall(bytes([byte]))
    assert client.receive()[1].responses[0].partition_responses[0].base_offset == 0


def framed(key, version, body=b""):
    content = struct.pack(">hhih", key, version, 1, -1) + body
    return len(content).to_bytes(4) + content


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (((20 << 20) + 1).to_bytes(4), "claims 20971521 bytes"),
        (b"\xff\xff\xff\xff", "claims -1 bytes"),
        (bytes(4), "Malformed RequestHeader"),
        (b"GET / HTTP/1.1\r\n\r\n", "A frame claims"),
        (framed(999, 0), "API key 999 is not supported"),
        (framed(0, 2), "Produce v2 is not supported"),
        (framed(3, 99), "Metadata v99 is not supported"),
        (framed(0, 3, struct.pack(">hhii", -1, 1, 0, 2**31 - 1)), "claims 2147483647 elements"),
        (framed(3, 1, b"\0\0\0\1\0\1\xff"), "is not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_closes_only_its_connection_with_one_log_line(broker, client, frame, cause):
    with Client(broker.kafka_address) as wrong:
        logged = watch_log(broker, wrong)
        wrong.socket.sendall(wrong.frame("ApiVersions") + frame + wrong.frame("ApiVersions"))
        assert wrong.receive()[0] == 1
        assert wrong.receive() is None
    [line] = logged()
    assert cause in line
    assert client.ask("ApiVersions").error_code == 0


def test_a_grpc_client_is_closed_on_in_silence(broker, client):
    logged = watch_log(broker, client)
    client.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    assert client.receive() is None
    assert not logged()


def fill(client, topic, megabytes):
    values = [os.urandom(1_000_000) for _ in range(megabytes)]
    for value in values:
        assert not client.produce(topic, batch(value)).error_code
    return values


@pytest.mark.parametrize("version", [4, 12])
def test_large_and_small_payloads_share_one_reply(client, topic, fresh_name, version):
    small = f"{fresh_name}-small"
    client.ask("CreateTopics", **creating(small))
    client.produce(small, batch(b"small"))
    large = fill(client, topic, 3)
    topics = [fetching(name)["topics"][0] for name in (small, topic, small, topic)]

    response = client.ask("Fetch", version, **fetching(topic, topics=topics))

    assert [values_in(each.partitions[0].records) for each in response.responses] == [[b"small"], large] * 2


def test_a_slow_reader_delays_nobody_and_keeps_its_records_past_their_deletion(broker, client, topic):
    values = fill(client, topic, 20)
    with Client(broker.kafka_address) as slow:
        for _ in range(100):
            slow.send("Fetch", **fetching(topic))
        slow.socket.recv(1, socket.MSG_PEEK)

        assert client.ask("DeleteTopics", topic_names=[topic], timeout_ms=20_000).responses[0].error_code == 0

        assert values_in(slow.receive()[1].responses[0].partitions[0].records) == values
        # The second had not started: a connection holds one large reply at a time.
        later = slow.receive()[1].responses[0].partitions[0]
        assert later.error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION


def test_a_reader_that_vanishes_in_mid_reply_leaves_no_file_open(broker, client, topic):
    fill(client, topic, 20)
    before = len(open_logs(broker, topic))
    with Client(broker.kafka_address) as vanishing:
        vanishing.send("Fetch", **fetching(topic))
        vanishing.socket.recv(1, socket.MSG_PEEK)
        assert len(open_logs(broker, topic)) == before + 1
    eventually(lambda: len(open_logs(broker, topic)) == before)


def test_a_closed_connection_does_not_sit_out_its_fetch(broker, topic):
    with Client(broker.kafka_address) as leaving:
        address = leaving.socket.getsockname()
        leaving.ask("ApiVersions")
        leaving.send("Fetch", **fetching(topic, max_wait_ms=2**31 - 1))
    eventually(lambda: all(each.raddr != address for each in psutil.Process(broker.pid).net_connections()))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Only Linux can limit another process")
def test_connections_cannot_use_up_the_descriptors_that_logs_need(start_cluster):
    [broker] = start_cluster(brokers=1).brokers
    # The hard limit, since a broker raises its soft one. It inherits both from its parent.
    resource.prlimit(psutil.Process(broker.pid).ppid(), resource.RLIMIT_NOFILE, (300, 300))
    broker.restart()
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(broker.kafka_address)) for _ in range(76)]
        assert clients[75].receive() is None
        clients[74].ask("CreateTopics", **creating("t"))
        assert clients[0].produce("t", batch(b"a")).error_code == 0


YIELDING_PRODUCE = """
import asyncio, logging
from kafkalite.broker.produce_requests import Writes

async def produce(self, request, produce=Writes.produce):
    await asyncio.sleep(0)
    async with asyncio.timeout(60):  # which works only in a task
        logging.getLogger("kafkalite").warning("A Produce has yielded")
        return await produce(self, request)

Writes.produce = produce
"""


def test_a_handler_may_yield_and_each_connection_keeps_its_order(start_cluster, monkeypatch, tmp_path):
    patch_brokers(monkeypatch, tmp_path, YIELDING_PRODUCE)
    cluster = start_cluster(brokers=1)
    [broker], values = cluster.brokers, numbered(MAX_IN_FLIGHT + 50)
    with Client(broker.kafka_address) as one, Client(broker.kafka_address) as other:
        for client, topic in [(one, "a"), (other, "b")]:
            cluster.create_topic(topic)
            client.socket.sendall(
                b"".join(client.frame("Produce", **producing(topic, batch(v))) for v in values)
            )
        for client, topic in [(one, "a"), (other, "b")]:
            offsets = [client.receive()[1].responses[0].partition_responses[0].base_offset for _ in values]
            assert offsets == list(range(len(values)))
            assert values_in(client.fetch(topic).records) == values
    assert broker.log_file.read_text().count("A Produce has yielded") == 2 * len(values)


def test_no_write_behind_a_refused_one_is_stored(client, broker, topic):
    with Client(broker.kafka_address) as refused:
        frames = [
            refused.frame("Produce", **producing(topic, batch(b"lost"), partition=7, acks=0)),
            refused.frame("Produce", **producing(topic, batch(b"behind"))),
        ]
        refused.socket.sendall(b"".join(frames))
        assert refused.receive() is None
    assert client.produce(topic, batch(b"first")).base_offset == 0


def test_a_client_that_has_stopped_writing_gets_a_fetch_that_need_not_wait(client, topic):
    client.produce(topic, batch(b"there"))
    client.send("Fetch", **fetching(topic, max_wait_ms=600_000))
    client.socket.shutdown(socket.SHUT_WR)
    assert values_in(client.receive()[1].responses[0].partitions[0].records) == [b"there"]
