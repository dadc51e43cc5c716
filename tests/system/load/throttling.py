"""Trials of clients that want more than their quota, and of a move under a throttle. Each gets its rate."""

import contextlib
import itertools
import threading
import time

import confluent_kafka

from kafkalite import Admin, Cluster, Consumer, Producer, TopicPartition
from kafkalite.api.admin import AlterBrokerConfigRequest
from tests.listeners.kafka.client import Client
from tests.support.waiting import eventually
from tests.system.load.trials import TRIALS, trial

RATE = 1_000_000
SECONDS = 12
VALUE = bytes(10_000)
COUNT = RATE * SECONDS // len(VALUE)


def stock_writes(broker):
    producer = confluent_kafka.Producer({"bootstrap.servers": broker.kafka_address, "client.id": "stock"})
    failures = []
    for _ in range(COUNT):
        producer.produce("stock", VALUE, on_delivery=lambda error, _: error and failures.append(error))
    assert not producer.flush(10 * SECONDS) and not failures


def stock_reads(broker):
    settings = {"bootstrap.servers": broker.kafka_address, "client.id": "stock", "group.id": "g"}
    with contextlib.closing(confluent_kafka.Consumer(settings)) as consumer:
        consumer.assign([confluent_kafka.TopicPartition("stock", 0, 0)])
        assert len(consumer.consume(COUNT, 10 * SECONDS)) == COUNT


def native_writes(broker):
    with Producer(broker.grpc_address, client_id="native") as producer:
        for _ in range(COUNT):
            producer.send("native", VALUE)


def native_reads(broker):
    with Consumer(broker.grpc_address, client_id="native") as consumer:
        consumer.assign([("native", 0)])
        for _ in range(COUNT):
            next(consumer)


def steady_rate(work, progress, total):
    """Each step of the progress is paid for after it is taken, in the time until the next one."""
    worker, steps = threading.Thread(target=work), {0: time.monotonic()}
    worker.start()
    while worker.is_alive():
        steps.setdefault(progress(), time.monotonic())
        time.sleep(0.01)
    steps.setdefault(progress(), time.monotonic())
    assert max(steps) >= total
    # What is seen within a moment is one step. The first has had the burst, and is left out.
    seen = list(steps.items())
    paid = [(before, at_s) for (before, was_s), (_, at_s) in itertools.pairwise(seen) if at_s - was_s > 0.2]
    (first, start_s), (last, end_s) = next(each for each in paid if each[0]), paid[-1]
    return (last - first) / (end_s - start_s)


def within_a_tenth(rates, wanted):
    seen = ", ".join(f"{name} {rate / wanted:.0%}" for name, rate in rates.items())
    assert all(0.9 < rate / wanted < 1.1 for rate in rates.values()), seen
    return seen


@trial(allowed_mb=100)
def byte_quotas(broker, stack):
    admin, rates = stack.enter_context(Admin(broker.grpc_address)), {}
    for name, write, read in (("stock", stock_writes, stock_reads), ("native", native_writes, native_reads)):
        admin.create_topic(name)
        admin.alter_quota({"producer_byte_rate": RATE, "consumer_byte_rate": RATE}, client_id=name)

        def stored_bytes(name=name):
            return admin.describe_logs(0)[TopicPartition(name, 0)].size_bytes

        rates[f"{name} writes"] = steady_rate(lambda write=write: write(broker), stored_bytes, RATE * SECONDS)
        start_s = time.monotonic()
        read(broker)
        # The last fetch, of about a second's worth, is answered before it is paid for.
        rates[f"{name} reads"] = (stored_bytes() - RATE) / (time.monotonic() - start_s)
    return f"of a quota of 1 MB/s, {within_a_tenth(rates, RATE)}"


@trial(allowed_mb=50)
def request_quota(broker, stack):
    admin = stack.enter_context(Admin(broker.grpc_address))
    admin.create_topic("wide", 500, 1)
    admin.alter_quota({"request_percentage": 5}, client_id="busy")
    counts = {}
    for name in ("free", "busy"):
        client, end_s = stack.enter_context(Client(broker.kafka_address, name)), time.monotonic() + 5
        counts[name] = 0
        while time.monotonic() < end_s:
            counts[name] += bool(client.ask("Metadata", topics=None))
    assert counts["busy"] < counts["free"], counts
    return f"large requests in 5 s: {counts['busy']} with a quota of 5%, and {counts['free']} with none"


def throttled_move():
    """Two leaders copy to one follower, whose rate they share."""
    rates = {}
    with Cluster(brokers=3) as cluster, Admin(cluster.grpc_servers) as admin:
        for side, assignment, broker_id in (("leader", [[0], [0]], 0), ("follower", [[0], [1]], 2)):
            admin.create_topic(
                side, assignment=assignment, config={f"{side}.replication.throttled.replicas": "*"}
            )
            with Producer(cluster.grpc_servers) as producer:
                for number in range(COUNT):
                    producer.send(side, VALUE, partition=number % 2).result()
            cluster.broker(0).ask(
                AlterBrokerConfigRequest(broker_id, {f"{side}.replication.throttled.rate": str(RATE)})
            )

            def move(side=side):
                admin.reassign({(side, 0): [2], (side, 1): [2]})
                eventually(lambda: not admin.reassignments(), 10 * SECONDS)

            def copied_bytes(side=side):
                return sum(log.size_bytes for id, log in admin.describe_logs(2).items() if id.topic == side)

            rates[f"a {side}'s"] = steady_rate(move, copied_bytes, RATE * SECONDS)
    return f"of a throttle of 1 MB/s, {within_a_tenth(rates, RATE)}"


TRIALS[throttled_move.__name__] = throttled_move
