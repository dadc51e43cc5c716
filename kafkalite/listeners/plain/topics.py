"""The Topics service."""

from typing import Any

from kafkalite.aio import Admin
from kafkalite.client.topic_changes import calls_to_change
from kafkalite.listeners.plain.schema import given, message
from kafkalite.model.errors import ErrorCode, InvalidRequestError
from kafkalite.model.ids import INTERNAL_TOPICS, check_topic_name

_Topic = message("Topic")
_Names = message("ListTopicsResponse")
_Deleted = message("DeleteTopicResponse")


def writable(name: str) -> str:
    """The clients here have the broker's own credentials, so this is not left to whoever they ask."""
    check_topic_name(name)
    if name in INTERNAL_TOPICS:
        raise InvalidRequestError(f"Only brokers change {name}", ErrorCode.INVALID_TOPIC_EXCEPTION)
    return name


class Topics:
    def __init__(self, admin: Admin) -> None:
        self._admin = admin

    async def create(self, request: Any) -> Any:
        sizes = given(request, "partitions"), given(request, "replication_factor")
        await self._admin.create_topic(writable(request.name), *sizes, config=request.config)
        return await self.get(request)

    async def get(self, request: Any) -> Any:
        check_topic_name(request.name)
        topic = await self._admin.describe_topic(request.name)
        partitions = [
            {"partition": p.partition, "leader": p.leader, "replicas": p.replicas, "in_sync_replicas": p.isr}
            for p in topic.partitions
        ]
        config = await self._admin.topic_config(topic.name)
        return _Topic(name=topic.name, id=topic.id, partitions=partitions, config=config)

    async def list(self, _: Any) -> Any:
        return _Names(names=await self._admin.list_topics())

    async def update(self, request: Any) -> Any:
        name, total = writable(request.name), given(request, "partitions")
        topic = await self._admin.describe_topic(name)
        if both := set(request.set_config).intersection(request.reset_config):
            raise InvalidRequestError(f"{min(both)!r} cannot be both set and reset")
        changes = {**request.set_config, **dict.fromkeys(request.reset_config)}
        for call in calls_to_change(self._admin, topic, total, changes):
            await call()
        return await self.get(request)

    async def delete(self, request: Any) -> Any:
        await self._admin.delete_topic(writable(request.name))
        return _Deleted()
