"""`kafkalite demo`: orders, a killed leader, a Spark job and a verdict. Every figure is from this run."""

import time
from collections.abc import Callable

from kafkalite.cli.demo.landing import Landing
from kafkalite.cli.demo.orders import ORDER_COUNT, STATUSES, TOPIC, Event, order_events
from kafkalite.client.admin import Admin
from kafkalite.client.producer import Producer
from kafkalite.cluster.cluster import Cluster

_BROKERS = 3
_BURST = 250  # events that are sent together; enough to reach every partition


def run_demo() -> bool:
    """Tells whether the audit passed."""
    started_s = time.monotonic()

    def say(line: str) -> None:
        print(f"{time.monotonic() - started_s:5.1f} s  {line}", flush=True)

    # Spark works inside the cluster's directory, which is deleted however this process ends.
    with Cluster(_BROKERS) as cluster, Landing(cluster.grpc_servers, cluster.data_dir / "spark") as landing:
        # pyarrow and pyspark load while Spark starts.
        from kafkalite.cli.demo.audit import audit
        from pyspark_kafkalite import check_pyspark

        check_pyspark()
        say(f"ZooKeeper and {_BROKERS} brokers are up. Broker {cluster.controller()} is the controller.")
        with Admin(cluster.grpc_servers) as admin:
            admin.create_topic(TOPIC, partitions=_BROKERS, replication_factor=_BROKERS)
        say(f"Topic {TOPIC} has {_BROKERS} partitions, each copied to all the brokers.")
        say(f"Sending {ORDER_COUNT:,} orders through {', '.join(STATUSES)}.")
        events = order_events()
        _send_through_a_failover(cluster, events, say)
        say(f"All {len(events):,} events are acknowledged. Spark reads them from the brokers that are left.")

        findings = audit(events, landing.run())
        say(f"The ingest landed {findings.rows:,} rows of Parquet.")
        say(f"Audit of the Parquet: {findings}.")
    print(f"\n{findings.verdict}")
    return findings.passed


def _send_through_a_failover(cluster: Cluster, events: list[Event], say: Callable[[str], None]) -> None:
    """Returns only if every event was acknowledged."""
    bursts = [events[start : start + _BURST] for start in range(0, len(events), _BURST)]
    middle = len(bursts) // 2
    with Producer(cluster.grpc_servers) as producer:

        def send(burst: list[Event]) -> None:
            for event in burst:
                producer.send(TOPIC, event.value, key=event.key)

        for burst in bursts[:middle]:
            send(burst)
            producer.flush()

        leader = cluster.broker(cluster.leader(TOPIC, 0))
        roles = f"the leader of {TOPIC}-0" + " and the controller" * (leader.id == cluster.controller())
        say(f"{middle * _BURST:,} events are acknowledged. SIGKILL for broker {leader.id}, {roles}.")
        send(bursts[middle])
        killed_s = time.monotonic()
        leader.kill()
        send(bursts[middle + 1])
        producer.flush()
        failover_ms = (time.monotonic() - killed_s) * 1000
        say(
            f"Broker {cluster.leader(TOPIC, 0)} leads {TOPIC}-0. "
            f"Failover took {failover_ms:,.0f} ms, from the kill to new writes acknowledged."
        )

        for burst in bursts[middle + 2 :]:
            send(burst)
            producer.flush()
