"""Producer ids, from blocks that each broker reserves in ZooKeeper by compare-and-set.

A ZooKeeper that is restored from a backup would give blocks again. So a block also begins after the last that
this broker reserved, and no lower than its clock says, which covers a broker that cannot know of the restore.
"""

import asyncio
import contextlib
import logging
from collections import deque

from kafkalite.api.data import InitProducerIdRequest, ProducerId
from kafkalite.api.errors import ErrorCode, error_for
from kafkalite.broker.lifecycle import Lifecycle
from kafkalite.metadata import znodes
from kafkalite.metadata.cluster_memory import ClusterMemory
from kafkalite.world.world import World
from kafkalite_zk.session import Conflict, Create, Disconnected, ForeignData, Set

logger = logging.getLogger(__name__)

_BLOCK_SIZE = 1000


class ProducerIds:
    """Hands out producer ids from blocks that it reserves in ZooKeeper. No id is given twice."""

    def __init__(self, broker_id: int, world: World, lifecycle: Lifecycle, memory: ClusterMemory) -> None:
        self._broker_id = broker_id
        self._world = world
        self._lifecycle = lifecycle
        self._memory = memory
        self._free: deque[int] = deque()
        self._is_low = asyncio.Event()
        self._has_free = asyncio.Event()

    async def take(self, _: InitProducerIdRequest) -> ProducerId:
        if not self._free:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_free.wait(), 1)
        if not self._free:
            raise error_for(
                ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
                "This broker is waiting for ZooKeeper to give it producer ids",
            )
        id = self._free.popleft()
        if len(self._free) < _BLOCK_SIZE // 2:
            self._is_low.set()
        if not self._free:
            self._has_free.clear()
        return ProducerId(id, 0)

    async def reserve_forever(self) -> None:
        """Reserves ahead, so that producers can start while ZooKeeper is away."""
        reported = None
        while True:
            try:
                self._free.extend(await self._reserve())
            except Conflict:
                continue
            except Disconnected:
                await asyncio.sleep(0.2)  # if the write did land, that block simply goes unused
                continue
            except ForeignData as error:  # a guess might give an id twice
                if reported != str(error):
                    logger.error("%s. No producer ids are reserved until it is restored", error)
                reported = str(error)
                await asyncio.sleep(0.2)
                continue
            reported = None
            self._has_free.set()
            self._is_low.clear()
            await self._is_low.wait()

    async def _reserve(self) -> range:
        path, session = znodes.PRODUCER_ID_BLOCK, self._lifecycle.session
        if self._lifecycle.is_ahead:
            raise Disconnected
        [node] = await session.read([path])
        last = max(znodes.decode_last_producer_id(node) if node else -1, self._memory.known.last_producer_id)
        start = max(last + 1, self._world.wall_ms() * _BLOCK_SIZE)
        block = range(start, start + _BLOCK_SIZE)
        data = znodes.encode_block(self._broker_id, block)
        await session.commit([Set(path, data, node.version) if node else Create(path, data)])
        await self._memory.remember_producer_ids(block[-1])
        return block
