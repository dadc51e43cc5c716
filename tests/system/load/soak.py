"""Light mixed load for a long time, with each broker's memory and descriptors watched for growth.

Names of groups and transactions recur, since a broker rightly remembers each for a week.
"""

import itertools
import os
import statistics
import tempfile
import time

from kafkalite import Admin, Cluster, Consumer, Producer
from tests.conftest import print_logs
from tests.support import stock
from tests.support.waiting import eventually
from tests.system.load.gauges import cpu_s, descriptors, memory_mb
from tests.system.load.scraping import scrape

CORE_SHARE = 0.18  # for the clients, the brokers and ZooKeeper together
ALLOWED_MB = 4
ALLOWED_DESCRIPTORS = 8
VALUES = [b"x" * 500] * 200
STEADY = "steady"
CONFIG = {"producer.id.expiration.ms": 30_000, "offsets.topic.num.partitions": 6}


def read_native(cluster, topic, group, count):
    read = []
    with Consumer(cluster.grpc_servers, group_id=group, auto_offset_reset="earliest") as consumer:
        consumer.subscribe([topic])
        eventually(lambda: read.extend(consumer.poll(timeout=0.2)) or len(read) >= count)
        consumer.commit()


def native_clients(cluster, turn):
    with Producer(cluster.grpc_servers) as producer:
        for value in VALUES:
            producer.send(STEADY, value)
    read_native(cluster, STEADY, f"native-{turn % 3}", 1)


def stock_clients(cluster, turn):
    stock.write(stock.producer(cluster, enable_idempotence=True), STEADY, VALUES)
    with stock.consumer(cluster, f"stock-{turn % 3}", enable_auto_commit=True) as consumer:
        consumer.subscribe([STEADY])
        stock.take(consumer, len(VALUES))


def transactions(cluster, turn):
    native = Producer(cluster.grpc_servers, transactional_id=f"native-{turn % 3}")
    with native, native.transaction():
        native.send(STEADY, b"native")
    producer = stock.producer(cluster, transactional_id=f"stock-{turn % 3}")
    producer.init_transactions(60)
    producer.begin_transaction()
    stock.write(producer, STEADY, [b"stock"])
    (producer.commit_transaction if turn % 2 else producer.abort_transaction)(60)


def passing_topic(cluster, turn):
    name = f"passing-{turn}"
    with Admin(cluster.grpc_servers) as admin:
        admin.create_topic(name, partitions=3)
        with Producer(cluster.grpc_servers) as producer:
            for value in VALUES:
                producer.send(name, value)
        read_native(cluster, name, name, len(VALUES))
        admin.delete_group(name)
        admin.delete_topic(name)


def scrapes(cluster, turn):
    for broker in cluster.brokers:
        scrape(broker)


ERRANDS = [native_clients, stock_clients, transactions, passing_topic, scrapes]


def soak(minutes):
    """Returns what grew, if anything did."""
    with tempfile.TemporaryDirectory() as folder, Cluster(data_dir=folder, config=CONFIG) as cluster:
        retention = {"retention.ms": 10_000, "segment.bytes": 100_000, "segment.ms": 5000}
        cluster.create_topic(STEADY, partitions=6, config=retention)
        pids = [os.getpid(), *cluster.pids()]
        samples, start, start_cpu_s, printed = [], time.monotonic(), cpu_s(pids), -1
        print("seconds  turns  MB of each broker     descriptors")
        for turn in itertools.count():
            try:
                for errand in ERRANDS:
                    errand(cluster, turn)
            except Exception:
                print_logs(cluster)
                raise
            used_s = cpu_s(pids) - start_cpu_s
            time.sleep(max(0.2, used_s / CORE_SHARE - (time.monotonic() - start)))
            elapsed_s = time.monotonic() - start
            memory, held = ([gauge(each) for each in cluster.brokers] for gauge in (memory_mb, descriptors))
            samples.append((memory, held))
            if printed < (printed := elapsed_s // (minutes * 3)):
                columns = [f"{each:6.1f}" for each in memory] + [f"{each:4}" for each in held]
                print(f"{elapsed_s:7.0f} {turn + 1:6}", *columns, flush=True)
            if elapsed_s > minutes * 60 and len(samples) >= 4:
                break
        print(f"It took {used_s / elapsed_s:.0%} of one core")
    return growth(samples)


def growth(samples):
    """The last quarter against the second. The first is left to caches and to code that loads on use."""
    quarter, faults = len(samples) // 4, []
    for kind, (unit, allowed) in enumerate([("MB", ALLOWED_MB), ("descriptors", ALLOWED_DESCRIPTORS)]):
        for id, series in enumerate(zip(*(sample[kind] for sample in samples), strict=True)):
            early, late = map(statistics.median, (series[quarter : 2 * quarter], series[-quarter:]))
            print(f"Broker {id}: {early:.1f} {unit} in the second quarter, and {late:.1f} in the last")
            if late - early > allowed:
                faults.append(f"Broker {id} grew by {late - early:.1f} {unit}, and {allowed} are allowed")
    return faults
