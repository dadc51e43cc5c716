"""A batch read: planned once, then each range fetched from its partition's leader by a task."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from pyspark.sql.datasource import DataSourceReader, InputPartition

from kafkalite import Consumer, OffsetOutOfRangeError, UnknownTopicError
from pyspark_kafkalite.columns import spark_batches
from pyspark_kafkalite.epochs import find_cuts
from pyspark_kafkalite.options import ReadOptions
from pyspark_kafkalite.planning import consumer_of, plan
from pyspark_kafkalite.ranges import OffsetRange, report_loss, split
from pyspark_kafkalite.worker import freeze_imports

if TYPE_CHECKING:
    import pyarrow as pa


class BatchReader(DataSourceReader):
    """Spark pickles it from process to process, so it holds no connection."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options

    def partitions(self) -> list[InputPartition]:
        ranges = plan(self._options)
        freeze_imports()
        return tasks_of(self._options, ranges)

    def read(self, partition: InputPartition) -> Iterator["pa.RecordBatch"]:
        return read_task(self._options, partition)


def tasks_of(options: ReadOptions, ranges: list[OffsetRange]) -> list[InputPartition]:
    return list(map(InputPartition, split(ranges, options.min_partitions, options.max_records_per_partition)))


def read_task(options: ReadOptions, task: InputPartition) -> Iterator["pa.RecordBatch"]:
    if task.value is not None:  # Spark makes up one such task for a plan that has none
        for table in read_range(options, task.value):
            yield from spark_batches(table, options.include_headers)
    freeze_imports()


def read_range(options: ReadOptions, wanted: OffsetRange) -> Iterator["pa.Table"]:
    """It ends by position, since compaction leaves gaps. The consumer's buffer bounds its memory."""
    partition, fail = wanted.partition, options.fail_on_data_loss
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
                if cut := find_cuts(consumer, {partition: wanted.position_at(wanted.end)}).get(partition):
                    report_loss(cut.loss, fail=fail)
                    end = max(wanted.start, cut.resume.offset)
                    wanted = replace(wanted, end=end, epoch_starts=((cut.resume.epoch or 0, 0),))
                    consumer.seek(partition, wanted.start, end_offset=end)
                    continue
                wanted = replace(wanted, start=consumer.position(partition))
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
