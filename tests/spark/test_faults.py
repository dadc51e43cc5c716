import itertools

import pyarrow as pa
import pytest

from kafkalite import Admin, Consumer, Producer
from pyspark_kafkalite.ranges import DataLossError
from tests.spark.tasks import offsets_in, reader_of
from tests.support.waiting import eventually


def fill(cluster, topic, count, size):
    with Producer(cluster.grpc_servers) as producer:
        producer.send_arrow(topic, pa.table({"value": pa.repeat(pa.scalar(bytes(size)), count)}))


def test_a_task_rides_through_its_leaders_death_and_holds_little_at_a_time(cluster, admin):
    count, size = 8000, 10_000  # far more than a consumer reads ahead
    admin.create_topic("large")
    fill(cluster, "large", count, size)
    reader = reader_of(cluster, subscribe="large")
    [task] = reader.partitions()
    before = pa.total_allocated_bytes()
    batches = reader.read(task)
    offsets = offsets_in(itertools.islice(batches, 1))

    cluster.broker(cluster.leader("large", 0)).kill()

    for batch in batches:
        offsets += offsets_in([batch])
        assert pa.total_allocated_bytes() - before < count * size / 2
    assert offsets == list(range(count))


def test_ranges_end_though_compaction_has_emptied_them(shared_cluster, shared_admin, fresh_name):
    servers = shared_cluster.grpc_servers
    config = {"cleanup.policy": "compact", "segment.bytes": 14, "min.cleanable.dirty.ratio": 0}
    shared_admin.create_topic(fresh_name, config=config)
    with Producer(servers) as producer:
        for key in [b"kept", *[b"rewritten"] * 8, b"last"]:
            producer.send(fresh_name, b"x", key=key).result()

    def is_compacted():
        with Consumer(servers) as consumer:
            consumer.assign([(fresh_name, 0)])
            consumer.seek((fresh_name, 0), 1)
            return consumer.poll(30)[0].offset == 8

    eventually(is_compacted)
    reader = reader_of(shared_cluster, subscribe=fresh_name, maxRecordsPerPartition=2)

    assert [offsets_in(reader.read(task)) for task in reader.partitions()] == [[0], [], [], [], [8, 9]]


def test_a_log_that_an_unclean_election_shortened_is_a_loss_and_not_a_wait(start_cluster):
    cluster = start_cluster(brokers=3)
    config = {"unclean.leader.election.enable": True, "min.insync.replicas": 1}
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("orders", assignment=[[1, 2]], config=config)
    fill(cluster, "orders", 4, 1)
    cluster.broker(2).stop()
    fill(cluster, "orders", 6, 1)
    strict = reader_of(cluster, subscribe="orders")
    [task] = strict.partitions()

    cluster.broker(1).kill()
    cluster.broker(2).start()

    with pytest.raises(DataLossError, match="Offsets 4 to 9 of orders-0"):
        list(strict.read(task))
    assert offsets_in(reader_of(cluster, subscribe="orders", failOnDataLoss=False).read(task)) == [0, 1, 2, 3]
