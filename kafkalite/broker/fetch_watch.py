"""Tells a fetch which of its partitions have changed, so that after a write it looks at only that one."""

import asyncio
from collections.abc import Hashable
from functools import partial
from typing import Generic, TypeVar

from kafkalite.replication.partition import Partition, PartitionListener

K = TypeVar("K", bound=Hashable)


class FetchWatch(Generic[K]):
    """Listens to partitions, each under a key of its owner's choice, until it is closed."""

    def __init__(self) -> None:
        self.due: set[K] = set()  # those that need a look. A change adds its key, and the owner takes it out
        self._listeners: dict[K, tuple[Partition, PartitionListener]] = {}
        self._woken: asyncio.Future[None] | None = None

    def listen(self, key: K, partition: Partition) -> None:
        if key in self._listeners:
            if self._listeners[key][0] is partition:
                return
            self.ignore(key)
        listener = partial(self._on_change, key)
        partition.on_commit[listener] = None
        self._listeners[key] = partition, listener

    def ignore(self, key: K) -> None:
        self.due.discard(key)
        if key in self._listeners:
            partition, listener = self._listeners.pop(key)
            del partition.on_commit[listener]

    def close(self) -> None:
        for partition, listener in self._listeners.values():
            del partition.on_commit[listener]
        self._listeners.clear()

    def woken(self) -> asyncio.Future[None]:
        """Done at the next change, or the next call of `wake`."""
        self._woken = asyncio.get_running_loop().create_future()
        return self._woken

    def wake(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    def _on_change(self, key: K) -> None:
        self.due.add(key)
        self.wake()
