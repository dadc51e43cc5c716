"""A Delta table as a destination: each commit adds its files and its checkpoint in one Delta transaction.

Exactly once rests only on Delta's rule that one writer makes each version. A commit is tried at the version
after the one that was read, and is never moved to a later one unseen, so a run knows if another got in first.
"""

import json
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, TableFeatures, Transaction, WriterProperties
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction

from kafkalite import ConfigError
from pyspark_kafkalite.ingest import schemas
from pyspark_kafkalite.ingest.checkpoint import Checkpoint
from pyspark_kafkalite.ingest.decoding import Decoder
from pyspark_kafkalite.ingest.delta import schema, unchanged, upsert
from pyspark_kafkalite.ingest.delta.deletes import Deletes
from pyspark_kafkalite.ingest.delta.head import APP_ID, INFO_KEY, RUNS, Head, commit_name
from pyspark_kafkalite.ingest.delta.keys import KeyIdentities
from pyspark_kafkalite.ingest.delta.pending import DeltaStaging
from pyspark_kafkalite.ingest.delta.rewriting import Mask, Rewriter, files_of
from pyspark_kafkalite.ingest.destination import DestinationBusyError, IngestError
from pyspark_kafkalite.ingest.directory import CHECKPOINT, locked, refuse_foreign_files
from pyspark_kafkalite.ingest.layout import FileLayout
from pyspark_kafkalite.ingest.staging import NOT_SHARED, STATE, StagedFile, Staging
from pyspark_kafkalite.ingest.stores import REQUESTS_AT_ONCE, LocalStore, Store, explaining, read
from pyspark_kafkalite.ingest.tally import RunCounts

COMMITS_PER_COMPACTION = 50  # of a run that goes on, since compaction rewrites the same rows time and again
_ATTEMPTS = 10  # at a commit, while others who are no ingest keep making versions
_CLAIM = "delta"  # in STATE. The place was empty, so data files with no table are those of a killed first run
_START_AFRESH = "Ingest to a new table"
_ONE_TRY = CommitProperties(max_commit_retries=0)


class DeltaDestination:
    """Use `open_table`."""

    def __init__(self, store: Store, folder: Path, *, compact: bool) -> None:
        self._store, self._compacts = store, compact
        self._table: DeltaTable | None = None
        self._head = self._read_head()
        self._check_ownership()
        self.staging = DeltaStaging(folder, store, secrets.randbelow(RUNS), self._head.generation)
        self._generation = self._head.generation  # of the last commit that was tried
        self._is_in_doubt = False  # that commit failed in a way that lets it land yet
        self._commits_to_compaction = 0
        self._rejected = RunCounts()  # by the last commit that was tried
        text = self._head.checkpoint
        self.checkpoint = Checkpoint.decode(text, f"The checkpoint of {store.location}") if text else None
        if self._table:  # a killed run may have left a commit that a power cut could still undo
            store.sync(commit_name(self._table.version()))
        self.sweep()

    def commit(
        self, checkpoint: Checkpoint, staged: Sequence[StagedFile], decoder: Decoder | None = None
    ) -> RunCounts:
        stored = replace(checkpoint, is_widening=False)
        with explaining(self._store):
            self._head = self._commit(checkpoint, stored.encode().decode(), staged, decoder)
            self.checkpoint, self._is_in_doubt = stored, False
            self._commits_to_compaction -= 1
            self.sweep()
            self._head.remove_older_copies(self._store)
        return self._rejected

    def finish(self) -> int:
        with explaining(self._store):
            self.staging.clear()
            self.sweep()
            if not (self._compacts and self._table and self._commits_to_compaction <= 0):
                return 0
            self._commits_to_compaction = COMMITS_PER_COMPACTION
            (table := self._table).update_incremental()
            before = self._live()
            try:
                merged = table.optimize.compact(writer_properties=WriterProperties(compression="SNAPPY"))
            except CommitFailedError:  # another has replaced some of these files, perhaps by compacting them
                return 0
            for name in [*(self._live() - before), commit_name(table.version())]:
                self._store.sync(name)
            return int(merged["numFilesRemoved"])

    def sweep(self) -> None:
        """Removes the files that no commit will have. Call it only while no task runs."""
        self.staging.sweep(self._head, self._live, own=not self._is_in_doubt)

    def _commit(
        self, checkpoint: Checkpoint, text: str, staged: Sequence[StagedFile], decoder: Decoder | None
    ) -> Head:
        layout = FileLayout.of(checkpoint)
        identities = KeyIdentities(layout, decoder)
        self._check_head()
        self._check_whole(staged)
        for _ in range(_ATTEMPTS):
            wanted = None
            with suppress(CommitFailedError):  # another's version came first
                wanted = self._prepare(layout, is_widening=checkpoint.is_widening)
            if wanted and (head := self._try_commit(layout, wanted, text, staged, identities)):
                return head
            self._check_head()
        raise DestinationBusyError(f"Others keep changing {self._store.location}. Run again")

    def _try_commit(
        self,
        layout: FileLayout,
        wanted: Any,
        text: str,
        staged: Sequence[StagedFile],
        identities: KeyIdentities,
    ) -> Head | None:
        """None if another writer has made the version."""
        assert self._table
        table, version = self._table, self._table.version() + 1
        is_retyped, columns = wanted != schema.of(table), table.metadata().partition_columns
        stored_deletes = read(self._store, self._head.deletes_name) if layout.upsert else None
        deletes = Deletes(stored_deletes) if layout.upsert and staged else None
        added, removed = self._changes(
            table, layout, wanted, staged, deletes, identities, is_retyped=is_retyped
        )
        self._generation += 1
        head = Head(self._generation * RUNS + self.staging.run, text, tuple(file.target for file in added))
        head.store_copy(self._store, version)
        if content := deletes.encode() if deletes else stored_deletes:
            self._store.write(head.deletes_name, content)
        now_ms = time.time_ns() // 10**6
        actions: list[AddAction | RemoveAction] = [
            AddAction(f.target, f.size_bytes, dict.fromkeys(columns, f.partition), now_ms, True, f.statistics)
            for f in added
        ]
        if not is_retyped:  # only an overwrite can change a type, and it removes every file by itself
            actions += [
                RemoveAction(f.target, True, now_ms, f.size_bytes, dict.fromkeys(columns, f.partition))
                for f in removed
            ]
        properties = CommitProperties({INFO_KEY: text}, 0, [Transaction(APP_ID, head.serial, now_ms)])
        self._is_in_doubt = True
        try:
            table.create_write_transaction(
                actions,
                "overwrite" if is_retyped else "append",
                schema.for_delta(wanted),
                columns,
                commit_properties=properties,
            )
        except (DeltaError, OSError):
            # The store may have taken the commit and lost its answer.
            if self._read_head().serial != head.serial:
                if table.version() < version:
                    raise
                self._is_in_doubt = False
                return None
        self._store.sync(commit_name(version))
        return head

    def _check_head(self) -> None:
        head, location = self._read_head(), self._store.location
        if head.serial != self._head.serial:
            raise DestinationBusyError(
                f"Another ingest is writing to {location}, and committed first. Run again when it has ended"
            )
        if head.checkpoint != self._head.checkpoint:
            raise IngestError(f"{location} was restored during this run. Run again")

    def _check_whole(self, staged: Sequence[StagedFile]) -> None:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
            sizes = list(threads.map(self._store.size, [file.target for file in staged]))
        advice = NOT_SHARED if self.staging.drafts else "The driver and all executors must reach one store"
        for file, size_bytes in zip(staged, sizes, strict=True):
            if size_bytes != file.size_bytes:
                raise IngestError(
                    f"A task wrote {self._store.location}/{file.target}, and the driver does not see it "
                    f"whole. {advice}, and VACUUM must keep files for longer than a run takes"
                )

    def _prepare(self, layout: FileLayout, *, is_widening: bool) -> Any:
        """The schema that the table is to have after the commit.

        Or None, after a step toward it that needs a version of its own: making the table, or adding columns.
        """
        declared, location = schema.from_arrow(layout.whole_schema), self._store.location
        columns = [layout.partitioning.name] if layout.partitioning else []
        if not (table := self._table):
            DeltaTable.create(
                self._store.url,
                schema.for_delta(declared),
                mode="ignore",
                partition_by=columns,
                storage_options=self._store.options,
                commit_properties=_ONE_TRY,
            )
            self._store.sync(commit_name(0))
            return None
        schema.refuse_unkept_rules(table, location)
        if (found := table.metadata().partition_columns) != columns:
            raise ConfigError(
                f"{location} is partitioned by {found}, and this run by {columns}. {_START_AFRESH}"
            )
        grown, wanted = (schema.united(schema.of(table), declared, retyped=each) for each in (False, True))
        if wanted != grown and not is_widening and self._live():
            raise ConfigError(f"A column of {location} has another type than in the schema. {_START_AFRESH}")
        features = table.protocol().reader_features or []
        if grown != schema.of(table):
            table.alter.add_columns(schema.for_delta(grown).fields, commit_properties=_ONE_TRY)
        elif wanted != grown and '"timestamp_ntz"' in json.dumps(wanted) and "timestampNtz" not in features:
            table.alter.add_feature(TableFeatures.TimestampWithoutTimezone, True, commit_properties=_ONE_TRY)
        else:
            return wanted
        self._store.sync(commit_name(table.version()))
        return None

    def _changes(
        self,
        table: DeltaTable,
        layout: FileLayout,
        wanted: Any,
        staged: Sequence[StagedFile],
        deletes: Deletes | None,
        identities: KeyIdentities,
        *,
        is_retyped: bool,
    ) -> tuple[list[StagedFile], list[StagedFile]]:
        """The files to add, and those to remove. `deletes` is given if there are rows to upsert."""
        self._rejected = RunCounts()
        if not (is_retyped or deletes):
            return list(staged), []
        if "deletionVectors" in (table.protocol().reader_features or []) and len(
            pa.table(table.deletion_vectors())
        ):
            raise ConfigError(
                f"{self._store.location} has deletion vectors, so ingest cannot rewrite its files. "
                "Run REORG TABLE ... APPLY (PURGE) on it first"
            )
        columns, old = table.metadata().partition_columns, files_of(table)
        stored = pa.schema([field for field in schemas.to_arrow(wanted) if field.name not in columns])
        rewriter = Rewriter(self.staging, layout, stored)
        changed: dict[StagedFile, Mask | None] = dict.fromkeys(old if is_retyped else [])
        if deletes:
            staged = unchanged.completed(rewriter, old, staged, self._rejected, identities)
            changed |= upsert.dead_rows(rewriter, old, staged, deletes, identities)
        added = [file for file in staged if file not in changed] + rewriter.rewrite(changed)
        return added, [file for file in old if file in changed]

    def _read_head(self) -> Head:
        if self._table:
            self._table.update_incremental()
        else:
            with suppress(TableNotFoundError):
                self._table = DeltaTable(self._store.url, storage_options=self._store.options)
        return Head.of(self._table, self._store) if self._table else Head()

    def _live(self) -> set[str]:
        return {file.target for file in files_of(self._table)} if self._table else set()

    def _check_ownership(self) -> None:
        location = self._store.location
        if self._table:
            schema.refuse_unkept_rules(self._table, location)
            if not self._head.checkpoint and self._live():
                raise ConfigError(
                    f"{location} is a Delta table with rows and no checkpoint, so records could be repeated "
                    f"or mixed with other data. {_START_AFRESH}"
                )
            return
        # In this order, since another run makes its claim before it puts a file.
        names, state = self._store.names(), self._store.names(STATE)
        if CHECKPOINT in state:
            raise ConfigError(
                f"{location} holds plain Parquet. Run without --format delta, or ingest to a new table"
            )
        if _CLAIM not in state:
            refuse_foreign_files(location, names)
            self._store.write(f"{STATE}/{_CLAIM}", b"A Delta table of kafkalite ingest\n")


@contextmanager
def open_table(store: Store, *, compact: bool) -> Iterator[DeltaDestination]:
    with ExitStack() as stack:
        with explaining(store):
            if isinstance(store, LocalStore):
                stack.enter_context(locked(store.location))  # only so that a second run is refused at once
                folder = Staging.under(store.location).folder
            else:
                store.check_conditional_puts()
                folder = (
                    Path(
                        stack.enter_context(
                            tempfile.TemporaryDirectory(
                                prefix="kafkalite-ingest-", ignore_cleanup_errors=True
                            )
                        )
                    )
                    / secrets.token_hex()
                )
            destination = DeltaDestination(store, folder, compact=compact)
            shutil.rmtree(folder.parent, ignore_errors=True)
            folder.mkdir(parents=True)
        try:
            yield destination
        finally:
            shutil.rmtree(folder.parent, ignore_errors=True)
            # What stays is removed after the next commit, and the run's own error says more.
            with suppress(IngestError), explaining(store):
                destination.sweep()
