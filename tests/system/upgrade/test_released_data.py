"""Logs and ZooKeeper nodes that version 0.1 wrote open whole."""

import pytest

from kafkalite import Admin, Cluster, Consumer, Producer, TopicPartition
from kafkalite.api.data import InitProducerIdRequest, ProduceBatch, ProduceRequest
from kafkalite.api.transactions import EndTransactionRequest, Transaction
from kafkalite.records.batch import batches
from tests.support.probe import read_all, stored_bytes, submit
from tests.support.waiting import eventually
from tests.system.upgrade import released

ORDERS_0, PAYMENTS = TopicPartition("orders", 0), TopicPartition("payments", 0)


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        data_dir, written_ms = released.unpack(tmp_path_factory.mktemp("upgrade"), monkeypatch)
        cluster = Cluster(3, data_dir=data_dir, config=released.SETTINGS)
    with cluster:
        cluster.wait_for_full_isr()
        yield cluster, written_ms


@pytest.fixture
def cluster(upgraded):
    return upgraded[0]


@pytest.fixture
def admin(cluster):
    with Admin(cluster.grpc_servers) as admin:
        yield admin


def test_every_record_keeps_its_offset(cluster):
    found = {(each.partition, each.offset): each.value for each in read_all(cluster, "orders")}

    written = {(number % 2, number // 2): b"order %d" % number for number in range(60)}
    assert found == {
        (index, offset): value for (index, offset), value in written.items() if not index or offset >= 5
    }


def test_topics_keep_their_partitions_and_settings(admin):
    assert {topic: len(admin.describe_topic(topic).partitions) for topic in admin.list_topics()} == {
        "orders": 3,
        "payments": 1,
        "prices": 1,
    }
    assert admin.topic_config("orders", defaults=False) == {"retention.ms": "-1", "segment.bytes": "1024"}


def test_a_compacted_topic_keeps_its_gaps_and_its_tombstone_and_takes_more(upgraded):
    cluster, written_ms = upgraded
    with Producer(cluster.grpc_servers) as producer:
        producer.send("prices", b"5", key=b"oat", timestamp=written_ms).result()

    assert [(each.offset, each.key, each.value) for each in read_all(cluster, "prices")] == [
        (2, b"tea", b"3"),
        (3, b"jam", None),
        (4, b"oat", b"4"),
        (5, b"oat", b"5"),
    ]


def test_a_group_keeps_its_offsets(admin):
    assert admin.group_offsets("shipping") == {("orders", 0): 12, ("orders", 1): 7}


def test_an_aborted_transaction_stays_hidden_and_an_open_one_can_be_committed(cluster, admin):
    def visible():
        return [record.value for record in read_all(cluster, "payments")]

    with Consumer(cluster.grpc_servers, isolation_level="read_uncommitted") as consumer:
        assert consumer.end_offsets([PAYMENTS]) == {PAYMENTS: 5}
    assert visible() == [b"committed"]

    till = admin.describe_transaction("till")
    assert (till.state, till.partitions) == ("Ongoing", (PAYMENTS,))
    coordinator = cluster.broker(cluster.coordinator(transactional_id="till"))
    submit(coordinator, EndTransactionRequest(Transaction("till", till.producer, True), True)).result()
    eventually(lambda: visible() == [b"committed", b"open"])


def test_a_producers_last_batch_is_known_when_it_is_sent_again_and_its_id_is_not_given_again(cluster):
    leader = cluster.broker(cluster.leader(*ORDERS_0))
    *_, (header, batch) = batches(stored_bytes(leader, ORDERS_0))

    as_sent = bytearray(8) + batch[8:]  # a producer leaves the base offset at 0
    request = ProduceRequest((ProduceBatch(ORDERS_0, as_sent),), -1, 30_000)
    [answer] = submit(leader, request).result().batches
    assert (answer.error, answer.offset) == (None, 29)
    assert submit(leader, InitProducerIdRequest()).result().id > header.producer_id


def test_no_replica_is_taken_for_damaged_or_out_of_date(cluster):
    said = "".join(broker.log_file.read_text() for broker in cluster.brokers)

    assert "ERROR" not in said
    assert "may have lost" not in said
