"""All that a broker loads of this package until the first call to it comes."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import grpc

from kafkalite.broker.broker import Broker

if TYPE_CHECKING:
    from kafkalite.listeners.plain.calls import Calls

HEALTH_PREFIX = "/grpc.health.v1.Health/"
_PREFIXES = ("/kafkalite.api.", "/grpc.reflection.", HEALTH_PREFIX)

ClientArguments = Callable[[], Mapping[str, Any]]
"""Gives `servers`, and whatever else a native client needs to reach the brokers as one of them."""


class PlainApi(grpc.GenericRpcHandler):
    def __init__(self, broker: Broker, client_arguments: ClientArguments) -> None:
        self._broker = broker
        self._client_arguments = client_arguments
        self._calls: Calls | None = None

    def service(self, handler_call_details: Any) -> Any:
        if not handler_call_details.method.startswith(_PREFIXES):
            return None
        if self._calls is None:
            from kafkalite.listeners.plain.calls import Calls

            self._calls = Calls(self._broker, self._client_arguments)
        return self._calls.handler(handler_call_details.method)

    async def stop(self) -> None:
        if self._calls:
            await self._calls.stop()
