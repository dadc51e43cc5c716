"""The rows, in the order in which they use a shared cluster.

`start` and `memory` need it untouched, and `failover` leaves a broker dead. `groups` and `latency` come
late because they gain most from a warm JVM.
"""

from collections.abc import Sequence

from benchmarks.harness import Part
from benchmarks.rows import (
    awaited,
    clients,
    compaction,
    consume,
    disk,
    durable,
    failover,
    groups,
    ingest_typed,
    install,
    kafka_tools,
    latency,
    lines,
    memory,
    produce,
    records,
    scale,
    schemas,
    search,
    shapes,
    spark,
    start,
    stock,
    stubs,
    transactions,
)

ROWS: dict[str, Sequence[Part]] = {
    "start": start.PARTS,
    "memory": memory.PARTS,
    "produce": produce.PARTS,
    "consume": consume.PARTS,
    "records": [*records.PARTS, awaited.RECORDS],
    "durable": durable.PARTS,
    "stock": stock.PARTS,
    "guarded": stock.GUARDED,
    "kafka-tools": kafka_tools.PARTS,
    "groups": groups.PARTS,
    "transactions": transactions.PARTS,
    "latency": [*latency.PARTS, awaited.LATENCY],
    "clients": clients.PARTS,
    "shapes": shapes.PARTS,
    "lines": lines.PARTS,
    "search": search.PARTS,
    "stubs": stubs.PARTS,
    "schemas": schemas.PARTS,
    "spark-write": spark.WRITE,
    "spark-read": spark.READ,
    "ingest": spark.INGEST,
    "ingest-typed": ingest_typed.PARTS,
    "ingest-kafka": spark.INGEST_KAFKA,
    "install": install.PARTS,
    "compaction": compaction.PARTS,
    "failover": failover.PARTS,
    "disk": disk.PARTS,
    "scale": scale.PARTS,
}
