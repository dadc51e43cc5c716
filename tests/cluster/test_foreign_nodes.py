"""What someone else writes into the cluster's nodes is survived, or refused with its cause."""

import json

import pytest
from kazoo.client import KazooClient

from kafkalite import Admin, Cluster, Producer
from kafkalite.model.errors import StartError
from tests.waiting import eventually


@pytest.fixture(scope="module")
def pair():
    with Cluster(brokers=2, config={"offsets.topic.num.partitions": 1}) as cluster:
        yield cluster


@pytest.fixture
def zookeeper(pair, fresh_name):
    """Afterwards both brokers are running, and take a write."""
    client = KazooClient(pair.zookeeper)
    client.start(30)
    yield client
    client.stop()
    client.close()
    pair.wait_for_full_isr()
    with Admin(pair.grpc_servers) as admin, Producer(pair.grpc_servers) as producer:
        admin.create_topic(f"{fresh_name}-after")
        producer.send(f"{fresh_name}-after", b"served").result()
    assert all(broker.is_running for broker in pair.brokers)
    assert "Traceback" not in logs(pair)


def logs(cluster):
    return "".join(broker.log_file.read_text() for broker in cluster.brokers)


def test_a_strangers_registration_is_ignored(pair, zookeeper):
    zookeeper.create("/brokers/ids/name", b"", ephemeral=True)
    zookeeper.create("/brokers/ids/7", b'{"version":4,"host":"classic","port":9092}', ephemeral=True)

    eventually(lambda: "/brokers/ids/7 is ignored" in logs(pair))


def test_a_broker_whose_registration_is_written_over_registers_again(pair, zookeeper):
    path = f"/brokers/ids/{pair.controller()}"
    zookeeper.set(path, b"\xff")

    eventually(lambda: b"incarnation" in zookeeper.get(path)[0])


def test_a_broker_does_not_start_over_a_strangers_registration(pair, zookeeper):
    pair.broker(1).stop()
    eventually(lambda: not zookeeper.exists("/brokers/ids/1"))
    zookeeper.create("/brokers/ids/1", b"{}")

    with pytest.raises(StartError, match="not written by a kafkalite broker"):
        pair.broker(1).start()
    zookeeper.delete("/brokers/ids/1")
    pair.broker(1).log_file.write_text("")
    pair.broker(1).start()


@pytest.mark.parametrize("data", [b"nonsense", b'{"brokerid":[]}'])
def test_a_seat_that_is_written_over_is_claimed_again(zookeeper, data):
    zookeeper.set("/controller", data)

    eventually(lambda: b"timestamp" in zookeeper.get("/controller")[0])


@pytest.mark.parametrize("change", [{"isr_epochs": None}, {"leader": 9}, {"leader_epoch": "1"}])
def test_a_topic_whose_state_is_written_over_waits_with_its_records(pair, zookeeper, fresh_name, change):
    with Admin(pair.grpc_servers) as admin, Producer(pair.grpc_servers) as producer:
        admin.create_topic(fresh_name)
        producer.send(fresh_name, b"first").result()
        path = f"/brokers/topics/{fresh_name}/partitions/0/state"
        state, _ = zookeeper.get(path)

        zookeeper.set(path, json.dumps(json.loads(state) | change).encode())
        zookeeper.delete("/controller")
        eventually(lambda: f"{path} cannot be read" in logs(pair))
        eventually(lambda: fresh_name not in admin.list_topics())

        zookeeper.set(path, state)
        zookeeper.delete("/controller")
        eventually(lambda: fresh_name in admin.list_topics())
        assert producer.send(fresh_name, b"second").result().offset == 1
