"""What a run tells its caller."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from pyspark_kafkalite.ingest.checkpoint import Checkpoint
from pyspark_kafkalite.ingest.schemas import ddl
from pyspark_kafkalite.ingest.source import Survey
from pyspark_kafkalite.ingest.tally import Rejection, RunCounts
from pyspark_kafkalite.ingest.tasks import Landed
from pyspark_kafkalite.ingest.transactions import HeldBack

_MAX_LOSSES = 1000  # the latest are kept, since a run that follows may never end


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """Of one run, or of one pass of a run that follows."""

    topic: str  # several have commas between them
    directory: Path | str  # a URL, on an object store
    schema: str | None  # the destination's, as DDL
    records: int  # the rejected and the tombstones among them
    rejected: int
    rejections: list[Rejection]  # the commonest first
    tombstones: int  # counted only under a schema
    unknown_fields: dict[str, int]  # how often each was kept, by its path, the commonest first
    bad_timestamps: int  # outside the years 1 to 9999, and so landed as null
    files: int
    size_bytes: int
    compacted_files: int  # small ones that were merged
    offsets: dict[int, int]  # by partition, where the next run starts. Empty with several topics
    topic_offsets: dict[str, dict[int, int]]  # the same, by topic
    offsets_past_end: int  # that the end leaves for a later run
    start_ignored: bool  # a start was given, but every topic went on from the checkpoint
    losses: list[str]  # that accept_loss let pass
    held_back: list[HeldBack]  # by open transactions
    elapsed_s: float


@dataclass(slots=True)
class Totals:
    """What has been committed so far, in bounded memory."""

    started_s: float = field(default_factory=time.monotonic)
    commits: int = 0
    tally: RunCounts = field(default_factory=RunCounts)
    files: int = 0
    size_bytes: int = 0
    compacted_files: int = 0
    losses: list[str] = field(default_factory=list)
    start_ignored: bool = False

    def add_commit(self, results: list[Landed], losses: list[str]) -> None:
        self.commits += 1
        for each in results:
            self.tally.add(each.tally)
            self.files += len(each.files)
            self.size_bytes += sum(file.size_bytes for file in each.files)
        self.losses += losses + [loss for each in results for loss in each.losses]
        del self.losses[:-_MAX_LOSSES]

    def summary(self, directory: Path | str, survey: Survey | None, checkpoint: Checkpoint | None) -> Summary:
        """Either is None if the run ended before it had one."""
        offsets: dict[str, dict[int, int]] = {}
        stored = checkpoint.positions if checkpoint else {}
        for each in survey.ranges if survey else []:
            at = stored[each.partition].offset if each.partition in stored else each.start
            offsets.setdefault(each.partition.topic, {})[each.partition.partition] = at
        return Summary(
            topic=",".join(offsets),
            directory=directory,
            schema=ddl(checkpoint.schema) if checkpoint and checkpoint.schema else None,
            records=self.tally.records,
            rejected=self.tally.rejected,
            rejections=self.tally.rejections(),
            tombstones=self.tally.tombstones,
            unknown_fields=dict(self.tally.unknown_fields.most_common()),
            bad_timestamps=self.tally.bad_timestamps,
            files=self.files,
            size_bytes=self.size_bytes,
            compacted_files=self.compacted_files,
            offsets=next(iter(offsets.values())) if len(offsets) == 1 else {},
            topic_offsets=offsets,
            offsets_past_end=survey.offsets_past_end if survey else 0,
            start_ignored=self.start_ignored,
            losses=list(self.losses),
            held_back=survey.held_back if survey else [],
            elapsed_s=time.monotonic() - self.started_s,
        )
