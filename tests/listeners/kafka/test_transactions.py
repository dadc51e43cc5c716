"""Transactions on Kafka's protocol, against one broker with no settings for them."""

import pytest
from confluent_kafka import KafkaException, TopicPartition

from kafkalite.api.errors import ErrorCode
from kafkalite.faults.kinds import Fault
from tests.listeners.kafka.client import Client, committing
from tests.listeners.kafka.transacting import Holder
from tests.support import stock
from tests.support.waiting import eventually


def transactional(cluster, name):
    producer = stock.producer(cluster, transactional_id=name)
    producer.init_transactions(60)
    return producer


def first_committed(cluster, topic):
    with stock.consumer(cluster, topic) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return stock.take(consumer, 1)[0]


def test_a_stock_producer_aborts_and_commits_with_offsets_on_a_default_single_broker(lone_cluster, topic):
    producer = transactional(lone_cluster, topic)
    with stock.consumer(lone_cluster, topic) as consumer:
        for offset, end in ((7, producer.commit_transaction), (9, producer.abort_transaction)):
            producer.begin_transaction()
            stock.write(producer, topic, [b"%d" % offset])
            producer.send_offsets_to_transaction(
                [TopicPartition(topic, 0, offset)], consumer.consumer_group_metadata(), 60
            )
            end(60)
        producer.begin_transaction()
        stock.write(producer, topic, [b"last"])
        producer.commit_transaction(60)

        assert consumer.committed([TopicPartition(topic, 0)], 60)[0].offset == 7
        consumer.assign([TopicPartition(topic, 0, 0)])
        assert stock.take(consumer, 2) == [b"7", b"last"]


def test_a_new_stock_producer_fences_the_old(lone_cluster, topic):
    old = transactional(lone_cluster, topic)
    old.begin_transaction()
    stock.write(old, topic, [b"zombie"])
    new = transactional(lone_cluster, topic)
    with pytest.raises(KafkaException, match="fenced") as refusal:
        old.commit_transaction(60)
    assert refusal.value.args[0].fatal()
    new.begin_transaction()
    stock.write(new, topic, [b"new"])
    new.commit_transaction(60)
    assert first_committed(lone_cluster, topic) == b"new"


@pytest.mark.parametrize("late_in", ["the network", "the broker"])
def test_an_abort_on_a_replaced_connection_cannot_end_the_next_transaction(
    lone_cluster, broker, client, topic, late_in
):
    holder = Holder.start(client, topic)
    client.ask("AddPartitionsToTxn", **holder.adding(topic))
    client.ask("Produce", **holder.writing(topic, b"first"))
    is_held = late_in == "the broker"
    with Client(broker.kafka_address) as newer:
        with broker.inject(Fault("EndTransactionRequest", times=int(is_held))) as held:
            if is_held:
                client.send("EndTxn", **holder.ending(commit=False))
                held.wait()
            assert not newer.ask("EndTxn", **holder.ending(commit=False)).error_code
            newer.ask("AddPartitionsToTxn", **holder.adding(topic))
            newer.ask("Produce", **holder.writing(topic, b"second", sequence=1))
        if not is_held:
            client.send("EndTxn", **holder.ending(commit=False))
        assert client.receive() is None
        assert not newer.ask("EndTxn", **holder.ending(commit=True)).error_code
    assert first_committed(lone_cluster, topic) == b"second"


def test_a_replaced_producer_is_told_so_on_its_old_connection(broker, client, fresh_name):
    old = Holder.start(client, fresh_name)
    with Client(broker.kafka_address) as newer:
        Holder.start(newer, fresh_name)
    assert client.ask("EndTxn", **old.ending(commit=True)).error_code == ErrorCode.PRODUCER_FENCED


def test_only_a_partition_with_a_pending_offset_is_unstable(client, topic):
    client.ask(
        "CreatePartitions", topics=[{"name": topic, "count": 2, "assignments": None}], timeout_ms=20_000
    )
    holder = Holder.start(client, topic)
    for partition in (0, 1):
        client.ask("OffsetCommit", **committing(topic, topic, 1, partition))
    client.ask("AddOffsetsToTxn", **holder.adding_offsets(topic))
    client.ask("TxnOffsetCommit", **holder.committing(topic, topic, 5))
    for topics in (None, [{"name": topic, "partition_indexes": [0, 1]}]):
        [found] = client.ask("OffsetFetch", group_id=topic, topics=topics, require_stable=True).topics
        assert [(each.committed_offset, each.error_code) for each in found.partitions] == [
            (-1, ErrorCode.UNSTABLE_OFFSET_COMMIT),
            (1, 0),
        ]


def test_in_v2_nothing_late_from_one_transaction_touches_the_next(lone_cluster, client, topic):
    old = Holder.start(client, topic)
    assert not written(client, old, topic, b"aborted")
    new = old.after(client.ask("EndTxn", 5, **old.ending(commit=False)))
    assert not written(client, new, topic, b"second")
    assert not offset_committed(client, new, topic, 1)

    assert written(client, old, topic, b"late", sequence=1) == ErrorCode.INVALID_PRODUCER_EPOCH
    assert offset_committed(client, old, topic, 99) == ErrorCode.INVALID_PRODUCER_EPOCH
    assert client.ask("EndTxn", 5, **old.ending(commit=False)).error_code == ErrorCode.PRODUCER_FENCED

    new.after(client.ask("EndTxn", 5, **new.ending(commit=True)))
    assert first_committed(lone_cluster, topic) == b"second"
    with stock.consumer(lone_cluster, topic) as consumer:
        assert consumer.committed([TopicPartition(topic, 0)], 60)[0].offset == 1


def test_a_marker_voids_the_confirmation_of_a_v2_write_from_a_client_that_ends_in_v1(broker, client, topic):
    holder = Holder.start(client, topic)
    with Client(broker.kafka_address) as writer:
        with broker.inject(Fault("ConfirmTransactionRequest.reply", times=1)) as held:
            writer.send("Produce", 12, **holder.writing(topic, b"late"))
            held.wait()
            client.ask("EndTxn", **holder.ending(commit=False))
            eventually(lambda: state_of(client, holder) == "CompleteAbort")
        writer.receive()
    assert state_of(client, holder) == "Ongoing"  # or the write would hold the stable offset for ever


def written(client, holder, topic, value, sequence=0):
    answer = client.ask("Produce", 12, **holder.writing(topic, value, sequence))
    return answer.responses[0].partition_responses[0].error_code


def offset_committed(client, holder, topic, offset):
    answer = client.ask("TxnOffsetCommit", 5, **holder.committing(topic, topic, offset))
    return answer.topics[0].partitions[0].error_code


def state_of(client, holder):
    described = client.ask("DescribeTransactions", transactional_ids=[holder.transactional_id])
    return described.transaction_states[0].transaction_state
