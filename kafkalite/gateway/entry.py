"""All that a broker loads of this package until the first call to it comes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import grpc

from kafkalite.api.request import Identity
from kafkalite.broker.broker import Broker

if TYPE_CHECKING:
    from kafkalite.gateway.dispatch import Dispatcher

HEALTH_PREFIX = "/grpc.health.v1.Health/"
_PREFIXES = ("/kafkalite.api.", "/grpc.reflection.", HEALTH_PREFIX)


class Gateway(grpc.GenericRpcHandler):
    def __init__(self, broker: Broker, identify: Callable[[Any], Identity]) -> None:
        """`identify` tells who makes a call, from gRPC's context of it."""
        self._broker = broker
        self._identify = identify
        self._dispatcher: Dispatcher | None = None

    def service(self, handler_call_details: Any) -> Any:
        if not handler_call_details.method.startswith(_PREFIXES):
            return None
        if self._dispatcher is None:
            from kafkalite.gateway.dispatch import Dispatcher

            self._dispatcher = Dispatcher(self._broker, self._identify)
        return self._dispatcher.handler(handler_call_details.method)

    async def stop(self) -> None:
        if self._dispatcher:
            await self._dispatcher.stop()
