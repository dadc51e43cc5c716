"""Replicas are spread over racks, and go to (i + j) mod n where there is only one."""

from collections import Counter

import pytest

from kafkalite import Admin
from kafkalite.controller.rules.placement import place
from tests.listeners.kafka.client import Client


@pytest.mark.parametrize("rack", [None, "a"])
def test_in_one_rack_replica_j_of_partition_i_is_on_broker_i_plus_j(rack):
    ids = [2, 3, 5, 7]
    assert place(range(3, 20), 3, dict.fromkeys(ids, rack)) == [
        tuple(ids[(i + j) % 4] for j in range(3)) for i in range(3, 20)
    ]


@pytest.mark.parametrize("layout", ["aabb", "abcabc", "aaaabb", "aaab", "aabbbcc", "ab--"])
@pytest.mark.parametrize("factor", [1, 2, 3, 4])
def test_a_partition_uses_as_many_racks_as_it_can_and_each_broker_leads_in_turn(layout, factor):
    racks = {id: None if rack == "-" else rack for id, rack in enumerate(layout)}
    placed = place(range(6 * len(layout)), factor, racks)
    for replicas in placed:
        assert len(set(replicas)) == factor
        assert len({racks[id] for id in replicas}) == min(factor, len(set(layout)))
    assert Counter(replicas[0] for replicas in placed) == dict.fromkeys(racks, 6)
    load = Counter(id for replicas in placed for id in replicas)
    for rack in set(racks.values()):
        loads = [load[id] for id in racks if racks[id] == rack]
        assert max(loads) - min(loads) <= 2


def test_a_brokers_rack_reaches_the_controller_and_stock_clients(start_cluster):
    cluster = start_cluster(broker_config=lambda id: {"broker.rack": "aab"[id]})
    with Admin(cluster.grpc_servers) as admin, Client(cluster.broker(0).kafka_address) as client:
        admin.create_topic("t", 3, 2)
        assert all(2 in each.replicas for each in admin.describe_topic("t").partitions)
        assert [each.rack for each in client.ask("DescribeCluster").brokers] == ["a", "a", "b"]
        assert [each.rack for each in client.ask("Metadata", topics=[]).brokers] == ["a", "a", "b"]
