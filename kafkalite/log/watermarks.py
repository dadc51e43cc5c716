"""The file of high watermarks. Each is a promise: the log on this disk once reached that offset."""

import logging
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from crc32c import crc32c

from kafkalite.log.files import Disk
from kafkalite.log.reserve import Reserve

logger = logging.getLogger(__name__)

Key = tuple[str, int]  # a topic's id and a partition's index

_TIME_STEP_MS = 30_000  # an idle broker rewrites the file only this often


class Watermark(NamedTuple):
    offset: int = 0
    epoch: int | None = None  # of the record before it. No CRC covers a batch's epoch, so this vouches for it
    start_offset: int = 0  # of the log then. If its checkpoint is lost, this tells deleted records from lost


class SavedWatermarks:
    """Change it on the broker's loop. Any thread may `save`."""

    def __init__(self, path: Path, disk: Disk, reserve: Reserve, *, sync: bool) -> None:
        self.time_ms: int | None = None  # a time that the broker trusted, to judge its clock by at a start
        self.is_saved = True
        self._path, self._disk, self._reserve, self._sync = path, disk, reserve, sync
        self._marks: dict[Key, Watermark] = {}
        self._lock = threading.Lock()
        try:
            if path.exists():
                self._decode(path.read_bytes())
        except ValueError as error:
            logger.warning("Ignoring the damaged %s: %s", path, error)

    def get(self, key: Key) -> Watermark:
        return self._marks.get(key, Watermark())

    def advance(self, marks: Mapping[Key, Watermark], time_ms: int) -> None:
        """Raises the marks in memory.

        None of them falls: a log that has just been found short must still be short after a restart.
        """
        risen = {}
        for key, mark in marks.items():
            if mark.offset > (saved := self.get(key)).offset:
                risen[key] = mark
            elif saved.start_offset < mark.start_offset <= saved.offset:
                risen[key] = saved._replace(start_offset=mark.start_offset)
        self._marks.update(risen)
        if risen or abs(time_ms - (self.time_ms or 0)) > _TIME_STEP_MS:
            self.time_ms, self.is_saved = time_ms, False

    def lower(self, key: Key, offset: int) -> None:
        """Durably. It comes before a log is cut on purpose, so that the cut is not taken for damage."""
        if offset < self.get(key).offset:
            self._marks[key] = Watermark(offset)
            self.save()

    def forget(self, key: Key) -> None:
        if self._marks.pop(key, None) is not None:
            self.is_saved = False

    def clear(self) -> None:
        self._marks.clear()
        self.save()

    def save(self) -> None:
        with self._lock:
            self.is_saved = True
            lines = [
                f"{topic} {index} {offset} {-1 if epoch is None else epoch} {start_offset}\n"
                for (topic, index), (offset, epoch, start_offset) in self._marks.copy().items()
            ]
            body = f"{self.time_ms or 0}\n{''.join(lines)}".encode()
            content = b"1\n%08x\n%b" % (crc32c(body), body)
            try:
                with self._reserve.lending(len(content)):
                    self._disk.replace_file(self._path, content, sync=self._sync)
            except OSError:
                self.is_saved = False
                raise

    def _decode(self, content: bytes) -> None:
        """Version 0 has a count of its lines where version 1 has a checksum and the time."""
        version, check, body = content.split(b"\n", 2)
        lines = body.decode().splitlines()
        if check != (b"%d" % len(lines) if version == b"0" else b"%08x" % crc32c(body)):
            raise ValueError("it fails its check")
        time_ms = 0 if version == b"0" else int(lines.pop(0))
        self._marks = {
            (topic, int(index)): _watermark(*map(int, numbers))
            for topic, index, *numbers in map(str.split, lines)
        }
        self.time_ms = time_ms or None


def _watermark(offset: int, epoch: int = -1, start_offset: int = 0) -> Watermark:
    return Watermark(offset, None if epoch < 0 else epoch, start_offset)
