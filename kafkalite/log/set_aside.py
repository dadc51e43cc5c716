"""Records that left a log without the user's asking. They are kept for a while, in case they were needed."""

import contextlib
import json
import logging
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

from kafkalite.api.admin import SetAsideRecords
from kafkalite.log.files import Disk
from kafkalite.log.removal import remove_tree

logger = logging.getLogger(__name__)

_ABOUT = "about.json"
_SINCE = "since-"  # an empty file, so that a full disk can take it. Its name ends in a time


class SetAside:
    """Each entry is a folder of segments, which `kafkalite dump` reads."""

    def __init__(self, path: Path, disk: Disk, *, sync: bool) -> None:
        self.entries: tuple[SetAsideRecords, ...] = ()  # as of the last sweep, oldest first
        self._path = path
        self._disk = disk
        self._sync = sync
        self._lock = threading.Lock()
        self._deleted_topic_ids: set[str] = set()

    @contextlib.contextmanager
    def adding(self, partition: str, topic_id: str, reason: str) -> Iterator[Path]:
        """Gives a new entry's folder, to move or copy files into."""
        with self._lock:
            folder = self._path / f"{partition[-200:]}.{self._disk.random_id()}"
            self._disk.mkdir(self._path)
            self._disk.mkdir(folder)
            about = {"partition": partition, "topic_id": topic_id, "reason": reason}
            try:
                self._disk.write_file(folder / _ABOUT, json.dumps(about, indent=1).encode())
                yield folder
            finally:
                if not any(folder.rglob("*.log")):
                    shutil.rmtree(folder)
            if folder.exists():
                logger.warning("Records of %s are set aside in %s: %s", partition, folder, reason)
                if self._sync:
                    self._disk.sync_tree(folder)
                    self._disk.sync(self._path, folder=True)

    def on_topics_deleted(self, topic_ids: tuple[str, ...]) -> None:
        """Has the next sweep remove the records of these topics too."""
        self._deleted_topic_ids.update(topic_ids)

    def sweep(self, *, latest_ms: int, earliest_ms: int, keep_ms: int, min_free_bytes: int) -> None:
        """Removes what has been kept long enough, and the oldest while the disk is nearly full.

        The true time lies between the two that are given. Any thread may.
        """
        deleted = set(self._deleted_topic_ids)
        with self._lock:
            folders = sorted(filter(Path.is_dir, self._path.iterdir())) if self._path.exists() else []
        found = sorted(
            (_read(folder, latest_ms, keep_ms) for folder in folders), key=lambda each: each.until_ms
        )
        kept = []
        for entry in found:
            free_bytes, total_bytes = self._disk.space(self._path)
            if free_bytes < min(min_free_bytes, total_bytes // 10):
                logger.warning("Removing %s early, because the disk is nearly full", entry.path)
            elif entry.topic_id not in deleted and entry.until_ms > earliest_ms:
                kept.append(entry)
                continue
            remove_tree(Path(entry.path))
        self.entries = tuple(kept)
        self._deleted_topic_ids -= deleted


def _read(folder: Path, now_ms: int, keep_ms: int) -> SetAsideRecords:
    """Describes an entry. Its time begins at the first sweep that sees it."""
    try:
        about = json.loads((folder / _ABOUT).read_bytes())
        names = about["partition"], about["topic_id"], about["reason"]
    except (OSError, ValueError, KeyError):
        names = folder.name, "", "unknown"
    stamps = [int(each.name.removeprefix(_SINCE)) for each in folder.glob(f"{_SINCE}[0-9]*")]
    since_ms = min([now_ms, *stamps])
    if since_ms not in stamps:
        with contextlib.suppress(OSError):
            (folder / f"{_SINCE}{since_ms}").touch()
    size_bytes = sum(each.stat().st_size for each in folder.rglob("*.log"))
    return SetAsideRecords(*names, str(folder), size_bytes, since_ms + keep_ms)
