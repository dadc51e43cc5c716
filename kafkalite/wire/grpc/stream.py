"""One end of a gRPC stream of frames, the same for the side that dialled and the side that serves."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from kafkalite.api.errors import AuthenticationError, ErrorCode, KafkaliteError, UnavailableError
from kafkalite.config.topic_config import MAX_BATCH_BYTES
from kafkalite.wire.grpc.frames import EncodedCall, check_bounds, encode_call, join_frame, split_frame

CLIENT_EXCHANGE = "/kafkalite.v1.Client/Exchange"
PEER_CONTROL = "/kafkalite.v1.Peer/Control"
PEER_REPLICATE = "/kafkalite.v1.Peer/Replicate"
PEER_REPORT = "/kafkalite.v1.Peer/Report"

MAX_FRAME_BYTES = 2 * MAX_BATCH_BYTES
MAX_UNSENT_BYTES = 16 << 20
_COALESCE_BYTES = 256 << 10  # the cost is per message, but beyond this a frame only leaves the CPU's cache

_REFUSALS = {
    grpc.StatusCode.UNAUTHENTICATED: ErrorCode.SASL_AUTHENTICATION_FAILED,
    grpc.StatusCode.PERMISSION_DENIED: ErrorCode.CLUSTER_AUTHORIZATION_FAILED,
}

OPTIONS = [
    ("grpc.max_receive_message_length", MAX_FRAME_BYTES),
    ("grpc.enable_channelz", 0),
    # Fixed large windows: probing for them costs a ping for nearly every message.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 16 << 20),
    ("grpc.http2.max_frame_size", (16 << 20) - 1),
    # A peer that is paused or cut off breaks the stream within five seconds.
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Stream:
    """Whoever owns it runs `send_forever`, and calls `receive` from one task."""

    def __init__(
        self, call: Any, peer: str, *, sends_requests: bool = False, takes_requests: bool = False
    ) -> None:
        """The flags are for a client's requests, which have bounds."""
        self._sends_requests, self._takes_requests = sends_requests, takes_requests
        self.peer = peer
        self.unsent_bytes = 0
        self.on_sent: Callable[[], None] | None = None  # called when `unsent_bytes` has fallen
        self._call = call
        self._has_ended = False  # nothing more will leave
        self._outbox: deque[EncodedCall] = deque()
        self._idle: asyncio.Future[None] | None = None  # what `send_forever` waits on, while it has nothing
        self._drained: asyncio.Event | None = None  # only while someone waits for the outbox to empty

    def send(self, call_id: int, body: object) -> None:
        call = encode_call(call_id, body)
        if self._sends_requests:
            check_bounds(call)
        self._outbox.append(call)
        self.unsent_bytes += call.size_bytes
        if (idle := self._idle) and not idle.done():
            idle.set_result(None)

    async def drained(self) -> None:
        if self.unsent_bytes and not self._has_ended:
            self._drained = self._drained or asyncio.Event()
            await self._drained.wait()

    async def await_room(self) -> bool:
        """Waits while too much is unsent. Tells whether it had to."""
        has_waited = False
        while self.unsent_bytes > MAX_UNSENT_BYTES:
            if self._has_ended:
                raise self._broken(None)
            await self.drained()
            has_waited = True
        return has_waited

    async def receive(self) -> list[tuple[int, Any]]:
        try:
            frame = await self._call.read()
        except (grpc.RpcError, grpc.aio.BaseError) as error:
            raise self._broken(error) from None
        if frame is grpc.aio.EOF:
            raise self._broken(None)
        return split_frame(frame, is_bounded=self._takes_requests)

    async def send_forever(self) -> None:
        """Returns when the stream breaks, which `receive` reports."""
        outbox, loop = self._outbox, asyncio.get_running_loop()
        try:
            while True:
                if not outbox:
                    if self._drained:
                        self._drained.set()
                        self._drained = None
                    self._idle = loop.create_future()
                    await self._idle
                calls = [outbox.popleft()]
                size = calls[0].size_bytes
                while outbox and size + outbox[0].size_bytes <= _COALESCE_BYTES:
                    size += outbox[0].size_bytes
                    calls.append(outbox.popleft())
                await self._call.write(join_frame(calls))
                calls.clear()
                self.unsent_bytes -= size
                if self.on_sent:
                    self.on_sent()
        except (grpc.RpcError, grpc.aio.BaseError, asyncio.InvalidStateError):
            return
        finally:
            self._has_ended = True
            if self._drained:
                self._drained.set()

    @contextmanager
    def sending(self) -> Iterator[None]:
        sender = asyncio.create_task(self.send_forever())
        try:
            yield
        finally:
            sender.cancel()

    def _broken(self, error: Exception | None) -> KafkaliteError:
        if isinstance(error, grpc.aio.AioRpcError) and error.code() in _REFUSALS:
            return AuthenticationError(f"{self.peer}: {error.details()}", _REFUSALS[error.code()])
        cause = error.details() if isinstance(error, grpc.aio.AioRpcError) else "the stream was closed"
        return UnavailableError(f"No connection to {self.peer}: {cause}", ErrorCode.NETWORK_EXCEPTION)
