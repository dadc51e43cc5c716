"""One topic, three groups: each group sees every order, and within a group each order goes to one member.

Run it with `python examples/order_services.py`. It starts a cluster of its own.
"""

import json
from collections import Counter
from contextlib import ExitStack

from kafkalite import Admin, Cluster, Consumer, Producer

ORDERS = 60
MEMBERS = {"order-service": 3, "analytics": 1, "email-service": 2}


def main(servers: str, topic: str = "orders") -> dict[str, list[Counter[int]]]:
    """Gives, for each member of each group, how often it saw each order."""
    with Admin(servers) as admin:
        admin.create_topic(topic, partitions=6)

    with ExitStack() as stack:
        groups = {
            group: [
                stack.enter_context(Consumer(servers, group_id=group, value_deserializer=json.loads))
                for _ in range(size)
            ]
            for group, size in MEMBERS.items()
        }
        seen = {consumer: Counter[int]() for members in groups.values() for consumer in members}
        for consumer in seen:
            consumer.subscribe([topic])

        # Each member would be a process of its own. Here they take turns, first until all have partitions.
        while any(
            len(each.assignment()) != 6 // len(members) for members in groups.values() for each in members
        ):
            for consumer in seen:
                consumer.poll(timeout=0.01)

        with Producer(servers) as producer:
            for order in range(ORDERS):
                producer.send(topic, json.dumps({"order": order}).encode(), key=f"order-{order}".encode())

        while sum(orders.total() for orders in seen.values()) < ORDERS * len(groups):
            for consumer, orders in seen.items():
                orders.update(record.value["order"] for record in consumer.poll(timeout=0.01))

    return {group: [seen[consumer] for consumer in members] for group, members in groups.items()}


if __name__ == "__main__":
    with Cluster(brokers=3) as cluster:
        for group, members in main(cluster.grpc_servers).items():
            print(f"{group}: {' + '.join(str(orders.total()) for orders in members)} orders")
