"""The work of one Spark task: some ranges of offsets, read into staged Parquet files."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from pyspark_kafkalite.ingest import placeholders
from pyspark_kafkalite.ingest.backlog import deleted, refusal
from pyspark_kafkalite.ingest.changes import ChangeDecoder
from pyspark_kafkalite.ingest.decoding import Decoder
from pyspark_kafkalite.ingest.destination import IngestError
from pyspark_kafkalite.ingest.layout import FileLayout
from pyspark_kafkalite.ingest.rows import FileRecords
from pyspark_kafkalite.ingest.staging import StagedFile, Staging
from pyspark_kafkalite.ingest.tally import RunCounts
from pyspark_kafkalite.ingest.writer import Writer
from pyspark_kafkalite.options import ReadOptions
from pyspark_kafkalite.planning import consumer_of
from pyspark_kafkalite.ranges import DataLossError, OffsetRange
from pyspark_kafkalite.reader import read_range


@dataclass(frozen=True, slots=True)
class Landed:
    files: list[StagedFile]
    tally: RunCounts
    losses: list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    """It may run many times, even at once: only the files of the attempt that Spark reports count."""

    ranges: list[OffsetRange]
    options: ReadOptions
    staging: Staging
    layout: FileLayout
    decoder: Decoder | None
    accept_loss: bool
    string_decimals: bool = False
    # Two tasks may begin at the same offset: of two topics, or of a log that was cut.
    token: str = field(init=False, default_factory=lambda: uuid.uuid4().hex[:12])

    @property
    def _stem(self) -> str:
        first = self.ranges[0]
        return f"part-{first.partition.partition:05}-{first.start:020}-{self.token}"

    @property
    def _progress(self) -> Path:
        return self.staging.folder / f"{self._stem}.progress"

    def offsets_done(self) -> int:
        """For the driver, since Spark tells it nothing of a task that is under way.

        It is 0 for a task that does not see the driver's folder, as it need not for an object store.
        """
        return int.from_bytes(self._progress.read_bytes()) if self._progress.exists() else 0

    def run(self) -> Landed:
        self.staging.check()
        try:
            return self._land()
        except OSError as error:
            if isinstance(error, TimeoutError):  # the client's
                raise
            raise IngestError(
                f"A task cannot write to {self.staging.drafts or tempfile.gettempdir()}: {error}"
            ) from None

    def _land(self) -> Landed:
        decoder, is_change = self.decoder, False
        if decoder and self.layout.upsert:
            decoder, is_change = ChangeDecoder(decoder, self.layout, self.string_decimals), True
        rows, done = FileRecords(self.layout, decoder), 0
        losses: list[str] = []
        with (
            Writer(self.staging, self._stem, self.layout) as writer,
            open(self._progress if self.staging.folder.is_dir() else os.devnull, "wb") as progress,
        ):
            for each in self.ranges:
                for records in self._read(each, losses):
                    values = records["value"]
                    for table in rows.shape(records):
                        own, values = values[: len(table)], values[len(table) :]
                        writer.write(placeholders.marked(table, own, self.layout) if is_change else table)
                    reached = done + records["offset"][-1].as_py() + 1 - each.start
                    os.pwrite(progress.fileno(), reached.to_bytes(8), 0)
                done += each.size
            return Landed(writer.finish(), rows.tally, losses)

    def _read(self, wanted: OffsetRange, losses: list[str]) -> Iterator[pa.Table]:
        """Goes past what retention removes meanwhile, if that is accepted, and adds it to `losses`."""
        while wanted.size:
            try:
                for records in read_range(self.options, wanted):
                    yield records
                    wanted = replace(wanted, start=records["offset"][-1].as_py() + 1)
                return
            except DataLossError as error:
                with consumer_of(self.options, [wanted.topic_id]) as consumer:
                    earliest = consumer.beginning_offsets([wanted.partition])[wanted.partition]
                if earliest <= wanted.start:  # the log was cut, so the plan is void
                    # The source's advice names an option that ingest does not have.
                    raise DataLossError(f"{str(error).partition('. To read')[0]}. Run again") from None
                losses.append(deleted(wanted.partition, wanted.start, min(earliest, wanted.end)))
                if not self.accept_loss:
                    raise refusal(losses) from None
                wanted = replace(wanted, start=min(earliest, wanted.end))
