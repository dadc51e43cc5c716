"""A refused batch, with others on their way behind it."""

from kafkalite import Admin, ErrorCode, Fault
from kafkalite.api.data import Appended, ProduceBatch
from kafkalite.api.errors import error_for
from kafkalite.listeners.kafka.pipelining import Pipelining
from tests.support import stock
from tests.support.probe import T0, batch_of, replica
from tests.support.waiting import eventually

GAP, AGAIN = ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, ErrorCode.NOT_ENOUGH_REPLICAS


def test_a_refusal_in_one_partition_does_not_make_librdkafka_repeat_a_record_in_another(start_cluster):
    cluster = start_cluster(brokers=2)
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t", assignment=[[0], [1]])
    producer = stock.producer(cluster, enable_idempotence=True, linger_ms=0, batch_num_messages=1)
    stock.send_all(producer, [("t", partition, None, b"first") for partition in (0, 1)])
    # Broker 0 stores the record, and keeps saying that it timed out.
    doubt = Fault("ProduceRequest.reply", "fail", code=ErrorCode.REQUEST_TIMED_OUT)
    with cluster.broker(0).inject(doubt) as doubting:
        producer.produce("t", b"in doubt", partition=0)
        doubting.wait()
        with cluster.broker(1).inject(Fault("ProduceRequest")) as held:
            for value in (b"refused", b"behind it"):
                producer.produce("t", value, partition=1)
            held.wait(2)
            refusal = cluster.fail_requests("Produce", AGAIN, broker=1, times=1)
        eventually(lambda: replica(cluster.broker(1), T0._replace(partition=1)).end_offset == 3)
    assert producer.flush(60) == 0
    assert refusal.fired == 1
    assert stock.read(cluster, "t", 0) == [b"first", b"in doubt"]
    assert stock.read(cluster, "t", 1) == [b"first", b"refused", b"behind it"]


def told(pipelining, sequence, code=GAP, epoch=0, software="librdkafka"):
    batch = ProduceBatch(T0, batch_of(b"one", b"two", producer=(7, epoch, sequence)))
    return pipelining.answer(software, batch, Appended(error=error_for(code, "refused"))).error.code


def test_a_gap_that_is_not_filled_is_named_the_second_time():
    pipelining = Pipelining()
    assert [told(pipelining, sequence) for sequence in (2**31 - 2, 0) * 2] == [AGAIN, AGAIN, GAP, GAP]
    assert told(pipelining, 0, epoch=1) == AGAIN


def test_each_refusal_excuses_the_batches_behind_it_anew():
    pipelining = Pipelining()
    for _ in range(2):
        assert told(pipelining, 0, ErrorCode.NOT_LEADER_OR_FOLLOWER) == ErrorCode.NOT_LEADER_OR_FOLLOWER
        assert told(pipelining, 2) == AGAIN


def test_other_clients_are_told_what_kafka_tells_them():
    assert told(Pipelining(), 2, software="apache-kafka-java") == GAP
