"""The work of one Spark task: some ranges of offsets, read into staged Parquet files."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark_kafkalite.ingest.backlog import reworded
from pyspark_kafkalite.ingest.destination import NOT_SHARED, IngestError, StagedFile
from pyspark_kafkalite.ingest.rows import Rows
from pyspark_kafkalite.ingest.writer import Writer
from pyspark_kafkalite.options import ReadOptions
from pyspark_kafkalite.ranges import DataLossError, OffsetRange
from pyspark_kafkalite.reader import read_range


@dataclass(frozen=True, slots=True)
class Landed:
    files: list[StagedFile]
    records: int
    rejected: int
    bad_timestamps: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    """It may run many times, even at once: only the files of the attempt that Spark reports count."""

    ranges: list[OffsetRange]
    options: ReadOptions
    staging: Path
    schema: dict[str, Any] | None
    reject_unknown_fields: bool
    partition_by_date: bool

    @property
    def _stem(self) -> str:
        first = self.ranges[0]
        return f"part-{first.partition.partition:05}-{first.start:020}-{self.staging.name[:8]}"

    @property
    def _progress(self) -> Path:
        return self.staging / f"{self._stem}.progress"

    def offsets_done(self) -> int:
        """For the driver, since Spark tells it nothing of a task that is under way."""
        return int.from_bytes(self._progress.read_bytes()) if self._progress.exists() else 0

    def run(self) -> Landed:
        if not self.staging.is_dir():
            raise IngestError(f"A task on {socket.gethostname()} does not see {self.staging}. {NOT_SHARED}")
        try:
            return self._land()
        except DataLossError as error:
            raise reworded(error) from None
        except OSError as error:
            if isinstance(error, TimeoutError):  # the client's
                raise
            raise IngestError(f"A task cannot write to {self.staging}: {error}") from None

    def _land(self) -> Landed:
        rows, done = Rows(self.schema, reject_unknown_fields=self.reject_unknown_fields), 0
        with (
            Writer(self.staging, self._stem, rows, partition_by_date=self.partition_by_date) as writer,
            self._progress.open("wb") as progress,
        ):
            for each in self.ranges:
                for records in read_range(self.options, each):
                    for table in rows.shape(records):
                        writer.write(table)
                    reached = done + records["offset"][-1].as_py() + 1 - each.start
                    os.pwrite(progress.fileno(), reached.to_bytes(8), 0)
                done += each.size
            return Landed(writer.finish(), rows.count, rows.rejected, rows.bad_timestamps)
