"""The rows, in the order in which they use a shared cluster.

`start` and `memory` need it untouched, and `failover` leaves a broker dead.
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
    start,
)

ROWS: dict[str, Sequence[Part]] = {
    "start": start.PARTS,
    "memory": memory.PARTS,
    "produce": produce.PARTS,
    "consume": consume.PARTS,
    "records": records.PARTS,
    "latency": latency.PARTS,
    "durable": durable.PARTS,
    "groups": groups.PARTS,
    "kafka-tools": kafka_tools.PARTS,
    "compaction": compaction.PARTS,
    "failover": failover.PARTS,
}
