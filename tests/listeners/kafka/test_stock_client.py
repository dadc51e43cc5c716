"""confluent-kafka, unchanged."""

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, ElectionType, TopicCollection
from confluent_kafka import TopicPartition as Partition
from confluent_kafka.admin import ConfigResource, NewPartitions, NewTopic, OffsetSpec

from kafkalite.records.batch import COMPRESSION_MASK, batches
from kafkalite.records.compression import Compression
from tests.listeners.kafka.client import Client
from tests.support import stock
from tests.support.stock import only
from tests.support.waiting import eventually


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_repetitive_data_is_stored_in_the_producers_codec(lone_cluster, client, topic, codec):
    values = [b"again and " * 100] * 100
    stock.write(stock.producer(lone_cluster, compression_type=codec), topic, values)
    stored = {header.attributes & COMPRESSION_MASK for header, _ in batches(client.fetch(topic).records)}
    assert stored == {Compression.named(codec)}
    with stock.consumer(lone_cluster, topic) as consumer:
        consumer.assign([Partition(topic, 0, 0)])
        assert stock.take(consumer, 100) == values


def test_a_group_resumes_from_its_commit_and_can_be_administered(shared_cluster, replicated_topic):
    topic = group = replicated_topic
    admin = stock.admin(shared_cluster)
    stock.write(stock.producer(shared_cluster), topic, [b"a", b"b", b"c"])
    for expected in ([b"a", b"b"], [b"c"]):
        with stock.consumer(shared_cluster, group) as consumer:
            consumer.subscribe([topic])
            assert stock.take(consumer, len(expected)) == expected
            consumer.commit(asynchronous=False)
            [member] = only(admin.describe_consumer_groups([group])).members
            assert member.assignment.topic_partitions == [Partition(topic, 0)]

    offsets = only(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
    assert [each.offset for each in offsets.topic_partitions] == [3]
    assert group in [each.group_id for each in admin.list_consumer_groups().result(30).valid]
    only(admin.delete_consumer_groups([group]))
    assert group not in [each.group_id for each in admin.list_consumer_groups().result(30).valid]


def test_a_topic_can_be_administered(shared_cluster, fresh_name):
    admin = stock.admin(shared_cluster)
    only(admin.create_topics([NewTopic(fresh_name, 2, 3, config={"retention.ms": "5000"})]))
    only(admin.create_partitions([NewPartitions(fresh_name, 3)]))

    described = only(admin.describe_topics(TopicCollection([fresh_name])))
    assert [len(each.isr) for each in described.partitions] == [3, 3, 3]
    assert only(admin.describe_configs([ConfigResource("topic", fresh_name)]))["retention.ms"].value == "5000"
    assert only(admin.describe_configs([ConfigResource("broker", "2")]))["broker.id"].value == "2"
    assert only(admin.list_offsets({Partition(fresh_name, 2): OffsetSpec.latest()})).offset == 0
    assert len(admin.describe_cluster().result(30).nodes) == 3
    [unneeded] = admin.elect_leaders(ElectionType.PREFERRED, [Partition(fresh_name, 0)]).result(30).values()
    assert "ELECTION_NOT_NEEDED" in repr(unneeded)

    only(admin.delete_topics([fresh_name]))
    assert fresh_name not in admin.list_topics(timeout=30).topics


def test_a_replica_can_be_moved(shared_cluster, fresh_name):
    admin = stock.admin(shared_cluster)
    only(admin.create_topics([NewTopic(fresh_name, 1, replica_assignment=[[0]])]))
    with Client(shared_cluster.brokers[1].kafka_address) as client:
        move = {"name": fresh_name, "partitions": [{"partition_index": 0, "replicas": [2]}]}
        assert (
            not client.ask("AlterPartitionReassignments", topics=[move]).responses[0].partitions[0].error_code
        )
        eventually(lambda: not client.ask("ListPartitionReassignments").topics)
        [moved] = client.ask("Metadata", topics=[{"name": fresh_name}]).topics[0].partitions
        assert moved.replica_nodes == [2]
