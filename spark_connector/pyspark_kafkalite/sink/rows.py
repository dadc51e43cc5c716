"""A task's rows: on their way from Spark, held until all have come, and on to their topics."""

import inspect
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO

import pyarrow as pa
from crc32c import crc32c

from kafkalite import InvalidRecordError, Producer, UnavailableError
from pyspark_kafkalite.ranges import logger

_MEMORY_BYTES = 64 << 20
_SEND_BYTES = 8 << 20  # each send ends with a part-filled batch for every partition, so sends are large


def check_input_is_whole() -> None:
    """Call it when Spark's batches have run out, which they also do if its task fails or its JVM dies.

    Arrow takes a closed socket for the end of a stream. Only after a true end does the JVM send more.
    """
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "main" and "infile" in frame.f_locals):
        frame = frame.f_back
    if frame is None:
        logger.warning("This Spark hides whether a task has all its rows, so a retry may repeat some")
    elif not frame.f_locals["infile"].peek(1):
        raise UnavailableError("Spark ended this task before all of its rows had come")


class Spool(ExitStack):
    """Rows that can be sent more than once. Beyond a bound they wait in a file that has no name."""

    def __init__(self) -> None:
        super().__init__()
        self.count = 0
        self.size_bytes = 0
        self.checksum = 0  # equal rows in another order, or cut into other batches, give another
        self._held: list[pa.RecordBatch] = []
        self._file: IO[bytes] | None = None

    def add(self, batch: pa.RecordBatch) -> None:
        if not batch.num_rows:
            return
        message = batch.serialize()
        self.count += batch.num_rows
        self.size_bytes += message.size
        self.checksum = crc32c(message, self.checksum)
        if not self._held or self.size_bytes <= _MEMORY_BYTES:
            self._held.append(pa.ipc.read_record_batch(message, batch.schema))  # without unsent columns
            return
        if self._file is None:
            scratch = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None
            self._file = self.enter_context(tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
        self._file.write(message)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        yield from self._held
        if self._file:
            self._file.flush()
            mapped = pa.py_buffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
            for message in pa.ipc.MessageReader.open_stream(mapped):
                yield pa.ipc.read_record_batch(message, self._held[0].schema)


def send(producer: Producer, topic: str | None, batches: Iterable[pa.RecordBatch]) -> None:
    """With no `topic`, each row goes to its own. The rows of one topic keep their order."""
    for table in _gathered(batches):
        if topic is not None:
            producer.send_arrow(topic, table)
            continue
        if table["topic"].null_count:
            raise InvalidRecordError("A row's topic is null. To send all rows to one, set the option topic")
        runs = table["topic"].value_counts()
        if len(runs) > 1:
            table = table.sort_by("topic")  # stable
        start = 0
        for name, count in sorted((run["values"], run["counts"]) for run in runs.to_pylist()):
            producer.send_arrow(name, table.slice(start, count))
            start += count


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting, size_bytes = [], 0
    for batch in batches:
        waiting.append(batch)
        size_bytes += batch.get_total_buffer_size()
        if size_bytes >= _SEND_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, size_bytes = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)
