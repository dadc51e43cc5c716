"""Reads a table's data files in the driver, and writes them again with fewer rows or wider types."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from deltalake import DeltaTable
from pyarrow import parquet

from pyspark_kafkalite.ingest.delta.pending import DeltaStaging
from pyspark_kafkalite.ingest.layout import FileLayout
from pyspark_kafkalite.ingest.staging import Draft, StagedFile
from pyspark_kafkalite.ingest.writer import BUFFER_BYTES

Mask = npt.NDArray[np.bool_]
_MAX_BATCH_ROWS = 1 << 17
_THREADS = min(os.cpu_count() or 1, 4)


def files_of(table: DeltaTable) -> list[StagedFile]:
    columns = table.metadata().partition_columns
    adds = pa.table(table.get_add_actions(flatten=True))
    values = (
        adds[f"partition.{columns[0]}"].cast(pa.string()).to_pylist()
        if columns and len(adds)
        else [None] * len(adds)
    )
    return [
        StagedFile("", unquote(path), size_bytes, partition)
        for path, size_bytes, partition in zip(
            adds["path"].to_pylist(), adds["size_bytes"].to_pylist(), values, strict=True
        )
    ]


@dataclass(frozen=True, slots=True)
class Rewriter:
    staging: DeltaStaging
    layout: FileLayout
    schema: pa.Schema  # the table's, without its partition column

    def read(self, file: StagedFile, columns: Sequence[str]) -> Iterator[pa.Table]:
        """In order, and in the table's types. A column that the file lacks is null."""
        wanted = pa.struct([self.schema.field(name) for name in columns])
        with self.staging.store.open(file.target) as source:
            reader = parquet.ParquetFile(source, coerce_int96_timestamp_unit="us", pre_buffer=False)
            present = [name for name in columns if name in reader.schema_arrow.names]
            for number in range(reader.num_row_groups):
                group = reader.metadata.row_group(number)
                rows = min(
                    BUFFER_BYTES * group.num_rows // max(group.total_byte_size, 1) + 1, _MAX_BATCH_ROWS
                )
                for batch in reader.iter_batches(rows, [number], present, use_threads=False):
                    yield pa.Table.from_struct_array(batch.to_struct_array().cast(wanted))

    def rewrite(self, files: Mapping[StagedFile, Mask | None]) -> list[StagedFile]:
        """Each without the rows that its mask marks. One that has no row left gives no file."""
        left = {file: dead for file, dead in files.items() if dead is None or not dead.all()}
        with ThreadPoolExecutor(_THREADS) as threads:
            return [file for kept in threads.map(self._rewrite, left, left.values()) for file in kept]

    def _rewrite(self, file: StagedFile, dead: Mask | None) -> list[StagedFile]:
        draft, first = (
            Draft(self.staging.drafts, self.schema, self.layout, file.partition, "part-rewritten"),
            0,
        )
        try:
            for rows in self.read(file, self.schema.names):
                kept = rows if dead is None else rows.filter(~dead[first : first + len(rows)])
                first += len(rows)
                if len(kept):
                    draft.write(kept)
            return self.staging.keep([draft])
        finally:
            draft.discard()
