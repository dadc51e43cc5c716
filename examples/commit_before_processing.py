"""Chaos catches a service that commits before it processes. It needs confluent-kafka.

The service reads ahead into a backlog, and gives the backlog up when its partitions are revoked. With the
client's default settings an order counts as done once it is read, so the backlog is committed, and is lost.
Without faults both versions pass.
"""

import time
from collections import deque

from confluent_kafka import Consumer

from kafkalite import Cluster


class Billing:
    def __init__(self, servers, topic, *, commits_first):
        self.billed = set()
        self.backlog = deque()
        self.revocations = 0
        self._commits_first = commits_first
        self._consumer = Consumer(
            {
                "bootstrap.servers": servers,
                "group.id": f"{topic}-billing",
                "auto.offset.reset": "earliest",
                "heartbeat.interval.ms": 100,
                "auto.commit.interval.ms": 100,
                "enable.auto.offset.store": commits_first,  # the default, and the bug
            }
        )
        self._consumer.subscribe([topic], on_revoke=self._give_up_backlog)

    def step(self):
        while (read := self._consumer.poll(0 if self.backlog else 0.05)) is not None:
            if not read.error():
                self.backlog.append(read)
        if self.backlog:
            order = self.backlog.popleft()
            time.sleep(0.005)  # the work
            self.billed.add(int(order.value()))
            if not self._commits_first:
                self._consumer.store_offsets(order)

    def close(self):
        self._consumer.close()

    def _give_up_backlog(self, *_):
        self.revocations += bool(self.backlog)
        self.backlog.clear()


def check_every_order_is_billed(cluster, topic, *, commits_first, seed=14):
    cluster.create_topic(topic)
    service, sent = Billing(cluster.bootstrap_servers, topic, commits_first=commits_first), 0
    try:
        with cluster.chaos(seed=seed):
            while not service.revocations:  # orders keep coming, until a fault has interrupted the work
                if sent - len(service.billed) < 50:
                    sent += len(cluster.produce(topic, range(sent, sent + 100)))
                service.step()
            cluster.produce(topic, [sent])
            while sent not in service.billed:
                service.step()
            lost = set(range(sent)) - service.billed
            assert not lost, f"{len(lost)} of {sent} orders were never billed"
    finally:
        service.close()


if __name__ == "__main__":
    with Cluster() as cluster:
        check_every_order_is_billed(cluster, "right", commits_first=False)
        print("The service that commits afterwards billed every order. Now the one that commits first:")
        check_every_order_is_billed(cluster, "wrong", commits_first=True)
