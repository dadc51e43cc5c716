"""Kafka's calls, translated to the broker's requests and back. One handler serves all versions of a call."""

from collections.abc import Callable, Coroutine
from typing import Any

from kafkalite.api.request import ApiCall, Origin, RequestContext
from kafkalite.broker.broker import Broker
from kafkalite.config.broker_config import INT32
from kafkalite.listeners.kafka.handlers import (
    acls,
    cluster,
    configs,
    consumer_groups,
    fetch,
    groups,
    list_offsets,
    membership,
    offsets,
    produce,
    quotas,
    replicas,
    topics,
    transaction_listings,
    transactions,
    users,
    versions,
)
from kafkalite.listeners.kafka.handlers.call import Call, Caller
from kafkalite.wire.kafka.codec.api import RequestHeader
from kafkalite.wire.kafka.codec.writer import Buffers
from kafkalite.wire.kafka.messages import APIS

Handler = Callable[[Call, Any], Coroutine[Any, Any, Any]]

HANDLERS: dict[int, Handler] = {
    api.key: handler
    for module in (
        produce,
        fetch,
        list_offsets,
        cluster,
        membership,
        offsets,
        groups,
        consumer_groups,
        topics,
        configs,
        replicas,
        transactions,
        users,
        transaction_listings,
        versions,
        acls,
        quotas,
    )
    for api, handler in module.HANDLERS.items()
}


async def answer(broker: Broker, caller: Caller, header: RequestHeader, body: memoryview) -> Buffers:
    """The reply to a request, which is empty if none is due. After an error the connection must close."""
    key, version = header.request_api_key, header.request_api_version
    who = caller.identity(header.client_id)
    if (api := APIS.get(key)) is None or version not in api.versions:
        return versions.refuse(caller, header)
    request, api_call = api.read_request(version, body), ApiCall(api.name)
    call = Call(broker, caller, version, RequestContext(who, Origin.CLIENT, api_call, caller.turns))
    response = await broker.answering(call.context, HANDLERS[key](call, request))
    if broker.quotas.is_on and hasattr(response, "throttle_time_ms"):
        response.throttle_time_ms = min(broker.quotas.delay_ms(caller.turns, who, api.name), INT32)
    return [] if response is None else api.write_response(version, header.correlation_id, response)
