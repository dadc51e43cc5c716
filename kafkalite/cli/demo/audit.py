"""Compares what Spark wrote with what the cluster acknowledged. It reads only the Parquet files."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pyarrow import parquet

from kafkalite.cli.demo.orders import Event


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    rows: int
    missing: int
    repeated: int
    never_sent: int
    keys_out_of_order: int

    @property
    def passed(self) -> bool:
        return not (self.missing or self.repeated or self.never_sent or self.keys_out_of_order)

    @property
    def verdict(self) -> str:
        if self.passed:
            return "PASSED: every acknowledged event is in the Parquet once, and in order for its key."
        return f"FAILED: {self}."

    def __str__(self) -> str:
        return (
            f"{self.missing:,} missing, {self.repeated:,} repeated, {self.never_sent:,} never sent, "
            f"{self.keys_out_of_order:,} keys out of order"
        )


def audit(acknowledged: Sequence[Event], directory: Path) -> Findings:
    """`acknowledged` is in the order of sending, and no two of them are alike."""
    rows = [
        row
        for path in directory.glob("*.parquet")
        for row in parquet.ParquetFile(path).read(["key", "value", "partition", "offset"]).to_pylist()
    ]
    rank_of = {event: rank for rank, event in enumerate(acknowledged)}
    landed: Counter[Event] = Counter()
    ranks_by_key = defaultdict(list)
    partitions_by_key = defaultdict(set)  # offsets order a key's events only within one partition
    for row in sorted(rows, key=lambda row: row["offset"]):
        event = Event(row["key"], row["value"])
        landed[event] += 1
        if event in rank_of and landed[event] == 1:
            ranks_by_key[event.key].append(rank_of[event])
            partitions_by_key[event.key].add(row["partition"])
    return Findings(
        rows=len(rows),
        missing=len(rank_of.keys() - landed.keys()),
        repeated=len(rows) - len(landed),
        never_sent=len(landed.keys() - rank_of.keys()),
        keys_out_of_order=sum(
            ranks != sorted(ranks) or len(partitions_by_key[key]) > 1 for key, ranks in ranks_by_key.items()
        ),
    )
