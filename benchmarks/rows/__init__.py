"""The rows, in the order in which they use a shared cluster.

`start` and `memory` need it untouched, and `failover` leaves a broker dead. `groups` and `latency` come
late because they gain most from a warm JVM.
"""

from collections.abc import Sequence

from benchmarks.harness import Part
from benchmarks.rows import (
    compaction,
    consume,
    durable,
    failover,
    groups,
    kafka_tools,
    latency,
    memory,
    produce,
    records,
    spark,
    start,
    transactions,
)

ROWS: dict[str, Sequence[Part]] = {
    "start": start.PARTS,
    "memory": memory.PARTS,
    "produce": produce.PARTS,
    "consume": consume.PARTS,
    "records": records.PARTS,
    "durable": durable.PARTS,
    "kafka-tools": kafka_tools.PARTS,
    "groups": groups.PARTS,
    "transactions": transactions.PARTS,
    "latency": latency.PARTS,
    "spark-write": spark.WRITE,
    "spark-read": spark.READ,
    "ingest": spark.INGEST,
    "compaction": compaction.PARTS,
    "failover": failover.PARTS,
}
