"""Changing a running cluster: topics, their settings, leaders and replicas."""

import asyncio

import pytest

from kafkalite import (
    Admin,
    ConfigError,
    Consumer,
    ErrorCode,
    Fault,
    InvalidRequestError,
    KafkaliteError,
    Producer,
    TimedOutError,
    TopicExistsError,
    UnknownTopicError,
    aio,
)
from kafkalite.api.data import ProduceBatch, ProduceRequest
from kafkalite.api.metadata import MetadataRequest
from tests.support.probe import (
    T0,
    Load,
    await_isr,
    batch_of,
    commit,
    create_t,
    node,
    replica,
    segments,
    state,
    stored_values,
    submit,
    values,
    write,
)
from tests.support.waiting import eventually


@pytest.fixture
def shared_admin(shared_cluster):
    with Admin(shared_cluster.grpc_servers) as admin:
        yield admin


def test_a_topic_is_there_or_gone_on_every_broker_when_the_call_returns(
    shared_cluster, shared_admin, fresh_name
):
    def seen():
        request = MetadataRequest((fresh_name,))
        return [submit(each, request).result().topics[0].error is None for each in shared_cluster.brokers]

    for _ in range(5):
        shared_admin.create_topic(fresh_name)
        assert seen() == [True] * 3
        with pytest.raises(TopicExistsError):
            shared_admin.create_topic(fresh_name)
        shared_admin.delete_topic(fresh_name)
        assert seen() == [False] * 3
    with pytest.raises(UnknownTopicError, match=fresh_name):
        shared_admin.delete_topic(fresh_name)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"name": "a/b"}, InvalidRequestError, "not a legal topic name"),
        ({"name": ".."}, InvalidRequestError, "not a legal topic name"),
        ({"name": "x" * 250}, InvalidRequestError, "not a legal topic name"),
        ({"name": "bad\n"}, InvalidRequestError, "not a legal topic name"),
        ({"replication_factor": 4}, InvalidRequestError, "number of brokers, 3, not 4"),
        ({"replication_factor": 0}, InvalidRequestError, "replication factor"),
        ({"partitions": 0}, InvalidRequestError, "partition count"),
        ({"partitions": 2**31 - 1}, InvalidRequestError, "from 1 to 10000"),
        ({"partitions": "six"}, InvalidRequestError, "wrong type"),
        ({"assignment": [[0, 0]]}, InvalidRequestError, "distinct brokers"),
        ({"assignment": [[7]]}, InvalidRequestError, "distinct brokers"),
        ({"assignment": [[0], [1, 2]]}, InvalidRequestError, "replicas to each"),
        ({"config": {"retention.mss": 1}}, ConfigError, "did you mean 'retention.ms'"),
        ({"config": {"retention.ms": "soon"}}, ConfigError, "retention.ms must be a whole number"),
        ({"config": {"cleanup.policy": "shred"}}, ConfigError, "one of delete, compact"),
    ],
)
def test_a_bad_topic_is_refused_with_its_cause(shared_admin, arguments, error, message):
    with pytest.raises(error, match=message):
        shared_admin.create_topic(**{"name": "bad"} | arguments)
    assert "bad" not in shared_admin.list_topics()


def test_the_internal_topics_cannot_be_harmed_by_a_client(shared_cluster, shared_admin):
    name = "__consumer_offsets"
    with pytest.raises(InvalidRequestError, match="internal"):
        shared_admin.delete_topic(name)
    with pytest.raises(InvalidRequestError, match="cannot grow"):
        shared_admin.add_partitions(name, 51)
    with pytest.raises(ConfigError, match="compact"):
        shared_admin.alter_topic_config(name, {"cleanup.policy": None})
    request = ProduceRequest((ProduceBatch(T0._replace(topic=name), batch_of(b"x")),), -1, 1000)
    assert "Only brokers" in str(submit(shared_cluster.broker(0), request).result().batches[0].error)


def test_a_corrupt_or_oversized_batch_is_refused_and_the_log_goes_on(cluster):
    a, _, _ = create_t(cluster, {"max.message.bytes": 1000})
    corrupt = batch_of(b"value")
    corrupt[-2] ^= 1
    assert write(a, records=corrupt).error.code == ErrorCode.CORRUPT_MESSAGE
    assert write(a, records=b"short").error is not None
    assert write(a, bytes(1000)).error.code == ErrorCode.MESSAGE_TOO_LARGE
    assert write(a, b"x", acks=2).error.code == ErrorCode.INVALID_REQUIRED_ACKS
    assert commit(a, b"good") == 0


def test_added_partitions_follow_the_same_formula(shared_admin, fresh_name):
    shared_admin.create_topic(fresh_name, partitions=2, replication_factor=2)
    shared_admin.add_partitions(fresh_name, 4)
    assert [each.replicas for each in shared_admin.describe_topic(fresh_name).partitions[2:]] == [
        (2, 0),
        (0, 1),
    ]
    with pytest.raises(InvalidRequestError, match="from 5 to"):
        shared_admin.add_partitions(fresh_name, 4)


def test_a_changed_setting_is_in_force_at_once_and_none_restores_the_default(cluster, admin):
    a, _, _ = create_t(cluster, {"retention.ms": -1})
    admin.alter_topic_config("t", {"max.message.bytes": 100})
    assert write(a, bytes(200)).error.code == ErrorCode.MESSAGE_TOO_LARGE
    admin.alter_topic_config("t", {"max.message.bytes": None})
    commit(a, bytes(200))
    config = admin.topic_config("t")
    assert (config["retention.ms"], config["min.insync.replicas"]) == ("-1", "2")


def test_the_asyncio_admin_is_the_same_client(shared_cluster, fresh_name):
    async def story():
        async with aio.Admin(shared_cluster.grpc_servers) as admin:
            await asyncio.gather(*(admin.create_topic(f"{fresh_name}-{n}") for n in range(3)))
            assert {f"{fresh_name}-{n}" for n in range(3)} <= set(await admin.list_topics())
        with pytest.raises(InvalidRequestError, match="closed"):
            await admin.list_topics()

    asyncio.run(story())


def test_a_client_is_told_what_is_wrong_with_its_address(start_cluster):
    cluster = start_cluster(brokers=1)
    with Admin(cluster.bootstrap_servers) as admin, pytest.raises(ConfigError, match="grpc_servers"):
        admin.create_topic("orders")
    with pytest.raises(ConfigError, match="host:port"):
        Admin("localhost")
    cluster.broker(0).kill()
    with Admin(cluster.grpc_servers, timeout=0.5) as admin, pytest.raises(TimedOutError, match="refused"):
        admin.list_topics()


def test_a_returned_broker_gets_its_partitions_back_by_itself(start_cluster):
    cluster = start_cluster(config={"leader.imbalance.check.interval.seconds": 1})
    a, b, _ = create_t(cluster)
    with Load(cluster):
        a.kill()
        assert cluster.leader(*T0) == b.id
        with Admin(cluster.grpc_servers) as admin, pytest.raises(KafkaliteError, match="not in sync"):
            admin.elect_leaders([T0])
        a.start()
        eventually(lambda: cluster.leader(*T0) == a.id)


def test_a_move_adds_then_waits_for_the_isr_then_removes_and_survives_the_controller(cluster, admin):
    a, b, c = create_t(cluster)
    admin.reassign({T0: [a.id]}, wait=True)
    commit(a, b"x")
    with a.inject(Fault("ReplicaFetch", peer=b.id)):
        admin.reassign({T0: [b.id]})
        assert admin.reassignments() == {T0: (b.id,)}
        c.kill()
        cluster.controller()
        assert node(cluster, "/brokers/topics/t")["adding_replicas"] == {"0": [b.id]}
        assert (state(cluster)["leader"], commit(a, b"y")) == (a.id, 1)
    eventually(lambda: not admin.reassignments() and not segments(a))
    assert cluster.leader(*T0) == b.id
    assert values(cluster) == stored_values(b) == [b"x", b"y"]


def test_a_cancelled_move_goes_back(cluster, admin):
    admin.create_topic("t", assignment=[[0, 1]])
    commit(cluster.broker(0), b"x")
    with cluster.broker(0).inject(Fault("ReplicaFetch", peer=2)):
        admin.reassign({T0: [0, 2]})
        admin.reassign({T0: None})
    assert admin.describe_topic("t").partitions[0].replicas == (0, 1)
    assert replica(cluster.broker(2)) is None
    with pytest.raises(KafkaliteError, match="not being reassigned"):
        admin.reassign({T0: None})


def test_a_broker_that_was_down_while_a_partition_moved_away_deletes_its_copy(cluster, admin):
    a, b, c = create_t(cluster)
    commit(a, b"x")
    b.kill()
    admin.reassign({T0: [a.id, c.id]}, wait=True)
    b.start()
    await_isr(cluster, a, c)
    assert not segments(b)


def test_draining_a_broker_under_load_loses_nothing_and_shows_the_client_no_error(start_cluster):
    cluster = start_cluster(brokers=4)
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t", partitions=8)
        with Load(cluster):
            admin.drain_broker(0)
            eventually(lambda: admin.describe_logs(0) == {})
            cluster.broker(0).stop()
        cluster.wait_for_full_isr("t")  # and until every broker, since any may be asked, knows who is left
        assert all(len(each.isr) == 3 for each in admin.describe_topic("t").partitions)
        assert len(admin.describe_cluster().brokers) == 3
        with pytest.raises(InvalidRequestError, match="No live broker is free"):
            admin.drain_broker(1)

    with (
        Admin(cluster.grpc_servers, timeout=3) as admin,
        pytest.raises(TimedOutError, match="broker 0 is not"),
    ):
        admin.reassign({("t", 0): [0, 1, 2]}, wait=True)


def test_a_commit_for_a_topic_that_has_been_made_again_is_refused(shared_cluster, shared_admin, fresh_name):
    with Producer(shared_cluster.grpc_servers) as producer:
        producer.send(fresh_name, b"old")
    with Consumer(shared_cluster.grpc_servers, group_id=fresh_name, enable_auto_commit=False) as consumer:
        consumer.assign([(fresh_name, 0)])
        eventually(lambda: consumer.poll(timeout=0.1))
        shared_admin.delete_topic(fresh_name)
        shared_admin.create_topic(fresh_name)
        with pytest.raises(UnknownTopicError, match="made again"):
            consumer.commit({(fresh_name, 0): 1})
    assert shared_admin.group_offsets(fresh_name) == {}
