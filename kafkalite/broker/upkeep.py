"""A broker's periodic work on its replicas."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from kafkalite.broker.partition import Partition, notify
from kafkalite.broker.replicas import Replicas
from kafkalite.broker.tasks import Tasks
from kafkalite.log.cleaner import plan_cleaning
from kafkalite.log.directory import LogDirectory
from kafkalite.log.retention import apply_retention
from kafkalite.model.broker_config import BrokerConfig
from kafkalite.model.errors import UnavailableError

logger = logging.getLogger(__name__)

_CHECKPOINT_INTERVAL_S = 5


class Upkeep:
    def __init__(self, config: BrokerConfig, directory: LogDirectory, replicas: Replicas) -> None:
        self._config = config
        self._directory = directory
        self._replicas = replicas
        self._world = replicas.world
        self._saved: dict[tuple[str, int], int] = {}
        self._cleaning = asyncio.Lock()

    def start(self, tasks: Tasks) -> None:
        for chore in (
            self._tick_leaders,
            self._retain_forever,
            self._compact_forever,
            self._checkpoint,
            self._purge,
        ):
            tasks.start(chore())

    async def save_high_watermarks(self) -> None:
        """They let a lone survivor serve what it knew to be committed. Safety does not rest on them."""
        current = {
            (each.topic_id, id.partition): each.high_watermark
            for id, each in self._replicas.partitions.items()
            if each.high_watermark
        }
        if current != self._saved:
            try:
                await asyncio.to_thread(self._directory.save_high_watermarks, current)
                self._saved = current
            except OSError as error:
                logger.warning("Could not save the high watermarks: %s", error)

    async def apply_retention(self, topic: str | None = None) -> None:
        pause_at_ms = 0
        for partition in self._in_use(topic):
            log, start_offset = partition.log, partition.log.start_offset
            with contextlib.suppress(UnavailableError), partition.touching_disk():
                apply_retention(
                    log,
                    partition.high_watermark,
                    self._world.wall_ms(),
                    self._config.producer_id_expiration_ms,
                )
            if log.start_offset > start_offset:
                notify(partition.on_commit)
            if (
                self._world.steady_ms() >= pause_at_ms
            ):  # a turn of the loop costs more than a log with nothing to drop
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
        """Only leaders that wait for something are visited, so an idle partition costs nothing."""
        replicas = self._replicas
        while True:
            await replicas.has_ticking.wait()
            await asyncio.sleep(min(0.5, self._config.replica_lag_time_max_ms / 4000))
            for partition in list(replicas.ticking):
                if partition.leader:
                    partition.perform(partition.leader.on_tick(now_ms=self._world.steady_ms()))
                if not partition.leader or partition.leader.is_idle:
                    del replicas.ticking[partition]
            if not replicas.ticking:
                replicas.has_ticking.clear()

    async def _retain_forever(self) -> None:
        while True:
            await asyncio.sleep(self._config.log_retention_check_interval_ms / 1000)
            await self.apply_retention()

    async def _compact_forever(self) -> None:
        while True:
            await asyncio.sleep(self._config.log_cleaner_backoff_ms / 1000)
            await self.compact()

    async def _checkpoint(self) -> None:
        while True:
            await asyncio.sleep(_CHECKPOINT_INTERVAL_S)
            await self.save_high_watermarks()
            self._replicas.recover()

    async def _purge(self) -> None:
        while True:
            self._replicas.has_deletions.clear()
            try:
                await asyncio.to_thread(self._directory.purge)
            except OSError as error:
                logger.warning("Could not free the space of deleted partitions: %s", error)
            await self._replicas.has_deletions.wait()

    def _in_use(self, topic: str | None) -> Iterator[Partition]:
        """Each is checked as its turn comes, because the caller awaits between them."""
        partitions = self._replicas.partitions
        for partition in list(partitions.values()):
            if (
                partition.log.end_offset
                and topic in (None, partition.id.topic)
                and not partition.problem
                and partitions.get(partition.id) is partition
            ):
                yield partition


async def _clean(partition: Partition, force: bool) -> None:
    if force and partition.log.state.segments[-1].size_bytes:
        partition.log.roll()
    cleaning = plan_cleaning(
        partition.log,
        high_watermark=partition.high_watermark,
        replicated_offset=partition.replicated_offset,
        now_ms=partition.world.wall_ms(),
        force=force,
    )
    if cleaning:
        try:
            await asyncio.to_thread(cleaning.run)
        except asyncio.CancelledError:
            cleaning.cancel()
            raise
        cleaning.finish()
