"""What a stock client sees when processes and disks fail."""

from contextlib import ExitStack

import pytest

from kafkalite import Admin, ConfigError, ErrorCode, TimedOutError
from tests.support import stock
from tests.support.ports import reserve_port
from tests.support.probe import await_isr, broker_epoch, create_t, fetch, state, stored_values
from tests.support.waiting import eventually


@pytest.fixture
def cluster(kafkalite_cluster):
    return kafkalite_cluster


@pytest.mark.parametrize(
    "fault", ["kill", "stop", "restart", "pause", "expire_session", "wipe_disk", "fill_disk"]
)
def test_a_producer_rides_out_the_loss_of_its_leader_and_heal_brings_that_back(cluster, fault):
    a, _, _ = create_t(cluster)
    producer = stock.producer(
        cluster, enable_idempotence=True, socket_timeout_ms=1000, topic_metadata_refresh_interval_ms=200
    )
    assert stock.send(producer, "t", b"before").error() is None
    getattr(a, fault)()
    assert stock.send(producer, "t", b"after").error() is None
    eventually(lambda: state(cluster)["leader_epoch"] > 0)
    cluster.heal()
    assert sorted(state(cluster)["isr"]) == [0, 1, 2]
    assert stock.read(cluster, "t") == stored_values(a) == [b"before", b"after"]


@pytest.mark.parametrize("fault", ["kill", "pause", "restart"])
def test_clients_are_served_without_zookeeper(cluster, fault):
    create_t(cluster)
    producer = stock.producer(cluster, enable_idempotence=True)
    getattr(cluster.local_zookeeper, fault)()
    assert stock.send(producer, "t", b"x").error() is None
    assert stock.read(cluster, "t") == [b"x"]
    cluster.heal()
    assert stock.admin(cluster).list_topics(timeout=30).brokers.keys() == {0, 1, 2}


def test_a_full_disk_stops_the_only_replica_until_there_is_room(cluster):
    cluster.create_topic("t", replication_factor=1)
    broker, producer = cluster.broker(cluster.leader("t", 0)), stock.producer(cluster, retries=0)
    stock.send(producer, "t", b"before")
    with broker.fill_disk() as fault:
        assert stock.error_name(stock.send(producer, "t", b"refused")) == "KAFKA_STORAGE_ERROR"
        assert "No space left on device" in broker.log_file.read_text()
    cluster.wait_for_full_isr()
    assert stock.send(producer, "t", b"after").error() is None
    assert fault.fired and stock.read(cluster, "t") == [b"before", b"after"]


def test_a_log_that_cannot_be_opened_goes_offline_alone_and_comes_back(cluster):
    a, b, c = create_t(cluster)
    cluster.create_topic("other")
    stock.send(stock.producer(cluster), "t", b"x")
    a.stop()
    checkpoint = a.log_dir / "t-0" / "log.checkpoint"
    aside = checkpoint.rename(checkpoint.with_name("aside"))
    checkpoint.mkdir()
    a.start()
    epoch = broker_epoch(cluster, a)
    cluster.wait_for_full_isr("other")
    await_isr(cluster, b, c)
    assert fetch(a, 0).error.code == ErrorCode.KAFKA_STORAGE_ERROR
    checkpoint.rmdir()
    aside.rename(checkpoint)
    cluster.heal()
    assert (stored_values(a), broker_epoch(cluster, a)) == ([b"x"], epoch)


def test_a_broker_restarts_on_a_full_disk_and_catches_up_once_there_is_room(cluster):
    a, b, c = create_t(cluster)
    producer = stock.producer(cluster)
    stock.send(producer, "t", b"before")
    b.fill_disk()
    b.kill()
    b.start()
    assert stock.send(producer, "t", b"after").error() is None
    await_isr(cluster, a, c)
    cluster.heal()
    assert stored_values(b) == [b"before", b"after"]


def test_a_power_cut_of_every_broker_keeps_what_was_acknowledged(kafkalite_cluster_factory, tmp_path):
    cluster = kafkalite_cluster_factory(data_dir=tmp_path)
    create_t(cluster)
    assert stock.send(stock.producer(cluster), "t", b"x").error() is None
    for broker in cluster.brokers:
        broker.cut_power()
    cluster.heal()
    assert stock.read(cluster, "t") == [b"x"]


def test_an_added_broker_is_listed_and_can_lead_and_heal_names_what_is_lost_for_good(
    kafkalite_cluster_factory,
):
    cluster = kafkalite_cluster_factory(1)
    added = cluster.add_broker()
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t", assignment=[[added.id]])
    producer = stock.producer(cluster)
    assert producer.list_topics(timeout=30).brokers.keys() == {0, 1}
    assert stock.send(producer, "t", b"x").error() is None
    added.wipe_disk()
    added.start()
    eventually(lambda: stock.described(producer, "t").leader == -1)
    with pytest.raises(TimedOutError, match="t-0 has no leader"):
        cluster.heal(timeout=1)


def test_brokers_take_another_host_and_listeners_of_their_own(kafkalite_cluster_factory, free_port):
    def own(id):
        return {
            "listeners": f"OUTSIDE://127.0.0.1:{free_port}",
            "listener.security.protocol.map": "OUTSIDE:PLAINTEXT",
            "advertised.listeners": f"OUTSIDE://localhost:{free_port}",
        }

    cluster = kafkalite_cluster_factory(1, host="localhost", broker_config=own)
    assert cluster.bootstrap_servers.startswith("localhost:")
    outside = stock.Producer({"bootstrap.servers": f"127.0.0.1:{free_port}", **stock.QUICK})
    assert str(outside.list_topics(timeout=30).brokers[0]) == f"localhost:{free_port}/0"
    with pytest.raises(ConfigError, match=r"allow\.unauthenticated\.network"):
        kafkalite_cluster_factory(1, host="0.0.0.0")


@pytest.fixture
def free_port():
    with ExitStack() as stack:
        yield reserve_port(stack)
