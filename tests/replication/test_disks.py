"""A replica whose disk has failed it is never trusted, and is mended from one that is whole."""

import json
import resource
import shutil

import pytest

from kafkalite import Admin, Cluster, Consumer, ErrorCode, Fault, Producer, TimedOutError
from tests.support.probe import (
    T0,
    Load,
    await_isr,
    commit,
    create_t,
    fetch,
    latest,
    read_all,
    replica,
    segments,
    state,
    stored_bytes,
    stored_values,
    values,
    write,
)
from tests.support.waiting import eventually

SETTLED = {"auto.leader.rebalance.enable": False}


def wipe(broker):
    shutil.rmtree(broker.log_dir)


def pretend_a_reboot(broker):
    path = broker.log_dir / "meta.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"boot_id": "another"}))


def flip_a_byte_of(value, broker):
    [path] = segments(broker)
    data = bytearray(path.read_bytes())
    data[data.index(value)] ^= 0xFF
    path.write_bytes(data)


def shrink_to_the_leader(cluster, a, b, c):
    """C leaves while the ISR is still large enough, so it is not eligible. B leaves last, so it is."""
    c.kill()
    await_isr(cluster, a, b)
    commit(a, b"on a and b")
    b.kill()
    await_isr(cluster, a)


@pytest.mark.parametrize("lose", [wipe, pretend_a_reboot])
def test_the_last_in_sync_replica_is_not_elected_if_it_may_have_lost_data(start_cluster, lose):
    cluster = start_cluster(config=SETTLED)
    a, b, c = create_t(cluster)
    shrink_to_the_leader(cluster, a, b, c)
    a.kill()
    lose(a)
    a.start()
    c.start()
    assert state(cluster)["leader"] == -1
    b.start()
    await_isr(cluster, a, b, c)
    assert state(cluster)["leader"] == b.id
    assert values(cluster) == stored_values(a) == [b"on a and b"]


def test_writes_resume_on_any_two_brokers_after_all_three_were_killed_in_turn(start_cluster):
    cluster = start_cluster(config=SETTLED)
    a, b, c = create_t(cluster)
    commit(a, b"before")
    for victim, left in ((a, (b, c)), (b, (c,))):
        victim.kill()
        await_isr(cluster, *left)
    c.kill()
    a.start()
    b.start()
    await_isr(cluster, a, b)
    with Producer(cluster.grpc_servers) as producer:
        producer.send("t", b"after")
    assert values(cluster) == [b"before", b"after"]


@pytest.mark.parametrize("by_setting", [True, False])
def test_an_unclean_election_happens_only_when_asked_and_takes_the_longest_log(start_cluster, by_setting):
    cluster = start_cluster(config=SETTLED)
    a, b, c = create_t(cluster, {"min.insync.replicas": 1})
    for victim, left in ((b, (a, c)), (c, (a,))):
        commit(a, b"x")
        victim.kill()
        await_isr(cluster, *left)
    commit(a, b"lost")
    a.kill()
    b.start()
    c.start()
    with pytest.raises(TimedOutError, match="a live leader"):
        cluster.leader(*T0, timeout=0.2)

    with Admin(cluster.grpc_servers) as admin:
        if by_setting:
            admin.alter_topic_config("t", {"unclean.leader.election.enable": True})
        else:
            admin.elect_leaders([T0], unclean=True)
    assert cluster.leader(*T0) == c.id
    commit(c, b"new")
    a.start()
    await_isr(cluster, a, b, c)
    assert stored_values(a) == values(cluster) == [b"x", b"x", b"new"]


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_flipped_byte_is_reported_and_mended_from_a_replica(start_cluster, end):
    """After a kill, recovery finds it. After a clean stop nothing is scanned, so the first read does."""
    cluster = start_cluster(config=SETTLED)
    a, b, c = create_t(cluster)
    for value in (b"first", b"second", b"third"):
        commit(a, value)
    getattr(a, end)()
    flip_a_byte_of(b"second", a)
    a.start()
    await_isr(cluster, a, b, c)
    with Admin(cluster.grpc_servers) as admin:
        admin.elect_leaders([T0])
    assert values(cluster) == [b"first", b"second", b"third"]
    eventually(lambda: stored_bytes(a) == stored_bytes(b))
    await_isr(cluster, a, b, c)
    assert "t-0 is offline" in a.log_file.read_text()


def test_a_byte_that_flips_under_a_running_leader_is_found_when_a_follower_needs_it(start_cluster):
    cluster = start_cluster(config=SETTLED)
    a, b, c = create_t(cluster)
    b.kill()
    await_isr(cluster, a, c)
    for value in (b"first", b"second", b"third"):
        commit(a, value)
    flip_a_byte_of(b"second", a)
    b.start()
    eventually(lambda: state(cluster)["leader"] == c.id)
    await_isr(cluster, a, b, c)
    assert stored_values(a) == stored_values(b) == [b"first", b"second", b"third"]


def test_a_follower_that_finds_damage_is_mended_under_a_new_epoch_which_voids_its_progress(start_cluster):
    cluster = start_cluster(config=SETTLED | {"log.cleaner.backoff.ms": 20})
    a, b, c = create_t(cluster, {"segment.bytes": 100, "min.cleanable.dirty.ratio": 0})
    with Producer(cluster.grpc_servers) as producer:
        for value in (b"first", b"second", b"third"):
            producer.send("t", value, key=value).result()
    b.stop()
    path = segments(b)[0]
    path.write_bytes(path.read_bytes().replace(b"first", b"worst"))
    with c.inject(Fault("AlterIsrRequest")) as joining, Admin(cluster.grpc_servers) as admin:
        b.start()
        joining.wait()
        admin.alter_topic_config("t", {"cleanup.policy": "compact"})
        eventually(lambda: "t-0 was cut back" in b.log_file.read_text())
        assert state(cluster)["leader_epoch"] == 1
    await_isr(cluster, a, b, c)
    assert stored_values(b) == [b"first", b"second", b"third"]


def test_a_deletion_that_the_disk_refuses_does_not_stop_the_broker(start_cluster):
    cluster = start_cluster(brokers=1)
    [a] = create_t(cluster)
    commit(a, b"old")
    (a.log_dir / "trash").rmdir()
    with Admin(cluster.grpc_servers) as admin:
        admin.delete_topic("t")
    eventually(lambda: "Could not free" in a.log_file.read_text())
    create_t(cluster)
    commit(a, b"new")
    assert values(cluster) == [b"new"]


def test_damage_to_the_only_replica_is_left_untouched_until_its_loss_is_accepted(start_cluster):
    cluster = start_cluster(brokers=1)
    [a] = create_t(cluster)
    for value in (b"first", b"second", b"third"):
        commit(a, value)
    a.kill()
    flip_a_byte_of(b"second", a)
    damaged = stored_bytes(a)
    a.start()
    eventually(lambda: state(cluster)["leader"] == -1)
    assert fetch(a, 0).error.code == ErrorCode.KAFKA_STORAGE_ERROR
    assert ".log" in replica(a).problem
    assert stored_bytes(a) == damaged

    with Admin(cluster.grpc_servers) as admin:
        admin.elect_leaders([T0], unclean=True)
    eventually(lambda: write(a, b"new").error is None)
    assert values(cluster) == [b"first", b"new"]


def test_a_full_disk_takes_a_replica_offline_until_there_is_room(start_cluster):
    cluster = start_cluster(config=SETTLED)
    a, b, c = create_t(cluster)
    resource.prlimit(a.pid, resource.RLIMIT_FSIZE, (200_000, resource.RLIM_INFINITY))
    written = [bytes([n]) * 30_000 for n in range(10)]
    with Producer(cluster.grpc_servers) as producer:
        for value in written:
            producer.send("t", value).result()
    assert state(cluster)["leader"] == b.id
    assert "File too large" in a.log_file.read_text()
    resource.prlimit(a.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    await_isr(cluster, a, b, c)
    assert stored_values(a) == values(cluster) == written


def test_a_power_cut_of_every_broker_loses_nothing_that_was_acknowledged(start_cluster, tmp_path):
    cluster = start_cluster(data_dir=tmp_path)
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t", partitions=3)
    with Load(cluster) as load:
        for _ in range(2):
            for broker in cluster.brokers:
                broker.cut_power()
                pretend_a_reboot(broker)
            for broker in cluster.brokers:
                broker.start()
            load.await_progress()


def test_a_follower_that_has_not_synced_a_record_does_not_count_for_it(start_cluster, tmp_path):
    cluster = start_cluster(data_dir=tmp_path, config={"replica.lag.time.max.ms": 600_000})
    a, b, _ = create_t(cluster)
    with b.inject(Fault("Sync")) as held:
        assert write(a, b"x", timeout_ms=300).error.code == ErrorCode.REQUEST_TIMED_OUT
        held.wait()
        assert replica(b).end_offset == 1
    eventually(lambda: latest(a).offset == 1)


@pytest.mark.parametrize("killed", [True, False])
def test_a_cluster_with_a_data_directory_comes_back_with_every_record_and_commit(tmp_path, killed):
    with Cluster(data_dir=tmp_path) as cluster:
        with Admin(cluster.grpc_servers) as admin:
            admin.create_topic("t", partitions=4, config={"retention.ms": 123_456_789})
        with Producer(cluster.grpc_servers) as producer:
            for number in range(5000):
                producer.send("t", b"%d" % number, key=b"%d" % (number % 37))
        with Consumer(cluster.grpc_servers, group_id="g") as consumer:
            consumer.commit({("t", 0): 12, ("t", 3): 34})
        before = sorted((each.partition, each.offset, each.value) for each in read_all(cluster))
        for process in (cluster.local_zookeeper, *cluster.brokers) if killed else ():
            process.kill()

    with Cluster(data_dir=tmp_path) as cluster, Admin(cluster.grpc_servers) as admin:
        assert sorted((each.partition, each.offset, each.value) for each in read_all(cluster)) == before
        assert len(before) == 5000
        assert admin.group_offsets("g") == {("t", 0): 12, ("t", 3): 34}
        assert admin.topic_config("t")["retention.ms"] == "123456789"
