"""What someone else writes into the cluster's nodes is survived, or refused with its cause."""

import json
import re

import pytest

from kafkalite import Admin, Cluster, ErrorCode, Producer
from kafkalite.api.data import InitProducerIdRequest
from kafkalite.api.errors import StartError
from tests.support import probe
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def pair():
    with Cluster(brokers=2, config={"offsets.topic.num.partitions": 1}) as cluster:
        yield cluster


@pytest.fixture
def zookeeper(pair, fresh_name):
    """Afterwards both brokers are running, and take a write."""
    with probe.zookeeper(pair.zookeeper) as client:
        yield client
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


@pytest.mark.parametrize(
    ("path", "data"),
    [
        ("/controller_epoch", b"seven"),
        ("/controller_epoch", b"9999999999"),
        ("/cluster/id", b"\xff"),
        ("/cluster/id", b'{"id":7}'),
    ],
)
def test_a_broker_does_not_start_on_a_node_that_cannot_be_guessed_and_names_it(pair, zookeeper, path, data):
    broker = pair.broker(1 - pair.controller())
    broker.stop()
    original, _ = zookeeper.get(path)
    zookeeper.set(path, data)

    with pytest.raises(StartError, match=f"{path} in ZooKeeper should hold"):
        broker.start()
    assert zookeeper.get(path)[0] == data
    zookeeper.set(path, original)
    broker.log_file.write_text("")
    broker.start()


@pytest.mark.parametrize("path", ["/controller_epoch", "/cluster/id"])
def test_a_running_broker_names_such_a_node_and_waits_for_it_to_be_restored(pair, zookeeper, path):
    broker = pair.broker(1 - pair.controller())
    original, _ = zookeeper.get(path)
    zookeeper.set(path, b"spoiled")
    zookeeper.delete(f"/brokers/ids/{broker.id}")

    eventually(lambda: re.search(f"{path} in ZooKeeper .* holds 'spoiled'", broker.log_file.read_text()))
    zookeeper.set(path, original)
    eventually(lambda: zookeeper.exists(f"/brokers/ids/{broker.id}"))


def test_no_producer_id_is_guessed_while_the_last_block_cannot_be_read(pair, zookeeper):
    path, broker = "/latest_producer_id_block", pair.broker(1)
    broker.stop()
    zookeeper.set(path, b"[]")
    broker.start()

    eventually(lambda: f"{path} in ZooKeeper should hold" in broker.log_file.read_text())
    refusal = probe.submit(broker, InitProducerIdRequest()).exception()
    assert refusal.code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
    zookeeper.set(path, b'{"block_end":"999999"}')
    eventually(lambda: json.loads(zookeeper.get(path)[0])["block_end"] != "999999")
    assert probe.submit(broker, InitProducerIdRequest()).result().id >= 1_000_000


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
