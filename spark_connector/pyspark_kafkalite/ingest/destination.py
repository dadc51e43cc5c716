"""The directory that a topic lands in: its lock, its staging area, and the commit that makes files visible.

Tasks write only to staging. Replacing the checkpoint is the commit: it advances the offsets and lists the
staged files that hold them. Those are then renamed into view, by this run or by the next.
"""

import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from kafkalite import ConfigError, KafkaliteError, replace_file, sync_path
from pyspark_kafkalite.ingest import files
from pyspark_kafkalite.ingest.checkpoint import START_AFRESH, Checkpoint
from pyspark_kafkalite.ingest.layout import FileLayout

# Spark and pyarrow skip a name that begins with an underscore. DuckDB's glob does not, so no name in there
# may end in .parquet.
_STATE = "_kafkalite"
_CHECKPOINT = "checkpoint.json"
NOT_SHARED = "The destination must be one directory that the driver and all executors share, at the same path"


class IngestError(KafkaliteError):
    """A run could not go on. What it had not committed is landed by the next."""


class DestinationBusyError(IngestError):
    """Another ingest is writing to the destination."""


@dataclass(frozen=True, slots=True)
class StagedFile:
    name: str  # in its run's staging folder
    target: str  # relative to the destination
    size_bytes: int


def local_path(to: str | os.PathLike[str]) -> Path:
    text = os.fspath(to)
    if local := re.fullmatch(r"file:(?://(?:localhost)?)?(/(?!/).*)", text, re.IGNORECASE):
        text = unquote(local[1])
    elif not text or re.match(r"[A-Za-z][\w+.-]*:/", text):  # one slash, since a Path drops the second
        raise ConfigError(
            f"The destination must be a local or shared directory, not {text!r}: "
            "exactly once rests on file locks and atomic renames"
        )
    return Path(text).expanduser().resolve()


class Destination:
    """Use `open_destination`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._path = root / _STATE / _CHECKPOINT
        self._runs = root / _STATE / "staging"
        # Tasks never make this folder, so one that outlives its run has nowhere to write.
        self.staging = self._runs / uuid.uuid4().hex
        self.checkpoint = Checkpoint.read(self._path) if self._path.exists() else None

    def commit(self, checkpoint: Checkpoint, staged: Sequence[StagedFile]) -> None:
        """The files are synced, and hold just the records from the last checkpoint to this one."""
        for file in staged:
            path = self.staging / file.name
            if not path.exists() or path.stat().st_size != file.size_bytes:
                raise IngestError(f"A task wrote {path}, and the driver does not see it whole. {NOT_SHARED}")
        for folder in (self.staging, self._runs, self._runs.parent, self.root):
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
        """Tidies up after a run's last commit. Gives the number of small files that were merged."""
        return 0

    def clear_staging(self) -> None:
        # The disk decides, since a commit that raised may have been stored all the same.
        if not (self._path.exists() and Checkpoint.read(self._path).moves):
            # An orphaned task may be adding a file. No reader sees what stays, and the next run tries again.
            shutil.rmtree(self._runs, ignore_errors=True)

    def _store(self, checkpoint: Checkpoint) -> None:
        replace_file(self._path, checkpoint.encode(), sync=True)
        self.checkpoint = checkpoint


@contextmanager
def open_destination(root: Path) -> Iterator[Destination]:
    """Locked, with the last commit finished and an empty staging folder."""
    _refuse_foreign_files(root)
    _make_folders(root / _STATE)
    # No child inherits the descriptor, so the lock ends with this process, whatever becomes of its JVM.
    with (root / _STATE / "lock").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DestinationBusyError(
                f"Another ingest is writing to {root}. Run again when it has ended"
            ) from None
        # A run that was killed before this sync has left a checkpoint that a power cut could still undo.
        sync_path(root / _STATE, folder=True)
        destination = Destination(root)
        destination.publish()
        destination.clear_staging()
        destination.staging.mkdir(parents=True)
        try:
            yield destination
        finally:
            destination.clear_staging()


def _refuse_foreign_files(root: Path) -> None:
    # In this order, since another run stores its checkpoint before it shows a file.
    names = os.listdir(root) if root.exists() else []
    if (root / _STATE / _CHECKPOINT).exists():
        return
    for name in sorted(names):
        is_hidden = name.startswith(("_", ".")) or name == "lost+found"
        if not is_hidden or name.endswith(".parquet") or any((root / name).rglob("*.parquet")):
            raise ConfigError(
                f"{root} holds {name} and no checkpoint, so records could be repeated or mixed with other "
                f"data. {START_AFRESH}"
            )


def _make_folders(path: Path) -> None:
    if not path.exists():
        _make_folders(path.parent)
        path.mkdir(exist_ok=True)
        sync_path(path.parent, folder=True)
