"""One socket to a Kafka broker, which answers one request at a time."""

import asyncio
import itertools
import ssl
from typing import Self, TypeVar

from kafkalite.api.errors import (
    AuthenticationError,
    ErrorCode,
    InvalidRequestError,
    KafkaliteError,
    UnavailableError,
)
from kafkalite.client.servers import host_and_port
from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.codec.framer import Framer
from kafkalite.wire.kafka.codec.schema import Struct
from kafkalite.wire.kafka.messages.cluster import API_VERSIONS, ApiVersionsRequest

Q = TypeVar("Q", bound=Struct)
R = TypeVar("R", bound=Struct)

_MAX_FRAME_BYTES = 2**31 - 1
_HEAP_BYTES = 16 << 20  # a fetch up to this size reuses the memory of an earlier one
_UNTOLD = {API_VERSIONS.key: range(1)}  # what any broker offers


class Channel(asyncio.BufferedProtocol):
    _transport: asyncio.Transport

    def __init__(self, address: str, client_id: str) -> None:
        self.address = address
        self.failure: KafkaliteError | None = None  # why it is closed
        self._client_id = client_id
        self._framer = Framer(max_frame_bytes=_MAX_FRAME_BYTES, heap_bytes=_HEAP_BYTES)
        self._ids = itertools.count(1)
        self._offered = _UNTOLD  # the broker's versions of each call
        self._frame: asyncio.Future[memoryview] | None = None

    async def open(self, context: ssl.SSLContext | None) -> Self:
        """Connects, and learns the broker's versions."""
        try:
            self._transport, _ = await asyncio.get_running_loop().create_connection(
                lambda: self, *host_and_port(self.address), ssl=context
            )
        except OSError as error:
            raise self._explained(error) from None
        listed = (await self.call(API_VERSIONS, ApiVersionsRequest())).api_keys
        self._offered = {each.api_key: range(each.min_version, each.max_version + 1) for each in listed}
        return self

    def close(self) -> None:
        self._fail(None)

    def version(self, api: Api[Q, R], newest: int | None = None) -> int:
        """The newest that both ends have."""
        offered = self._offered.get(api.key, ())
        for version in reversed(api.versions):
            if version in offered and (newest is None or version <= newest):
                return version
        raise InvalidRequestError(
            f"{self.address} offers no version of {api} that this client has: it reads Kafka 2.8 and later",
            ErrorCode.UNSUPPORTED_VERSION,
        )

    async def call(self, api: Api[Q, R], request: Q, newest: int | None = None) -> R:
        """The next call must wait for this one. One that is cancelled closes the channel."""
        if self.failure:
            raise self.failure
        version, call_id = self.version(api, newest), next(self._ids) % 2**31
        self._transport.writelines(api.write_request(version, call_id, request, client_id=self._client_id))
        self._frame = asyncio.get_running_loop().create_future()
        try:
            answered_id, response = api.read_response(version, await self._frame)
            if answered_id != call_id:
                raise InvalidRequestError(f"{self.address} answered another request than its {api}")
        except BaseException:
            self.close()
            raise
        finally:
            self._frame = None
        return response

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._framer.get_buffer()

    def buffer_updated(self, nbytes: int) -> None:
        self._framer.buffer_updated(nbytes)
        try:
            while (frame := self._framer.next_frame()) is not None:
                if self._frame is None or self._frame.done():
                    raise InvalidRequestError("it sent an answer that nothing had asked for")
                self._frame.set_result(frame)
        except InvalidRequestError as error:
            self._fail(error)

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail(exc)

    def _fail(self, cause: Exception | None) -> None:
        if self.failure is None:
            self.failure = self._explained(cause)
            if hasattr(self, "_transport"):
                self._transport.abort()
            if self._frame and not self._frame.done():
                self._frame.set_exception(self.failure)

    def _explained(self, cause: Exception | None) -> KafkaliteError:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return AuthenticationError(
                f"The certificate of {self.address} is not trusted: {cause.verify_message}"
            )
        # In TLS 1.3 the verdict comes in place of the first answer, and Java may seal it with the wrong key.
        reason = getattr(cause, "reason", None) or ""
        if self._offered is _UNTOLD and ("_ALERT_" in reason or "BAD_RECORD_MAC" in reason):
            return AuthenticationError(
                f"{self.address} refused this client's TLS ({reason}): "
                "it may demand a client certificate, or not trust the one given"
            )
        what = f"failed: {cause!s:.300}" if cause else "was closed"
        return UnavailableError(f"The connection to {self.address} {what}", ErrorCode.NETWORK_EXCEPTION)
