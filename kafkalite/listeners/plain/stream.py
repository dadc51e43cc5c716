"""A call's messages, as its method sees them."""

from typing import Any

import grpc
from google.protobuf.message import DecodeError

from kafkalite.listeners.plain.counting import check_counts
from kafkalite.listeners.plain.status import Refusal
from kafkalite.model.errors import InvalidRequestError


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


class Stream:
    """One task at a time may receive, and one may send."""

    def __init__(self, context: Any, requests: Requests) -> None:
        self._context = context
        self._requests = requests

    async def receive(self) -> Any:
        """None once the caller has closed its side."""
        try:
            data = await self._context.read()
        except grpc.aio.BaseError:
            raise _gone() from None
        return None if data is grpc.aio.EOF else self._requests.parse(data)

    async def first(self) -> Any:
        if (request := await self.receive()) is None:
            raise InvalidRequestError("The stream was closed before its first message")
        return request

    async def send(self, response: Any) -> None:
        """Takes a message or its bytes, and waits while the caller is not reading."""
        try:
            await self._context.write(response if type(response) is bytes else response.SerializeToString())
        except grpc.aio.BaseError:
            raise _gone() from None
