"""A broker's log directory: its identity, its lock, and the logs in it."""

import fcntl
import json
import logging
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kafkalite.api.errors import ErrorCode, StartError
from kafkalite.api.ids import TopicPartition
from kafkalite.config.topic_config import TopicConfig
from kafkalite.log.files import Disk, OpenFiles
from kafkalite.log.folder import CLAIMS, METADATA, Folder, Shared, read_topic_id
from kafkalite.log.log import Log
from kafkalite.log.recovery import Recovery
from kafkalite.log.removal import remove_tree
from kafkalite.log.reserve import Reserve
from kafkalite.log.set_aside import SetAside
from kafkalite.log.watermarks import SavedWatermarks

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_META = "meta.json"
_META_KEYS = {"broker_id", "cluster_id", "directory_id", "boot_id", "sync", "clean"}
_PARTITION = re.compile(r"([a-zA-Z0-9._-]+)-(0|[1-9]\d*)")


def current_boot_id() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], text=True).strip()
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def lock_directory(directory: Path) -> int:
    """Closing the descriptor releases it."""
    lock = os.open(directory / ".lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise StartError(f"the log directory {directory} is in use by another broker") from None
    return lock


def read_meta(directory: Path) -> dict[str, Any] | None:
    path = directory / _META
    if not path.exists():
        if (directory / "meta.properties").exists():
            raise StartError(f"the log directory {directory} belongs to Apache Kafka: choose another")
        return None
    try:
        meta: dict[str, Any] = json.loads(path.read_bytes())
        if meta["version"] > FORMAT_VERSION:
            raise StartError(
                f"the log directory {directory} has format {meta['version']}, "
                f"and this kafkalite reads only up to {FORMAT_VERSION}: upgrade it"
            )
        meta = {key: meta[key] for key in _META_KEYS} | {"life": int(meta.get("life", 0))}
    except (ValueError, KeyError, TypeError) as error:
        raise StartError(f"{path} is damaged: {error!r}") from error
    return meta


def stored_topic_ids(directory: Path, skipped: Iterable[TopicPartition] = ()) -> dict[TopicPartition, str]:
    """The topic id of each partition that has files, or had them and lost them."""
    names = sorted({*os.listdir(directory), *os.listdir(directory / CLAIMS)}.difference(map(str, skipped)))
    return {
        TopicPartition(found[1], int(found[2])): topic_id
        for name in names
        if (found := _PARTITION.fullmatch(name)) and (topic_id := _stored_id(directory, name))
    }


def _stored_id(directory: Path, name: str) -> str | None:
    return read_topic_id(directory / CLAIMS / name) or read_topic_id(directory / name / METADATA)


class LogDirectory:
    """`directory_id` stays the same for as long as nothing that was reported stored can have been lost."""

    def __init__(
        self, path: Path, broker_id: int, *, sync: bool, boot_id: str | None = None, disk: Disk | None = None
    ) -> None:
        self.path = path
        self.disk = disk or Disk()
        self._sync = sync
        self._claims, self._trash = path / CLAIMS, path / "trash"
        self.reserve = Reserve(path / "reserve", self.disk)
        self.set_aside = SetAside(path / "set-aside", self.disk, sync=sync)
        self._logs: dict[TopicPartition, Log] = {}
        self._purging = threading.Lock()
        self._lock: int | None = None
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = lock_directory(path)
            self.watermarks = SavedWatermarks(path / "high-watermarks", self.disk, self.reserve, sync=sync)
            self._shared = Shared(OpenFiles(self.disk), self.reserve, self.watermarks, self.set_aside, sync)
            self._start(broker_id, boot_id or current_boot_id())
        except OSError as error:
            self.close(discard=True)
            raise StartError(f"cannot use the log directory {path}: {error}") from error
        except StartError:
            self.close(discard=True)
            raise

    def _start(self, broker_id: int, boot_id: str) -> None:
        last = self._read_meta(broker_id)
        for folder in (self._claims, self._trash):
            self.disk.mkdir(folder)
        self.cluster_id: str | None = last["cluster_id"] if last else None
        self.directory_id: str = last["directory_id"] if last else self.disk.random_id()
        self.life: int = last["life"] if last else 0  # never below the one in its broker's guard
        if last:
            exposed = not (last["sync"] or last["clean"])
            if last["boot_id"] != boot_id:
                if exposed:
                    logger.warning(
                        "%s was not synced before the machine restarted: data may be lost", self.path
                    )
                    self.directory_id = self.disk.random_id()
                    self.watermarks.clear()
                self._recover_from_reboot(trusted=not exposed)
            if exposed and self._sync:
                self.disk.sync_tree(self.path)
        elif self._sync:
            self.disk.sync(self.path.absolute().parent, folder=True)
        self._identity = {"version": FORMAT_VERSION, "broker_id": broker_id, "boot_id": boot_id}
        self._write_meta(clean=False)

    def _read_meta(self, broker_id: int) -> dict[str, Any] | None:
        meta = read_meta(self.path)
        if meta and meta["broker_id"] != broker_id:
            raise StartError(
                f"the log directory {self.path} belongs to broker {meta['broker_id']}, not {broker_id}"
            )
        return meta

    def _write_meta(self, *, clean: bool) -> None:
        # Synced in either mode: a power cut must not bring back the last run's claim to be clean.
        ids = {"cluster_id": self.cluster_id, "directory_id": self.directory_id, "life": self.life}
        meta = self._identity | ids | {"sync": self._sync, "clean": clean}
        with self.reserve.lending():
            self.disk.replace_file(self.path / _META, json.dumps(meta, indent=1).encode(), sync=True)

    def _recover_from_reboot(self, *, trusted: bool) -> None:
        """Recover every log now, because once the new boot id is recorded nothing shows the reboot."""
        for partition, topic_id in self.stored().items():
            self._recover(
                self._folder(partition, topic_id), TopicConfig(), rebooted=True, trusted=trusted
            ).close()

    def _recover(
        self,
        folder: Folder,
        config: TopicConfig,
        stored_offset: int = 0,
        *,
        rebooted: bool = False,
        trusted: bool = True,
    ) -> Log:
        watermark = self.watermarks.get(folder.key)
        promised_offset = max(stored_offset, watermark.offset)
        with self.reserve.lending():
            return Log(
                Recovery(folder, config.index_interval_bytes, rebooted, trusted, promised_offset, watermark),
                config,
            )

    def bind_cluster(self, cluster_id: str) -> None:
        if self.cluster_id is None:
            self.cluster_id = cluster_id
            try:
                self._write_meta(clean=False)
            except OSError:
                self.cluster_id = None
                raise
        elif self.cluster_id != cluster_id:
            raise StartError(
                f"the log directory {self.path} belongs to cluster {self.cluster_id}, "
                f"but ZooKeeper holds cluster {cluster_id}",
                ErrorCode.INCONSISTENT_CLUSTER_ID,
            )

    def begin_life(self, life: int, *, has_lost_data: bool) -> None:
        """Durably, or else it raises OSError and nothing has changed."""
        before = self.life, self.directory_id
        self.life = life
        if has_lost_data:
            self.directory_id = self.disk.random_id()
        try:
            self._write_meta(clean=False)
        except OSError:
            self.life, self.directory_id = before
            raise

    def stored(self, skipped: Iterable[TopicPartition] = ()) -> dict[TopicPartition, str]:
        """It reads a file for each partition that is not skipped."""
        return stored_topic_ids(self.path, skipped)

    def _folder(self, partition: TopicPartition, topic_id: str) -> Folder:
        return Folder(self.path, partition, topic_id, self._shared)

    def open_log(self, partition: TopicPartition, topic_id: str, config: TopicConfig) -> Log:
        """The partition's log. One that is open already is returned as it is, unless it has failed."""
        stored_offset = 0
        if log := self._logs.get(partition):
            if log.folder.topic_id == topic_id and not (log.folder.failure or log.folder.closed):
                log.config = config
                return log
            if log.folder.topic_id == topic_id and log.folder.failure:
                stored_offset = log.stored_offset
            self._logs.pop(partition).close()
        folder = self._folder(partition, topic_id)
        self._set_aside_if_stray(folder)
        log = self._logs[partition] = self._recover(folder, config, stored_offset)
        return log

    def _set_aside_if_stray(self, folder: Folder) -> None:
        claimed = read_topic_id(folder.claim)
        # A claim for this topic stays even if its folder goes, so that the loss shows as damage.
        if claimed != folder.topic_id:
            self._drop_claim(folder.claim)
        if folder.path.exists() and (read_topic_id(folder.path / METADATA) or claimed) != folder.topic_id:
            topic_id = read_topic_id(folder.path / METADATA) or claimed or ""
            self._move_aside(folder.path, topic_id, f"they are not of the topic with id {folder.topic_id}")

    def delete(self, partition: TopicPartition, reason: str | None = None) -> None:
        """Remove the partition at once. `purge` frees its space. With a reason, it is set aside instead."""
        name = str(partition)
        topic_id = _stored_id(self.path, name) or ""
        if log := self._logs.pop(partition, None):
            log.close(discard=True)
        self.watermarks.forget((topic_id, partition.partition))
        self._drop_claim(self._claims / name)  # first, since a claim with no folder is damage
        with self.reserve.lending():
            if reason:
                self._move_aside(self.path / name, topic_id, reason)
            else:
                self._move(self.path / name, self._trash / self.disk.random_id())

    def _move_aside(self, folder: Path, topic_id: str, reason: str) -> None:
        if folder.exists():
            with self.set_aside.adding(folder.name, topic_id, reason) as aside:
                self._move(folder, aside / folder.name)

    def _drop_claim(self, claim: Path) -> None:
        if claim.exists():
            claim.unlink()
            if self._sync:
                self.disk.sync(self._claims, folder=True)

    def _move(self, folder: Path, target: Path) -> None:
        if folder.exists():
            folder.rename(target)
            if self._sync:
                self.disk.sync(self.path, folder=True)

    def purge(self) -> None:
        """Unlink the files of deleted partitions. Any thread may."""
        with self._purging:
            for folder in filter(Path.is_dir, self._trash.iterdir()):
                remove_tree(folder)

    def close(self, *, discard: bool = False) -> None:
        """Store everything and release the directory. With `discard`, only release it, as a kill would."""
        if self._lock is None:
            return
        try:
            if not discard:
                self._store_everything()
        finally:
            for log in self._logs.values():
                log.close(discard=True)
            os.close(self._lock)
            self._lock = None

    def _store_everything(self) -> None:
        failures = []
        for log in self._logs.values():
            try:
                log.close()
            except OSError as error:  # the other logs are still worth closing
                failures.append(error)
        if failures:
            raise failures[0]
        if not self._sync:
            with self._purging:
                self.disk.sync_tree(self.path)
        self._write_meta(clean=True)
