"""Topics: their partitions, settings and records."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kafkalite.api import admin
from kafkalite.api.data import (
    DeleteRecordsRequest,
    PartitionOffset,
)
from kafkalite.api.ids import INTERNAL_TOPICS, TopicPartition
from kafkalite.api.metadata import TopicMetadata
from kafkalite.client.admin.asking import Asking, Partition, set_and_unset
from kafkalite.client.operation import operation
from kafkalite.config.settings import to_text
from kafkalite.random_id import random_id


class TopicOperations(Asking):
    """The methods of Admin that concern topics."""

    @operation
    async def create_topic(
        self,
        name: str,
        partitions: int | None = None,
        replication_factor: int | None = None,
        config: Mapping[str, object] | None = None,
        *,
        assignment: Sequence[Sequence[int]] = (),
    ) -> None:
        """It is usable on every reachable broker on return. `assignment` lists each partition's replicas."""
        settings = {key: to_text(value) for key, value in (config or {}).items()}
        request = admin.CreateTopicRequest(
            name, random_id(), partitions, replication_factor, _replicas(assignment), settings
        )
        await self._ask_any(request, f"creating topic {name!r}")

    @operation
    async def list_topics(self, *, include_internal: bool = False) -> list[str]:
        metadata = await self._all_metadata("listing topics")
        return sorted(t.name for t in metadata.topics if include_internal or t.name not in INTERNAL_TOPICS)

    @operation
    async def describe_topic(self, name: str) -> TopicMetadata:
        return await self._describe(name)

    @operation
    async def describe_topics(self) -> list[TopicMetadata]:
        """Every topic by name, the internal ones too."""
        metadata = await self._all_metadata("listing topics")
        return sorted(metadata.topics, key=lambda topic: topic.name)

    @operation
    async def delete_topic(self, name: str) -> None:
        await self._ask_any(
            admin.DeleteTopicRequest((await self._describe(name)).id), f"deleting topic {name!r}"
        )

    @operation
    async def add_partitions(
        self, topic: str, total: int, *, assignment: Sequence[Sequence[int]] = ()
    ) -> None:
        """Grows the topic to `total` partitions. Keys then map to other partitions than before."""
        request = admin.AddPartitionsRequest(topic, total, _replicas(assignment))
        await self._ask_any(replace(request, validate_only=True), f"adding partitions to {topic!r}")
        await self._ask_any(replace(request, is_retry=True), f"adding partitions to {topic!r}")

    @operation
    async def topic_config(self, topic: str, *, defaults: bool = True) -> dict[str, str]:
        """Every setting in force. Without `defaults`, only those set on the topic itself."""
        answer = await self._ask_any(admin.DescribeConfigRequest(topic), f"reading the settings of {topic!r}")
        return {entry.name: entry.value for entry in answer.entries if defaults or entry.source == "topic"}

    @operation
    async def alter_topic_config(self, topic: str, changes: Mapping[str, object]) -> None:
        """Leaves other settings as they are. None returns one to its default."""
        request = admin.AlterTopicConfigRequest(topic, *set_and_unset(changes))
        await self._ask_any(request, f"changing the settings of {topic!r}")

    @operation
    async def delete_records(self, before: Mapping[Partition, int]) -> dict[TopicPartition, int]:
        """Deletes what lies before each offset, on every in-sync replica. Returns the new start offsets."""
        targets = [
            PartitionOffset(TopicPartition(*partition), offset) for partition, offset in before.items()
        ]
        request = functools.partial(
            DeleteRecordsRequest, timeout_ms=int(self._router.request_timeout_s * 900)
        )
        answers = await self._run(self._router.ask_leaders(targets, request, self._timeout_s))
        return {partition: answer.offset or 0 for partition, answer in answers.items()}


def _replicas(assignment: Sequence[Sequence[int]]) -> tuple[admin.Replicas, ...]:
    return tuple(admin.Replicas(tuple(each)) for each in assignment)
