"""The cleaner's speed, and what it does to the p99 of acknowledgements on another topic. It has no peer."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import quantiles
from time import perf_counter

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import PARTITIONS, Setup, Tuning
from kafkalite.log.cleaner import plan_cleaning
from kafkalite.log.directory import LogDirectory
from kafkalite.model.ids import TopicPartition
from kafkalite.model.topic_config import TopicConfig
from kafkalite.records.batch import read_header
from kafkalite.records.builder import build_batch
from kafkalite.records.reader import read_records

CHURN = {"segment.bytes": str(1 << 20), "min.cleanable.dirty.ratio": "0.01"}
BURSTS = 10
BATCH_RECORDS = 500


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


def cleaner_rate(count: int) -> float:
    """Megabytes of log cleaned in a second, in this process."""
    table = workloads.synthetic(count, 100)
    pairs = workloads.to_pairs(table)
    config = TopicConfig(cleanup_policy=("compact",), segment_bytes=16 << 20)
    with tempfile.TemporaryDirectory() as path, closing(LogDirectory(Path(path), 0, sync=False)) as directory:
        log = directory.open_log(TopicPartition("churned", 0), "A" * 22, config)
        for first in range(0, count, BATCH_RECORDS):
            batch = build_batch(pairs[first : first + BATCH_RECORDS], 1)
            log.append(batch, read_header(batch), 0, now_ms=1)
        log.roll()
        dirty_bytes = log.size_bytes
        began = perf_counter()
        cleaning = plan_cleaning(log, high_watermark=count, replicated_offset=count, now_ms=2)
        assert cleaning
        cleaning.run()
        cleaning.finish()
        seconds = perf_counter() - began
        kept, offset = [], 0
        while found := log.slice(offset, end_offset=count, max_bytes=1 << 20):
            kept += [(record.key, record.value) for record in read_records(found.read(), "", 0, offset)]
            offset = found.end_offset
    last = dict(pairs)
    workloads.check(len(kept) == len(last) and dict(kept) == last, "Not each key's last value alone was kept")
    return dirty_bytes / 1e6 / seconds


def measure(turn: Turn) -> Iterator[Figure]:
    yield Figure("cleaner", cleaner_rate(turn.scaled(1_000_000)), "MB/s", target=None)
    yield Figure("produce p99, no cleaning", p99_ms(turn, "delete"), "ms", target=None)
    yield Figure("produce p99, while cleaning", p99_ms(turn, "compact"), "ms", target=None)


PARTS = [Part(measure, ours=Setup.EAGER_CLEANER, peer=None)]
