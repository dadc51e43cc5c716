"""One task's Parquet files in staging, written in bounded memory."""

import uuid
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Self

import pyarrow as pa
from pyarrow import compute, parquet

from kafkalite import sync_path
from pyspark_kafkalite.ingest import files
from pyspark_kafkalite.ingest.destination import StagedFile
from pyspark_kafkalite.ingest.layout import FileLayout

BUFFER_BYTES = 32 << 20  # of rows, before they are written as row groups
FILE_BYTES = 256 << 20
MAX_OPEN_FILES = 400
_NO_DATE = date.min  # pandas cannot open a directory that has a folder for null


class Writer:
    """Names in staging are random, so two attempts at one task never share a file."""

    def __init__(self, staging: Path, stem: str, layout: FileLayout) -> None:
        self._staging, self._stem, self._layout = staging, stem, layout
        self._buffer: list[pa.Table] = []
        self._buffered_bytes = 0
        self._open: dict[str, tuple[Path, parquet.ParquetWriter]] = {}  # by folder, the last used last
        self._files: list[StagedFile] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Spark keeps the process, so a failed task must give back its descriptors and its disk space."""
        for path, _writer in self._open.values():
            path.unlink(missing_ok=True)
        self._open.clear()

    def write(self, table: pa.Table) -> None:
        self._buffer.append(table)
        self._buffered_bytes += table.nbytes
        if self._buffered_bytes >= BUFFER_BYTES:
            self._flush()

    def finish(self) -> list[StagedFile]:
        """They are whole and synced."""
        self._flush()
        for folder in list(self._open):
            self._close(folder)
        return self._files

    def _flush(self) -> None:
        if not self._buffer:
            return
        table = pa.concat_tables(self._buffer)
        self._buffer, self._buffered_bytes = [], 0
        for folder, part in self._by_date(table) if self._layout.partition_by_date else [("", table)]:
            path, writer = self._open.pop(folder) if folder in self._open else self._start()
            self._open[folder] = path, writer
            writer.write_table(part)
            if path.stat().st_size >= FILE_BYTES:
                self._close(folder)

    def _by_date(self, table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
        days = table[self._layout.name_of("timestamp")].cast(pa.timestamp("us")).cast(pa.date32())
        days = days.combine_chunks().fill_null(_NO_DATE)
        if len(days.unique()) > 1:
            order = compute.sort_indices(days)  # stable, so offsets stay in order
            table, days = table.take(order), days.take(order)
        runs, start = compute.run_end_encode(days), 0
        for day, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
            yield f"{self._layout.name_of('date')}={day}/", table[start:end]
            start = end

    def _start(self) -> tuple[Path, parquet.ParquetWriter]:
        if len(self._open) >= MAX_OPEN_FILES:
            self._close(next(iter(self._open)))
        path = self._staging / f"{uuid.uuid4().hex}.staged"
        return path, files.create(path, self._layout.schema, self._layout)

    def _close(self, folder: str) -> None:
        path, writer = self._open[folder]
        writer.close()
        sync_path(path)
        del self._open[folder]
        target = f"{folder}{self._stem}-{len(self._files):04}.parquet"
        self._files.append(StagedFile(path.name, target, path.stat().st_size))
