"""gRPC's standard health service. schema.py says why it is not grpcio's own."""

import asyncio
from typing import Any

from grpc import StatusCode

from kafkalite.broker.broker import Broker
from kafkalite.gateway.call import GatewayCall
from kafkalite.gateway.schema import SERVICES, message
from kafkalite.gateway.status import Refusal

_Response = message("HealthCheckResponse", "grpc.health.v1")
_KNOWN = {"", "kafkalite.v1.Client", *SERVICES}
_WATCH_INTERVAL_S = 0.5


class Health:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def check(self, request: Any) -> Any:
        if request.service not in _KNOWN:
            raise Refusal(StatusCode.NOT_FOUND, f"There is no service {request.service!r}")
        return _Response(status=self._status(request.service))

    async def watch(self, call: GatewayCall) -> None:
        service, told = (await call.first()).service, None
        while True:
            if (status := self._status(service)) != told:
                await call.send(_Response(status=(told := status)))
            await asyncio.sleep(_WATCH_INTERVAL_S)

    def _status(self, service: str) -> str:
        """A broker serves while it holds the roles that a controller gave it."""
        if service not in _KNOWN:
            return "SERVICE_UNKNOWN"
        return "NOT_SERVING" if self._broker.replicas.broker_epoch is None else "SERVING"
