"""The cleaner's speed, and what it does to the p99 of acknowledgements on another topic."""

from collections.abc import Iterator
from contextlib import suppress
from statistics import quantiles
from time import perf_counter

from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import BROKERS, PARTITIONS, WAIT_SECONDS, Deployment, Setup, Tuning, wait_until

CHURN = {"segment.bytes": str(1 << 20), "min.cleanable.dirty.ratio": "0.01"}
BURSTS = 10
SEGMENT_BYTES = 16 << 20
CLEAN_BYTES = SEGMENT_BYTES + workloads.KEY_COUNT * 150  # the active segment, and a record for each key


def p99_ms(turn: Turn, policy: str) -> float:
    """Each burst rolls the other topic's segments, so the cleaner works while the next records are timed."""
    cluster = turn.cluster
    burst = workloads.synthetic(turn.scaled(50_000), 100)
    values = workloads.synthetic(turn.scaled(150), 100)["value"].to_pylist()
    delays = []
    with (
        cluster.topic(config={**CHURN, "cleanup.policy": policy}) as churned,
        cluster.topic() as topic,
        cluster.writer(Tuning.LATENCY) as writer,
    ):
        workloads.prime(writer, topic)
        for _ in range(BURSTS):
            writer.send_table(churned, burst)
            writer.flush()
            for index, value in enumerate(values):
                began = perf_counter()
                writer.send(topic, value, index % PARTITIONS)
                writer.flush()
                delays.append((perf_counter() - began) * 1000)
        with cluster.reader() as reader:
            reader.assign(topic, workloads.FIRST_OFFSET)
            received = workloads.read_table(reader, len(delays))["value"].to_pylist()
        workloads.check(
            sorted(received) == sorted(values * BURSTS), "The records received are not those sent"
        )
    return quantiles(delays, n=100, method="inclusive")[98]


def largest_replica_bytes(cluster: Deployment, topic: str) -> int:
    def size_bytes(broker: int) -> int:
        while True:
            with suppress(FileNotFoundError):  # the cleaner has just replaced it
                return sum(path.stat().st_size for path in cluster.log_dir(broker).glob(f"{topic}-0/*.log"))

    return max(map(size_bytes, range(BROKERS)))


def cleaner_rate(cluster: Deployment, count: int) -> float:
    """Megabytes of a partition in a second, from making it compacted until all three replicas are clean."""
    table, admin = workloads.synthetic(count, 100), AdminClient(dict(cluster.stock_settings))
    with cluster.topic(1, {"segment.bytes": str(SEGMENT_BYTES)}) as topic:
        with cluster.writer(Tuning.THROUGHPUT) as writer:
            writer.send_table(topic, table)
            writer.flush()
        dirty_bytes = largest_replica_bytes(cluster, topic)
        compact = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET)
        change = ConfigResource("topic", topic, incremental_configs=[compact])
        admin.list_topics(timeout=WAIT_SECONDS)
        began = perf_counter()
        admin.incremental_alter_configs([change])[change].result(WAIT_SECONDS)
        wait_until(lambda: largest_replica_bytes(cluster, topic) < CLEAN_BYTES, "the cleaner", 0.02)
        seconds = perf_counter() - began
        last, kept = dict(workloads.to_pairs(table)), {}
        with cluster.reader() as reader:
            reader.assign(topic, 0, 1)
            wait_until(
                lambda: kept.update(reader.poll_pairs(1000)) or kept == last, "each key's last value", 0
            )
    return dirty_bytes / 1e6 / seconds


def measure(turn: Turn) -> Iterator[Figure]:
    cluster, count = turn.cluster, turn.scaled(2_000_000)
    cluster.warm_up(turn.warm_up_seconds)
    cleaner_rate(cluster, count // 4 + 1)  # a rehearsal
    yield Figure("cleaner", cleaner_rate(cluster, count), "MB/s", target=1)
    yield Figure("produce p99, no cleaning", p99_ms(turn, "delete"), "ms", target=1)
    yield Figure("produce p99, while cleaning", p99_ms(turn, "compact"), "ms", target=1)


PARTS = [Part(measure, Setup.EAGER_CLEANER, Setup.EAGER_CLEANER)]
