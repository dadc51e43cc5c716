"""Where and in what form a run lands its records, as the user gives it."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from kafkalite import ConfigError
from pyspark_kafkalite.ingest.checkpoint import Checkpoint
from pyspark_kafkalite.ingest.destination import Destination, local_path, open_destination


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    location: Path | str  # a directory, or a URL with no secret in it
    partition_by_date: bool

    @classmethod
    def parse(
        cls,
        to: str | os.PathLike[str],
        *,
        format: str = "parquet",
        partition_by: str | None = None,
        partition_by_date: bool = False,
        upsert: bool = False,
        envelope: str | None = None,
        compact: bool = False,
        endpoint: str | None = None,
        storage_options: Mapping[str, str] | None = None,
    ) -> Self:
        """Touches nothing."""
        if (
            format != "parquet"
            or partition_by
            or upsert
            or envelope
            or compact
            or endpoint
            or storage_options
        ):
            raise ConfigError("Only Parquet in a directory can be written")
        return cls(location=local_path(to), partition_by_date=partition_by_date)

    def shape(self, checkpoint: Checkpoint) -> Checkpoint:
        """With the fields that these options decide."""
        return replace(checkpoint, partition_by_date=self.partition_by_date)

    def open(self) -> AbstractContextManager[Destination]:
        return open_destination(Path(self.location))
