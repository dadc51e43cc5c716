"""Where tasks put the files that no commit has yet, and one such file as it is written."""

import socket
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

import pyarrow as pa
from pyarrow import compute

from kafkalite import sync_path
from pyspark_kafkalite.ingest import files
from pyspark_kafkalite.ingest.destination import IngestError
from pyspark_kafkalite.ingest.layout import FileLayout
from pyspark_kafkalite.ingest.partitioning import Partitioning

# Spark, pyarrow and Delta's VACUUM skip a name that begins with an underscore. DuckDB's glob does not, so no
# name in there may end in .parquet.
STATE = "_kafkalite"
NOT_SHARED = "The destination must be one directory that the driver and all executors share, at the same path"


@dataclass(frozen=True, slots=True)
class StagedFile:
    name: str  # in its run's staging folder. Empty if it is at its target already, as Delta's are
    target: str  # relative to the destination
    size_bytes: int
    partition: str | None = None  # for Delta: its value of the partition column
    statistics: str = ""  # for Delta: as its log has them


class Draft:
    """A Parquet file that is being written. With no folder it has no name, so a kill leaves nothing."""

    def __init__(
        self, folder: Path | None, schema: pa.Schema, layout: FileLayout, partition: str | None, stem: str
    ) -> None:
        self.schema, self.partition, self.stem = schema, partition, stem
        self.partitioning = layout.partitioning
        self.with_nan: set[str] = set()  # columns. Parquet's statistics pass over a NaN
        self.sink = folder / f"{uuid.uuid4().hex}.staged" if folder else tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._writer = files.create(self.sink, schema, layout)

    @property
    def size_bytes(self) -> int:
        return self.sink.stat().st_size if isinstance(self.sink, Path) else self.sink.seek(0, 2)

    def write(self, table: pa.Table) -> None:
        self._writer.write_table(table)
        for field, column in zip(table.schema, table.columns, strict=True):
            if pa.types.is_floating(field.type) and compute.any(compute.is_nan(column)).as_py():
                self.with_nan.add(field.name)

    def close(self) -> None:
        """Makes the file whole, and syncs it if it has a name."""
        self._writer.close()
        if isinstance(self.sink, Path):
            sync_path(self.sink)

    def discard(self) -> None:
        with suppress(OSError):  # the disk may be full
            self._writer.close()
        if isinstance(self.sink, Path):
            self.sink.unlink(missing_ok=True)
        else:
            self.sink.close()

    def target(self, for_null: str) -> str:
        """Its place in the destination. `for_null` names the folder of rows that have no time."""
        folder = f"{self.partitioning.name}={self.partition or for_null}/" if self.partitioning else ""
        return f"{folder}{self.stem}.parquet"


@dataclass(frozen=True, slots=True)
class Staging:
    """For plain Parquet: files wait in a folder of the run's own until the driver renames them."""

    folder: Path  # tasks never make it, so one that outlives its run has nowhere to write

    @classmethod
    def under(cls, root: Path) -> Self:
        return cls(root / STATE / "staging" / uuid.uuid4().hex)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def drafts(self) -> Path | None:
        """The folder for a `Draft`."""
        return self.folder

    def check(self) -> None:
        if self.drafts and not self.drafts.is_dir():
            raise IngestError(f"A task on {socket.gethostname()} does not see {self.drafts}. {NOT_SHARED}")

    def keep(self, drafts: Sequence[Draft]) -> list[StagedFile]:
        """Makes them whole and durable."""
        kept = []
        for draft in drafts:
            draft.close()
            assert isinstance(draft.sink, Path)
            kept.append(
                StagedFile(draft.sink.name, draft.target(_first(draft.partitioning)), draft.size_bytes)
            )
        return kept

    def clear(self) -> None:
        for path in self.folder.glob("*"):
            path.unlink(missing_ok=True)


def _first(partitioning: Partitioning | None) -> str:
    """The earliest partition, which takes rows with no time, since pandas cannot open a null partition."""
    return partitioning.value_at(datetime.min) if partitioning else ""
