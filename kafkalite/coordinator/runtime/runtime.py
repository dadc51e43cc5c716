"""Runs a state machine on each partition of an internal topic that this broker leads."""

import asyncio
import functools
from collections.abc import Callable
from typing import Generic, TypeVar

from kafkalite.api.control import PartitionState
from kafkalite.api.errors import ErrorCode, KafkaliteError, error_for
from kafkalite.api.ids import coordinator_partition
from kafkalite.api.metadata import BrokerMetadata
from kafkalite.api.request import Request
from kafkalite.coordinator.runtime.shard import M, Shard, Worker, not_coordinator
from kafkalite.metadata.metadata_cache import MetadataCache
from kafkalite.replication.local_replicas import LocalReplicas
from kafkalite.replication.partition import Partition

R = TypeVar("R")

MAX_ID_BYTES = 32767  # what a record's key can hold


class Runtime(Generic[M]):
    """Keeps a shard for each partition of one internal topic that this broker leads."""

    def __init__(
        self,
        topic: str,
        new_machine: Callable[[int], M],  # for a leader epoch
        write_timeout_ms: int,
        cache: MetadataCache,
        replicas: LocalReplicas,
        worker: Worker | None = None,
    ) -> None:
        self.shards: dict[int, Shard[M]] = {}
        self._topic = topic
        self._cache = cache
        self._new_machine = new_machine
        self._write_timeout_ms = write_timeout_ms
        self._worker = worker
        replicas.on_leadership.append(self._on_leadership)

    def find(self, id: str) -> BrokerMetadata:
        state = self._state(id)
        if state.leader is None or state.leader not in self._cache.brokers:
            raise error_for(ErrorCode.COORDINATOR_NOT_AVAILABLE, f"{self._topic}-{state.index} has no leader")
        return self._cache.describe_broker(state.leader)

    def shard(self, id: str) -> Shard[M]:
        return self.shard_at(self._state(id).index)

    def shard_at(self, index: int) -> Shard[M]:
        if index not in self.shards:
            raise not_coordinator(self._topic, index)
        return self.shards[index]

    async def ask_each(self, request: Request[R]) -> tuple[list[R], KafkaliteError | None]:
        """The answers of all this broker's machines, and why any that it still has gave none."""
        answers: list[R] = []
        errors: list[KafkaliteError] = []

        async def ask(index: int) -> None:
            try:
                if shard := self.shards.get(index):
                    answers.append(await shard.ask(request))
            except KafkaliteError as error:
                errors.append(error)

        await asyncio.gather(*map(ask, self.shards))
        return answers, next((error for error in errors if error.code != ErrorCode.NOT_COORDINATOR), None)

    def _state(self, id: str) -> PartitionState:
        if (topic := self._cache.topics.get(self._topic)) is None:
            raise error_for(
                ErrorCode.COORDINATOR_NOT_AVAILABLE,
                f"{self._topic} will be created when enough brokers for its replicas have joined",
            )
        return topic.partitions[_partition_of(id, len(topic.partitions))]

    def _on_leadership(self, partition: Partition) -> None:
        topic, index = partition.id
        if topic == self._topic:
            if partition.leader:
                self.shards[index] = Shard(
                    partition,
                    self._new_machine(partition.state.leader_epoch),
                    self._write_timeout_ms,
                    self._worker,
                )
            else:
                self.shards.pop(index).close()


@functools.lru_cache(maxsize=512)
def _partition_of(id: str, count: int) -> int:
    if len(id.encode()) > MAX_ID_BYTES:
        raise error_for(ErrorCode.INVALID_GROUP_ID, f"An id may have {MAX_ID_BYTES} bytes: {id[:100]!r}...")
    return coordinator_partition(id, count)
