"""Kafka's calls, translated to the broker's requests and back. One handler serves all versions of a call."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from kafkalite.listeners.kafka.handlers import (
    cluster,
    configs,
    fetch,
    groups,
    membership,
    offsets,
    produce,
    replicas,
    topics,
    transactions,
)
from kafkalite.listeners.kafka.handlers.call import Call
from kafkalite.listeners.kafka.messages import APIS
from kafkalite.listeners.kafka.messages.cluster import API_VERSIONS
from kafkalite.listeners.kafka.messages.fetch import FETCH
from kafkalite.listeners.kafka.messages.produce import PRODUCE
from kafkalite.listeners.kafka.wire.writer import Buffers
from kafkalite.model.errors import InvalidRequestError

Handler = Callable[[Call, Any], Coroutine[Any, Any, Any]]

HANDLERS: dict[int, Handler] = {
    api.key: handler
    for module in (
        produce,
        fetch,
        cluster,
        membership,
        offsets,
        groups,
        topics,
        configs,
        replicas,
        transactions,
    )
    for api, handler in module.HANDLERS.items()
}


async def begin(call: Call, key: int, correlation_id: int, body: memoryview) -> Buffers:
    """The reply to a request, which is empty if none is due. An error means that the connection must close.

    It runs outside any task. Produce and Fetch only ever wait for plain futures, and the rest get a task.
    """
    if (api := APIS.get(key)) is None:
        raise InvalidRequestError(f"API key {key} is not supported")
    if api is API_VERSIONS and call.version not in api.versions:
        return api.write_response(0, correlation_id, cluster.unsupported_api_versions())
    work = HANDLERS[key](call, api.read_request(call.version, body))
    if api is PRODUCE or api is FETCH:
        response = await work
    else:
        task = asyncio.create_task(work)
        try:
            response = await task
        finally:
            task.cancel()
    return [] if response is None else api.write_response(call.version, correlation_id, response)
