"""Counts a gRPC listener's clients of both kinds, so that together they leave sockets for other brokers."""

import logging
from collections import Counter
from typing import Any

import grpc

from kafkalite.broker.broker import Broker
from kafkalite.gateway.entry import HEALTH_PREFIX, Gateway
from kafkalite.listeners.capacity import describe_full, max_connections
from kafkalite.wire.grpc.stream import Stream

logger = logging.getLogger(__name__)


class Places(grpc.GenericRpcHandler):
    """A native stream takes a place, and so does a generated stub's connection while it has a call.

    It stands in front of the gateway, to see those calls.
    """

    def __init__(self, broker: Broker, listener: str, gateway: Gateway) -> None:
        self.limit = max_connections(broker.config)  # gRPC's own limit cannot be raised later
        self.streams: set[Stream] = set()
        self._broker, self._listener, self._gateway = broker, listener, gateway
        self._calls: Counter[str] = Counter()  # by the address of their connection, and never 0

    async def refuse_if_full(self, context: Any) -> None:
        config = self._broker.config
        if len(self.streams) + len(self._calls) >= min(self.limit, max_connections(config)):
            cause = describe_full(config, self._listener)
            logger.warning("Refusing a call from %s: %s", context.peer(), cause)
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, cause)

    def service(self, handler_call_details: Any) -> Any:
        handler = self._gateway.service(handler_call_details)
        if handler is None or handler_call_details.method == f"{HEALTH_PREFIX}Check":  # full is not unhealthy
            return handler
        kind = "stream_stream" if handler.stream_stream else "unary_unary"

        async def serve(request: Any, context: Any) -> Any:
            if (peer := context.peer()) not in self._calls:
                await self.refuse_if_full(context)
            self._calls[peer] += 1
            try:
                return await getattr(handler, kind)(request, context)
            finally:
                self._calls[peer] -= 1
                if not self._calls[peer]:
                    del self._calls[peer]

        return handler._replace(**{kind: serve})
