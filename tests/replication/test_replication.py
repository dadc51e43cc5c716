"""What is acknowledged stays, whatever messages are late and whoever leads next."""

import shutil

import pytest

from kafkalite import Admin, ErrorCode, Fault, KafkaliteError
from kafkalite.api.data import InitProducerIdRequest
from tests.support.probe import (
    IMPATIENT,
    PATIENT,
    SHORT_LAG_MS,
    T0,
    await_isr,
    begin_write,
    commit,
    create_t,
    fetch,
    latest,
    move_leader,
    replica,
    stall,
    state,
    stored_bytes,
    stored_values,
    submit,
    values,
    write,
    zookeeper,
)
from tests.support.waiting import eventually


def test_acks_all_waits_for_every_in_sync_replica_and_the_other_levels_do_not(start_cluster):
    cluster = start_cluster(config=PATIENT)
    a, b, _ = create_t(cluster)
    with stall(b, a):
        assert write(a, b"all", timeout_ms=200).error.code == ErrorCode.REQUEST_TIMED_OUT
        assert commit(a, b"one", acks=1) == 1
        assert commit(a, b"none", acks=0) == 2
        assert latest(a).offset == 0
        assert not fetch(a, 0).records
    eventually(lambda: latest(a).offset == 3)


def test_the_isr_shrinks_around_a_stalled_follower_and_grows_when_it_catches_up(start_cluster):
    cluster = start_cluster(config=IMPATIENT)
    a, b, c = create_t(cluster)
    with stall(b, a):
        commit(a, b"1")
        assert state(cluster)["isr"] == [a.id, c.id]
    await_isr(cluster, a, b, c)
    assert stored_values(b) == [b"1"]


def test_a_reply_that_outlives_its_leader_changes_nothing(start_cluster):
    cluster = start_cluster(config=PATIENT)
    a, b, c = create_t(cluster)
    commit(a, b"kept")
    with stall(b, a) as held, stall(c, a):
        commit(a, b"late", acks=1)
        eventually(lambda: replica(a).end_offset == 2 and held.fired)
        move_leader(cluster, c)
    commit(c, b"next")
    assert [stored_values(each) for each in (a, b, c)] == [[b"kept", b"next"]] * 3


def test_a_fetch_under_another_leader_epoch_is_refused(cluster):
    _, b, _ = create_t(cluster)
    move_leader(cluster, b)
    assert fetch(b, 0, leader_epoch=0).error.code == ErrorCode.FENCED_LEADER_EPOCH
    assert fetch(b, 0, leader_epoch=9).error.code == ErrorCode.UNKNOWN_LEADER_EPOCH


def test_a_write_that_waits_on_a_deposed_leader_never_succeeds(start_cluster):
    cluster = start_cluster(config=PATIENT)
    a, b, c = create_t(cluster)
    commit(a, *[b"old"] * 5)
    with stall(b, a), stall(c, a):
        waiting = begin_write(a, b"lost")
        eventually(lambda: replica(a).end_offset == 6)
        move_leader(cluster, b)
        assert commit(b, b"refill") == 5
        move_leader(cluster, a)
    commit(a, b"after")
    assert waiting.result().error.code == ErrorCode.NOT_LEADER_OR_FOLLOWER
    assert values(cluster) == [b"old"] * 5 + [b"refill", b"after"]
    assert stored_bytes(a) == stored_bytes(b) == stored_bytes(c)


def test_below_the_minimum_isr_a_write_is_refused_before_appending_or_failed_after(start_cluster):
    cluster = start_cluster(config=IMPATIENT)
    a, b, c = create_t(cluster)
    with stall(b, a), stall(c, a):
        assert write(a, b"appended").error.code == ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND
        refused = write(a, b"refused").error
        assert refused.code == ErrorCode.NOT_ENOUGH_REPLICAS
        assert "min.insync.replicas is 2" in str(refused)
        assert (replica(a).end_offset, replica(a).high_watermark) == (1, 0)
    cluster.wait_for_full_isr("t")
    assert values(cluster) == [b"appended"]


def test_a_minimum_isr_above_the_replica_count_refuses_acks_all_but_lets_acks_1_be_read(cluster):
    a, _, _ = create_t(cluster, {"min.insync.replicas": 4})
    assert write(a, b"all").error.code == ErrorCode.NOT_ENOUGH_REPLICAS
    commit(a, b"one", acks=1)
    eventually(lambda: latest(a).offset == 1)


def test_a_follower_whose_joining_may_have_been_stored_holds_the_watermark(start_cluster):
    cluster = start_cluster(config=IMPATIENT)
    a, b, c = create_t(cluster)
    with stall(b, a):
        commit(a, b"without b")
        unheard = a.inject(Fault("ClusterUpdate"))
    await_isr(cluster, a, b, c)
    with stall(b, a):
        assert write(a, b"needs b", timeout_ms=SHORT_LAG_MS + 800).error.code == ErrorCode.REQUEST_TIMED_OUT
        assert unheard.fired
        unheard.lift()
        eventually(lambda: latest(a).offset == 2)


def test_a_follower_that_lost_its_disk_since_it_was_proposed_is_refused(start_cluster):
    cluster = start_cluster(config=IMPATIENT)
    a, b, c = create_t(cluster)
    with stall(b, a):
        commit(a, b"1")
        proposal = c.inject(Fault("AlterIsrRequest"))
    proposal.wait()
    b.kill()
    shutil.rmtree(b.log_dir)
    with a.inject(Fault("ReplicaFetch", peer=b.id)), zookeeper(cluster.zookeeper) as client:
        b.start()
        path = "/brokers/topics/t/partitions/0/state"
        version = client.exists(path).version
        proposal.lift()
        eventually(lambda: client.exists(path).version > version)
        assert state(cluster)["isr"] == [a.id, c.id]
    await_isr(cluster, a, b, c)
    assert stored_values(b) == [b"1"]


def test_a_new_leader_never_shows_a_lower_watermark_than_the_last(start_cluster):
    cluster = start_cluster(config=PATIENT)
    a, b, c = create_t(cluster)
    commit(a, *[b"x"] * 5)
    eventually(lambda: replica(b).high_watermark == 5)  # an idle follower learns it unasked
    with a.inject(Fault("ReplicaFetch", peer=c.id)):
        written = begin_write(a, *[b"x"] * 5)
        eventually(lambda: replica(b).end_offset == 10)
        stall(b, a)
    assert written.result().offset == 5
    assert latest(a).offset == 10

    with b.inject(Fault("ReplicaFetch", peer=c.id)):
        a.kill()
        assert cluster.leader(*T0) == b.id
        assert replica(b).high_watermark == 5
        assert latest(b).error.code == ErrorCode.OFFSET_NOT_AVAILABLE
        for offset in (7, 10):
            fetched = fetch(b, offset)
            assert (fetched.error, len(fetched.records), fetched.high_watermark) == (None, 0, None)
    eventually(lambda: latest(b).offset == 10)


def test_a_read_that_no_wait_could_satisfy_is_told_why(start_cluster):
    cluster = start_cluster(config=PATIENT)
    a, b, c = create_t(cluster)
    commit(a, b"committed")  # so C has asked for records before its requests are held
    a.inject(Fault("ReplicaFetch"))
    commit(a, b"uncommitted", acks=1)
    eventually(lambda: replica(c).end_offset == 2)
    b.kill()
    a.kill()
    eventually(lambda: cluster.leader(*T0) == c.id)
    assert "min.insync.replicas is 2" in str(fetch(c, 1, max_wait_ms=10).error)


def test_a_retry_gets_its_first_offset_and_still_waits_for_the_replicas(start_cluster):
    cluster = start_cluster(config=PATIENT)
    a, b, c = create_t(cluster)
    commit(a, b"first")
    with stall(c, a):
        for _ in range(2):
            assert (
                write(a, b"once", producer=(7, 0, 0), timeout_ms=200).error.code
                == ErrorCode.REQUEST_TIMED_OUT
            )
        eventually(lambda: replica(b).end_offset == 2)
        a.kill()
    assert cluster.leader(*T0) == b.id
    assert commit(b, b"once", producer=(7, 0, 0)) == 1
    assert write(b, b"gap", producer=(7, 0, 5)).error.code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert values(cluster) == [b"first", b"once"]


def test_a_producer_is_remembered_after_its_records_are_deleted_and_its_broker_restarts(start_cluster):
    cluster = start_cluster(brokers=1)
    [a] = create_t(cluster)
    commit(a, b"once", producer=(7, 0, 0))
    with Admin(cluster.grpc_servers) as admin:
        assert admin.delete_records({T0: 1}) == {T0: 1}
    a.kill()
    a.start()
    assert commit(a, b"once", producer=(7, 0, 0)) == 0
    assert replica(a).end_offset == 1


def test_a_second_batch_cannot_overtake_a_refused_first(start_cluster):
    cluster = start_cluster(config=PATIENT)
    _, b, _ = create_t(cluster)
    assert write(b, b"0", producer=(7, 0, 0)).error.code == ErrorCode.NOT_LEADER_OR_FOLLOWER
    move_leader(cluster, b)
    assert write(b, b"1", producer=(7, 0, 1)).error.code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert [commit(b, b"%d" % n, producer=(7, 0, n)) for n in (0, 1)] == [0, 1]
    assert commit(b, b"unknown producer", producer=(8, 0, 500)) == 2


def test_no_producer_id_is_given_twice_by_any_broker_or_after_a_restart(cluster):
    def draw():
        return [
            submit(each, InitProducerIdRequest()).result().id for each in cluster.brokers for _ in range(3)
        ]

    before = draw()
    cluster.broker(0).kill()
    cluster.broker(0).start()
    assert len({*before, *draw()}) == 18


def test_a_follower_that_retention_has_left_behind_starts_over_at_the_leaders_start(start_cluster):
    cluster = start_cluster(config=PATIENT)
    a, b, c = create_t(cluster)
    commit(a, b"0")
    b.kill()
    commit(a, b"1", b"2", b"3", b"4")
    with Admin(cluster.grpc_servers) as admin:
        admin.delete_records({T0: 3})
        assert replica(c).start_offset == 3
        with pytest.raises(KafkaliteError, match="has no offset 9"):
            admin.delete_records({T0: 9})
    b.start()
    await_isr(cluster, a, b, c)
    move_leader(cluster, b)
    assert values(cluster) == [b"3", b"4"]
