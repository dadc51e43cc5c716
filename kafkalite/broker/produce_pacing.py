"""Keeps costly Produce requests from holding the event loop, without reordering any producer's batches."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

from kafkalite.api.data import ProduceBatch
from kafkalite.api.ids import TopicPartition
from kafkalite.records.batch import ATTRIBUTES_END, COMPRESSION_MASK, HEADER, read_header
from kafkalite.records.compression import LIKELY_RATIO
from kafkalite.replication.partition import FIRST_APPEND_COST_BYTES, Partition
from kafkalite.world.tasks import Tasks

R = TypeVar("R")
Lane = tuple[TopicPartition, int]  # and a producer id. Batches keep their order within one

# Work is estimated in bytes, each of which takes up to about 3 ns.
TURN_BYTES = 4 << 20  # for one turn of the loop
_BATCH_BYTES = 16 << 10  # for each batch, beside its size
_TRIVIAL_BYTES = 128 << 10  # a request of less never waits for other clients'


class ProducePacer:
    """A request runs at once if it fits what is left of this turn of the loop. Else it is deferred.

    Deferred requests take turns, a slice each. A later request waits for those that share a lane with it.
    """

    def __init__(self, partitions: dict[TopicPartition, Partition], tasks: Tasks) -> None:
        self._partitions = partitions
        self._tasks = tasks
        self._spent_bytes = 0  # in this turn, by requests that ran at once
        self._last_deferred: dict[Lane, asyncio.Task[object]] = {}
        self._turn = asyncio.Lock()

    def admits(self, batches: Sequence[ProduceBatch]) -> bool:
        if self._last_deferred and any(_lane(batch) in self._last_deferred for batch in batches):
            return False
        cost_bytes = sum(map(self.cost_bytes, batches))
        if cost_bytes > _TRIVIAL_BYTES:
            if self._spent_bytes + cost_bytes > TURN_BYTES:
                return False
            if not self._spent_bytes:
                asyncio.get_running_loop().call_soon(self._end_turn)
            self._spent_bytes += cost_bytes
        return True

    def cost_bytes(self, batch: ProduceBatch) -> int:
        size_bytes, partition = len(batch.records), self._partitions.get(batch.partition)
        if partition is None or size_bytes < HEADER.size:
            return _BATCH_BYTES
        log = partition.log
        if batch.records[ATTRIBUTES_END - 1] & COMPRESSION_MASK or log.config.compression_type != "producer":
            size_bytes *= LIKELY_RATIO
        return size_bytes + (_BATCH_BYTES if log.end_offset else FIRST_APPEND_COST_BYTES)

    def defer(self, batches: Sequence[ProduceBatch], work: Callable[[], Awaitable[R]]) -> Awaitable[R]:
        """Runs `work` after the earlier requests of its lanes, and to its end even if the caller goes."""
        lanes = dict.fromkeys(map(_lane, batches))
        earlier = {task: None for lane in lanes if (task := self._last_deferred.get(lane))}

        async def run() -> R:
            for task in earlier:
                await asyncio.wait([task])
            return await work()

        deferred = self._tasks.start(run())
        deferred.add_done_callback(functools.partial(self._leave, lanes))
        self._last_deferred.update(dict.fromkeys(lanes, deferred))
        return asyncio.shield(deferred)

    def slices(self, batches: Sequence[ProduceBatch]) -> Iterator[Sequence[ProduceBatch]]:
        """Each fits one turn, or is a single batch. Call `take_turn` before each."""
        first = cost_bytes = 0
        for index, batch in enumerate(batches):
            cost_bytes += (added := self.cost_bytes(batch))
            if cost_bytes > TURN_BYTES and index > first:
                yield batches[first:index]
                first, cost_bytes = index, added
        yield batches[first:]

    async def take_turn(self) -> None:
        """At most one caller returns in each turn of the loop, in the order in which they came."""
        async with self._turn:
            await asyncio.sleep(0)

    def _end_turn(self) -> None:
        self._spent_bytes = 0

    def _leave(self, lanes: dict[Lane, None], deferred: asyncio.Task[object]) -> None:
        for lane in lanes:
            if self._last_deferred.get(lane) is deferred:
                del self._last_deferred[lane]


def _lane(batch: ProduceBatch) -> Lane:
    return batch.partition, read_header(batch.records).producer_id if len(
        batch.records
    ) >= HEADER.size else -1
