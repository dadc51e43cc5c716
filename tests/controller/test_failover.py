"""A death is acted on at once, and a wrong verdict does no harm."""

import pytest

from kafkalite import Admin, Fault
from tests.support.probe import (
    T0,
    Load,
    await_isr,
    broker_epoch,
    commit,
    create_t,
    node,
    state,
    zookeeper,
)
from tests.support.waiting import eventually

NO_SESSION_ENDS = {"zookeeper.session.timeout.ms": 600_000, "replica.lag.time.max.ms": 600_000}


@pytest.mark.parametrize("victim", ["leader", "follower", "controller"])
def test_a_killed_broker_is_replaced_without_waiting_for_any_timeout(start_cluster, victim):
    cluster = start_cluster(config=NO_SESSION_ENDS)
    brokers = create_t(cluster)
    dead = brokers[["leader", "follower", "controller"].index(victim)]
    with Load(cluster) as load:
        dead.kill()
        await_isr(cluster, *(each for each in brokers if each is not dead))
        load.await_progress()
        dead.start()
        await_isr(cluster, *brokers)


def test_every_broker_in_turn_can_be_killed_while_it_is_the_controller(start_cluster):
    cluster = start_cluster(config=NO_SESSION_ENDS)
    brokers = create_t(cluster)
    with Load(cluster) as load:
        for _ in range(6):
            dead = cluster.broker(cluster.controller())
            dead.kill()
            load.await_progress()
            dead.start()
            await_isr(cluster, *brokers)


def test_a_stopped_broker_hands_over_its_leaderships_before_it_goes(cluster):
    a, b, c = create_t(cluster)
    with Load(cluster), c.inject(Fault("HandOverRequest.reply")) as handed_over:
        a.call("stop", True)
        handed_over.wait()
        assert a.is_running
        assert (state(cluster)["leader"], state(cluster)["isr"]) == (b.id, [b.id, c.id])
        handed_over.lift()
        a.await_exit()
    assert not broker_epoch(cluster, a)


def test_a_late_eviction_cannot_remove_the_next_registration(cluster):
    a, b, c = create_t(cluster)
    old = broker_epoch(cluster, b)
    with c.inject(Fault("Eviction")) as eviction:
        b.kill()
        eviction.wait()
        b.launch()
        new = eventually(lambda: (epoch := broker_epoch(cluster, b)) != old and epoch)
    eventually(b.poll_started)
    await_isr(cluster, a, b, c)
    assert broker_epoch(cluster, b) == new


def test_two_takeovers_at_once_raise_the_epoch_once(cluster):
    a, b, c = create_t(cluster)
    with a.inject(Fault("Eviction")) as one, b.inject(Fault("Eviction")) as other:
        c.kill()
        one.wait()
        other.wait()
    await_isr(cluster, a, b)
    assert node(cluster, "/controller_epoch") == 2


def test_a_healthy_leader_that_is_evicted_under_load_loses_nothing_and_returns(cluster):
    brokers = create_t(cluster)
    with Load(cluster) as load, zookeeper(cluster.zookeeper) as client:
        for _ in range(4):
            leader = cluster.broker(cluster.leader(*T0))
            epoch = broker_epoch(cluster, leader)
            client.delete(f"/brokers/ids/{leader.id}")
            eventually(lambda id=str(leader.id), old=epoch: state(cluster)["isr_epochs"].get(id, 0) > old)
            await_isr(cluster, *brokers)
            load.await_progress()


def test_a_pause_is_ended_only_by_its_session_and_an_old_sessions_end_leaves_the_new_node_alone(cluster):
    a, b, c = create_t(cluster)
    b.kill()
    b.start()
    await_isr(cluster, a, b, c)
    epoch = broker_epoch(cluster, b)
    with Load(cluster) as load, c.inject(Fault("Eviction")) as eviction:
        a.pause()
        eventually(
            lambda: not broker_epoch(cluster, a)
        )  # so B's old session, which fell silent first, is over
        load.await_progress()
        assert eviction.fired == 0
        assert broker_epoch(cluster, b) == epoch
        a.resume()
        await_isr(cluster, a, b, c)


def test_while_zookeeper_is_down_brokers_serve_and_a_failover_only_waits(start_cluster):
    cluster = start_cluster(config=NO_SESSION_ENDS)
    a, b, c = create_t(cluster)
    with Load(cluster) as load:
        cluster.local_zookeeper.kill()
        load.await_progress()
        a.kill()
        cluster.local_zookeeper.start()
        await_isr(cluster, b, c)


def test_an_expired_session_costs_a_broker_its_roles_and_nothing_else(cluster):
    a, b, c = create_t(cluster)
    with Load(cluster):
        for victim in (a, c):
            epoch = broker_epoch(cluster, victim)
            victim.expire_session()
            eventually(lambda id=str(victim.id), old=epoch: state(cluster)["isr_epochs"].get(id, 0) > old)
            await_isr(cluster, a, b, c)


def test_a_broker_whose_loop_is_stuck_gives_up_its_session(start_cluster):
    cluster = start_cluster(config={"zookeeper.session.timeout.ms": 2000})
    a, b, _ = create_t(cluster)
    commit(a, b"x")
    a.stall(600)
    eventually(lambda: state(cluster)["leader"] == b.id)
    assert "event loop is stuck" in a.log_file.read_text()


def test_a_rolling_restart_under_load_loses_nothing_and_shows_the_client_no_error(start_cluster, tmp_path):
    cluster = start_cluster(data_dir=tmp_path)
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t", partitions=6)
        with Load(cluster) as load:
            for broker in cluster.brokers:
                broker.stop()
                load.await_progress()
                broker.start()
                eventually(lambda: all(len(each.isr) == 3 for each in admin.describe_topic("t").partitions))
