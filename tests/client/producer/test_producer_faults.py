import signal
import subprocess
import sys

import pyarrow as pa
import pytest

from kafkalite import ErrorCode, Producer, TimedOutError, UnknownTopicError
from kafkalite.faults.kinds import Fault
from kafkalite.records.batch import batches
from tests.support.producing import numbered, values
from tests.support.waiting import eventually


@pytest.fixture
def leader(cluster, admin):
    admin.create_topic("orders", 1, 3)
    return cluster.broker(cluster.leader("orders", 0))


def send_all(producer, records):
    return [producer.send("orders", value) for value in records]


def offsets(sent):
    return [each.result().offset for each in sent]


@pytest.mark.parametrize("blow", ["kill", "pause", "stop"])
def test_records_whose_answers_are_lost_with_the_leader_are_stored_once_and_in_order(cluster, leader, blow):
    records = numbered(2000)
    with Producer(cluster.grpc_servers, batch_size=200) as producer:
        sent = send_all(producer, records[:100])
        producer.flush()
        with leader.inject(Fault("ProduceRequest.reply", "drop")) as lost:
            sent += send_all(producer, records[100:])
            lost.wait()
            getattr(leader, blow)()
            producer.flush()
            if blow == "pause":
                leader.resume()
    assert offsets(sent) == [*range(2000)]
    assert values(cluster, "orders") == records


@pytest.mark.parametrize("point", ["ProduceRequest", "ProduceRequest.reply"])
def test_a_request_that_gets_no_answer_is_sent_again_and_stored_once(cluster, leader, point):
    with Producer(cluster.grpc_servers, batch_size=200, request_timeout_ms=300) as producer:
        sent = send_all(producer, numbered(1))
        producer.flush()
        with leader.inject(Fault(point, "drop", times=1)) as lost:
            sent += send_all(producer, numbered(500)[1:])
            producer.flush()
            assert lost.fired == 1
    assert offsets(sent) == [*range(500)]
    assert values(cluster, "orders") == numbered(500)


@pytest.mark.parametrize("acks", ["all", 1])
def test_no_batch_overtakes_a_refused_one(cluster, leader, acks):
    refuse = Fault("ProduceRequest", "fail", times=2, code=ErrorCode.NOT_ENOUGH_REPLICAS)
    with Producer(cluster.grpc_servers, acks=acks, batch_size=200) as producer:
        for records in (numbered(500), numbered(1000)[500:]):
            with leader.inject(refuse) as refused:
                send_all(producer, records)
                producer.flush()
                assert refused.fired == 2
    assert eventually(lambda: values(cluster, "orders") == numbered(1000))


def test_records_sent_while_an_answer_is_awaited_share_a_batch(cluster, leader):
    with Producer(cluster.grpc_servers) as producer, leader.inject(Fault("ProduceRequest")) as held:
        send_all(producer, [b"first"])
        held.wait()
        send_all(producer, numbered(1000))
    [segment] = (leader.log_dir / "orders-0").glob("*.log")
    assert [header.record_count for header, _ in batches(segment.read_bytes())] == [1, 1000]


def test_a_record_that_expires_says_why_and_later_ones_are_delivered(cluster, leader):
    refuse = Fault("ProduceRequest", "fail", code=ErrorCode.NOT_ENOUGH_REPLICAS)
    with Producer(cluster.grpc_servers, delivery_timeout_ms=3000) as producer:
        producer.send("orders", b"before").result()
        with leader.inject(refuse):
            sent = producer.send("orders", b"lost")
            with pytest.raises(TimedOutError, match="still being sent"):
                sent.result(0)
            with pytest.raises(TimedOutError, match="Gave up on orders-0 after 3 s: A fault was injected"):
                producer.flush()
        producer.send("orders", b"after")
    assert values(cluster, "orders") == [b"before", b"after"]


def test_a_record_that_expires_after_it_was_stored_is_not_repeated(cluster, leader):
    with Producer(cluster.grpc_servers, delivery_timeout_ms=3000) as producer:
        with leader.inject(Fault("ProduceRequest.reply")):
            producer.send("orders", b"unsure")
            with pytest.raises(TimedOutError, match="may have been stored"):
                producer.flush()
        producer.send("orders", b"after")
    assert values(cluster, "orders") == [b"unsure", b"after"]


def test_a_full_buffer_blocks_for_max_block_ms_and_loses_nothing_that_was_queued(cluster, leader):
    records, sent = numbered(1000, 1000), []
    with (
        Producer(cluster.grpc_servers, buffer_memory=100_000, max_block_ms=50) as producer,
        leader.inject(Fault("ProduceRequest")),
    ):
        with pytest.raises(TimedOutError, match="buffer_memory"):
            for value in records:
                sent.append(producer.send("orders", value))
        with pytest.raises(TimedOutError, match="0 of the table's 1000 rows"):
            producer.send_arrow("orders", pa.table({"value": records}))
    assert 80 < len(sent) <= 100
    assert values(cluster, "orders") == records[: len(sent)]


def test_a_missing_topic_is_an_error_where_none_is_created(start_cluster):
    cluster = start_cluster(brokers=1, config={"auto.create.topics.enable": "false"})
    with Producer(cluster.grpc_servers) as producer, pytest.raises(UnknownTopicError, match="orders"):
        producer.send("orders", b"")


@pytest.mark.parametrize(
    "wait", ["producer.flush()", "sent.result()", "producer.send('orders', b'')", "pass"]
)
def test_ctrl_c_ends_any_wait(cluster, leader, wait):
    script = f"""
import signal
from kafkalite import Producer
signal.signal(signal.SIGINT, signal.default_int_handler)
with Producer({cluster.grpc_servers!r}, buffer_memory=100) as producer:
    sent = producer.send("orders", b"")
    {wait}
"""
    with (
        leader.inject(Fault("ProduceRequest")) as held,
        subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as child,
    ):
        held.wait()
        child.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in child.communicate(timeout=25)[1]
