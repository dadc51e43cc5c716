"""One task's Parquet files, written in bounded memory."""

import itertools
from typing import Self

import pyarrow as pa

from pyspark_kafkalite.ingest.layout import FileLayout
from pyspark_kafkalite.ingest.staging import Draft, StagedFile, Staging

BUFFER_BYTES = 32 << 20  # of rows, before they are written as row groups
FILE_BYTES = 256 << 20
MAX_OPEN_FILES = 400


class Writer:
    """Buffers rows, and writes a file for each partition. Two attempts at one task never share a file."""

    def __init__(self, staging: Staging, stem: str, layout: FileLayout) -> None:
        self._staging, self._layout = staging, layout
        self._stems = (f"{stem}-{number:04}" for number in itertools.count())
        self._buffer: list[pa.Table] = []
        self._buffered_bytes = 0
        self._open: dict[str | None, Draft] = {}  # by partition, the last used last
        self._files: list[StagedFile] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Spark keeps the process, so a failed task must give back its descriptors and its disk space."""
        while self._open:
            self._open.popitem()[1].discard()

    def write(self, table: pa.Table) -> None:
        self._buffer.append(table)
        self._buffered_bytes += table.nbytes
        if self._buffered_bytes >= BUFFER_BYTES:
            self._flush()

    def finish(self) -> list[StagedFile]:
        """Closes the open files, and gives all that it wrote, whole and durable."""
        self._flush()
        self._close(*self._open)
        return self._files

    def _flush(self) -> None:
        if not self._buffer:
            return
        table, partitioning = pa.concat_tables(self._buffer), self._layout.partitioning
        self._buffer, self._buffered_bytes = [], 0
        for partition, part in partitioning.split(table) if partitioning else [(None, table)]:
            draft = self._open.pop(partition) if partition in self._open else self._start(partition)
            self._open[partition] = draft
            draft.write(part)
            if draft.size_bytes >= FILE_BYTES:
                self._close(partition)

    def _start(self, partition: str | None) -> Draft:
        if len(self._open) >= MAX_OPEN_FILES:
            self._close(next(iter(self._open)))
        return Draft(self._staging.drafts, self._layout.schema, self._layout, partition, next(self._stems))

    def _close(self, *partitions: str | None) -> None:
        self._files += self._staging.keep([self._open[each] for each in partitions])
        for each in partitions:
            del self._open[each]
