"""Finds each call's method, bounds how many run, and turns however one ends into a status."""

import asyncio
import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import grpc
from google.protobuf import message_factory

from kafkalite.api.request import Identity
from kafkalite.broker.broker import Broker
from kafkalite.gateway.call import GatewayCall, Requests
from kafkalite.gateway.health import Health
from kafkalite.gateway.reflection import reflect
from kafkalite.gateway.schema import POOL, SERVICES, STREAMING_METHODS
from kafkalite.gateway.status import Refusal, status_of

if TYPE_CHECKING:
    from kafkalite.gateway.services import Services

_STOP_PATIENCE_S = 2.0
_DEFAULT_CLIENT_ID = "kafkalite-grpc"


class _Quota(NamedTuple):
    """Each is apart from the others, so that calls of one kind cannot lock out another."""

    name: str
    calls: int
    request_bytes: int = 1 << 20


_PUBLISHING = _Quota("publishing calls", 1024, 8 << 20)
_READING = _Quota("reads and subscriptions", 128)  # each has a consumer, with connections and a buffer
_MANAGING = _Quota("calls about topics", 256)
_CHECKING = _Quota("health checks", 256, 4096)
_WATCHING = _Quota("health watches", 1024, 4096)
_REFLECTING = _Quota("reflection streams", 256, 4096)


# By full name. A method that is not listed has its service's quota.
_QUOTAS = {
    "kafkalite.api.v1.Records": _PUBLISHING,
    "kafkalite.api.v1.Records.Read": _READING,
    "kafkalite.api.v1.Records.Subscribe": _READING,
    "kafkalite.api.v1.Topics": _MANAGING,
    "grpc.health.v1.Health": _CHECKING,
    "grpc.health.v1.Health.Watch": _WATCHING,
    "grpc.reflection.v1.ServerReflection": _REFLECTING,
}


class _Method(NamedTuple):
    api: str  # such as "Records.Publish"
    quota: _Quota
    requests: Requests


class Dispatcher:
    """Serves every method of the services in the gateway's descriptors, on one listener."""

    def __init__(self, broker: Broker, identify: Callable[[Any], Identity]) -> None:
        self._broker = broker
        self._identify = identify
        health = Health(broker)
        # A method is given its request, or if either side is a stream, the GatewayCall. These need no client.
        self._standard: dict[str, Callable[[Any], Awaitable[Any]]] = {
            "Health.Check": health.check,
            "Health.Watch": health.watch,
            "ServerReflection.ServerReflectionInfo": reflect,
        }
        self._handlers = {
            f"/{service}/{method.name}": self._make_handler(method)
            for service in SERVICES
            for method in POOL.FindServiceByName(service).methods
        }
        self._counts: Counter[_Quota] = Counter()
        self._running: dict[asyncio.Timeout, asyncio.Event] = {}  # how to end each, and whether it has ended
        self._services: Services | None = None
        self._is_stopping = False

    def handler(self, path: str) -> Any:
        return self._handlers.get(path.replace("/grpc.reflection.v1alpha.", "/grpc.reflection.v1."))

    async def stop(self) -> None:
        """Gives subscriptions a moment to commit and to leave their groups."""
        if self._is_stopping:
            return
        self._is_stopping = True
        for limit in self._running:
            limit.reschedule(0)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STOP_PATIENCE_S):
                for ended in list(self._running.values()):
                    await ended.wait()
        if self._services:
            await self._services.pool.close()

    def _make_handler(self, described: Any) -> Any:
        service = described.containing_service
        quota = _QUOTAS.get(described.full_name) or _QUOTAS[service.full_name]
        requests = Requests(message_factory.GetMessageClass(described.input_type), quota.request_bytes)
        method = _Method(f"{service.name}.{described.name}", quota, requests)
        if described.full_name not in STREAMING_METHODS:
            return grpc.unary_unary_rpc_method_handler(functools.partial(self._answer, method))
        # On the wire, a single request is a stream of one.
        return grpc.stream_stream_rpc_method_handler(functools.partial(self._converse, method))

    async def _answer(self, method: _Method, data: bytes, context: Any) -> Any:
        def answer(call: GatewayCall) -> Awaitable[Any]:
            request = method.requests.parse(data)
            return call.admit(request, lambda: self._invoke(call, request))

        return (await self._serve(method, answer, context)).SerializeToString()

    async def _converse(self, method: _Method, _: object, context: Any) -> None:
        await self._serve(method, lambda call: self._invoke(call, call), context)

    def _invoke(self, call: GatewayCall, argument: Any) -> Awaitable[Any]:
        if standard := self._standard.get(call.api):
            return standard(argument)
        if self._services is None:
            from kafkalite.gateway.services import Services

            self._services = Services(self._broker)
        return self._services.serve(call, argument)

    async def _serve(
        self, method: _Method, work: Callable[[GatewayCall], Awaitable[Any]], context: Any
    ) -> Any:
        """A deadline needs nothing here: gRPC cancels the call, as it does when the caller goes."""
        limit, ended = asyncio.timeout(None), asyncio.Event()
        self._counts[method.quota] += 1
        try:
            async with limit:
                self._running[limit] = ended
                self._admit(method.quota)
                if not (who := self._identify(context)).client_id:
                    who = dataclasses.replace(who, client_id=_DEFAULT_CLIENT_ID)
                return await work(GatewayCall(self._broker, method.api, who, context, method.requests))
        except Exception as error:
            status = status_of(_stopping() if limit.expired() else error)
        finally:
            self._counts[method.quota] -= 1
            del self._running[limit]
            ended.set()
        return await context.abort(*status)  # which raises

    def _admit(self, quota: _Quota) -> None:
        if self._is_stopping:
            raise _stopping()
        if self._counts[quota] > quota.calls:
            raise Refusal(
                grpc.StatusCode.RESOURCE_EXHAUSTED,
                f"This broker already serves {quota.calls} {quota.name}: end one, or call another broker",
            )


def _stopping() -> Refusal:
    return Refusal(grpc.StatusCode.UNAVAILABLE, "This broker is stopping: call another")
