"""Group commit: each log has one sync in flight, and the next covers all that was appended meanwhile."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

from kafkalite.api.errors import KafkaliteError
from kafkalite.faults.armed import Faults
from kafkalite.replication.partition import Partition
from kafkalite.world.counters import Durations
from kafkalite.world.tasks import Tasks


class Syncer:
    def __init__(self, tasks: Tasks, faults: Faults, durations: Durations) -> None:
        self._durations = durations
        self._faults = faults
        self._tasks = tasks
        self._syncing: set[Partition] = set()
        # Syncs that overlap share one commit of the file system's journal.
        self._threads = ThreadPoolExecutor(16, thread_name_prefix="sync")

    def request(self, partition: Partition) -> None:
        if partition not in self._syncing:
            self._syncing.add(partition)
            self._tasks.start(self._sync(partition))

    async def _sync(self, partition: Partition) -> None:
        try:
            await self._faults.passing("Sync")
            if not partition.failure and not partition.log.needs_sync:
                partition.on_synced()  # retention or the cleaner has synced it since, and told nobody
            # A replica that recovers meanwhile has another log, for which this job proves nothing.
            while not partition.failure and (job := (log := partition.log).begin_sync()):
                start_s = perf_counter()
                await asyncio.get_running_loop().run_in_executor(self._threads, job.run)
                self._durations.add(perf_counter() - start_s)
                log.finish_sync(job)
                partition.on_synced()
        except (OSError, KafkaliteError) as error:
            partition.fail(error)
        finally:
            self._syncing.discard(partition)
