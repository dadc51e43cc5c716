"""The coordinator on a real cluster, asked with single requests that nothing retries."""

import asyncio

import pytest

from kafkalite import Admin, ErrorCode, Fault, KafkaliteError, TopicPartition
from kafkalite.api import groups
from kafkalite.api.ids import OFFSETS_TOPIC, coordinator_partition
from kafkalite.api.request import Done
from kafkalite.client.io_thread import io_loop
from kafkalite.records.batch import batches
from kafkalite.wire.grpc.connection import Connection
from kafkalite.wire.grpc.stream import CLIENT_EXCHANGE
from tests.coordinator.groups.rig import claim, join_request
from tests.support.probe import (
    IMPATIENT,
    PATIENT,
    T0,
    await_isr,
    create_t,
    replica,
    stall,
    stored_bytes,
    submit,
)
from tests.support.waiting import eventually

HOME = TopicPartition(OFFSETS_TOPIC, coordinator_partition("g", 50))


@pytest.fixture
def start(start_cluster):
    """Gives a cluster with topic t, and its brokers in the order in which they will coordinate group g."""

    def start(config=None):
        cluster = start_cluster(config=PATIENT | (config or {}))
        create_t(cluster)
        with Admin(cluster.grpc_servers) as admin:
            replicas = admin.describe_topic(OFFSETS_TOPIC).partitions[HOME.partition].replicas
        return cluster, *map(cluster.broker, replicas)

    return start


def ask(broker, request):
    return submit(broker, request).result()


def code_of(answer):
    error = answer.exception()
    assert error is None or isinstance(error, KafkaliteError), error
    return error and error.code


def commit_request(offset, partitions=(T0,)):
    return groups.CommitOffsetsRequest(
        "g", None, tuple(groups.CommittedOffset(p, offset) for p in partitions)
    )


def commit(broker, offset):
    assert ask(broker, commit_request(offset)).partitions[0].error is None


def begin_fetch(broker):
    request = groups.FetchOffsetsRequest("g", all_partitions=True)
    return submit(broker, request, lambda answer: [each.offset for each in answer.offsets])


def offsets(broker):
    """Once the broker is a coordinator that has loaded."""
    return eventually(lambda: (fetch := begin_fetch(broker)) and not code_of(fetch) and fetch).result()


def send_together(broker, requests):
    async def send():
        connection = await Connection(broker.grpc_address, CLIENT_EXCHANGE).opened()
        try:
            return await asyncio.gather(*map(connection.ask, requests))
        finally:
            connection.close()

    return asyncio.run_coroutine_threadsafe(send(), io_loop()).result()


def state_of(broker):
    return ask(broker, groups.DescribeGroupRequest("g")).state


def lone_member(broker):
    member = claim(ask(broker, join_request()))
    ask(broker, groups.SyncGroupRequest("g", member, {member.member_id: b"all"}))
    return member


def test_any_broker_names_the_coordinator_and_only_that_one_serves(start):
    cluster, a, b, _ = start()
    assert {ask(each, groups.FindCoordinatorRequest("g")).id for each in cluster.brokers} == {a.id}
    assert code_of(submit(b, commit_request(1))) == ErrorCode.NOT_COORDINATOR
    assert code_of(submit(a, groups.DescribeGroupRequest("g" * 40_000))) == ErrorCode.INVALID_GROUP_ID


def test_commits_that_arrive_together_share_a_batch_and_keep_their_order(start):
    _, a, _, _ = start()
    send_together(a, map(commit_request, range(100)))
    assert offsets(a) == [99]
    assert len(list(batches(stored_bytes(a, HOME)))) < 10


def test_a_new_coordinator_has_a_commit_that_it_never_knew_to_be_committed(start):
    _, a, b, c = start()
    commit(a, 1)
    eventually(lambda: replica(b, HOME).high_watermark == 1)
    with stall(c, a):
        acknowledged = submit(a, commit_request(2))
        eventually(lambda: replica(b, HOME).end_offset == 2)
        stall(b, a)
    assert code_of(acknowledged) is None
    assert replica(b, HOME).high_watermark == 1

    with b.inject(Fault("ReplicaFetch", peer=c.id)):
        a.kill()
        eventually(lambda: code_of(begin_fetch(b)) == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
        assert ask(b, groups.ListGroupsRequest()).error.code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
    assert offsets(b) == [2]


def test_a_commit_that_timed_out_shows_once_it_is_replicated_and_not_before(start):
    _, a, b, _ = start({"offsets.commit.timeout.ms": 200})
    with stall(b, a):
        assert code_of(submit(a, commit_request(1))) == ErrorCode.COORDINATOR_NOT_AVAILABLE
        assert offsets(a) == []
    eventually(lambda: offsets(a) == [1])


def test_with_too_few_replicas_writes_are_refused_and_what_was_decided_is_stored_later(start):
    cluster, a, b, c = start(IMPATIENT)
    member = lone_member(a)
    with stall(b, a), stall(c, a):
        in_doubt = submit(a, groups.CommitOffsetsRequest("g", member, commit_request(1).offsets))
        assert code_of(in_doubt) == ErrorCode.COORDINATOR_NOT_AVAILABLE
        await_isr(cluster, a, partition=HOME)
        assert ask(a, groups.LeaveGroupRequest("g", member.member_id)) == Done()
        assert "min.insync.replicas" in str(submit(a, commit_request(2)).exception())
        assert offsets(a) == []
    eventually(lambda: replica(a, HOME).high_watermark == 3)
    await_isr(cluster, a, b, c, partition=HOME)
    assert offsets(a) == [1]
    a.kill()
    assert (offsets(b), state_of(b)) == ([1], "Empty")


def test_an_assignment_is_replicated_before_it_is_told_and_outlives_its_coordinator(start):
    _, a, b, _ = start()
    member = claim(ask(a, join_request()))
    plan = bytes(3 << 20)  # more than max.message.bytes
    with stall(b, a) as stalled:
        synced = submit(a, groups.SyncGroupRequest("g", member, {member.member_id: plan}))
        stalled.wait()
        assert state_of(a) == "CompletingRebalance"
        assert not synced.done()
    assert synced.result().assignment == plan
    a.kill()
    offsets(b)
    assert ask(b, groups.SyncGroupRequest("g", member, {})).assignment == plan


def test_a_deposed_coordinator_turns_away_all_who_wait(start):
    cluster, a, b, c = start({"offsets.commit.timeout.ms": 600_000})
    member = lone_member(a)
    with stall(c, a) as stalled, Admin(cluster.grpc_servers) as admin:
        commits = groups.CommitOffsetsRequest("g", member, commit_request(1).offsets)
        waiting = [submit(a, commits), submit(a, join_request())]
        stalled.wait()
        eventually(lambda: state_of(a) == "PreparingRebalance")
        admin.reassign({HOME: [b.id, a.id, c.id]})
        admin.elect_leaders([HOME])
        assert [code_of(each) for each in waiting] == [ErrorCode.NOT_COORDINATOR] * 2


def test_a_join_whose_connection_broke_still_counts_and_its_member_then_expires(start):
    _, a, _, _ = start()
    member = lone_member(a)
    held = submit(a, groups.HeartbeatRequest("g", member, max_wait_ms=60_000))
    abandoned = submit(a, join_request(session_timeout_ms=500))
    assert code_of(held) == ErrorCode.REBALANCE_IN_PROGRESS
    abandoned.cancel()
    assert len(ask(a, join_request(member.member_id)).members) == 2
    eventually(lambda: len(ask(a, groups.DescribeGroupRequest("g")).members) == 1)


def test_a_topic_made_again_while_the_group_had_no_coordinator_inherits_no_offsets(start_cluster):
    cluster = start_cluster(config={"offsets.topic.replication.factor": 1})
    a = cluster.broker(cluster.leader(*HOME))
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t")
        commit(a, 5)
        a.kill()
        admin.delete_topic("t")
        admin.create_topic("t")
    a.start()
    assert offsets(a) == []
    eventually(lambda: replica(a, HOME).high_watermark == 2)


def test_the_log_stays_small_under_many_commits_and_is_loaded_whole(start):
    cluster, a, b, _ = start({"offsets.topic.segment.bytes": 64 << 10, "log.cleaner.backoff.ms": 50})
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("wide", partitions=20)
    partitions = [TopicPartition("wide", index) for index in range(20)]
    for first in range(0, 750, 25):
        send_together(a, [commit_request(offset, partitions) for offset in range(first, first + 25)])
    eventually(lambda: all(replica(each, HOME).size_bytes < 200 << 10 for each in cluster.brokers))
    assert replica(a, HOME).end_offset == 15_000
    a.kill()
    assert offsets(b) == [749] * 20
