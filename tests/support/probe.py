"""Looks at a cluster from below the clients: single requests, ZooKeeper's nodes and the disks."""

import asyncio
import itertools
import json
import threading
from contextlib import contextmanager

from kazoo.client import KazooClient

from kafkalite import Admin, Consumer, Fault, Producer, TopicPartition
from kafkalite.api.admin import DescribeLogsRequest
from kafkalite.api.data import (
    LATEST,
    FetchPosition,
    FetchRequest,
    ListOffsetsRequest,
    OffsetQuery,
    ProduceBatch,
    ProduceRequest,
)
from kafkalite.client.io_thread import io_loop
from kafkalite.records.builder import build_batch, stamp_producer
from kafkalite.records.reader import read_records
from kafkalite.wire.grpc.connection import Connection
from kafkalite.wire.grpc.stream import CLIENT_EXCHANGE
from tests.support.waiting import eventually

T0 = TopicPartition("t", 0)

PATIENT = {"replica.lag.time.max.ms": 600_000, "auto.leader.rebalance.enable": False}
# Soon drops a stalled follower, but not a healthy one that a loaded machine keeps waiting.
SHORT_LAG_MS = 2000
IMPATIENT = PATIENT | {"replica.lag.time.max.ms": SHORT_LAG_MS}


def submit(broker, request, then=lambda answer: answer, method=CLIENT_EXCHANGE):
    async def ask():
        connection = Connection(broker.grpc_address, method)
        try:
            return then(await (await connection.opened()).ask(request))
        finally:
            connection.close()

    return asyncio.run_coroutine_threadsafe(ask(), io_loop())


def batch_of(*values, producer=None):
    """`producer` is an id, an epoch and a sequence."""
    batch = bytearray(build_batch([(None, value) for value in values], 1_700_000_000_000))
    if producer:
        stamp_producer(batch, *producer)
    return batch


def begin_write(broker, *values, acks=-1, timeout_ms=30_000, producer=None, records=None):
    request = ProduceRequest(
        (ProduceBatch(T0, records or batch_of(*values, producer=producer)),), acks, timeout_ms
    )
    return submit(broker, request, lambda answer: answer.batches[0])


def write(broker, *values, **options):
    return begin_write(broker, *values, **options).result()


def commit(broker, *values, **options):
    appended = write(broker, *values, **options)
    assert appended.error is None
    return appended.offset


def fetch(broker, offset, max_wait_ms=0, leader_epoch=None):
    request = FetchRequest((FetchPosition(T0, offset, 1 << 20, leader_epoch),), max_wait_ms, 1 << 20)
    return submit(broker, request).result().partitions[0]


def latest(broker):
    return submit(broker, ListOffsetsRequest((OffsetQuery(T0, LATEST),))).result().partitions[0]


def replica(broker, partition=T0):
    logs = submit(broker, DescribeLogsRequest()).result().replicas
    return next((log for log in logs if log.partition == partition), None)


def stall(follower, leader):
    return follower.inject(Fault("ReplicaReply", peer=leader.id))


def segments(broker, partition=T0):
    return sorted((broker.log_dir / str(partition)).glob("*.log"))


def stored_bytes(broker, partition=T0):
    return b"".join(path.read_bytes() for path in segments(broker, partition))


def stored_values(broker, partition=T0):
    return [record.value for record in read_records(stored_bytes(broker, partition), *partition, 0)]


@contextmanager
def zookeeper(connect):
    client = KazooClient(connect)
    client.start()
    try:
        yield client
    finally:
        client.stop()
        client.close()


def node(cluster, path):
    with zookeeper(cluster.zookeeper) as client:
        return json.loads(client.get(path)[0])


def state(cluster, partition=T0):
    return node(cluster, f"/brokers/topics/{partition.topic}/partitions/{partition.partition}/state")


def broker_epoch(cluster, broker):
    with zookeeper(cluster.zookeeper) as client:
        stat = client.exists(f"/brokers/ids/{broker.id}")
        return stat and stat.czxid


def await_isr(cluster, *brokers, partition=T0):
    """As ZooKeeper has it. The brokers hear of it a moment later."""
    eventually(lambda: sorted(state(cluster, partition)["isr"]) == sorted(broker.id for broker in brokers))


def create_t(cluster, config=None):
    """Makes t-0 on all three brokers. Returns them, leader first and controller last."""
    controller = cluster.controller()
    brokers = sorted(cluster.brokers, key=lambda broker: broker.id == controller)
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic("t", assignment=[[broker.id for broker in brokers]], config=config)
    return brokers


def move_leader(cluster, broker):
    others = [each.id for each in cluster.brokers if each is not broker]
    with Admin(cluster.grpc_servers) as admin:
        admin.reassign({T0: [broker.id, *others]})
        admin.elect_leaders([T0])


def read_all(cluster, topic="t"):
    with Consumer(cluster.grpc_servers) as consumer, Admin(cluster.grpc_servers) as admin:
        partitions = [
            TopicPartition(topic, each.partition) for each in admin.describe_topic(topic).partitions
        ]
        ends, records = consumer.end_offsets(partitions), []
        consumer.assign(partitions)

        def has_all():
            records.extend(consumer.poll(timeout=0.1))
            return all(consumer.position(partition) >= ends[partition] for partition in partitions)

        eventually(has_all, timeout=60)
        return records


def values(cluster):
    return [record.value for record in read_all(cluster)]


class Load:
    """A default producer that writes numbered records without pause, and audits them at the end."""

    def __init__(self, cluster, topic="t"):
        self.cluster, self.topic = cluster, topic
        self.acknowledged = {}
        self._error = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._write)

    def __enter__(self):
        self._thread.start()
        self.await_progress()
        return self

    def __exit__(self, kind, *_):
        try:
            if kind is None:
                self.await_progress()
        finally:
            self._stopping.set()
            self._thread.join()
        if kind is None:
            self._audit()

    def await_progress(self):
        count = len(self.acknowledged)
        eventually(lambda: self._error or len(self.acknowledged) > count + 40, timeout=60)
        assert self._error is None

    def _write(self):
        numbers = itertools.count()
        try:
            with Producer(self.cluster.grpc_servers, delivery_timeout_ms=60_000) as producer:
                while not self._stopping.wait(0.002):
                    sent = {n: producer.send(self.topic, b"%d" % n) for n in itertools.islice(numbers, 20)}
                    for number, handle in sent.items():
                        self.acknowledged[handle.result().partition, handle.result().offset] = number
        except Exception as error:
            self._error = error

    def _audit(self):
        assert self._error is None
        records = read_all(self.cluster, self.topic)
        assert {
            (record.partition, record.offset): int(record.value) for record in records
        } == self.acknowledged
        with Admin(self.cluster.grpc_servers) as admin:
            partitions = admin.describe_topic(self.topic).partitions
        for each in partitions:
            numbers = [int(record.value) for record in records if record.partition == each.partition]
            assert numbers == sorted(numbers)
            holders = [broker for id in each.replicas if (broker := self.cluster.broker(id)).is_running]
            partition = TopicPartition(self.topic, each.partition)
            eventually(lambda p=partition, h=holders: len({stored_bytes(broker, p) for broker in h}) == 1)


def hang_transaction(broker, producer_id):
    """Gives a lone broker's empty log b"before", and then a transaction that no coordinator knows."""
    assert begin_write(broker, b"before").result().error is None
    broker.stop()
    [segment] = (broker.log_dir / str(T0)).glob("*.log")
    batch = batch_of(b"stuck", producer=(producer_id, 0, 0, True))
    batch[:8], batch[12:16] = (1).to_bytes(8), bytes(4)  # the offset and the leader epoch
    segment.write_bytes(segment.read_bytes() + batch)
    broker.start()
