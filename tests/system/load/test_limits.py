import asyncio
import contextlib
import weakref

import grpc
import pytest

from kafkalite import Admin, Cluster, KafkaliteError
from kafkalite.api.errors import ErrorCode, InvalidRequestError
from kafkalite.api.groups import DescribeGroupRequest
from kafkalite.api.metadata import MetadataRequest
from kafkalite.api.request import MAX_ELEMENTS
from kafkalite.replication.acknowledgements import refused
from kafkalite.wire.grpc.frames import MAX_CALLS_BYTES, check_bounds, encode_call
from tests.listeners.kafka.client import Client, batch, committing, fetching, joining
from tests.support.waiting import eventually
from tests.system.load.peers import HTTP2_START, GrpcClient, check_is_served, connect, fetch_request, frame
from tests.system.load.scraping import values

LIMITS = {"max.connections": 8, "max.partitions": 20, "max.groups": 2, "offsets.topic.num.partitions": 3}
TOO_LARGE = {
    "elements": MetadataRequest(("t",) * (MAX_ELEMENTS + 1)),
    "besides its records": DescribeGroupRequest("g" * MAX_CALLS_BYTES),
}


@pytest.fixture(scope="module")
def limited():
    with Cluster(brokers=1, config=LIMITS) as cluster:
        cluster.create_topic("served")
        yield cluster


@pytest.fixture
def broker(limited):
    [broker] = limited.brokers
    eventually(lambda: not any(values([broker], "connections")))
    yield broker
    eventually(lambda: sum(values([broker], "connections")) < 4)
    check_is_served(broker, "served")


def test_a_kafka_connection_past_the_limit_is_closed_and_the_log_says_why(broker):
    with contextlib.ExitStack() as stack:
        *taken, last = (stack.enter_context(Client(broker.kafka_address)) for _ in range(9))

        assert last.receive() is None
        assert all(each.ask("ApiVersions") for each in taken)
    assert "limit of 8 connections; raise max.connections" in broker.log_file.read_text()


def test_a_grpc_client_past_the_limit_is_told_why(broker):
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            assert stack.enter_context(GrpcClient(broker.grpc_address)).receive()

        with pytest.raises(grpc.RpcError, match=r"limit of 8 connections; raise max\.connections"):
            stack.enter_context(GrpcClient(broker.grpc_address)).receive()


def test_bare_grpc_sockets_past_the_limit_are_closed(broker):
    def is_closed():
        peer = stack.enter_context(connect(broker.grpc_address))
        try:
            peer.sendall(HTTP2_START)
            return not peer.recv(1)
        except ConnectionError:
            return True

    with contextlib.ExitStack() as stack:
        assert any(is_closed() for _ in range(8 + 32 + 1))


@pytest.mark.parametrize("cause", TOO_LARGE)
def test_a_grpc_request_past_a_limit_is_refused_at_both_ends(broker, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        check_bounds(encode_call(1, TOO_LARGE[cause]))

    with GrpcClient(broker.grpc_address) as client:
        client.receive()
        client.send(frame(TOO_LARGE[cause]))
        with pytest.raises(grpc.RpcError, match=cause):
            client.receive()


def test_a_grpc_request_at_the_limit_is_allowed():
    check_bounds(encode_call(1, MetadataRequest(("t",) * MAX_ELEMENTS)))


def test_partitions_past_the_clusters_limit_are_refused(broker):
    with Admin(broker.grpc_address) as admin:
        with pytest.raises(KafkaliteError, match=r"would have 21 partitions, and max\.partitions is 20"):
            admin.create_topic("wide", partitions=20)
        admin.create_topic("wide", partitions=19)
        with pytest.raises(KafkaliteError, match=r"max\.partitions"):
            admin.add_partitions("wide", 20)
        admin.delete_topic("wide")


def test_a_new_group_past_the_limit_is_refused_and_the_others_go_on(broker):
    def commit(group):
        return client.ask("OffsetCommit", **committing(group, "served", 0)).topics[0].partitions[0].error_code

    with Client(broker.kafka_address) as client:
        assert [commit(each) for each in "abca"] == [0, 0, ErrorCode.POLICY_VIOLATION, 0]
        assert client.ask("JoinGroup", **joining("c")).error_code == ErrorCode.POLICY_VIOLATION
        client.ask("DeleteGroups", groups_names=["a"])
        assert commit("c") == 0


def test_records_are_not_loaded_for_clients_that_do_not_read_until_they_do(limited, broker):
    limited.create_topic("unread")
    with Client(broker.kafka_address) as kafka, GrpcClient(broker.grpc_address) as native:
        native.receive()
        native.send(frame(*[fetch_request("unread", 1, max_wait_ms=60_000)] * 200))
        kafka.produce("unread", batch(b"x" * 1_000_000))
        for _ in range(200):
            kafka.send("Fetch", **fetching("unread"))

        check_is_served(broker, "served")
        assert values([broker], "bytes_out_total", topic="unread")[0] < 100_000_000

        answers = []
        while len(answers) < 200:
            answers += [len(each.partitions[0].records) for each in native.receive()]
        assert min(answers) > 1_000_000
    with Admin(broker.grpc_address) as admin:
        admin.delete_topic("unread")


def test_clients_that_stop_in_the_middle_of_a_frame_hold_up_nobody(broker):
    with connect(broker.kafka_address) as kafka, connect(broker.grpc_address) as native:
        kafka.sendall((50 << 20).to_bytes(4) + b"\0")
        native.sendall(HTTP2_START[:-1])

        check_is_served(broker, "served")


def test_a_refusal_does_not_keep_what_was_decompressed():
    class Room:
        pass

    def decompress(room):
        raise ValueError

    async def refuse():
        try:
            try:
                decompress(rooms.pop())
            except ValueError as cause:
                raise KafkaliteError("Too large") from cause
        except KafkaliteError as error:
            return await refused(error)

    rooms = [Room()]
    room = weakref.ref(rooms[0])

    outcome = asyncio.run(refuse())

    assert outcome.error and room() is None


def test_a_broker_on_a_full_disk_stops_without_a_traceback(limited, broker):
    check_is_served(broker, "served")
    with broker.fill_disk():
        broker.stop()
    broker.start()

    assert "Could not close the logs" in broker.log_file.read_text()
    assert "Traceback" not in broker.log_file.read_text()
