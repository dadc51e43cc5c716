"""How much of a log is safely on disk, from its recovery until it is closed."""

import logging
import os

from kafkalite.config.topic_config import TopicConfig
from kafkalite.log.folder import SyncJob
from kafkalite.log.recovery import Recovery
from kafkalite.log.state import Renames

logger = logging.getLogger(__name__)

CHECKPOINT_BYTES = 64 << 20  # the most that recovery scans


class DurableLog:
    """A log's offsets, with the syncs and checkpoints that make them last. `Log` adds the batches."""

    def __init__(self, recovery: Recovery, config: TopicConfig) -> None:
        recovery.run()
        self.config = config
        self.folder = recovery.folder
        self.state = recovery.state
        self.producers = self.state.producers
        self.damage = recovery.damage
        self.revision = 0  # counts the changes that were not appends
        self._debt_bytes = recovery.scanned_bytes  # what a recovery would scan now
        self._unlisted = 0  # segments made since the last checkpoint
        self._refresh()
        # flushed <= stored <= end. Stored is what a replica may report. Where the directory does not sync,
        # that is all of the log, except while `flush.messages` has it wait for a flush.
        self.flushed_offset = self.stored_offset = self.end_offset
        self.due_offset = 0  # `flush.messages` or `flush.ms` has asked for a flush up to here
        if self.damage:
            logger.error("The log is damaged, and ends at offset %d: %s", self.end_offset, self.damage)
        elif recovery.changed and self.state.segments:
            self.commit()

    def _refresh(self) -> None:
        segments = self.state.segments
        self.start_offset = self.state.start_offset
        self.end_offset = self.state.end_offset
        self.last_epoch = self.state.epochs.last
        self.size_bytes = sum(segment.size_bytes for segment in segments)
        # None sends appends the slow way.
        self._active = segments[-1] if segments and not self.damage else None

    def _rewind(self) -> None:
        """Reads the offsets again after a change that may have ended the log earlier."""
        self._refresh()
        self.stored_offset = min(self.stored_offset, self.end_offset)
        self.flushed_offset = min(self.flushed_offset, self.end_offset)
        self.due_offset = min(self.due_offset, self.end_offset)

    @property
    def is_writable(self) -> bool:
        return not (self.damage or self.folder.failure or self.folder.closed)

    @property
    def needs_sync(self) -> bool:
        return self.stored_offset < self.end_offset or self.flushed_offset < self.due_offset

    def begin_sync(self) -> SyncJob | None:
        """The work that would store all that is appended. Finish one job before beginning the next."""
        if not self.needs_sync or self.folder.closed:
            return None
        due = self._unlisted or self._debt_bytes > CHECKPOINT_BYTES
        return self._sync_job(with_checkpoint=bool(due) and not self.damage)

    def finish_sync(self, job: SyncJob) -> None:
        # Any other change since the job began has either synced everything or ended the log earlier.
        if job.done and job.revision == self.revision and not self.folder.failure:
            if job.flushes:
                self.flushed_offset = max(self.flushed_offset, job.end_offset)
            is_waiting = self.folder.sync or self.flushed_offset < self.due_offset
            self.stored_offset = max(
                self.stored_offset, self.flushed_offset if is_waiting else self.end_offset
            )
            for segment, size_bytes in job.sizes:
                segment.synced_bytes = max(segment.synced_bytes, size_bytes)

    def _sync_job(self, *, with_checkpoint: bool, unsettled: Renames | None = None) -> SyncJob:
        self.folder.check_usable()
        flushes, sizes = self.folder.sync or self.flushed_offset < self.due_offset, []
        for segment in reversed(self.state.segments) if flushes else ():
            if segment.end_offset <= self.flushed_offset:
                break
            if segment.synced_bytes < segment.size_bytes:
                sizes.append((segment, segment.size_bytes))
        checkpoint = None
        if with_checkpoint:
            with self.folder.changing():
                checkpoint = self.folder.checkpoint(self.state, unsettled)
            self._debt_bytes = self._unlisted = 0
        return SyncJob(self.folder, sizes[::-1], checkpoint, self.end_offset, self.revision, flushes)

    def _checkpoint(self, unsettled: Renames | None = None) -> None:
        job = self._sync_job(with_checkpoint=True, unsettled=unsettled)
        job.run()
        self.finish_sync(job)

    def commit(self, renames: Renames | None = None) -> None:
        """Make the files match the state. The first checkpoint decides; recovery can do the rest."""
        self.revision += 1
        self._rewind()
        with self.folder.changing():
            self.folder.shared.watermarks.lower(self.folder.key, self.end_offset)
        self._checkpoint(renames or [])
        with self.folder.changing():
            self.folder.settle(self.state.segments, renames or [])
        self._checkpoint()

    def drop_unsynced(self) -> None:
        """Do to the segments what a power cut may, and abandon the log. For fault tests."""
        self.close(discard=True)
        for segment in self.state.segments:
            os.truncate(segment.path, segment.synced_bytes)

    def close(self, *, discard: bool = False) -> None:
        """Leave a checkpoint at the end, so that the next open scans nothing, unless `discard`."""
        try:
            behind = self._debt_bytes or self._unlisted or self.needs_sync
            if behind and self.is_writable and not discard:
                self._checkpoint()
        finally:
            self.folder.close()
            self.revision += 1
            self._active = None
            for segment in self.state.segments:
                segment.close()
