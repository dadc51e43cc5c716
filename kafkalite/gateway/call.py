"""One call, as its method sees it: who makes it, and its messages."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from kafkalite.api.errors import InvalidRequestError
from kafkalite.api.request import Identity, ListenerRequest, RequestContext
from kafkalite.broker.broker import Broker
from kafkalite.gateway.counting import check_counts
from kafkalite.gateway.status import Refusal


class Requests:
    """How one method's requests are read."""

    def __init__(self, kind: Any, max_bytes: int) -> None:
        self._kind = kind
        self._max_bytes = max_bytes

    def parse(self, data: bytes) -> Any:
        name = self._kind.DESCRIPTOR.name
        if len(data) > self._max_bytes:
            raise Refusal(
                grpc.StatusCode.RESOURCE_EXHAUSTED,
                f"A {name} may have {self._max_bytes} bytes, and this one has {len(data)}",
            )
        if name == "PublishRequest":
            check_counts(data)
        try:
            return self._kind.FromString(data)
        except DecodeError as error:
            raise InvalidRequestError(f"Not a {name}: {error}") from None


def _gone() -> Refusal:
    return Refusal(grpc.StatusCode.CANCELLED, "The caller has gone")


class GatewayCall:
    """One task at a time may receive, and one may send."""

    def __init__(
        self, broker: Broker, api: str, identity: Identity, context: Any, requests: Requests
    ) -> None:
        self.api = api  # its row in the request table
        self.identity = identity
        self._broker = broker
        self._context = context
        self._requests = requests

    def admit(self, request: Any, work: Callable[[], Awaitable[Any]] | None = None) -> Awaitable[Any]:
        """Takes a request through the broker, which counts it and applies faults. Gives the work's result."""
        named = getattr(request, "start", request)  # where a subscription names its topics and group
        name = getattr(named, "topic", None) or getattr(named, "name", None)
        topics = (name,) if name else tuple(getattr(named, "topics", ()))
        asked = ListenerRequest(self.api, topics, getattr(named, "group_id", None))
        return self._broker.handle(
            RequestContext(self.identity), asked, (lambda *_: work()) if work else None
        )

    async def receive(self) -> Any:
        """None once the caller has closed its side."""
        try:
            data = await self._context.read()
        except grpc.aio.BaseError:
            raise _gone() from None
        return None if data is grpc.aio.EOF else self._requests.parse(data)

    async def first(self) -> Any:
        """The request that begins a stream, once it has been admitted."""
        if (request := await self.receive()) is None:
            raise InvalidRequestError("The stream was closed before its first message")
        await self.admit(request)
        return request

    async def send(self, response: Any) -> None:
        """Takes a message or its bytes, and waits while the caller is not reading."""
        try:
            await self._context.write(response if type(response) is bytes else response.SerializeToString())
        except grpc.aio.BaseError:
            raise _gone() from None
