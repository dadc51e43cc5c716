"""What a stock client sees when links between a cluster's processes go silent."""

import pytest

from kafkalite import Admin, ErrorCode, StartError, TimedOutError
from kafkalite.api.metadata import MetadataRequest
from tests.support import stock
from tests.support.probe import (
    await_isr,
    broker_epoch,
    commit,
    create_t,
    replica,
    state,
    stored_values,
    submit,
    write,
)
from tests.support.waiting import eventually

NO_TIMERS = {
    "zookeeper.session.timeout.ms": 600_000,
    "replica.lag.time.max.ms": 600_000,
    "auto.leader.rebalance.enable": False,
}


@pytest.fixture
def cluster(kafkalite_cluster_factory, request):
    """Only the timer that a test waits out is short, so that a slow machine cannot set off another."""
    return kafkalite_cluster_factory(config=NO_TIMERS | request.param)


short_lag = pytest.mark.parametrize(
    "cluster", [{"replica.lag.time.max.ms": 2000}], indirect=True, ids=["lag"]
)
short_session = pytest.mark.parametrize(
    "cluster", [{"zookeeper.session.timeout.ms": 4000}], indirect=True, ids=["session"]
)


def leader_according_to(broker):
    """A stock client cannot tell: it asks for metadata of any broker that it has heard of."""
    return submit(broker, MetadataRequest(("t",))).result().topics[0].partitions[0].leader


@short_lag
@pytest.mark.parametrize("how", ["cut_link", "hold_follower"])
def test_a_follower_that_hears_nothing_leaves_the_isr_and_writes_go_on(cluster, how):
    a, b, c = create_t(cluster)
    producer, epoch = stock.producer(cluster), broker_epoch(cluster, b)
    with cluster.cut_link(a.id, b.id) if how == "cut_link" else cluster.hold_follower(b.id) as fault:
        assert stock.send(producer, "t", b"x").error() is None
        eventually(lambda: stock.described(producer, "t").isrs == [a.id, c.id])
        assert replica(b).end_offset == 0
        assert broker_epoch(cluster, b) == epoch, "silence was taken for death"
        with pytest.raises(TimedOutError, match=r"t-0 has \[., .\] of .* in sync"):
            cluster.wait_for_full_isr("t", timeout=1)
    cluster.wait_for_full_isr("t")
    assert fault.fired and stored_values(b) == [b"x"]


@short_session
def test_an_isolated_leader_is_replaced_and_what_it_alone_acknowledged_is_lost(cluster):
    a, b, _ = create_t(cluster)
    careless = stock.producer(cluster, acks=1)
    # Once it has written to a leader it asks for no other, however soon that one is replaced.
    assert stock.send(careless, "t", b"before").error() is None
    eventually(lambda: replica(a).high_watermark == 1)
    cluster.isolate(a.id)
    assert [each.is_isolated for each in (a, b)] == [True, False]
    assert stock.send(careless, "t", b"acks=1").error() is None
    assert write(a, b"acks=all", timeout_ms=300).error.code == ErrorCode.REQUEST_TIMED_OUT

    assert cluster.leader("t", 0) == b.id
    assert commit(b, b"after") == 1
    cluster.heal()
    assert not a.is_isolated
    assert stock.read(cluster, "t") == stored_values(a) == [b"before", b"after"]


@short_session
def test_an_isolated_controller_is_replaced_and_its_death_goes_unseen(cluster):
    a, b, c = create_t(cluster)
    logs = [(each.log_file, len(each.log_file.read_text())) for each in (a, b)]
    cluster.isolate(c.id)
    c.kill()
    with pytest.raises(StartError, match="cut off from ZooKeeper"):
        c.start()
    assert cluster.controller() != c.id
    assert not any("has died" in path.read_text()[start:] for path, start in logs)
    assert stock.send(stock.producer(cluster), "t", b"x").error() is None
    cluster.heal()
    assert stored_values(c) == [b"x"]


@short_session
def test_a_leader_that_loses_zookeeper_is_replaced_when_its_session_ends(cluster):
    a, b, c = create_t(cluster)
    producer = stock.producer(cluster, enable_idempotence=True)
    with cluster.cut_zookeeper(a.id) as fault:
        assert stock.send(producer, "t", b"during").error() is None
        await_isr(cluster, b, c)
        assert not a.is_isolated and not broker_epoch(cluster, a)
        assert cluster.leader("t", 0) == b.id == leader_according_to(b)
    assert stock.send(producer, "t", b"after").error() is None
    cluster.wait_for_full_isr()
    assert fault.fired and stock.read(cluster, "t") == [b"during", b"after"]


@short_lag
def test_a_cut_link_holds_back_a_transactions_marker_until_it_heals(cluster):
    coordinator, leader = {0, 1, 2} - {cluster.controller()}
    cluster.move_coordinator(transactional_id="tx", to=coordinator)
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t", assignment=[[leader]])
    producer = stock.producer(cluster, transactional_id="tx")
    producer.init_transactions(30)
    producer.begin_transaction()
    stock.send(producer, "t", b"x")
    with cluster.cut_link(coordinator, leader):
        producer.commit_transaction(30)
        assert stock.read(cluster, "t") == []
    eventually(lambda: stock.read(cluster, "t") == [b"x"])


@short_lag
def test_a_broker_cut_from_the_controller_hears_no_news(cluster):
    a, b, c = create_t(cluster)
    with cluster.cut_link(b.id, c.id):
        a.kill()
        eventually(lambda: state(cluster)["leader"] == b.id)
        assert leader_according_to(b) == a.id
        with pytest.raises(StartError, match="cut off from the controller"):
            b.restart()
    eventually(lambda: leader_according_to(b) == b.id)
