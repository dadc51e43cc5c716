"""A broker with several listeners tells each client the addresses of the one that it came through."""

import contextlib
import subprocess
import sys

import javaproperties

from kafkalite.api.errors import ErrorCode
from tests.listeners.kafka.client import Client, creating
from tests.support.ports import reserve_port
from tests.support.waiting import eventually


def test_each_listener_gives_its_own_advertised_addresses(start_cluster, tmp_path):
    cluster = start_cluster(brokers=1)
    with contextlib.ExitStack() as stack:
        inner, outer, grpc = (f"127.0.0.1:{reserve_port(stack)}" for _ in range(3))
        properties = {
            "broker.id": "1",
            "log.dirs": str(tmp_path / "logs"),
            "zookeeper.connect": cluster.zookeeper,
            "listeners": f"PLAINTEXT://{inner},OUTER://{outer},GRPC://{grpc}",
            "advertised.listeners": "OUTER://outer.invalid:19092",
            "listener.security.protocol.map": "OUTER:PLAINTEXT",
            "num.io.threads": "8",
        }
        (file := tmp_path / "broker.properties").write_text(javaproperties.dumps(properties))
        process = stack.enter_context(subprocess.Popen([sys.executable, "-m", "kafkalite", "serve", file]))
        stack.callback(process.kill)
        first = stack.enter_context(Client(cluster.bootstrap_servers))
        eventually(lambda: len(first.ask("Metadata").brokers) == 2)
        first.ask("CreateTopics", **creating("t", -1, -1, assignment={0: [0], 1: [1]}))
        inside, outside = stack.enter_context(Client(inner)), stack.enter_context(Client(outer))

        assert addresses(first) == addresses(inside) == {0: cluster.bootstrap_servers, 1: inner}
        assert addresses(outside) == {1: "outer.invalid:19092"}
        assert [each.host for each in outside.ask("DescribeCluster").brokers] == ["outer.invalid"]
        # Broker 0 has no such listener, and it is the controller and every group's coordinator.
        assert outside.ask("Metadata").controller_id == 1
        assert leaders(outside, 6) == [(-1, ErrorCode.LISTENER_NOT_FOUND), (1, 0)]
        assert leaders(outside, 5) == [(-1, ErrorCode.LEADER_NOT_AVAILABLE), (1, 0)]
        assert inside.ask("FindCoordinator", key="g").node_id == 0
        assert outside.ask("FindCoordinator", key="g").error_code == ErrorCode.COORDINATOR_NOT_AVAILABLE


def addresses(client):
    return {each.node_id: f"{each.host}:{each.port}" for each in client.ask("Metadata").brokers}


def leaders(client, version):
    [topic] = client.ask("Metadata", version, topics=[{"name": "t"}]).topics
    return [(each.leader_id, each.error_code) for each in topic.partitions]
