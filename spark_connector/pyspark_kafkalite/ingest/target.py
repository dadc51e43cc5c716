"""Where and in what form a run lands its records, as the user gives it."""

import os
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from kafkalite import ConfigError, require_extra
from pyspark_kafkalite.ingest import partitioning
from pyspark_kafkalite.ingest.checkpoint import Checkpoint
from pyspark_kafkalite.ingest.destination import Destination
from pyspark_kafkalite.ingest.directory import open_directory
from pyspark_kafkalite.ingest.layout import FileLayout
from pyspark_kafkalite.ingest.stores import LocalStore, ObjectStore, Store

_USE_DELTA = 'Run with --format delta (format="delta")'


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    store: Store
    is_delta: bool
    partition_by: str | None
    partition_by_date: bool
    upsert: bool
    envelope: str | None
    compact: bool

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
        if format.lower() not in ("parquet", "delta"):
            raise ConfigError(f"The format is parquet or delta, not {format!r}")
        store, is_delta = _store(os.fspath(to), endpoint, storage_options or {}), format.lower() == "delta"
        if isinstance(store, ObjectStore) and not is_delta:
            raise ConfigError(
                "Plain Parquet needs a local or shared directory, since exactly once rests on file locks "
                f"and atomic renames, which an object store lacks. {_USE_DELTA}"
            )
        if (upsert or compact) and not is_delta:
            raise ConfigError(
                f"{'An upsert' if upsert else 'Compaction'} replaces several files at once, which readers of "
                f"plain Parquet would see half done. {_USE_DELTA}"
            )
        if is_delta:
            require_extra("spark", "A Delta table", "deltalake", "obstore")
        if envelope and envelope.lower() != "debezium":
            raise ConfigError(f"The only envelope is debezium, not {envelope!r}")
        if envelope and not upsert:
            raise ConfigError("An envelope holds changes to rows, so it needs --upsert (upsert=True)")
        if partition_by is not None:
            partitioning.parse(partition_by)
            if partition_by_date:
                raise ConfigError("Give either --partition-by or --partition-by-date")
        return cls(
            store=store,
            is_delta=is_delta,
            partition_by=partition_by,
            partition_by_date=partition_by_date,
            upsert=upsert,
            envelope=envelope.lower() if envelope else None,
            compact=compact,
        )

    @property
    def location(self) -> Path | str:
        """A directory, or a URL with no secret in it."""
        return self.store.location

    def shape(self, checkpoint: Checkpoint) -> Checkpoint:
        """With the fields that these options decide. Refuses options that its schema does not suit."""
        if self.envelope and not checkpoint.schema:
            raise ConfigError("Debezium's envelope needs the schema of its rows, or a schema registry")
        shaped = replace(
            checkpoint,
            partition_by=self.partition_by,
            partition_by_date=self.partition_by_date,
            upsert=self.upsert,
            envelope=self.envelope,
        )
        FileLayout.of(shaped)
        return shaped

    def open(self) -> AbstractContextManager[Destination]:
        if not self.is_delta:
            return open_directory(Path(self.location))
        from pyspark_kafkalite.ingest.delta.table import open_table  # plain Parquet need not load deltalake

        return open_table(self.store, compact=self.compact)


def _store(to: str, endpoint: str | None, options: Mapping[str, str]) -> Store:
    if local := re.fullmatch(r"file:(?://(?:localhost)?)?(/(?!/).*)", to, re.IGNORECASE):
        to = unquote(local[1])
    elif not to or re.match(r"[A-Za-z][\w+.-]*:/", to):  # one slash, since a Path drops the second
        return ObjectStore.at(to, endpoint, options)
    if endpoint or options:
        raise ConfigError("An endpoint and storage options are for an object store, and not for a directory")
    return LocalStore(Path(to).expanduser().resolve())
