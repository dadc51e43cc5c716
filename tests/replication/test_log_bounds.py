"""Retention and compaction, as a cluster's users see them on every replica."""

import itertools
import random

import pytest

from kafkalite import Admin, Consumer, Fault, InvalidRecordError, OffsetOutOfRangeError, Producer
from kafkalite.api.admin import AlterTopicConfigRequest, DescribeConfigRequest
from kafkalite.api.data import DeleteRecordsRequest, PartitionOffset
from kafkalite.records.batch import COMPRESSION_MASK, batches
from kafkalite.records.compression import Compression
from kafkalite.records.reader import read_records
from tests.support.probe import (
    T0,
    await_isr,
    commit,
    create_t,
    move_leader,
    read_all,
    replica,
    segments,
    stored_bytes,
    submit,
    values,
)
from tests.support.waiting import eventually

EAGER = {
    "log.retention.check.interval.ms": 20,
    "log.cleaner.backoff.ms": 20,
    "auto.leader.rebalance.enable": False,
}
COMPACTED = {"cleanup.policy": "compact", "segment.bytes": 300, "min.cleanable.dirty.ratio": 0}


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(config=EAGER)


def send(cluster, pairs, **options):
    """One batch for each."""
    with Producer(cluster.grpc_servers, **options) as producer:
        for key, value in pairs:
            producer.send("t", value, key=key).result()


def on_disk(broker):
    """The keys and values in its files, read again if the cleaner swapped them meanwhile."""
    while True:
        try:
            names, data = segments(broker), stored_bytes(broker)
        except FileNotFoundError:
            continue
        if names == segments(broker):
            return [(record.key, record.value) for record in read_records(data, *T0, 0)]


def filler(count):
    return [(b"filler", bytes(200))] * count


def test_retention_by_size_trims_every_replica_and_a_reader_that_was_left_behind_is_told(cluster):
    brokers = create_t(cluster, {"segment.bytes": 2000, "retention.bytes": 5000})
    for number in range(40):
        commit(brokers[0], b"%0900d" % number)
    for broker in brokers:
        eventually(lambda broker=broker: 5000 <= replica(broker).size_bytes < 7000)
    assert [int(value) for value in values(cluster)] == list(range(34, 40))
    with Consumer(cluster.grpc_servers) as consumer:
        consumer.assign([T0])
        consumer.seek(T0, 3)
        with pytest.raises(OffsetOutOfRangeError, match="t-0"):
            consumer.poll(timeout=30)


def test_retention_by_time_spares_a_backfill_of_old_events_until_it_has_been_stored_that_long(cluster, admin):
    a, b, _ = create_t(cluster, {"retention.ms": 3_600_000, "segment.bytes": 100})
    admin.create_topic("witness", assignment=[[a.id]], config={"retention.ms": 1})
    with Producer(cluster.grpc_servers) as producer:
        for topic in ("t", "t", "witness"):
            producer.send(topic, b"from 1970", timestamp=1000).result()
    eventually(lambda: replica(a, ("witness", 0)).start_offset == 1)  # so retention has run since
    assert values(cluster) == [b"from 1970"] * 2

    admin.alter_topic_config("t", {"retention.ms": 1})
    eventually(lambda: replica(a).start_offset == replica(b).start_offset == 2)
    assert commit(a, b"next") == 2


def test_deleting_records_again_succeeds_under_a_new_leader(cluster):
    a, b, _ = create_t(cluster)
    commit(a, b"x", b"y")
    request = DeleteRecordsRequest((PartitionOffset(T0, 1),), 10_000)
    assert submit(a, request).result().partitions[0].offset == 1
    move_leader(cluster, b)
    assert submit(b, request).result().partitions[0].offset == 1


def test_a_follower_applies_no_retention_until_its_leader_has(cluster):
    a, b, c = create_t(cluster)
    commit(a, b"x", b"y")
    eventually(lambda: replica(b).high_watermark == 2)
    with a.inject(Fault("ClusterUpdate")):
        submit(c, AlterTopicConfigRequest("t", {"retention.ms": "1"}))
        eventually(
            lambda: any(
                (entry.name, entry.value) == ("retention.ms", "1")
                for entry in submit(b, DescribeConfigRequest("t")).result().entries
            )
        )
        b.call("run_retention", "t")
        assert replica(b).start_offset == 0
    eventually(lambda: replica(b).start_offset == 2)


def test_a_segment_rolls_by_age(cluster):
    a, _, _ = create_t(cluster, {"segment.ms": 1})
    eventually(lambda: commit(a, b"x") and len(segments(a)) > 1)


def test_log_append_time_replaces_the_producers_timestamp(cluster):
    create_t(cluster, {"message.timestamp.type": "LogAppendTime"})
    with Producer(cluster.grpc_servers) as producer:
        stamped = producer.send("t", b"x", timestamp=1000).result().timestamp
    assert [record.timestamp for record in read_all(cluster)] == [stamped]
    assert stamped > 1_700_000_000_000


@pytest.mark.parametrize(
    ("setting", "stored"), [("producer", "gzip"), ("zstd", "zstd"), ("uncompressed", "none")]
)
def test_a_topics_compression_type_decides_the_stored_codec(cluster, setting, stored):
    _, b, _ = create_t(cluster, {"compression.type": setting})
    send(cluster, [(None, b"again " * 1000)], compression="gzip")
    assert [header.attributes & COMPRESSION_MASK for header, _ in batches(stored_bytes(b))] == [
        Compression.named(stored)
    ]
    assert values(cluster) == [b"again " * 1000]


def test_a_compacted_topic_refuses_a_record_without_a_key(cluster):
    create_t(cluster, COMPACTED)
    with pytest.raises(InvalidRecordError, match="key"):
        send(cluster, [(None, b"x")])


def test_compact_with_delete_does_both(cluster, admin):
    a, _, _ = create_t(cluster, COMPACTED | {"cleanup.policy": "compact,delete"})
    send(cluster, [(b"k", b"1"), (b"k", b"2"), *filler(2)])
    eventually(lambda: (b"k", b"1") not in on_disk(a))
    assert (b"k", b"2") in on_disk(a)
    admin.alter_topic_config("t", {"retention.ms": 1})
    eventually(lambda: not on_disk(a))


def test_a_tombstone_stays_until_every_assigned_replica_has_passed_it(cluster):
    a, b, c = create_t(cluster, COMPACTED | {"delete.retention.ms": 0})
    send(cluster, [(b"secret", b"value")])
    c.stop()
    send(cluster, [(b"secret", None)])
    for turn in range(3):  # each ends with a cleaning that began after the last
        send(cluster, [(b"turn", b"%d" % turn), (b"turn", b"next"), *filler(2)])
        eventually(lambda turn=turn: (b"turn", b"%d" % turn) not in on_disk(a) + on_disk(b))
    assert [value for key, value in on_disk(a) + on_disk(b) if key == b"secret"] == [None, None]

    c.start()
    await_isr(cluster, a, b, c)
    move_leader(cluster, c)
    assert {record.key: record.value for record in read_all(cluster)}.get(b"secret") is None
    eventually(lambda: all(key != b"secret" for broker in (a, b, c) for key, _ in on_disk(broker)))


def test_a_crash_at_each_step_of_cleaning_leaves_every_keys_last_value_on_every_replica(cluster):
    brokers, chance = cluster.brokers, random.Random(7)
    with Admin(cluster.grpc_servers) as admin:
        for step in itertools.count(1):
            # A new topic each time: a growing log would gain steps faster than this takes them.
            create_t(cluster, COMPACTED | {"min.compaction.lag.ms": 10**9})
            victim, marker = brokers[step % 3], (b"marker", b"%d" % step)
            pairs = [(b"%d" % chance.randrange(6), chance.choice([None, b"%d" % n])) for n in range(5)]
            pairs = [marker, *pairs, (b"marker", b"last"), *filler(2)]
            send(cluster, pairs, compression="lz4")
            expected = dict(pairs)
            victim.crash_before_file_change(step, T0)
            admin.alter_topic_config("t", {"min.compaction.lag.ms": 0})
            eventually(lambda v=victim, m=marker: not v.is_running or m not in on_disk(v))
            admin.alter_topic_config("t", {"min.compaction.lag.ms": 10**9})
            has_crashed = not victim.is_running
            victim.kill()
            victim.start()
            await_isr(cluster, *brokers)
            for broker in brokers:
                move_leader(cluster, broker)
                assert {record.key: record.value for record in read_all(cluster)} == expected
            if not has_crashed:
                break
            admin.delete_topic("t")
    assert step > 3


def test_a_damaged_replica_of_a_compacted_topic_cannot_bring_back_a_deleted_key(cluster, admin):
    a, b, _ = create_t(cluster, COMPACTED | {"delete.retention.ms": 0, "min.compaction.lag.ms": 10**9})
    send(cluster, [(b"secret", b"value"), (b"other", b"to be damaged"), (b"secret", None), *filler(2)])
    b.kill()
    admin.alter_topic_config("t", {"min.compaction.lag.ms": 0})
    eventually(lambda: all(key != b"secret" for key, _ in on_disk(a)))
    [path] = [each for each in segments(b) if b"to be damaged" in each.read_bytes()]
    path.write_bytes(path.read_bytes().replace(b"to be damaged", b"is now broken"))
    (path.parent / "log.checkpoint").unlink()  # so that recovery scans it
    b.start()
    await_isr(cluster, *cluster.brokers)
    eventually(lambda: replica(b).end_offset == replica(a).end_offset)
    assert {key for key, _ in on_disk(b)} == {b"other", b"filler"}
