"""A run on an open destination. Each pass lands what is new, in rounds of one Spark job and one commit."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from pyspark.sql import SparkSession

from pyspark_kafkalite.ingest.backlog import deal
from pyspark_kafkalite.ingest.checkpoint import Checkpoint
from pyspark_kafkalite.ingest.decoding import Decoder
from pyspark_kafkalite.ingest.destination import Destination
from pyspark_kafkalite.ingest.job import run_tasks, slots_of
from pyspark_kafkalite.ingest.layout import FileLayout, check_change
from pyspark_kafkalite.ingest.sampling import sample
from pyspark_kafkalite.ingest.source import Source, Survey
from pyspark_kafkalite.ingest.summary import Summary, Totals
from pyspark_kafkalite.ingest.tally import RejectionLimit
from pyspark_kafkalite.ingest.target import Target
from pyspark_kafkalite.ingest.tasks import Landed, Task
from pyspark_kafkalite.ingest.value_format import Typed, ValueFormat
from pyspark_kafkalite.ranges import OffsetRange

TASKS_PER_SLOT = 8  # between commits, which bounds the work that a kill undoes


@dataclass(kw_only=True)
class Run:
    source: Source
    values: ValueFormat
    limit: RejectionLimit
    string_decimals: bool
    waits_for_schema: bool  # that is to come from topics which may still be empty
    target: Target
    destination: Destination
    session: Callable[[], SparkSession]  # the first call starts Spark, so make none without need
    on_progress: Callable[[int, int], None]
    on_landed: Callable[[Summary], None]
    totals: Totals
    _pass: Totals = field(default_factory=Totals)
    _survey: Survey | None = None  # the latest
    _typed: Typed | None = None  # as of the last pass that had records, or else of the first
    _unstored: Checkpoint | None = None  # where the run started, while it waits for a schema

    def summary(self) -> Summary:
        return self._summary_of(self.totals)

    def land_what_is_new(self) -> bool:
        """One pass. True if it has reached the end."""
        self._pass, last = Totals(), self.destination.checkpoint
        self._survey = survey = self.source.survey(last or self._unstored)
        if last and not (self._typed or survey.used_start or self.source.start is None):
            self._pass.start_ignored = self.totals.start_ignored = True
        start = Checkpoint(
            cluster_id=survey.cluster_id,
            pattern=self.source.pattern,
            topic_ids=survey.topic_ids,
            positions=survey.starts,
            behind=survey.behind(survey.starts),
            deleted=survey.deleted,
            schema=None,
            schema_text=None,
            partition_by_date=False,
        )
        if self.waits_for_schema and not (last or _has_offsets(survey.logs)):
            self._unstored = start
            return survey.is_last
        if _has_offsets(survey.ranges) or not self._typed:
            self._typed = self._resolve(survey, last)
        start = self.target.shape(replace(start, schema=self._typed.schema, schema_text=self._typed.text))
        start = replace(start, is_widening=check_change(last, start)) if last else start
        try:
            if _has_offsets(survey.ranges):
                self._land(start, survey, self._typed.decoder)
            elif start != last:
                self._commit(start, [], survey.losses)
            self._pass.compacted_files = self.destination.finish()
            self.totals.compacted_files += self._pass.compacted_files
        finally:  # a pass that fails may have committed some rounds
            if self._pass.commits:
                self.on_landed(self._summary_of(self._pass))
        return survey.is_last

    def _summary_of(self, totals: Totals) -> Summary:
        return totals.summary(self.target.location, self._survey, self.destination.checkpoint)

    def _resolve(self, survey: Survey, last: Checkpoint | None) -> Typed:
        # A first run that starts at the end learns its schema from the records before.
        sampled = survey.ranges if last or _has_offsets(survey.ranges) else survey.logs
        return self.values.resolve(
            sorted({log.partition.topic for log in survey.logs}),
            last_schema=last.schema if last else None,
            last_text=last.schema_text if last else None,
            taken=FileLayout.of(last).whole_schema.names if last else [],
            sample=lambda: sample(self.source.options, sampled),
            start_spark=self.session,
        )

    def _land(self, checkpoint: Checkpoint, survey: Survey, decoder: Decoder | None) -> None:
        spark = self.session()
        slots = slots_of(spark)
        common = Task(
            ranges=[],
            options=self.source.options,
            staging=self.destination.staging,
            layout=FileLayout.of(checkpoint),
            decoder=decoder,
            accept_loss=self.source.accept_loss,
            string_decimals=self.string_decimals,
        )
        tasks = [replace(common, ranges=share) for share in deal(survey.ranges, slots)]
        done, total, losses = 0, sum(each.size for each in survey.ranges), survey.losses

        def report(uncommitted: int) -> None:
            self.on_progress(done + uncommitted, total)

        report(0)
        # With upserts, a key's tombstone in one partition must not be committed before its row in another.
        step = len(tasks) if checkpoint.upsert else slots * TASKS_PER_SLOT
        for first in range(0, len(tasks), step):
            results = run_tasks(spark, tasks[first : first + step], report)
            self.limit.check([each.tally for each in results])
            ranges = [each for task in tasks[first : first + step] for each in task.ranges]
            checkpoint = checkpoint.at({each.partition: each.position_at(each.end) for each in ranges})
            checkpoint = replace(checkpoint, behind=survey.behind(checkpoint.positions))
            self._commit(checkpoint, results, losses, decoder)
            checkpoint, losses = replace(checkpoint, is_widening=False), []
            done += sum(each.size for each in ranges)
            report(0)

    def _commit(
        self, checkpoint: Checkpoint, results: list[Landed], losses: list[str], decoder: Decoder | None = None
    ) -> None:
        files = [file for each in results for file in each.files]
        with _signal_put_off():
            if late := self.destination.commit(checkpoint, files, decoder):
                results = [*results, Landed([], late, [])]
            for totals in (self._pass, self.totals):
                totals.add_commit(results, losses)


def _has_offsets(ranges: list[OffsetRange]) -> bool:
    return any(each.size for each in ranges)


@contextmanager
def _signal_put_off() -> Iterator[None]:
    """Holds one SIGINT or SIGTERM until the block ends. A second takes effect at once.

    A commit survives being cut short, but its files would stay hidden until the next run, and uncounted.
    """
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    held: list[int] = []

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def hold(number: int, _: object) -> None:
        held.append(number)
        restore()

    for number in handlers:
        signal.signal(number, hold)
    try:
        yield
    finally:
        restore()
        if held:
            signal.raise_signal(held[0])
