"""One controller at a time decides, and its decisions are in ZooKeeper before any broker hears of them."""

import asyncio
import json
import shutil
import threading

import pytest

from kafkalite import Admin, Consumer, ErrorCode, Fault, KafkaliteError, StartError
from kafkalite.api.admin import CreateTopicRequest
from kafkalite.api.control import ClusterUpdate, Registration
from kafkalite.wire.grpc.stream import PEER_CONTROL
from kafkalite_zk.election import ControllerElection
from kafkalite_zk.session import Conflict, Create, Delete, Session
from tests.support.probe import (
    T0,
    await_isr,
    broker_epoch,
    commit,
    create_t,
    node,
    replica,
    segments,
    state,
    stored_values,
    submit,
    values,
    zookeeper,
)
from tests.support.waiting import eventually


def test_the_nodes_are_classic_kafkas(cluster, admin):
    admin.create_topic("t", partitions=4, replication_factor=2, config={"retention.ms": "1000"})
    topic = node(cluster, "/brokers/topics/t")
    assert topic["partitions"] == {"0": [0, 1], "1": [1, 2], "2": [2, 0], "3": [0, 1]}
    assert topic["topic_id"] == admin.describe_topic("t").id
    assert state(cluster).items() >= {"version": 1, "leader": 0, "leader_epoch": 0, "isr": [0, 1]}.items()
    assert [cluster.leader("t", index) for index in range(4)] == [0, 1, 2, 0]
    assert node(cluster, "/config/topics/t") == {"version": 1, "config": {"retention.ms": "1000"}}
    assert node(cluster, "/controller")["brokerid"] == cluster.controller()
    assert node(cluster, "/controller_epoch") == 1
    assert node(cluster, "/cluster/id")["id"] == admin.describe_cluster().cluster_id
    assert node(cluster, "/brokers/ids/1")["endpoints"] == [f"PLAINTEXT://{cluster.broker(1).kafka_address}"]
    for name in ("__consumer_offsets", "__transaction_state"):
        assert len(admin.describe_topic(name).partitions) == 50
        assert admin.topic_config(name)["cleanup.policy"] == "compact"
    assert not list(cluster.broker(0).log_dir.glob("*-*[0-9]"))  # an empty partition costs no files


def test_a_deposed_controllers_write_is_void_and_two_claims_cannot_both_win(shared_cluster, fresh_name):
    async def story():
        sessions = [Session(f"{shared_cluster.zookeeper}/{fresh_name}/deep", 10) for _ in range(2)]
        for session in sessions:
            await session.changed.wait()
        one, two = sessions
        await one.ensure(["/work"])
        old = await (await ControllerElection.watch(one)).claim(one, b"one", "/first")
        seat = await ControllerElection.watch(two)
        new = await seat.claim(two, b"two", "/second")
        with pytest.raises(Conflict):
            await seat.claim(one, b"one again", "/third")
        with pytest.raises(Conflict, match="controller_epoch"):
            await old.write([[Create("/work/old")]])
        # More than one packet holds.
        await new.write([Create(f"/work/{n:04}", bytes(1000))] for n in range(2000))
        assert (old.epoch, new.epoch) == (1, 2)
        assert await one.children("/work") == [f"{n:04}" for n in range(2000)]
        await one.commit([Delete("/second"), Create("/second")])  # as in a backup from the term's start
        with pytest.raises(Conflict, match="second"):
            await new.write([[Create("/work/late")]])
        for session in sessions:
            await session.close()

    asyncio.run(story())


def test_a_controller_paused_before_a_write_changes_nothing_and_resigns(cluster, admin):
    old = cluster.broker(cluster.controller())
    held = old.inject(Fault("ZooKeeperWrite", times=1))
    creating = submit(old, CreateTopicRequest("never", "id"))
    held.wait()
    old.pause()
    new = cluster.controller()
    old.resume()
    held.lift()
    with pytest.raises(KafkaliteError):
        creating.result()
    eventually(lambda: "resigns as controller" in old.log_file.read_text())
    assert cluster.controller() == new != old.id
    assert admin.list_topics() == []


def test_a_broker_refuses_news_from_an_older_controller(cluster, admin):
    cluster.broker(cluster.controller()).kill()
    a = cluster.broker(cluster.controller())
    admin.create_topic("t")
    stale = ClusterUpdate(
        cluster_id=admin.describe_cluster().cluster_id,
        controller_id=0,
        controller_epoch=1,
        sequence=10**9,
        brokers=(Registration(a.id, broker_epoch(cluster, a), 0, "", (), ""),),
        full=True,
        topics=(),
        deleted_topic_ids=(admin.describe_topic("t").id,),
    )
    assert submit(a, stale, method=PEER_CONTROL).exception().code == ErrorCode.STALE_CONTROLLER_EPOCH
    assert replica(a)


def test_a_write_whose_outcome_is_unknown_is_read_back_and_a_retry_succeeds(cluster, admin):
    with cluster.broker(cluster.controller()).inject(Fault("ZooKeeperWrite.reply", "fail", times=1)) as lost:
        admin.create_topic("t", partitions=2)
        assert lost.fired == 1
    assert commit(cluster.broker(0), b"x") == 0
    assert node(cluster, "/controller_epoch") == 2


def test_a_leader_that_restarts_before_any_election_leads_only_under_a_new_epoch(start_cluster):
    cluster = start_cluster(brokers=1)
    [a] = create_t(cluster)
    commit(a, b"x")
    before = state(cluster)
    a.kill()
    a.start()
    after = state(cluster)
    assert (after["leader"], after["leader_epoch"]) == (a.id, before["leader_epoch"] + 1)
    assert after["isr_epochs"] == {"0": broker_epoch(cluster, a)} != before["isr_epochs"]
    assert values(cluster) == [b"x"]


def test_a_new_controller_sees_a_restart_that_no_controller_watched(cluster, admin):
    controller = cluster.controller()
    a, b, c = sorted(cluster.brokers, key=lambda each: each.id != controller)
    admin.create_topic("t", assignment=[[a.id, b.id, c.id]])
    commit(a, b"x")
    with b.inject(Fault("Eviction")), c.inject(Fault("Eviction")):
        a.kill()
        a.start()
    await_isr(cluster, a, b, c)
    assert (state(cluster)["leader"], state(cluster)["leader_epoch"]) == (b.id, 1)


def test_a_broker_that_missed_a_deletion_serves_nothing_of_the_old_topic(cluster, admin):
    a, b, c = create_t(cluster)
    commit(a, b"old")
    b.kill()
    admin.delete_topic("t")
    assert not segments(a)
    admin.create_topic("t", assignment=[[a.id, b.id, c.id]])
    commit(a, b"new")
    b.start()
    await_isr(cluster, a, b, c)
    assert stored_values(b) == [b"new"]
    assert not (b.log_dir / "set-aside").exists()
    with zookeeper(cluster.zookeeper) as client:
        eventually(lambda: not client.get_children("/admin/deleted_topic_ids"))


def test_an_emptied_zookeeper_stops_a_broker_from_starting_and_deletes_nothing(start_cluster):
    cluster = start_cluster(brokers=1)
    [a] = create_t(cluster)
    commit(a, b"x")
    a.kill()
    cluster.local_zookeeper.kill()
    shutil.rmtree(cluster.data_dir / "zookeeper" / "data")
    cluster.local_zookeeper.start()
    with pytest.raises(StartError, match="holds no cluster"):
        a.start()
    assert stored_values(a) == [b"x"]


def test_with_one_of_three_brokers_dead_a_first_group_and_a_new_topic_still_get_three_replicas(
    cluster, admin
):
    cluster.broker(1).kill()
    eventually(lambda: len(admin.describe_cluster().brokers) == 2)
    admin.create_topic("t", partitions=3)
    described = admin.describe_topic("t").partitions
    assert [each.replicas for each in described] == [(0, 1, 2), (1, 2, 0), (2, 0, 1)]
    assert [each.isr for each in described] == [(0, 2), (2, 0), (2, 0)]
    commit(cluster.broker(0), b"x")
    with Consumer(cluster.grpc_servers, group_id="g") as consumer:
        consumer.subscribe(["t"])
        assert [record.value for record in eventually(lambda: consumer.poll(timeout=0.2))] == [b"x"]
    assert admin.group_offsets("g")[T0] == 1


def test_requests_left_in_zookeeper_are_carried_out_and_bad_ones_are_cleared(cluster, admin):
    admin.create_topic("t", replication_factor=1)
    admin.create_topic("doomed")
    commit(cluster.broker(0), b"x")
    move = {"version": 1, "partitions": [{"topic": "t", "partition": 0, "replicas": [1, 2]}]}
    with zookeeper(cluster.zookeeper) as client:
        for data in (b"not json", json.dumps(move).encode()):
            client.create("/admin/reassign_partitions", data)
            eventually(lambda: not client.exists("/admin/reassign_partitions"))
        for name in ("doomed", "unknown", "__consumer_offsets"):
            client.create(f"/admin/delete_topics/{name}")
        eventually(lambda: not client.get_children("/admin/delete_topics"))
    eventually(
        lambda: admin.list_topics() == ["t"] and admin.describe_topic("t").partitions[0].replicas == (1, 2)
    )
    assert values(cluster) == [b"x"]
    assert admin.describe_topic("__consumer_offsets")


def test_no_request_left_in_zookeeper_can_stop_or_unseat_the_controller(cluster, admin):
    infinite = b'{"partitions": [{"topic": "t", "partition": 1e999, "replicas": [1]}]}'
    with zookeeper(cluster.zookeeper) as client:
        for data in (infinite, b"[" * 100_000):
            client.create("/admin/reassign_partitions", data)
            eventually(lambda: not client.exists("/admin/reassign_partitions"))
        for path in ("/admin/reassign_partitions", "/admin/delete_topics/t"):
            nested = client.transaction()
            nested.create(path)
            nested.create(f"{path}/child")
            nested.commit()
            eventually(lambda path=path: not client.exists(path))
    assert node(cluster, "/controller_epoch") == 1


def test_topics_that_a_tool_wrote_or_spoiled_are_ignored_and_their_logs_kept(cluster, admin):
    a, _, controller = create_t(cluster)
    commit(a, b"x")
    with zookeeper(cluster.zookeeper) as client:
        client.create("/brokers/topics/classic", b'{"version": 1, "partitions": {"0": [0]}}')
        client.create("/config/topics/classic", b'{"version": 1, "config": {}}')
        client.set("/config/topics/t", b'{"version": 1, "config": {"retention.ms": "soon"}}')
    with pytest.raises(KafkaliteError, match="/brokers/topics/classic"):
        admin.create_topic("classic")
    controller.kill()
    admin.create_topic("other")
    assert admin.list_topics() == ["other"]
    assert stored_values(a) == [b"x"]
    assert node(cluster, "/controller_epoch") == 2


def test_a_topic_cannot_take_the_id_of_another_whose_logs_its_deletion_would_remove(cluster):
    submit(cluster.broker(0), CreateTopicRequest("t", "same")).result()
    with pytest.raises(KafkaliteError, match="has the id"):
        submit(cluster.broker(0), CreateTopicRequest("other", "same")).result()


def test_topics_made_at_once_through_every_broker_all_exist(cluster, admin):
    def create(broker):
        with Admin(broker.grpc_address) as own:
            for number in range(5):
                own.create_topic(f"t-{broker.id}-{number}")

    threads = [threading.Thread(target=create, args=[broker]) for broker in cluster.brokers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(admin.list_topics()) == 15


def test_a_session_opens_although_a_starting_server_leaves_early_clients_unanswered(start_cluster):
    """With so long a session, kazoo would wait ten minutes on a connection that was left so."""
    cluster = start_cluster(brokers=1, config={"zookeeper.session.timeout.ms": 600_000})

    async def connect():
        sessions = [Session(cluster.zookeeper, 600) for _ in range(20)]
        cluster.local_zookeeper.start()
        for session in sessions:
            await asyncio.wait_for(session.changed.wait(), 60)
            assert await session.children("/brokers/guards") == ["0"]
        for session in sessions:
            await session.close()

    cluster.local_zookeeper.kill()
    asyncio.run(connect())
