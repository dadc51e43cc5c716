"""The writers that Spark calls. Most of the processes that load them send nothing, and load no client."""

import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pyspark import TaskContext
from pyspark.sql.datasource import DataSourceArrowWriter, DataSourceStreamArrowWriter, WriterCommitMessage

from pyspark_kafkalite.sink.options import WriteOptions
from pyspark_kafkalite.worker import freeze_imports

if TYPE_CHECKING:
    import pyarrow as pa


class BatchWriter(DataSourceArrowWriter):
    """Spark makes one for each job, and pickles it to the tasks."""

    def __init__(self, options: WriteOptions) -> None:
        self._options = options
        self._job = uuid.uuid4().hex

    def write(self, iterator: Iterator["pa.RecordBatch"]) -> WriterCommitMessage:
        return _write(self._options, iterator, self._job, run=self._job, batch_id=0)

    def abort(self, messages: list[WriterCommitMessage | None]) -> None:
        from pyspark_kafkalite.sink.transaction import abort_open

        if self._options.is_transactional:
            security = self._options.producer_settings.get("security")
            abort_open(self._options.servers, _prefix(self._job), security)


class StreamWriter(DataSourceStreamArrowWriter):
    """A query's id is in its checkpoint, so its tasks meet their own receipts after a restart."""

    def __init__(self, options: WriteOptions) -> None:
        self._options = options

    def write(self, iterator: Iterator["pa.RecordBatch"]) -> WriterCommitMessage:
        names = ("sql.streaming.queryId", "spark.jobGroup.id", "streaming.sql.batchId")
        query, run, batch_id = map(_context().getLocalProperty, names)
        assert query and run and batch_id, f"Spark did not give the task each of {names}"
        return _write(self._options, iterator, query, run=run, batch_id=int(batch_id))


def _write(
    options: WriteOptions, batches: Iterator["pa.RecordBatch"], job: str, *, run: str, batch_id: int
) -> WriterCommitMessage:
    from kafkalite import Producer
    from pyspark_kafkalite.sink.receipts import Task
    from pyspark_kafkalite.sink.rows import check_input_is_whole, send
    from pyspark_kafkalite.sink.transaction import write_once

    def rows() -> Iterator["pa.RecordBatch"]:
        for batch in batches:
            yield batch.select(list(options.columns.values()))
        check_input_is_whole()

    if options.is_transactional:
        name = f"{_prefix(job)}{_context().partitionId()}"
        write_once(options, Task(name=name, run=run, batch_id=batch_id), rows())
    else:
        with Producer(options.servers, **options.producer_settings) as producer:
            send(producer, options.topic, rows())
    freeze_imports()
    return WriterCommitMessage()


def _prefix(job: str) -> str:
    return f"spark-write-{job}-"


def _context() -> TaskContext:
    context = TaskContext.get()
    assert context
    return context
