"""One task's Parquet files in staging, written in bounded memory."""

import uuid
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import Self

import pyarrow as pa
from pyarrow import compute, parquet

from kafkalite import sync_path
from pyspark_kafkalite.ingest.destination import StagedFile
from pyspark_kafkalite.ingest.rows import Rows

BUFFER_BYTES = 32 << 20  # of rows, before they are written as row groups
FILE_BYTES = 256 << 20
MAX_OPEN_FILES = 400
_NO_DATE = "__HIVE_DEFAULT_PARTITION__"
_EPOCH = date(1970, 1, 1)


class Writer:
    """Names in staging are random, so two attempts at one task never share a file."""

    def __init__(self, staging: Path, stem: str, rows: Rows, *, partition_by_date: bool) -> None:
        self._staging, self._stem, self._rows = staging, stem, rows
        self._partition_by_date = partition_by_date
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
        self._buffered_bytes += table.get_total_buffer_size()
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
        for folder, part in self._by_date(table) if self._partition_by_date else [("", table)]:
            path, writer = self._open.pop(folder) if folder in self._open else self._start()
            self._open[folder] = path, writer
            writer.write_table(part)
            if path.stat().st_size >= FILE_BYTES:
                self._close(folder)

    def _by_date(self, table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
        days = table[self._rows.name_of("timestamp")].cast(pa.timestamp("us")).cast(pa.date32())
        days = days.cast(pa.int32()).combine_chunks()
        days = compute.if_else(compute.less_equal(days, (date.max - _EPOCH).days), days, None)
        days = compute.if_else(compute.greater_equal(days, (date.min - _EPOCH).days), days, None)
        if len(days.unique()) > 1:
            order = compute.sort_indices(days)  # stable, so offsets stay in order
            table, days = table.take(order), days.take(order)
        runs, start = compute.run_end_encode(days), 0
        for day, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
            name = _NO_DATE if day is None else _EPOCH + timedelta(day)
            yield f"{self._rows.name_of('date')}={name}/", table[start:end]
            start = end

    def _start(self) -> tuple[Path, parquet.ParquetWriter]:
        if len(self._open) >= MAX_OPEN_FILES:
            self._close(next(iter(self._open)))
        path, schema = self._staging / f"{uuid.uuid4().hex}.staged", self._rows.schema
        # Raw bytes seldom repeat and no query prunes by them, so hashing and comparing them is wasted.
        comparable = [field.name for field in schema if field.type != pa.binary()]
        rising = [self._rows.name_of("offset"), self._rows.name_of("timestamp")]
        return path, parquet.ParquetWriter(
            path,
            schema,
            compression="snappy",
            use_dictionary=[name for name in comparable if name not in rising],
            column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
            write_statistics=comparable,
        )

    def _close(self, folder: str) -> None:
        path, writer = self._open[folder]
        writer.close()
        sync_path(path)
        del self._open[folder]
        target = f"{folder}{self._stem}-{len(self._files):04}.parquet"
        self._files.append(StagedFile(path.name, target, path.stat().st_size))
