"""What a stock client sees of moves, rebalances and cleaning on demand, and what the waits wait for."""

import pytest
from confluent_kafka import TopicPartition

from kafkalite import InvalidRequestError, TimedOutError
from tests.support import stock
from tests.support.waiting import eventually


@pytest.fixture
def cluster(kafkalite_cluster):
    kafkalite_cluster.create_topic("t", partitions=2)
    return kafkalite_cluster


def test_a_producer_follows_a_moved_leader(cluster):
    producer, old = stock.producer(cluster, enable_idempotence=True), cluster.leader("t", 0)
    stock.send(producer, "t", b"before")
    cluster.fail_requests("ElectLeaders", "NOT_CONTROLLER")  # faults are for clients only
    new = cluster.move_leader("t", 0)
    assert stock.send(producer, "t", b"after").offset() == 1
    assert stock.described(producer, "t").leader == new != old
    assert cluster.move_leader("t", 0, to=old) == cluster.leader("t", 0) == old
    with pytest.raises(InvalidRequestError, match="Broker 7 has no replica of t-0"):
        cluster.move_leader("t", 0, to=7)


def test_a_group_keeps_its_commits_when_its_coordinator_moves(cluster):
    admin, old = stock.admin(cluster), cluster.coordinator("g")
    with stock.consumer(cluster) as consumer:
        consumer.commit(offsets=[TopicPartition("t", 0, 7)], asynchronous=False)
        new = cluster.move_coordinator("g")
        assert consumer.committed([TopicPartition("t", 0)], 30)[0].offset == 7
    assert admin.describe_consumer_groups(["g"])["g"].result().coordinator.id == new != old


def test_a_transaction_commits_through_a_move_of_its_coordinator(cluster):
    producer, old = stock.producer(cluster, transactional_id="tx"), cluster.coordinator(transactional_id="tx")
    producer.init_transactions(30)
    producer.begin_transaction()
    stock.send(producer, "t", b"x")
    assert cluster.move_coordinator(transactional_id="tx") != old
    producer.commit_transaction(30)
    eventually(lambda: stock.read(cluster, "t") == [b"x"])


def test_a_forced_rebalance_assigns_again(cluster):
    with pytest.raises(InvalidRequestError, match="no members"):
        cluster.force_rebalance("g")
    with stock.member(cluster, "t") as (consumer, assignments):
        eventually(lambda: consumer.poll(0.05) or assignments)
        cluster.force_rebalance("g")
        eventually(lambda: consumer.poll(0.05) or len(assignments) == 2)


def test_retention_and_compaction_run_when_asked(kafkalite_cluster_factory):
    never = {"log.retention.check.interval.ms": 3_600_000, "log.cleaner.backoff.ms": 3_600_000}
    cluster = kafkalite_cluster_factory(1, config=never)
    cluster.create_topic("aged", config={"retention.ms": 1})
    cluster.create_topic("keyed", config={"cleanup.policy": "compact"})
    producer = stock.producer(cluster)
    for topic in ("aged", "keyed"):
        for key, value in [(b"a", b"a1"), (b"b", b"b1"), (b"a", b"a2")]:
            stock.send(producer, topic, value, key)
        assert len(stock.read(cluster, topic)) == 3
    cluster.run_retention("aged")
    cluster.run_compaction("keyed")
    assert (stock.read(cluster, "aged"), stock.read(cluster, "keyed")) == ([], [b"b1", b"a2"])
    with pytest.raises(InvalidRequestError, match="lacks 'compact'"):
        cluster.run_compaction("aged")


def test_zero_lag_needs_a_commit_on_every_assigned_partition_but_none_past_a_marker(cluster):
    producer = stock.producer(cluster, transactional_id="tx")
    producer.init_transactions(30)
    for end in (producer.commit_transaction, producer.abort_transaction):
        producer.begin_transaction()
        stock.send_all(producer, [("t", index, None, b"x") for index in (0, 1)])
        end(30)
    with pytest.raises(TimedOutError, match="neither commits nor members"):
        cluster.wait_for_zero_lag("g", timeout=0.2)
    with stock.member(cluster, "t") as (consumer, _):
        first, second = stock.poll(consumer), stock.poll(consumer)
        consumer.commit(first, asynchronous=False)
        with pytest.raises(TimedOutError, match=f"committed nothing of t-{second.partition()}"):
            cluster.wait_for_zero_lag("g", timeout=0.2)
        consumer.commit(second, asynchronous=False)
        cluster.wait_for_zero_lag("g")
    cluster.wait_for_zero_lag("g", "t")


def test_a_wrong_argument_is_refused_and_stops_no_broker(cluster):
    with pytest.raises(InvalidRequestError, match="wrong argument"):
        cluster.leader("t", "0")
    with pytest.raises(InvalidRequestError, match="wrong type"):
        cluster.create_topic("other", partitions="3")
    assert len(cluster.pids()) == 5
