"""Ports as they are kept on macOS, where a bound port that does not listen refuses nobody."""

import socket
from contextlib import ExitStack

import pytest

from kafkalite import Cluster, StartError
from kafkalite.cluster import ports


@pytest.fixture(autouse=True)
def as_on_macos(monkeypatch):
    monkeypatch.setattr(ports, "_BOUND_PORTS_REFUSE", False)


def test_nothing_is_bound_to_a_killed_brokers_port_and_no_other_cluster_takes_it():
    with Cluster(1) as cluster, ExitStack() as stack:
        broker = cluster.broker(0)
        port = int(broker.kafka_address.rpartition(":")[2])
        broker.kill()

        with socket.socket() as exclusive:
            exclusive.bind(("127.0.0.1", port))
        with pytest.raises(StartError, match="in use"):
            ports.reserve_port(stack, "127.0.0.1", port)
        broker.start()


def test_a_port_on_which_something_listens_is_passed_over(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server, ExitStack() as stack:
        monkeypatch.setattr(ports, "_NEVER_EPHEMERAL", [server.getsockname()[1]])
        monkeypatch.setattr(ports, "_ATTEMPTS", 1)

        with pytest.raises(StartError, match="No port is free"):
            ports.reserve_port(stack, "127.0.0.1")
