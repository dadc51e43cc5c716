"""The writers that Spark calls. Most of the processes that load them send nothing, and load no client."""

import uuid
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pyspark import TaskContext
from pyspark.sql.datasource import DataSourceArrowWriter, DataSourceStreamArrowWriter, WriterCommitMessage

from pyspark_kafkalite.sink import keeper
from pyspark_kafkalite.sink.options import WriteOptions
from pyspark_kafkalite.worker import freeze_imports

if TYPE_CHECKING:
    import pyarrow as pa

    from kafkalite import JointTransaction

Messages = Sequence[WriterCommitMessage | None]


class _Writer:
    """Spark makes one on the driver for each job or micro-batch, and pickles it to the tasks."""

    def __init__(self, options: WriteOptions) -> None:
        self._options = options
        self._run = uuid.uuid4().hex
        self._needs_keeper = options.is_transactional

    def __getstate__(self) -> dict[str, Any]:
        """This is the sign that a job begins: Spark also makes a writer just to commit a micro-batch."""
        if self._needs_keeper:
            self._needs_keeper = False
            keeper.start(self._options, self._run, self._known_joint())
        return self.__dict__

    def _known_joint(self) -> "JointTransaction | None":
        return None

    def _write(
        self, batches: Iterator["pa.RecordBatch"], joint: "JointTransaction", query: str | None = None
    ) -> WriterCommitMessage:
        from pyspark_kafkalite.sink import task

        rows = (batch.select(list(self._options.columns.values())) for batch in batches if batch.num_rows)
        message = WriterCommitMessage()
        if self._options.is_transactional:
            message = task.prepare(self._options, joint, rows, query, _context().partitionId())
        else:
            task.send_at_once(self._options, rows)
        freeze_imports()
        return message

    def _commit(self, messages: Messages) -> None:
        from pyspark_kafkalite.sink import driver

        if self._options.is_transactional:
            driver.commit(self._options, messages)
            freeze_imports()


class BatchWriter(_Writer, DataSourceArrowWriter):
    def write(self, iterator: Iterator["pa.RecordBatch"]) -> WriterCommitMessage:
        return self._write(iterator, self._known_joint())

    def commit(self, messages: Messages) -> None:
        self._commit(messages)

    def abort(self, messages: Messages) -> None:
        from pyspark_kafkalite.sink import driver

        if self._options.is_transactional:
            driver.abort_job(self._options, self._known_joint())

    def _known_joint(self) -> "JointTransaction":
        return self._options.joint(self._options.app_id or self._run, self._run, self._options.version)


class StreamWriter(_Writer, DataSourceStreamArrowWriter):
    """A query's id is in its checkpoint, so it names the same transactions after a restart.

    Spark tells that id to the tasks alone. The driver learns it from their messages.
    """

    def write(self, iterator: Iterator["pa.RecordBatch"]) -> WriterCommitMessage:
        names = ("sql.streaming.queryId", "streaming.sql.batchId")
        query, batch_id = map(_context().getLocalProperty, names)
        assert query and batch_id, f"Spark did not give the task each of {names}"
        job = f"{self._options.app_id}-{query}" if self._options.app_id else query
        return self._write(iterator, self._options.joint(job, self._run, int(batch_id)), query)

    def commit(self, messages: Messages, batchId: int) -> None:
        self._commit(messages)

    def abort(self, messages: Messages, batchId: int) -> None:
        from pyspark_kafkalite.sink import driver

        if self._options.is_transactional:
            driver.abort_micro_batch(self._options, messages, batchId)


def _context() -> TaskContext:
    context = TaskContext.get()
    assert context
    return context
