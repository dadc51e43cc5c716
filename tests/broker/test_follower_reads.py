"""A consumer that names its rack reads committed records from an in-sync follower there."""

import contextlib
import json

import confluent_kafka

from kafkalite import Admin, ErrorCode, Producer
from kafkalite.api.data import FetchPosition, FetchRequest
from kafkalite.config.broker_config import RACK_AWARE_SELECTOR
from tests.listeners.kafka.fetching import Reader
from tests.support.probe import T0, await_isr, begin_write, commit, replica, stall, submit
from tests.support.waiting import eventually


def start_in_racks(start_cluster, max_lag_ms):
    config = {"replica.selector.class": RACK_AWARE_SELECTOR, "replica.lag.time.max.ms": max_lag_ms}
    cluster = start_cluster(config=config, broker_config=lambda id: {"broker.rack": "abc"[id]})
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t")
    return cluster


def begin_fetch(broker, offset, rack="b", max_wait_ms=0, read_committed=False, leader_epoch=None):
    position = FetchPosition(T0, offset, 1 << 20, leader_epoch)
    request = FetchRequest((position,), max_wait_ms, 1 << 20, 1, read_committed, rack)
    return submit(broker, request, lambda answer: answer.partitions[0])


def fetch(*args, **options):
    return begin_fetch(*args, **options).result()


def test_a_follower_serves_only_what_is_committed_and_leaves_the_range_to_the_leader(start_cluster):
    cluster = start_in_racks(start_cluster, 60_000)
    leader, near, far = cluster.brokers
    commit(leader, b"first")
    assert [fetch(leader, 0, rack).preferred_replica for rack in ("a", "b", "c", "d", "")] == [
        None,
        1,
        2,
        None,
        None,
    ]
    assert b"first" in bytes(fetch(near, 0, max_wait_ms=30_000).records)
    assert fetch(near, 0, "").error.code == ErrorCode.NOT_LEADER_OR_FOLLOWER
    assert fetch(near, 0, leader_epoch=7).error.code == ErrorCode.UNKNOWN_LEADER_EPOCH

    stalled = stall(far, leader)
    writing = begin_write(leader, b"second")
    eventually(lambda: replica(near).end_offset == 2)
    uncommitted = fetch(near, 1)
    assert (uncommitted.records, uncommitted.high_watermark, uncommitted.error) == (b"", 1, None)
    waiting = begin_fetch(near, 1, max_wait_ms=600_000)
    stalled.lift()
    assert writing.result().error is None and b"second" in bytes(waiting.result(30).records)

    with Admin(cluster.grpc_servers) as admin:
        admin.delete_records({T0: 1})
        assert [broker.rack for broker in admin.describe_cluster().brokers] == ["a", "b", "c"]
    for offset in (0, 3):
        assert (fetch(near, offset).preferred_replica, fetch(near, offset).error) == (0, None)
        assert fetch(leader, offset).error.code == ErrorCode.OFFSET_OUT_OF_RANGE


def test_a_stock_consumer_reads_transactions_from_its_rack_and_goes_on_when_that_is_cut_off(start_cluster):
    cluster = start_in_racks(start_cluster, 1500)
    leader, near, far = cluster.brokers
    served_by, read = [], []

    def on_stats(text):
        served_by.append(
            json.loads(text)["topics"].get("t", {}).get("partitions", {}).get("0", {}).get("broker")
        )

    settings = {"bootstrap.servers": cluster.bootstrap_servers, "group.id": "g", "client.rack": "b"}
    settings |= {
        "auto.offset.reset": "error",
        "stats_cb": on_stats,
        "statistics.interval.ms": 20,
        "log_level": 0,
    }

    def has_read(*values, broker):
        read.extend(each.error() or each.value() for each in consumer.consume(10, 0.05))
        return read == [*values] and served_by[-1:] == [broker.id]

    with Producer(cluster.grpc_servers, transactional_id="shop") as producer:
        for value, end in ((b"aborted", producer.abort_transaction), (b"paid", producer.commit_transaction)):
            producer.begin_transaction()
            producer.send("t", value).result()
            end()
        producer.begin_transaction()
        producer.send("t", b"open").result()
        eventually(lambda: fetch(near, 0).high_watermark == 5)
        assert fetch(near, 0, read_committed=True).next_offset == 4
        with contextlib.closing(confluent_kafka.Consumer(settings)) as consumer:
            consumer.assign([confluent_kafka.TopicPartition("t", 0, 0)])
            eventually(lambda: has_read(b"paid", broker=near))
            producer.commit_transaction()
            eventually(lambda: has_read(b"paid", b"open", broker=near))

            waiting = begin_fetch(near, 6, max_wait_ms=600_000)
            stall(near, leader)
            commit(leader, b"later")
            await_isr(cluster, leader, far)
            assert waiting.result(30).preferred_replica == leader.id
            eventually(lambda: has_read(b"paid", b"open", b"later", broker=leader))


def test_an_idle_fetch_session_is_sent_away_from_a_follower_that_is_cut_off(start_cluster):
    cluster = start_in_racks(start_cluster, 1500)
    leader, near, far = cluster.brokers
    with Reader(near, "t", in_session=True) as reader:
        assert reader.read({0: 0}, rack_id="b")[0].preferred_read_replica == -1
        stall(near, leader)
        commit(leader, b"later")
        await_isr(cluster, leader, far)
        assert eventually(lambda: reader.read({}, rack_id="b"))[0].preferred_read_replica == leader.id
