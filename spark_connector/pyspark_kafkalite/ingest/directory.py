"""Plain Parquet in a directory: its lock, and the commit that makes staged files visible.

Tasks write only to staging. Replacing the checkpoint is the commit: it advances the offsets and lists the
staged files that hold them. Those are then renamed into view, by this run or by the next.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from kafkalite import ConfigError, replace_file, sync_path
from pyspark_kafkalite.ingest import files
from pyspark_kafkalite.ingest.checkpoint import START_AFRESH, Checkpoint
from pyspark_kafkalite.ingest.decoding import Decoder
from pyspark_kafkalite.ingest.destination import DestinationBusyError, IngestError
from pyspark_kafkalite.ingest.layout import FileLayout
from pyspark_kafkalite.ingest.staging import NOT_SHARED, STATE, StagedFile, Staging

CHECKPOINT = "checkpoint.json"
DELTA_LOG = "_delta_log"


class ParquetDirectory:
    """Use `open_directory`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._path = root / STATE / CHECKPOINT
        self.staging = Staging.under(root)
        self._runs = self.staging.folder.parent
        self.checkpoint = Checkpoint.read(self._path) if self._path.exists() else None

    def commit(
        self, checkpoint: Checkpoint, staged: Sequence[StagedFile], decoder: Decoder | None = None
    ) -> None:
        for file in staged:
            path = self.staging.folder / file.name
            if not path.exists() or path.stat().st_size != file.size_bytes:
                raise IngestError(f"A task wrote {path}, and the driver does not see it whole. {NOT_SHARED}")
        for folder in (self.staging.folder, self._runs, self._runs.parent, self.root):
            sync_path(folder, folder=True)
        self._store(replace(checkpoint, moves={f"{self.staging.name}/{f.name}": f.target for f in staged}))
        self.publish()

    def publish(self) -> None:
        """Finishes the last commit. It can be repeated from any point."""
        if not self.checkpoint:
            return
        layout = FileLayout.of(self.checkpoint)
        if self.checkpoint.is_widening:
            files.widen(self.root, self._runs / "widening", layout)
        if self.checkpoint.schema:
            files.describe(self.root, layout)
        if self.checkpoint.is_published:
            return
        folders = {self.root}
        for name, place in self.checkpoint.moves.items():
            staged, target = self._runs / name, self.root / place
            folders.add(target.parent)
            if staged.exists():
                target.parent.mkdir(exist_ok=True)
                os.replace(staged, target)
            elif not target.exists():
                raise IngestError(
                    f"An interrupted run committed {target}, which has since been removed. "
                    "Put it back, or ingest to a new directory"
                )
        for folder in folders:
            sync_path(folder, folder=True)
        self._store(replace(self.checkpoint, moves={}, is_widening=False))

    def finish(self) -> int:
        if self.checkpoint and not self.checkpoint.is_published:
            self.publish()
        if any(self.staging.folder.iterdir()) and not self._has_moves():
            self.staging.clear()
        return 0

    def clear_staging(self) -> None:
        if not self._has_moves():
            # An orphaned task may be adding a file. No reader sees what stays, and the next run tries again.
            shutil.rmtree(self._runs, ignore_errors=True)

    def _has_moves(self) -> bool:
        # The disk decides, since a commit that raised may have been stored all the same.
        return self._path.exists() and bool(Checkpoint.read(self._path).moves)

    def _store(self, checkpoint: Checkpoint) -> None:
        replace_file(self._path, checkpoint.encode(), sync=True)
        self.checkpoint = checkpoint


@contextmanager
def open_directory(root: Path) -> Iterator[ParquetDirectory]:
    """Locked, with the last commit finished and an empty staging folder."""
    # In this order, since another run stores its checkpoint before it shows a file.
    names = os.listdir(root) if root.exists() else []
    if DELTA_LOG in names:
        raise ConfigError(f"{root} is a Delta table. Run with --format delta, or ingest to a new directory")
    if not (root / STATE / CHECKPOINT).exists():
        refuse_foreign_files(root, names)
    with locked(root):
        # A run that was killed before this sync has left a checkpoint that a power cut could still undo.
        sync_path(root / STATE, folder=True)
        destination = ParquetDirectory(root)
        destination.publish()
        destination.clear_staging()
        destination.staging.folder.mkdir(parents=True)
        try:
            yield destination
        finally:
            destination.clear_staging()


@contextmanager
def locked(root: Path) -> Iterator[None]:
    _make_folders(root / STATE)
    # No child inherits the descriptor, so the lock ends with this process, whatever becomes of its JVM.
    with (root / STATE / "lock").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DestinationBusyError(
                f"Another ingest is writing to {root}. Run again when it has ended"
            ) from None
        yield


def refuse_foreign_files(root: Path | str, names: list[str]) -> None:
    """`names` are those at the top of a destination that has no checkpoint."""
    for name in sorted(names):
        is_hidden = name.startswith(("_", ".")) or name == "lost+found"
        if (
            not is_hidden
            or name.endswith(".parquet")
            or (isinstance(root, Path) and any((root / name).rglob("*.parquet")))
        ):
            raise ConfigError(
                f"{root} holds {name} and no checkpoint, so records could be repeated or mixed with other "
                f"data. {START_AFRESH}"
            )


def _make_folders(path: Path) -> None:
    if not path.exists():
        _make_folders(path.parent)
        path.mkdir(exist_ok=True)
        sync_path(path.parent, folder=True)
