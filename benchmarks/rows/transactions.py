"""Commits of ten records: confluent-kafka on both sides, our native client, and read_committed's cost."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from statistics import median
from time import perf_counter

from confluent_kafka import Producer

from benchmarks import confluent, transfer, workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import WAIT_SECONDS, Clients, Deployment, Pair, Tuning, unique_name

Commit = Callable[[str, Sequence[Pair]], None]

RECORDS = 10
READS = 7
WRITES_PER_COMMIT = 5  # the target
# Kafka refuses a transaction until the last one's markers are written, and the client then backs off.
# The commit flushes, so lingering only gathers each partition's records into one batch.
TUNING = {"retry.backoff.ms": 1, "retry.backoff.max.ms": 1, "linger.ms": 5}


@contextmanager
def stock_committer(cluster: Deployment) -> Iterator[Commit]:
    own = {"bootstrap.servers": cluster.bootstrap_servers, "transactional.id": unique_name()}
    producer = Producer({**confluent.COMMON, **confluent.PRODUCER, **TUNING, **own})
    producer.init_transactions(WAIT_SECONDS)

    def commit(topic: str, pairs: Sequence[Pair]) -> None:
        producer.begin_transaction()
        for key, value in pairs:
            producer.produce(topic, value, key)
        producer.commit_transaction(WAIT_SECONDS)

    yield commit


def commit_rate(turn: Turn, committer: AbstractContextManager[Commit]) -> float:
    """Commits a second, after as many again that are not counted."""
    cluster, count = turn.cluster, turn.scaled(150)
    table = workloads.synthetic(2 * count * RECORDS, 100)
    pairs = workloads.to_pairs(table)
    with cluster.topic() as topic, committer as commit:
        with cluster.writer(Tuning.LATENCY) as writer:
            workloads.prime(writer, topic)
        for half in (pairs[: count * RECORDS], pairs[count * RECORDS :]):
            began = perf_counter()
            for first in range(0, len(half), RECORDS):
                commit(topic, half[first : first + RECORDS])
            seconds = perf_counter() - began
        transfer.read(cluster, topic, transfer.Shape(table))  # both sides' readers are read_committed
    return count / seconds


def write_seconds(turn: Turn, clients: Clients) -> float:
    """The time of one acknowledged write with no other in flight, after as many that are not counted."""
    pairs = workloads.to_pairs(workloads.synthetic(turn.scaled(1000), 100))
    with turn.cluster.topic() as topic, clients.writer(Tuning.LATENCY) as writer:
        workloads.prime(writer, topic)
        for _ in range(2):
            began = perf_counter()
            for pair in pairs:
                writer.send_pairs(topic, [pair])
                writer.flush()
            seconds = perf_counter() - began
    return seconds / len(pairs)


def in_single_writes(turn: Turn, rate: float, clients: Clients, client: str) -> Iterator[Figure]:
    """Kafka's rate is mostly its client's back-off, so our commit is also set against our own writes."""
    case, write_s = (
        f"a commit's time, against {WRITES_PER_COMMIT} single writes ({client})",
        write_seconds(turn, clients),
    )
    yield Figure(case, 1 / rate / write_s, "writes", target=1)
    yield Figure(case, WRITES_PER_COMMIT, "writes", target=1, is_baseline=True)


def measure(turn: Turn) -> Iterator[Figure]:
    turn.cluster.warm_up(turn.warm_up_seconds)
    warm_at = perf_counter() + turn.warm_up_seconds
    while turn.cluster.side == "peer" and perf_counter() < warm_at:  # the usual warm-up has no transactions
        commit_rate(turn, stock_committer(turn.cluster))
    rate = commit_rate(turn, stock_committer(turn.cluster))
    yield Figure("commits", rate, "commits/s", target=2, settings={"producer": TUNING})
    if turn.cluster.side == "ours":
        yield from in_single_writes(
            turn, rate, confluent.Clients(turn.cluster.stock_settings), "confluent-kafka"
        )


def measure_native(turn: Turn) -> Iterator[Figure]:
    from benchmarks.ours import Ours

    cluster = turn.cluster
    assert isinstance(cluster, Ours)
    rate = commit_rate(turn, cluster.committer())
    yield Figure("commits", rate, "commits/s", target=2, variant="native client")
    yield from in_single_writes(turn, rate, cluster, "native client")

    table = workloads.synthetic(turn.scaled(1_000_000), 100)
    seconds: dict[str, list[float]] = {"read_committed": [], "read_uncommitted": []}
    with cluster.topic() as topic:
        with cluster.writer(Tuning.THROUGHPUT) as writer:
            workloads.prime(writer, topic)
        with cluster.committer() as commit:
            for start in range(0, len(table), 10_000):
                commit(topic, workloads.to_pairs(table.slice(start, 10_000)))
        transfer.read(cluster, topic, transfer.Shape(table))
        for _ in range(READS):
            for level, taken in seconds.items():
                with cluster.reader(level) as reader:
                    began = perf_counter()
                    reader.assign(topic, workloads.FIRST_OFFSET)
                    workloads.read_table(reader, len(table))
                    taken.append(perf_counter() - began)
    for level, taken in seconds.items():
        yield Figure(f"poll_arrow, {level}", len(table) / median(taken), "records/s", target=None)


PARTS = [Part(measure_native, peer=None), Part(measure)]
