"""Finds each call's method, bounds how many run, and turns however one ends into a status."""

import asyncio
import contextlib
import functools
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import grpc
from google.protobuf import message_factory

from kafkalite.broker.broker import Broker
from kafkalite.listeners.plain.entry import ClientArguments
from kafkalite.listeners.plain.health import Health
from kafkalite.listeners.plain.reflection import reflect
from kafkalite.listeners.plain.schema import POOL
from kafkalite.listeners.plain.status import Refusal, status_of
from kafkalite.listeners.plain.stream import Requests, Stream

if TYPE_CHECKING:
    from kafkalite.listeners.plain.clients import Clients

_STOP_PATIENCE_S = 2.0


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


class _Method(NamedTuple):
    quota: _Quota
    # From a request to its response, or else given a Stream. Looked up late, since that may load the clients.
    find: Callable[["Calls"], Callable[[Any], Awaitable[Any]]]
    is_unary: bool = True


_RECORDS, _TOPICS = "/kafkalite.api.v1.Records/", "/kafkalite.api.v1.Topics/"
_METHODS = {
    _RECORDS + "CreateToken": _Method(_PUBLISHING, lambda calls: calls.clients.publishing.create_token),
    _RECORDS + "Publish": _Method(_PUBLISHING, lambda calls: calls.clients.publishing.publish),
    _RECORDS + "PublishStream": _Method(_PUBLISHING, lambda calls: calls.clients.publishing.stream, False),
    _RECORDS + "Read": _Method(_READING, lambda calls: calls.clients.read, False),
    _RECORDS + "Subscribe": _Method(_READING, lambda calls: calls.clients.subscribe, False),
    _TOPICS + "CreateTopic": _Method(_MANAGING, lambda calls: calls.clients.topics.create),
    _TOPICS + "GetTopic": _Method(_MANAGING, lambda calls: calls.clients.topics.get),
    _TOPICS + "ListTopics": _Method(_MANAGING, lambda calls: calls.clients.topics.list),
    _TOPICS + "UpdateTopic": _Method(_MANAGING, lambda calls: calls.clients.topics.update),
    _TOPICS + "DeleteTopic": _Method(_MANAGING, lambda calls: calls.clients.topics.delete),
    "/grpc.health.v1.Health/Check": _Method(_CHECKING, lambda calls: calls.health.check),
    "/grpc.health.v1.Health/Watch": _Method(_WATCHING, lambda calls: calls.health.watch, False),
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo": _Method(
        _REFLECTING, lambda _: reflect, False
    ),
}


class Calls:
    def __init__(self, broker: Broker, client_arguments: ClientArguments) -> None:
        self.health: Health = Health(broker)
        self._broker = broker
        self._client_arguments = client_arguments
        self._handlers = {path: self._make_handler(path, method) for path, method in _METHODS.items()}
        self._counts: Counter[_Quota] = Counter()
        self._running: dict[asyncio.Timeout, asyncio.Event] = {}  # how to end each, and whether it has ended
        self._clients: Clients | None = None
        self._is_stopping = False

    @property
    def clients(self) -> "Clients":
        if self._clients is None:
            from kafkalite.listeners.plain.clients import Clients

            self._clients = Clients(self._client_arguments(), self._broker.view)
        return self._clients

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
        if self._clients:
            await self._clients.close()

    def _make_handler(self, path: str, method: _Method) -> Any:
        described = POOL.FindMethodByName(path[1:].replace("/", "."))
        requests = Requests(message_factory.GetMessageClass(described.input_type), method.quota.request_bytes)
        if method.is_unary:
            return grpc.unary_unary_rpc_method_handler(functools.partial(self._answer, method, requests))
        # On the wire, a single request is a stream of one.
        return grpc.stream_stream_rpc_method_handler(functools.partial(self._converse, method, requests))

    async def _answer(self, method: _Method, requests: Requests, data: bytes, context: Any) -> Any:
        response = await self._serve(method, lambda: requests.parse(data), context)
        return response.SerializeToString()

    async def _converse(self, method: _Method, requests: Requests, _: object, context: Any) -> None:
        await self._serve(method, lambda: Stream(context, requests), context)

    async def _serve(self, method: _Method, argument: Callable[[], object], context: Any) -> Any:
        """A deadline needs nothing here: gRPC cancels the call, as it does when the caller goes."""
        limit, ended = asyncio.timeout(None), asyncio.Event()
        self._counts[method.quota] += 1
        try:
            async with limit:
                self._running[limit] = ended
                self._admit(method.quota)
                return await method.find(self)(argument())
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
