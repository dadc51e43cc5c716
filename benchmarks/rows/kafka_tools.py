"""Kafka's own ProducerPerformance and ConsumerPerformance, against both sides."""

import csv
import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import workloads
from benchmarks.harness import Part, Turn
from benchmarks.report import Figure
from benchmarks.sides import Deployment, unique_name
from tests.apache import run_tool
from tests.support.flights import flight_records

SIZES = (("100 B", 100, 400_000), ("1 KB", 1000, 100_000))
PAYLOADS = 5000
PRODUCER = ("acks=all", "enable.idempotence=true", "batch.size=262144", "linger.ms=10")


def payloads(value_bytes: int) -> list[bytes]:
    """Slices of the flights' JSON, since the tool's own random letters leave lz4 nothing to do."""
    text = b"".join(flight_records()["value"][: 4 * PAYLOADS].to_pylist())
    return [text[index * value_bytes : (index + 1) * value_bytes] for index in range(PAYLOADS)]


def produce_rate(cluster: Deployment, topic: str, count: int, values: list[bytes], codec: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "payloads")
        file.write_bytes(b"\n".join(values))
        output = run_tool(
            "org.apache.kafka.tools.ProducerPerformance",
            *("--bootstrap-server", cluster.bootstrap_servers, "--topic", topic, "--throughput", "-1"),
            *("--num-records", str(count), "--payload-file", file),
            *("--key-distribution", "random", "--record-key-range", str(workloads.KEY_COUNT)),
            *("--command-property", *PRODUCER, f"compression.type={codec}"),
        )
    sent, rate = re.findall(r"(\d+) records sent, ([\d.]+) records/sec", output)[-1]
    workloads.check(int(sent) == count, f"Only {sent} of {count} records were acknowledged")
    return float(rate)


def consume_rate(cluster: Deployment, topic: str, count: int) -> float:
    output = run_tool(
        "org.apache.kafka.tools.ConsumerPerformance",
        *("--bootstrap-server", cluster.bootstrap_servers, "--topic", topic),
        *("--num-records", str(count), "--group", unique_name()),
    )
    lines = [line for line in output.splitlines() if ", " in line]
    totals = next(csv.DictReader(lines[-2:], skipinitialspace=True))
    workloads.check(int(totals["data.consumed.in.nMsg"]) == count, f"Not {count} records: {output}")
    return float(totals["fetch.nMsg.sec"])


def check_content(cluster: Deployment, topic: str, count: int, values: list[bytes]) -> None:
    with cluster.reader() as reader:
        reader.assign(topic, 0)
        received = workloads.read_table(reader, count)["value"].cast(pa.binary())
    known = pc.sum(pc.is_in(received, pa.array(values))).as_py()
    workloads.check(
        known == len(received) == count, f"{known} of {count} records are payloads that were sent"
    )


def measure(turn: Turn) -> Iterator[Figure]:
    cluster = turn.cluster
    cluster.warm_up(turn.warm_up_seconds)
    figure = partial(Figure, target=1.5, settings={"ProducerPerformance": PRODUCER})
    for size, value_bytes, full_count in SIZES:
        count, values = turn.scaled(full_count), payloads(value_bytes)
        for codec, name in (("none", "plain"), ("lz4", "lz4")):
            with cluster.topic() as topic:
                workloads.warm_page_cache(count * value_bytes)
                before = cluster.cpu_seconds()
                produced = produce_rate(cluster, topic, count, values, codec)
                consumed = consume_rate(cluster, topic, count)
                cpu = cluster.cpu_seconds() - before
                check_content(cluster, topic, count, values)
            yield figure(f"produce, {size}, {name}", produced, "records/s")
            yield figure(f"consume, {size}, {name}", consumed, "records/s")
            yield figure(f"broker CPU, {size}, {name}", cpu / (count * value_bytes / 1e9), "s/GB")


PARTS = [Part(measure)]
