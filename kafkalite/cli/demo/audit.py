"""Compares what was read with what the cluster acknowledged, and judges it against what was promised."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from kafkalite.cli.demo.orders import OrderEvent


class Row(NamedTuple):
    event: OrderEvent
    partition: int
    offset: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    acknowledged: int
    rows: int
    missing: int
    repeated: int
    never_sent: int
    keys_out_of_order: int

    def are(self, *, missing: int = 0, repeated: int = 0) -> bool:
        """Whether these, and no others, are the faults."""
        faults = (self.missing, self.repeated, self.never_sent, self.keys_out_of_order)
        return faults == (missing, repeated, 0, 0)

    def __str__(self) -> str:
        return (
            f"{self.missing:,} missing, {self.repeated:,} repeated, {self.never_sent:,} never sent, "
            f"{self.keys_out_of_order:,} keys out of order"
        )


@dataclass(frozen=True, slots=True)
class Verdict:
    findings: Mapping[str, Findings]  # by what was audited
    passed: bool
    lesson: str  # what it means to have passed

    def __str__(self) -> str:
        if self.passed:
            return f"PASSED: {self.lesson}"
        return "FAILED: " + "; ".join(f"{found} in {name}" for name, found in self.findings.items()) + "."


def nothing_lost(name: str, found: Findings, lesson: str) -> Verdict:
    return Verdict({name: found}, found.are(), lesson)


def audit(acknowledged: Sequence[OrderEvent], rows: Sequence[Row]) -> Findings:
    """`acknowledged` is in the order of sending, and no two of them are alike."""
    rank_of = {event: rank for rank, event in enumerate(acknowledged)}
    landed: Counter[OrderEvent] = Counter()
    ranks_by_key = defaultdict(list)
    partitions_by_key = defaultdict(set)  # offsets order a key's events only within one partition
    for event, partition, _ in sorted(rows, key=lambda row: row.offset):
        landed[event] += 1
        if event in rank_of and landed[event] == 1:
            ranks_by_key[event.key].append(rank_of[event])
            partitions_by_key[event.key].add(partition)
    return Findings(
        acknowledged=len(acknowledged),
        rows=len(rows),
        missing=len(rank_of.keys() - landed.keys()),
        repeated=len(rows) - len(landed),
        never_sent=len(landed.keys() - rank_of.keys()),
        keys_out_of_order=sum(
            ranks != sorted(ranks) or len(partitions_by_key[key]) > 1 for key, ranks in ranks_by_key.items()
        ),
    )


def parquet_rows(directory: Path) -> list[Row]:
    from pyarrow import parquet

    return [
        Row(OrderEvent(row["key"], row["value"]), row["partition"], row["offset"])
        for path in directory.glob("*.parquet")
        for row in parquet.ParquetFile(path).read(["key", "value", "partition", "offset"]).to_pylist()
    ]
