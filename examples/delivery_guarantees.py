"""At most once or at least once: the difference is whether the commit comes before the work or after it.

Run it with `python examples/delivery_guarantees.py`. It starts a cluster of its own.
"""

import contextlib
from collections.abc import Callable

from kafkalite import Admin, Cluster, Consumer, Producer, Record

Work = Callable[[Record], None]


def at_most_once(consumer: Consumer, work: Work) -> None:
    """A crash loses the rest of the batch, and repeats nothing."""
    records = consumer.poll(max_records=5)
    consumer.commit()
    for record in records:
        work(record)


def at_least_once(consumer: Consumer, work: Work) -> None:
    """A crash repeats the start of the batch, and loses nothing. Auto-commit gives this too."""
    for record in consumer.poll(max_records=5):
        work(record)
    consumer.commit()


def crash_and_restart(servers: str, topic: str, step: Callable[[Consumer, Work], None]) -> list[int]:
    """Gives the offsets that were worked on by a service that crashes once, on reaching offset 7."""
    done = []
    crashes = {7}

    def work(record: Record) -> None:
        if record.offset in crashes:
            crashes.clear()
            raise RuntimeError("crash")
        done.append(record.offset)

    for _ in range(2):
        consumer = Consumer(servers, group_id=f"{topic}-{step.__name__}", enable_auto_commit=False)
        with contextlib.suppress(RuntimeError), consumer:
            consumer.subscribe([topic])
            while not consumer.assignment() or any(consumer.lag().values()):
                step(consumer, work)
    return done


def main(servers: str, topic: str = "payments") -> dict[str, list[int]]:
    with Admin(servers) as admin:
        admin.create_topic(topic, partitions=1)
    with Producer(servers, linger_ms=1000) as producer:  # one batch, so that each poll gets a full five
        for payment in range(15):
            producer.send(topic, str(payment).encode())
    return {step.__name__: crash_and_restart(servers, topic, step) for step in (at_most_once, at_least_once)}


if __name__ == "__main__":
    with Cluster(brokers=3) as cluster:
        for name, offsets in main(cluster.grpc_servers).items():
            print(f"{name}: {offsets}")
