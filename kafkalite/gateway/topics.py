"""The Topics service."""

from typing import Any

from kafkalite.api.errors import ErrorCode, InvalidRequestError
from kafkalite.api.ids import INTERNAL_TOPICS, check_topic_name
from kafkalite.client.topic_changes import calls_to_change
from kafkalite.gateway.clients import CallerClients
from kafkalite.gateway.schema import given, message

_Topic = message("Topic")
_Names = message("ListTopicsResponse")
_Deleted = message("DeleteTopicResponse")


def writable(name: str) -> str:
    """Refuses an internal topic, whose settings the native Admin would let one change."""
    check_topic_name(name)
    if name in INTERNAL_TOPICS:
        raise InvalidRequestError(f"Only brokers change {name}", ErrorCode.INVALID_TOPIC_EXCEPTION)
    return name


async def create_topic(clients: CallerClients, request: Any) -> Any:
    sizes = given(request, "partitions"), given(request, "replication_factor")
    await clients.admin.create_topic(writable(request.name), *sizes, config=request.config)
    return await get_topic(clients, request)


async def get_topic(clients: CallerClients, request: Any) -> Any:
    check_topic_name(request.name)
    topic = await clients.admin.describe_topic(request.name)
    partitions = [
        {"partition": p.partition, "leader": p.leader, "replicas": p.replicas, "in_sync_replicas": p.isr}
        for p in topic.partitions
    ]
    config = await clients.admin.topic_config(topic.name)
    return _Topic(name=topic.name, id=topic.id, partitions=partitions, config=config)


async def list_topics(clients: CallerClients, _: Any) -> Any:
    return _Names(names=await clients.admin.list_topics())


async def update_topic(clients: CallerClients, request: Any) -> Any:
    name, total = writable(request.name), given(request, "partitions")
    topic = await clients.admin.describe_topic(name)
    if both := set(request.set_config).intersection(request.reset_config):
        raise InvalidRequestError(f"{min(both)!r} cannot be both set and reset")
    changes = {**request.set_config, **dict.fromkeys(request.reset_config)}
    for call in calls_to_change(clients.admin, topic, total, changes):
        await call()
    return await get_topic(clients, request)


async def delete_topic(clients: CallerClients, request: Any) -> Any:
    await clients.admin.delete_topic(writable(request.name))
    return _Deleted()
