"""Kafka's calls, translated to the broker's requests and back. One handler serves all versions of a call."""

from collections.abc import Callable, Coroutine
from typing import Any

from kafkalite.api.errors import InvalidRequestError
from kafkalite.api.request import ApiCall, Origin, RequestContext
from kafkalite.broker.broker import Broker
from kafkalite.listeners.kafka.handlers import (
    acls,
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
from kafkalite.listeners.kafka.handlers.call import Call, Caller
from kafkalite.wire.kafka.codec.api import RequestHeader
from kafkalite.wire.kafka.codec.writer import Buffers
from kafkalite.wire.kafka.messages import APIS
from kafkalite.wire.kafka.messages.cluster import API_VERSIONS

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
        acls,
    )
    for api, handler in module.HANDLERS.items()
}


async def answer(broker: Broker, caller: Caller, header: RequestHeader, body: memoryview) -> Buffers:
    """The reply to a request, which is empty if none is due. After an error the connection must close."""
    key, version = header.request_api_key, header.request_api_version
    if (api := APIS.get(key)) is None:
        raise InvalidRequestError(f"API key {key} is not supported")
    if api is API_VERSIONS and version not in api.versions:
        return api.write_response(0, header.correlation_id, cluster.unsupported_api_versions())
    request = api.read_request(version, body)
    who, api_call = caller.identity(header.client_id), ApiCall(api.name)
    call = Call(broker, caller, version, RequestContext(who, Origin.CLIENT, api_call))
    response = await broker.answering(api_call, who, HANDLERS[key](call, request))
    return [] if response is None else api.write_response(version, header.correlation_id, response)
