"""A partition's folder: which files are in it, and the order in which changes to them become durable."""

import errno
import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from kafkalite.api.ids import TopicPartition
from kafkalite.log.files import OpenFiles
from kafkalite.log.removal import freeing_later
from kafkalite.log.reserve import Reserve
from kafkalite.log.segment import Segment
from kafkalite.log.set_aside import SetAside
from kafkalite.log.state import LogState, Renames
from kafkalite.log.watermarks import SavedWatermarks

CLAIMS = "claims"
METADATA = "partition.metadata"
CHECKPOINT = "log.checkpoint"
CLEANED = ".cleaned"
LONG_TAIL_BYTES = 2 << 20
_COPY_BYTES = 1 << 20
_SEGMENT_FILE = re.compile(r"(\d{20})\.(log|index|timeindex|markers|suspect)")


def read_topic_id(path: Path) -> str | None:
    """The id in a file of the form of Kafka's partition.metadata, if that is there and whole."""
    found = path.is_file() and re.fullmatch(rb"version: 0\ntopic_id: ([!-~]+)\n", path.read_bytes())
    return found[1].decode() if found else None


@dataclass(frozen=True, slots=True)
class Shared:
    """What all the folders of one log directory have in common."""

    files: OpenFiles
    reserve: Reserve
    watermarks: SavedWatermarks
    set_aside: SetAside
    sync: bool


class Folder:
    """One partition's files. It makes each change to them durable in an order that recovery can follow."""

    def __init__(self, root: Path, partition: TopicPartition, topic_id: str, shared: Shared) -> None:
        self.path = root / str(partition)
        # A copy of the metadata outside the folder, which shows that a folder was lost.
        self.claim = root / CLAIMS / str(partition)
        self.topic_id = topic_id
        self.key = topic_id, partition.partition
        self.shared = shared
        self.files, self.disk, self.sync = shared.files, shared.files.disk, shared.sync
        self.claimed = False
        self.closed = False
        self.failure: OSError | None = None  # once set, what is on the disk is unknown until recovery
        self._lock = threading.Lock()  # orders a sync job's checkpoint with the loop's, and with closing
        self._issued = self._written = 0

    @property
    def _metadata(self) -> bytes:
        return f"version: 0\ntopic_id: {self.topic_id}\n".encode()

    def create(self) -> None:
        self.disk.mkdir(self.path)
        self.disk.write_file(self.path / METADATA, self._metadata)

    def segment(self, base_offset: int) -> Segment:
        return Segment(self.path, base_offset, self.files)

    def close(self) -> None:
        with self._lock:
            self.closed = True

    def check_usable(self) -> None:
        if self.failure:
            raise OSError(self.failure.errno, f"an earlier write failed: {self.failure}", str(self.path))
        if self.closed:
            raise OSError(errno.EBADF, "the log is closed", str(self.path))

    @contextmanager
    def changing(self, *, borrow: bool = True) -> Iterator[None]:
        """Wraps a change of files: a failure stops the log.

        Only one that takes no lasting space may `borrow`.
        """
        # A sync that is repeated after a failure can succeed although the data is gone.
        try:
            with self.shared.reserve.lending() if borrow else nullcontext():
                yield
        except OSError as error:
            self.failure = error
            raise

    def checkpoint(self, state: LogState, unsettled: Renames | None = None) -> "LogCheckpoint":
        self._issued += 1
        content = state.encode(unsettled)
        indexes = [
            (segment, index.path)
            for segment in (state.segments if self.sync else ())
            for index in segment.indexes
            if index.unsynced
        ]
        for segment, _ in indexes:
            segment.offsets.unsynced = segment.times.unsynced = segment.markers.unsynced = False
        return LogCheckpoint(self._issued, content, indexes)

    def store(self, checkpoint: "LogCheckpoint") -> None:
        """Write a checkpoint whose data is synced, unless a later one has overtaken it. Any thread may."""
        with self._lock, self.shared.reserve.lending(len(checkpoint.content)):
            if self.closed or checkpoint.number < self._written:
                return
            if self.sync:
                self.disk.sync(self.path, folder=True)
            self.disk.replace_file(self.path / CHECKPOINT, checkpoint.content, sync=self.sync)
            self._written = checkpoint.number
            if not self.claimed:
                if self.sync:
                    self.disk.sync(self.path / METADATA)
                    self.disk.sync(self.path.parent, folder=True)
                self.disk.replace_file(
                    self.claim, self._metadata, sync=self.sync, draft=self.path / "claim.tmp"
                )
                self.claimed = True

    def sync_names(self) -> None:
        """Syncs the folder's entries, which no checkpoint has done in a directory that does not sync."""
        with self._lock:
            if not self.closed:
                self.disk.sync(self.path / METADATA)
                self.disk.sync(self.path, folder=True)
                self.disk.sync(self.path.parent, folder=True)

    def listing(self) -> Iterator[tuple[int, str, Path]]:
        """The base offset, kind and path of each file that belongs to a segment."""
        for name in sorted(os.listdir(self.path)):
            if found := _SEGMENT_FILE.fullmatch(name):
                yield int(found[1]), found[2], self.path / name

    def settle(self, segments: list[Segment], renames: Renames) -> None:
        """Make the files be those of `segments`. After a crash it can be run again."""
        for source, target in renames:
            if (self.path / source).exists():
                with freeing_later(self.path / target):
                    os.replace(self.path / source, self.path / target)
        wanted = {segment.base_offset: segment for segment in segments}
        for base_offset, kind, path in self.listing():
            if base_offset not in wanted or kind == "suspect":
                with freeing_later(path):
                    os.unlink(path)
            elif kind == "markers":
                wanted[base_offset].markers.fit_file()
        last = segments[-1]
        if not last.size_bytes:
            last.create()
        elif os.path.exists(last.path) and os.path.getsize(last.path) > last.size_bytes:
            os.truncate(last.path, last.size_bytes)
        if self.sync:
            self.disk.sync(last.path)
            self.disk.sync(self.path, folder=True)

    def suspect(self, segment: Segment) -> None:
        """Have every recovery check the whole segment, until its damage is cut."""
        with self.shared.reserve.lending():
            self.disk.write_file(Path(segment.path).with_suffix(".suspect"), b"")
        self.disk.sync(self.path, folder=True)

    def set_aside(self, last: Segment | None, reason: str) -> None:
        """Keep all the bytes that lie past the end of `last`, which `settle` would remove."""
        base_offset, position = (last.base_offset, last.size_bytes) if last else (-1, 0)
        # A follower on a full disk must cut its tail before it can hear of the deletions that make room.
        # The cut then frees as much as the copy took.
        file_bytes = os.path.getsize(last.path) if last and os.path.exists(last.path) else 0
        tail_bytes = max(0, file_bytes - position)
        reserve = self.shared.reserve
        with (
            self.changing(borrow=False),
            reserve.lending(tail_bytes) if reserve.can_spare(tail_bytes) else nullcontext(),
            self.shared.set_aside.adding(self.path.name, self.topic_id, reason) as aside,
        ):
            for base, kind, path in self.listing():
                if kind != "log" or base < base_offset:
                    continue
                if base > base_offset and path.stat().st_size:
                    os.rename(path, aside / path.name)
                elif last and base == base_offset and tail_bytes > max(position, LONG_TAIL_BYTES):
                    self._move_aside_but_head(last, aside / path.name)
                elif last and base == base_offset and tail_bytes:
                    tail = aside / f"{last.end_offset:020d}.log"
                    with path.open("rb") as source, self.disk.open(tail, "wb") as target:
                        source.seek(position)
                        shutil.copyfileobj(source, target)

    def _move_aside_but_head(self, segment: Segment, target: Path) -> None:
        """Moves a segment's whole file, and leaves a copy of what the log keeps. That is the less to copy."""
        draft = Path(segment.path + CLEANED)  # recovery removes one that a crash leaves
        with open(segment.path, "rb") as source, self.disk.open(draft, "wb") as head:
            for position in range(0, segment.size_bytes, _COPY_BYTES):
                head.write(source.read(min(_COPY_BYTES, segment.size_bytes - position)))
        if self.sync:
            self.disk.sync(draft)
        segment.close()
        os.rename(segment.path, target)
        os.rename(draft, segment.path)


@dataclass(frozen=True, slots=True)
class LogCheckpoint:
    number: int
    content: bytes
    indexes: list[tuple[Segment, str]]  # those written since the last checkpoint


@dataclass(slots=True)
class SyncJob:
    """Makes durable what a log held when the job began."""

    folder: Folder
    sizes: list[tuple[Segment, int]]
    checkpoint: LogCheckpoint | None
    end_offset: int
    revision: int
    flushes: bool  # False if it only writes a checkpoint, in a directory that does not sync
    done: bool = False

    def run(self) -> None:
        """Safe in any thread: it opens its own descriptors, and skips what the log has dropped since."""
        paths = [(segment, segment.path) for segment, _ in self.sizes]
        with self.folder.changing(borrow=False):
            for segment, path in paths + (self.checkpoint.indexes if self.checkpoint else []):
                try:
                    self.folder.disk.sync(path)
                except FileNotFoundError:
                    if not (segment.retired or self.folder.closed):
                        raise
            if self.flushes and not self.folder.sync:
                self.folder.sync_names()
            if self.checkpoint:
                self.folder.store(self.checkpoint)
        self.done = True
