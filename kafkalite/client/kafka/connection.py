"""What the router holds for a Kafka address: it takes the requests of `api/`, as a gRPC connection does."""

import asyncio
import math
import time
from typing import Any, TypeVar

from kafkalite.api.errors import AuthenticationError, ErrorCode, UnavailableError
from kafkalite.api.metadata import Hello
from kafkalite.api.request import Request
from kafkalite.client.kafka.calls import LISTENER, translated
from kafkalite.client.kafka.channel import Channel, Q, R
from kafkalite.client.kafka.sasl import Dialer
from kafkalite.wire.kafka.codec.api import Api
from kafkalite.wire.kafka.messages.cluster import SASL_HANDSHAKE, SaslHandshakeRequest

T = TypeVar("T")


class KafkaConnection:
    """It outlives its sockets: a call dials anew if the broker hung up, or the SASL session is ending."""

    def __init__(self, address: str, broker_id: int, dialer: Dialer, *, logs_in: bool) -> None:
        self.address = address
        self.hello = Hello(broker_id, incarnation="", listener=LISTENER)
        self.throttled_until_s = -math.inf  # by `time.monotonic`. The broker reads no request before then
        self.is_broken = False
        self._dialer = dialer
        self._may_lack_login = not logs_in  # until the broker has answered something
        self._channel: Channel | None = None
        self._usable_until_s = math.inf
        self._turn = asyncio.Lock()
        self._asks: set[asyncio.Task[Any]] = set()

    @property
    def is_open(self) -> bool:
        return not self.is_broken

    async def opened(self) -> "KafkaConnection":
        return self

    async def broken(self) -> None:
        await asyncio.gather(*self._asks, return_exceptions=True)

    def close(self) -> None:
        self.is_broken = True
        for task in self._asks:
            task.cancel()
        if self._channel:
            self._channel.close()

    def ask(self, request: Request[T]) -> asyncio.Future[T]:
        """A caller that gives up takes the socket with it, since later requests would wait behind its own."""
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def deliver(task: asyncio.Task[T]) -> None:
            self._asks.discard(task)
            error = self._closed() if task.cancelled() else task.exception()
            if answer.done():
                return
            if error:
                answer.set_exception(error)
            else:
                answer.set_result(task.result())

        self._asks.add(task := asyncio.create_task(translated(self, request)))
        task.add_done_callback(deliver)
        answer.add_done_callback(lambda _: task.cancel())
        return answer

    async def version(self, api: Api[Q, R]) -> int:
        async with self._turn:
            return (await self._open()).version(api)

    async def call(self, api: Api[Q, R], request: Q, newest: int | None = None) -> R:
        async with self._turn:
            if (held_s := self.throttled_until_s - time.monotonic()) > 0:
                await asyncio.sleep(held_s)
            channel = await self._open()
            try:
                response = await channel.call(api, request, newest)
            except UnavailableError:
                if self._may_lack_login:
                    await self._refuse_if_login_is_needed()
                raise
            self._may_lack_login = False
            if throttle_ms := getattr(response, "throttle_time_ms", 0):
                self.throttled_until_s = time.monotonic() + throttle_ms / 1000
            return response

    async def _open(self) -> Channel:
        if self.is_broken:
            raise self._closed()
        if self._channel and time.monotonic() >= self._usable_until_s:
            self._channel.close()
        if self._channel is None or self._channel.failure:
            self._channel, self._usable_until_s = await self._dialer.dial(self.address)
        return self._channel

    async def _refuse_if_login_is_needed(self) -> None:
        """Kafka hangs up without a word on a client that has not logged in."""
        channel = await self._open()
        answer = await channel.call(SASL_HANDSHAKE, SaslHandshakeRequest(mechanism=""))
        channel.close()
        if answer.error_code == ErrorCode.UNSUPPORTED_SASL_MECHANISM:
            raise AuthenticationError(
                f"{self.address} demands a SASL login, with {' or '.join(answer.mechanisms)}: "
                "give this client a username and password, or a token"
            ) from None

    def _closed(self) -> UnavailableError:
        return UnavailableError(f"The connection to {self.address} was closed", ErrorCode.NETWORK_EXCEPTION)
