"""Keeps what a broker knows of its cluster in its directory, durably and before the broker acts on it."""

import asyncio
import logging
from pathlib import Path

from kafkalite.api.control import ClusterUpdate
from kafkalite.api.errors import ErrorCode, error_for
from kafkalite.log.change_file import ChangeFile
from kafkalite.log.files import Disk
from kafkalite.metadata.rules.known_cluster import Change, KnownCluster

logger = logging.getLogger(__name__)

FILE_NAME = "cluster-metadata"
_RETRY_S = 1


class ClusterMemory:
    """If the disk refuses a change the broker acts all the same, and the change is stored when it can be.

    Such a disk takes no records either, and its broker must still hear that others now lead its partitions.
    """

    def __init__(self, directory: Path, disk: Disk, *, sync: bool) -> None:
        self.known = KnownCluster()
        self._file = ChangeFile(directory / FILE_NAME, disk, sync=sync)
        self._sync = sync
        self._has_failed = asyncio.Event()  # the file lacks something that is known
        changes = self._file.read()
        for change in changes:
            self.known.apply(change)
        # Counts of changes. The process that wrote those in the file may have died before it synced them.
        self._written, self._synced = len(changes), 0

    async def remember(self, update: ClusterUpdate) -> None:
        if not self.known.is_followed_by(update):
            raise error_for(
                ErrorCode.STALE_CONTROLLER_EPOCH,
                f"This broker has other news, from controller epoch {self.known.controller_epoch}",
            )
        change = self.known.change_for(update)
        self.known.apply({"update": [update.controller_epoch, update.sequence]})
        await self._store(change)

    async def remember_producer_ids(self, last_id: int) -> None:
        await self._store({"last_producer_id": last_id})

    def forget_history(self) -> None:
        """Raises OSError if it cannot."""
        blank = KnownCluster(last_producer_id=self.known.last_producer_id)
        self._file.replace(blank.as_change())
        self.known = blank

    async def retry_forever(self) -> None:
        while True:
            await self._has_failed.wait()
            await asyncio.sleep(_RETRY_S)
            await self._store({})

    async def _store(self, change: Change) -> None:
        self.known.apply(change)
        try:
            if self._has_failed.is_set():
                self._file.replace(self.known.as_change())
                self._has_failed.clear()
            elif change:
                self._file.append(change, self.known.as_change)
                self._written += 1
            if self._sync and self._synced < (written := self._written):
                await asyncio.to_thread(self._file.sync)
                self._synced = max(self._synced, written)
        except OSError as error:
            if not self._has_failed.is_set():
                logger.error("Could not write %s, and will keep trying: %s", self._file.path, error)
            self._has_failed.set()
