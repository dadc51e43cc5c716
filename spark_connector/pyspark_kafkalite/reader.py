"""A batch read: its tasks, and each one's ranges fetched from their leaders."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from pyspark import TaskContext
from pyspark.sql.datasource import DataSourceReader, InputPartition

from kafkalite import Consumer, OffsetOutOfRangeError, UnknownTopicError
from pyspark_kafkalite.actions import Actions, Share, shares_of
from pyspark_kafkalite.columns import spark_batches
from pyspark_kafkalite.epochs import find_cuts
from pyspark_kafkalite.options import ReadOptions
from pyspark_kafkalite.planning import consumer_of, plan
from pyspark_kafkalite.ranges import OffsetRange, report_loss, split
from pyspark_kafkalite.worker import freeze_imports

if TYPE_CHECKING:
    import pyarrow as pa


class BatchTask(InputPartition):
    """Its `value` is its range as first planned."""

    def __init__(self, value: OffsetRange, share: Share) -> None:
        super().__init__(value)
        self.share = share


class BatchReader(DataSourceReader):
    """Spark pickles it from process to process, so it holds no connection."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._actions = Actions(options)

    def partitions(self) -> list[InputPartition]:
        logs = plan(self._options)
        tasks = split(logs, self._options.min_partitions, self._options.max_records_per_partition)
        tasks += [log for log in logs if not log.size]  # a later action can find records there
        tasks.sort(key=lambda task: task.partition)
        freeze_imports()
        return list(map(BatchTask, tasks, shares_of(tasks)))

    def read(self, partition: InputPartition) -> Iterator["pa.RecordBatch"]:
        task = TaskContext.get()
        if task is None or self._options.freezes_offsets:
            return read_task(self._options, [partition.value] if partition.value else [])
        # Spark makes up a task for a plan that has none.
        share = partition.share if isinstance(partition, BatchTask) else Share(planned=frozenset())
        return read_task(self._options, self._actions.ranges_of(share, task))


def read_task(options: ReadOptions, ranges: list[OffsetRange]) -> Iterator["pa.RecordBatch"]:
    for wanted in ranges:
        if wanted.size:
            for table in read_range(options, wanted):
                yield from spark_batches(table, options.include_headers)
    freeze_imports()


def read_range(options: ReadOptions, wanted: OffsetRange) -> Iterator["pa.Table"]:
    """It ends by position, since compaction leaves gaps. The consumer's buffer bounds its memory."""
    partition, fail = wanted.partition, options.fail_on_data_loss
    checked_in = None  # a leader's epoch, in which the log had the planned end. No log is cut within one
    with consumer_of(options, [wanted.topic_id]) as consumer:
        try:
            consumer.assign([partition], topic_ids={partition.topic: wanted.topic_id})
            consumer.seek(partition, wanted.start, end_offset=wanted.end)
            while wanted.size:
                try:
                    table = consumer.poll_arrow(timestamp_type=True)
                except OffsetOutOfRangeError as error:
                    wanted = _seek_to_what_is_left(consumer, wanted, fail, error)
                    continue
                # After the fetch, so that no record of a later leader passes for one that was planned.
                end, served_in = wanted.position_at(wanted.end), consumer.leader_epoch(partition)
                is_sound = table.num_rows and served_in in (end.epoch, checked_in)
                if not is_sound and (cut := find_cuts(consumer, {partition: end}).get(partition)):
                    report_loss(cut.loss, fail=fail)
                    start = min(wanted.start, cut.resume.offset)
                    wanted = OffsetRange.up_to(partition, wanted.topic_id, start, cut.resume)
                    consumer.seek(partition, wanted.start, end_offset=wanted.end)
                    continue
                wanted, checked_in = replace(wanted, start=consumer.position(partition)), served_in
                if table.num_rows:
                    yield table
                elif wanted.size and consumer.end_offsets()[partition] < wanted.end:
                    # An unclean election has shortened the log, so the poll would wait for other records.
                    wanted = _seek_to_what_is_left(consumer, wanted, fail, None)
        except UnknownTopicError:
            wanted.lose(
                wanted.start, wanted.end, "the topic was deleted after the read was planned", fail=fail
            )
        consumer.unsubscribe()  # the next borrower finds it idle


def _seek_to_what_is_left(
    consumer: Consumer, wanted: OffsetRange, fail: bool, error: OffsetOutOfRangeError | None
) -> OffsetRange:
    partition = wanted.partition
    left = wanted.within(
        consumer.beginning_offsets()[partition], consumer.end_offsets()[partition], fail=fail
    )
    if error and left == wanted:  # the log has grown back, so these offsets now name other records
        wanted.lose(wanted.start, wanted.end, str(error), fail=fail)
        left = replace(wanted, start=wanted.end)
    consumer.seek(partition, left.start, end_offset=left.end)
    return left
