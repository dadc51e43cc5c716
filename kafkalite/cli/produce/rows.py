"""The rows of a CSV or Parquet file as JSON lines."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from pyarrow import parquet

from kafkalite.api.errors import InvalidRecordError
from kafkalite.cli.produce.csv_file import CsvFile
from kafkalite.cli.produce.json_text import json_lines, json_text
from kafkalite.cli.produce.sending import Lines
from kafkalite.cli.produce.source import BLOCK_BYTES, Source

_MAX_BATCH_ROWS = 16_384


class FileRows(Lines):
    unit = "row"
    _row_count: int | None = None

    def progress(self, line_number: int) -> tuple[int, int | None]:
        return line_number, self._row_count

    @contextmanager
    def _on_disk(self, *, is_parquet: bool) -> Iterator[str]:
        with self.source.on_disk(is_parquet=is_parquet) as path:
            try:
                yield path
            except (InvalidRecordError, OSError, csv.Error, pa.ArrowException) as error:
                cause = " ".join(str(error).split()).rstrip(".")
                raise InvalidRecordError(f"Cannot read {self.source.name}: {cause}") from None


class CsvRows(FileRows):
    def __init__(
        self, source: Source, delimiter: str | None, skip_lines: int, has_decimal_comma: bool
    ) -> None:
        super().__init__(source)
        self._layout = delimiter, skip_lines, has_decimal_comma

    def blocks(self) -> Iterator[bytes]:
        with self._on_disk(is_parquet=False) as path:
            file = CsvFile(path, *self._layout)
            self._row_count, self.blank_count = file.row_count, file.blank_count
            yield from file.lines()


class ParquetRows(FileRows):
    def blocks(self) -> Iterator[bytes]:
        with (
            self._on_disk(is_parquet=True) as path,
            pa.OSFile(path) as stored,
            _parquet_file(stored, int96_unit="us") as file,
            _parquet_file(stored, int96_unit="ns") as in_nanos,
        ):
            self._row_count = file.metadata.num_rows
            pairs = zip(file.schema_arrow, in_nanos.schema_arrow, strict=True)
            with_int96 = [field.name for field, other in pairs if field.type != other.type]
            for number in range(file.num_row_groups):
                group = file.metadata.row_group(number)
                fitting = group.num_rows * BLOCK_BYTES // max(1, group.total_byte_size)
                row_count = max(1, min(fitting, _MAX_BATCH_ROWS))
                again = in_nanos.iter_batches(row_count, [number], with_int96)
                for batch in file.iter_batches(row_count, [number]):
                    exact = _by_name(next(again)) if with_int96 else {}
                    names = batch.schema.names
                    yield json_lines(names, list(map(json_text, batch.columns, map(exact.get, names))))


def _parquet_file(stored: pa.NativeFile, *, int96_unit: str) -> parquet.ParquetFile:
    return parquet.ParquetFile(
        stored, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit
    )


def _by_name(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    return dict(zip(batch.schema.names, batch.columns, strict=True))
