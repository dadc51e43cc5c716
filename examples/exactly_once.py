"""Consume, transform, produce: each order is invoiced exactly once, although the service fails on the way.

Run it with `python examples/exactly_once.py`. It starts a cluster of its own.
"""

import contextlib
from collections.abc import Callable

from kafkalite import Admin, Cluster, Consumer, Producer, TimedOutError, TransactionAbortedError

ORDERS = 100


def serve(servers: str, orders: str, invoices: str, transform: Callable[[bytes], bytes]) -> None:
    """Runs until every order has its invoice. Each instance of a service needs its own transactional id."""
    with (
        Consumer(servers, group_id=invoices, enable_auto_commit=False) as consumer,
        Producer(servers, transactional_id=f"{invoices}-1") as producer,
    ):
        producer.init_transactions()  # aborts whatever a crashed predecessor left open
        consumer.subscribe([orders])
        is_done = False
        while not is_done:
            # After either error the consumer is where the next transaction must start.
            with contextlib.suppress(TransactionAbortedError, TimedOutError):
                with producer.transaction(consumer):
                    for order in consumer.poll(max_records=10):
                        producer.send(invoices, transform(order.value), key=order.key)
                is_done = bool(consumer.assignment()) and not any(consumer.lag().values())


def read_all(servers: str, topic: str) -> list[bytes]:
    """What is committed of all that has been written so far."""
    with Consumer(servers, isolation_level="read_uncommitted") as consumer:
        ends = consumer.end_offsets(consumer.partitions_for(topic))
    with Consumer(servers) as consumer:
        consumer.assign(ends)
        for partition, end in ends.items():
            consumer.seek(partition, 0, end_offset=end)
        return [record.value for record in consumer]


def main(servers: str, orders: str = "orders") -> list[bytes]:
    invoices = f"{orders}-invoices"
    with Admin(servers) as admin:
        admin.create_topic(orders, partitions=2)
        admin.create_topic(invoices, partitions=2)
    with Producer(servers) as producer:
        for number in range(ORDERS):
            producer.send(orders, b"order %d" % number, key=b"customer %d" % (number % 7))

    crashes = {b"order 25", b"order 68"}

    def invoice(order: bytes) -> bytes:
        if order in crashes:
            crashes.remove(order)
            raise RuntimeError("crash")
        return b"invoice for " + order

    for _ in range(len(crashes) + 1):
        with contextlib.suppress(RuntimeError):
            serve(servers, orders, invoices, invoice)

    return read_all(servers, invoices)


if __name__ == "__main__":
    with Cluster(brokers=3) as cluster:
        written = main(cluster.grpc_servers)
        print(f"{ORDERS} orders, {len(written)} invoices, {len(set(written))} different")
