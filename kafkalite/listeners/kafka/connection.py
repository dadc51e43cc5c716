"""One client's socket: when its requests start, the order of their replies, and how it ends.

As in Kafka, a request starts when the one before it has been answered. Only a run of Produces overlaps: each
has a task, tasks take their steps in the order in which they were made, and so the batches are appended in
order. They then wait for their replicas together. Unlike Kafka's, a Fetch that is waiting for records may be
answered early for the sake of a request behind it: see `hurries_a_fetch`.

The socket is used directly, because a transport can neither send from a file nor go on reading after a
failed write. A client that writes and closes at once makes the reply fail, and what it wrote is still stored.
"""

import asyncio
import itertools
import logging
import socket
from collections import deque
from collections.abc import Callable

from kafkalite.access.client_quotas import RECHECK_MS
from kafkalite.api.errors import KafkaliteError
from kafkalite.broker.broker import Broker
from kafkalite.broker.client_budget import Stall
from kafkalite.faults.kinds import ReplyLost
from kafkalite.listeners.kafka.handlers import answer
from kafkalite.listeners.kafka.handlers.call import Caller
from kafkalite.listeners.kafka.handlers.fetch import hurries_a_fetch
from kafkalite.listeners.kafka.outbox import Outbox
from kafkalite.wire.kafka.codec.api import RequestHeader, read_request_header
from kafkalite.wire.kafka.codec.framer import Framer
from kafkalite.wire.kafka.codec.writer import Buffers
from kafkalite.wire.kafka.messages import APIS
from kafkalite.wire.kafka.messages.fetch import FETCH
from kafkalite.wire.kafka.messages.produce import PRODUCE

logger = logging.getLogger(__name__)

# Past any of these no request starts, so the framer fills and the socket is no longer read.
MAX_IN_FLIGHT = 256
_MAX_IN_FLIGHT_BYTES = 32 << 20
_MAX_UNSENT_BYTES = 1 << 20

_READS_PER_TURN = 4
_HTTP2_PREFACE = b"PRI * HTTP/2"
_numbers = itertools.count(1)


class _Exchange:
    """A request from its start until its reply is in the outbox."""

    __slots__ = ("key", "reply", "size_bytes", "task")
    task: asyncio.Task[None]

    def __init__(self, key: int, size_bytes: int) -> None:
        self.key = key
        self.size_bytes = size_bytes
        self.reply: Buffers | None = None  # empty if it has ended with none

    def abandon(self) -> None:
        self.task.cancel()
        self.reply = []


class KafkaConnection:
    """One client of a Kafka listener, from when it has authenticated until its socket is closed."""

    _may_send_files = True

    def __init__(
        self,
        broker: Broker,
        listener: str,
        peer: socket.socket,
        address: tuple[str, int],
        on_close: Callable[["KafkaConnection"], None],
    ) -> None:
        self._broker = broker
        self.caller = Caller(listener, address[0], next(_numbers), may_send_files=self._may_send_files)
        self.answer = answer  # a login that expires puts its own check in front
        self._socket = peer
        self._address = address
        self._on_close = on_close
        self._loop = asyncio.get_running_loop()
        budget = broker.client_budget
        self._account = budget.open(self._stall, self._drop, self._resume)
        self._framer = Framer(
            max_frame_bytes=broker.config.socket_request_max_bytes, may_commit=lambda: budget.is_ample
        )
        self._outbox = Outbox(peer)
        self._next: tuple[RequestHeader, memoryview] | None = None  # it has arrived, and waits for its turn
        self._in_flight: deque[_Exchange] = deque()
        self._in_flight_bytes = 0
        self._is_new = True
        self._is_reading = self._is_writing = self._is_scheduled = self._is_closed = False
        self._is_held_back = False  # by the budget, in the middle of a large request
        self._is_waiting_turn = False  # a quota holds back its next request
        self._has_ended = False  # no more bytes will come
        self._is_refused = False  # no more requests will start
        self._is_deaf = False  # no more replies will leave
        self._read(True)

    def close(self) -> None:
        self._is_closed = True
        self._read(False)
        self._loop.remove_writer(self._socket.fileno())
        self._socket.close()
        self._outbox.clear()
        if self.caller.fetch_session:
            self.caller.fetch_session.close()
        while self._in_flight:
            self._in_flight.pop().abandon()
        self._account.close()
        self._on_close(self)

    def _stall(self) -> Stall | None:
        if self._outbox.size_bytes:
            return Stall.READING
        if self._in_flight or self._next:
            return None
        return Stall.REQUEST if self._framer.held_bytes else Stall.IDLE

    def _drop(self, cause: str) -> None:
        level = logging.DEBUG if self._stall() is Stall.IDLE else logging.WARNING
        logger.log(level, "Closing the connection from %s:%d: %s", *self._address, cause)
        self.close()

    def _resume(self) -> None:
        self._is_held_back = False
        self._advance_soon()

    def refuse(self, cause: KafkaliteError) -> None:
        """The connection closes once the requests before this point are answered."""
        if not self._is_refused:
            logger.warning("Closing the connection from %s:%d: %s", *self._address, cause)
        self._is_refused = self._has_ended = True
        self._read(False)

    async def _serve(self, exchange: _Exchange, header: RequestHeader, body: memoryview) -> None:
        """It sends the reply itself: a callback on the task's end would cost another turn of the loop."""
        try:
            try:
                outcome: Buffers | Exception = await self.answer(self._broker, self.caller, header, body)
            except (KafkaliteError, ReplyLost) as error:
                outcome = error.with_traceback(None)
            if exchange.reply is None:  # else it was abandoned just as it ended
                self._conclude(exchange, outcome)
        except Exception as error:  # a broken invariant, which stops the broker
            self._loop.call_exception_handler({"message": "A request's handler failed", "exception": error})

    def _conclude(self, exchange: _Exchange, outcome: Buffers | Exception) -> None:
        if not isinstance(outcome, Exception):
            exchange.reply = outcome
        elif isinstance(outcome, KafkaliteError):
            self.refuse(outcome)
            while self._in_flight[-1] is not exchange:
                self._in_flight.pop().abandon()
            exchange.reply = []
        else:  # its reply is lost, and so are all that would follow it
            self._collect_replies()
            self._send()
            self.close()
            return
        if len(self._in_flight) == 1:
            self._advance()
        else:
            self._advance_soon()  # others may finish in this turn of the loop, and share the write

    def _on_readable(self) -> None:
        for _ in range(_READS_PER_TURN):
            self._is_held_back = self._framer.is_in_large_frame and not self._account.may_grow()
            if self._is_held_back or not (buffer := self._framer.get_buffer()):
                self._read(False)
                break
            try:
                size = self._socket.recv_into(buffer)
            except BlockingIOError:
                break
            except OSError:
                size = 0
            if not size or (self._is_new and buffer[: len(_HTTP2_PREFACE)] == _HTTP2_PREFACE):
                self._has_ended = True
                self._read(False)
                break
            self._is_new = False
            self._framer.buffer_updated(size)
            if size < len(buffer):
                break
            self._start_requests()
            if self._has_ended:
                break
        self._advance()

    def _advance_soon(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_soon(self._advance)

    def _advance(self) -> None:
        self._is_scheduled = False
        if self._is_closed:
            return
        in_flight, outbox = self._in_flight, self._outbox
        self._collect_replies()
        self._start_requests()
        was_full = outbox.size_bytes > _MAX_UNSENT_BYTES
        if outbox.size_bytes:
            self._send()
        waiting_bytes = self._framer.held_bytes + (len(self._next[1]) if self._next else 0)
        self._account.hold(waiting_bytes + self._in_flight_bytes + outbox.size_bytes - outbox.file_bytes)
        if was_full and outbox.size_bytes <= _MAX_UNSENT_BYTES:
            self._advance_soon()
        elif self._has_ended:
            if not in_flight and not outbox.size_bytes and not self._is_waiting_turn:
                self.close()
            elif in_flight and in_flight[0].key == FETCH.key:  # it could wait for weeks, and for nobody
                self._loop.call_soon(self._abandon_fetch, in_flight[0])  # once it has had its first step

    def _abandon_fetch(self, fetch: _Exchange) -> None:
        if fetch.reply is None:
            fetch.abandon()
            self._is_deaf = True
            self._advance()

    def _start_requests(self) -> None:
        in_flight = self._in_flight
        try:
            while not self._is_refused:
                if self._next is None:
                    if (frame := self._framer.next_frame()) is None:
                        if not (self._is_reading or self._has_ended or self._is_held_back):
                            self._read(True)
                        return
                    self._next = read_request_header(frame)
                    if in_flight and in_flight[0].key == FETCH.key and hurries_a_fetch(*self._next):
                        assert self.caller.fetch_hurried
                        self.caller.fetch_hurried.set_result(None)
                header, body = self._next
                key = header.request_api_key
                if self._outbox.size_bytes > _MAX_UNSENT_BYTES or (in_flight and not self._may_overlap(key)):
                    return
                if self._broker.quotas.is_on and self._is_throttled(header):
                    return
                self._next = None
                self._account.progress += 1
                if key == FETCH.key:
                    self.caller.fetch_hurried = self._loop.create_future()
                exchange = _Exchange(key, len(body))
                exchange.task = self._loop.create_task(self._serve(exchange, header, body))
                in_flight.append(exchange)
                self._in_flight_bytes += exchange.size_bytes
        except KafkaliteError as error:
            self.refuse(error)

    def _is_throttled(self, header: RequestHeader) -> bool:
        caller, api = self.caller, APIS.get(header.request_api_key)
        who = caller.identity(header.client_id)
        delay_ms = self._broker.quotas.delay_ms(caller.turns, who, api.name if api else "")
        if delay_ms and not self._is_waiting_turn:
            self._is_waiting_turn = True
            self._loop.call_later(min(delay_ms, RECHECK_MS) / 1000, self._on_turn)
        return delay_ms > 0

    def _on_turn(self) -> None:
        self._is_waiting_turn = False
        self._advance()

    def _may_overlap(self, key: int) -> bool:
        return (
            key == self._in_flight[-1].key == PRODUCE.key
            and len(self._in_flight) < MAX_IN_FLIGHT
            and self._in_flight_bytes < _MAX_IN_FLIGHT_BYTES
        )

    def _collect_replies(self) -> None:
        in_flight = self._in_flight
        while in_flight and (reply := in_flight[0].reply) is not None:
            self._in_flight_bytes -= in_flight.popleft().size_bytes
            self._account.progress += 1
            self._account.end_overdraft()
            if not self._is_deaf:
                self._outbox.add(reply)

    def _send(self) -> None:
        unsent_bytes = self._outbox.size_bytes
        try:
            self._outbox.send()
            self._account.progress += self._outbox.size_bytes < unsent_bytes
        except OSError as error:
            self._outbox.clear()
            self._is_deaf = True
            if not isinstance(error, ConnectionError):  # then the client may be there still, and waiting
                self.refuse(KafkaliteError(f"Cannot send a reply: {error}"))
        if self._is_writing != (self._outbox.size_bytes > 0):
            self._is_writing = not self._is_writing
            if self._is_writing:
                self._loop.add_writer(self._socket.fileno(), self._advance)
            else:
                self._loop.remove_writer(self._socket.fileno())

    def _read(self, wanted: bool) -> None:
        self._is_reading = wanted
        if wanted:
            self._loop.add_reader(self._socket.fileno(), self._on_readable)
        else:
            self._loop.remove_reader(self._socket.fileno())
