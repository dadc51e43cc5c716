"""A broker's periodic work on its replicas."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from kafkalite.api.errors import UnavailableError
from kafkalite.log.cleaner import plan_cleaning
from kafkalite.log.directory import LogDirectory
from kafkalite.log.files import is_full
from kafkalite.log.retention import age, apply_retention
from kafkalite.log.watermarks import Watermark
from kafkalite.replication.local_replicas import LocalReplicas
from kafkalite.replication.partition import Partition, notify
from kafkalite.world.tasks import Tasks

logger = logging.getLogger(__name__)

_CHECKPOINT_INTERVAL_S = 5


class LogMaintenance:
    """Runs retention, compaction and the other periodic work on this broker's replicas."""

    def __init__(self, directory: LogDirectory, replicas: LocalReplicas) -> None:
        self._directory = directory
        self._replicas = replicas
        self._world = replicas.world
        self._clock = replicas.clock
        self._cleaning = asyncio.Lock()

    def start(self, tasks: Tasks) -> None:
        for chore in (
            self._tick_leaders,
            self._retain_forever,
            self._compact_forever,
            self._checkpoint,
            self._free_space,
        ):
            tasks.start(chore())

    async def save_high_watermarks(self) -> None:
        """Saves the high watermarks.

        They let a lone survivor serve what it knew to be committed, and reveal a file cut short.
        """
        watermarks = self._directory.watermarks
        watermarks.advance(
            {
                each.log.folder.key: _watermark(each)
                for each in self._replicas.partitions.values()
                if each.high_watermark and not each.problem
            },
            self._clock.trusted_ms(),
        )
        if not watermarks.is_saved:
            try:
                await asyncio.to_thread(watermarks.save)
            except OSError as error:
                logger.warning("Could not save the high watermarks: %s", error)

    async def apply_retention(self, topic: str | None = None) -> None:
        """Applies retention.

        Only a leader decides it, so that no follower's clock can cost that follower its copy.
        """
        pause_at_ms = 0
        for partition in self._in_use(topic):
            log, start_offset = partition.log, partition.log.start_offset
            earliest_ms, latest_ms = self._clock.bounds_ms()
            with contextlib.suppress(UnavailableError), partition.touching_disk():
                expiry_ms = self._replicas.config.producer_id_expiration_ms
                age(log, earliest_ms, latest_ms, expiry_ms, self._clock.lagged_ms)
                if partition.leader:
                    as_kafka = self._replicas.config.strict_answers_enable
                    apply_retention(log, partition.high_watermark, earliest_ms, as_kafka=as_kafka)
            if log.start_offset > start_offset:
                notify(partition.on_commit)
            # A turn of the loop costs more than a log with nothing to drop.
            if self._world.steady_ms() >= pause_at_ms:
                await asyncio.sleep(0)
                pause_at_ms = self._world.steady_ms() + 1

    async def compact(self, topic: str | None = None, *, force: bool = False) -> None:
        """`force` takes in the active segment too, and does not wait for the dirty ratio."""
        async with self._cleaning:
            for partition in self._in_use(topic):
                if partition.log.config.compacts:
                    with contextlib.suppress(UnavailableError), partition.touching_disk():
                        await _clean(partition, force)

    async def _tick_leaders(self) -> None:
        """Lets leaders notice lagging followers.

        Only leaders that wait for something are visited, so an idle partition costs nothing.
        """
        replicas = self._replicas
        while True:
            await replicas.has_ticking.wait()
            await asyncio.sleep(min(0.5, self._replicas.config.replica_lag_time_max_ms / 4000))
            for partition in list(replicas.ticking):
                if partition.leader:
                    partition.perform(partition.leader.on_tick(now_ms=self._world.steady_ms()))
                if not partition.leader or partition.leader.is_idle:
                    del replicas.ticking[partition]
            if not replicas.ticking:
                replicas.has_ticking.clear()

    async def _retain_forever(self) -> None:
        while True:
            await asyncio.sleep(self._replicas.config.log_retention_check_interval_ms / 1000)
            await self.apply_retention()

    async def _compact_forever(self) -> None:
        while True:
            await asyncio.sleep(self._replicas.config.log_cleaner_backoff_ms / 1000)
            await self.compact()

    async def _checkpoint(self) -> None:
        await (
            self.save_high_watermarks()
        )  # for the time in that file, by which the next start judges its clock
        while True:
            await asyncio.sleep(_CHECKPOINT_INTERVAL_S)
            await self.save_high_watermarks()
            self._replicas.recover()

    async def _free_space(self) -> None:
        """Unlinks deleted partitions, sweeps what is set aside, and refills the reserve."""
        directory, has_deletions = self._directory, self._replicas.has_deletions

        def free(earliest_ms: int, latest_ms: int) -> None:
            directory.purge()
            directory.set_aside.sweep(
                earliest_ms=earliest_ms,
                latest_ms=latest_ms,
                keep_ms=self._replicas.config.log_set_aside_ms,
                min_free_bytes=self._replicas.config.log_set_aside_min_free_bytes,
            )
            directory.reserve.fill()

        while True:
            has_deletions.clear()
            try:
                await asyncio.to_thread(free, *self._clock.bounds_ms())
            except OSError as error:
                logger.warning("Could not free the space of deleted partitions: %s", error)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(has_deletions.wait(), _CHECKPOINT_INTERVAL_S)

    def _in_use(self, topic: str | None) -> Iterator[Partition]:
        """The sound replicas that hold records.

        Each is checked in its turn, because the caller awaits between.
        """
        partitions = self._replicas.partitions
        for partition in list(partitions.values()):
            if (
                partition.log.end_offset
                and topic in (None, partition.id.topic)
                and not partition.problem
                and partitions.get(partition.id) is partition
            ):
                yield partition


def _watermark(partition: Partition) -> Watermark:
    offset = min(partition.high_watermark, partition.log.stored_offset)
    return Watermark(offset, partition.log.epoch_at(offset - 1), min(offset, partition.log.start_offset))


async def _clean(partition: Partition, force: bool) -> None:
    if force and partition.log.state.segments[-1].size_bytes:
        partition.log.roll()
    earliest_ms, latest_ms = partition.clock.bounds_ms()
    cleaning = plan_cleaning(
        partition.log,
        high_watermark=partition.high_watermark,
        replicated_offset=partition.replicated_offset,
        now_ms=earliest_ms,
        doubt_ms=latest_ms - earliest_ms,
        force=force,
    )
    if cleaning:
        try:
            await asyncio.to_thread(cleaning.run)
        except asyncio.CancelledError:
            cleaning.cancel()
            raise
        try:
            cleaning.finish()
        except OSError as error:
            if not (is_full(error) and partition.log.is_writable):
                raise
            logger.warning("There is no room to compact %s: %s", partition.id, error)
