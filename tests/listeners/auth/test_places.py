"""Neither stubs nor sockets with no call keep the room that a gRPC listener has for other brokers."""

import contextlib
import socket

import grpc
import pytest

from kafkalite import Cluster
from tests.support.waiting import eventually

HEALTH = "/grpc.health.v1.Health/"


@pytest.fixture(scope="module")
def address():
    with Cluster(1, config={"max.connections": 2, "connection.authentication.timeout.ms": 500}) as cluster:
        yield cluster.broker(0).grpc_address


def dial(address):
    return grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])


def watch(channel):
    """None if it is refused."""
    call = channel.unary_stream(f"{HEALTH}Watch")(b"", timeout=30)
    try:
        next(call)
    except grpc.RpcError as error:
        if "max.connections" not in error.details():
            raise
        return None
    return call


def test_a_stubs_connection_takes_one_place_while_it_has_calls(address):
    with dial(address) as first, dial(address) as second, dial(address) as third:
        calls = [watch(first), watch(second), watch(second)]
        assert all(calls)
        assert watch(third) is None
        assert third.unary_unary(f"{HEALTH}Check")(b"", timeout=30)
        calls[0].cancel()
        eventually(lambda: watch(third))


def test_a_socket_that_says_nothing_is_closed(address):
    host, port = address.rsplit(":", 1)
    with socket.create_connection((host, port), timeout=20) as silent, contextlib.suppress(ConnectionError):
        while silent.recv(1024):  # it raises TimeoutError if the broker keeps the socket
            pass


def test_a_connection_with_no_call_is_closed_and_its_stub_dials_again(address):
    states = []
    with dial(address) as channel:
        check = channel.unary_unary(f"{HEALTH}Check")
        channel.subscribe(states.append)
        assert check(b"", timeout=30)
        eventually(lambda: grpc.ChannelConnectivity.READY in states and states[-1].name == "IDLE")
        channel.unsubscribe(states.append)
        assert check(b"", timeout=30)
