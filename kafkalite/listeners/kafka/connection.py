"""One client's socket: when its requests start, the order of their replies, and how it ends.

As in Kafka, a request starts when the one before it has been answered. Only a run of Produces overlaps: each
appends as it starts, and they wait for their replicas together.

The socket is used directly, because a transport can neither send from a file nor go on reading after a
failed write. A client that writes and closes at once makes the reply fail, and what it wrote is still stored.
"""

import asyncio
import itertools
import logging
import socket
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from kafkalite.broker.broker import Broker
from kafkalite.listeners.kafka.handlers import begin
from kafkalite.listeners.kafka.handlers.call import Call, Caller
from kafkalite.listeners.kafka.messages.fetch import FETCH
from kafkalite.listeners.kafka.messages.produce import PRODUCE
from kafkalite.listeners.kafka.outbox import Outbox
from kafkalite.listeners.kafka.wire.api import RequestHeader, read_request_header
from kafkalite.listeners.kafka.wire.framer import Framer
from kafkalite.listeners.kafka.wire.writer import Buffers
from kafkalite.model.errors import KafkaliteError
from kafkalite.model.faults import ReplyLost

logger = logging.getLogger(__name__)

# Past any of these no request starts, so the framer fills and the socket is no longer read.
MAX_IN_FLIGHT = 256
_MAX_IN_FLIGHT_BYTES = 32 << 20
_MAX_UNSENT_BYTES = 1 << 20

_READS_PER_TURN = 4
_HTTP2_PREFACE = b"PRI * HTTP/2"
_numbers = itertools.count(1)


class _Exchange:
    """A request from its start until its reply is in the outbox.

    It steps its coroutine itself. A task would cost each Produce and Fetch two more turns of the loop.
    """

    __slots__ = ("_connection", "key", "reply", "size_bytes", "work")

    def __init__(
        self, connection: "Connection", key: int, size_bytes: int, work: Coroutine[Any, None, Buffers]
    ) -> None:
        self.key = key
        self.size_bytes = size_bytes
        self.work = work
        self.reply: Buffers | None = None
        self._connection = connection

    def step(self) -> None:
        try:
            awaited = self.work.send(None)
        except StopIteration as end:
            self.reply = end.value
        except KafkaliteError as error:
            self.reply = []
            self._connection.refuse(error)
        except ReplyLost:
            self._connection.abort()  # its reply stays None, so no later one passes it
        else:
            awaited._asyncio_future_blocking = False  # what a task tells a future that it waits for
            awaited.add_done_callback(self._resume)

    def abandon(self) -> None:
        self.work.close()
        self.reply = []

    def _resume(self, _: object) -> None:
        if self.reply is None:
            self.step()
            if self.reply is not None:
                self._connection.on_reply()


class Connection:
    _may_send_files = True

    def __init__(
        self,
        broker: Broker,
        listener: str,
        peer: socket.socket,
        address: tuple[str, int],
        on_close: Callable[["Connection"], None],
    ) -> None:
        self._broker = broker
        self.caller = Caller(listener, address[0], next(_numbers), may_send_files=self._may_send_files)
        self._socket = peer
        self._address = address
        self._on_close = on_close
        self._loop = asyncio.get_running_loop()
        self._framer = Framer(max_frame_bytes=broker.config.socket_request_max_bytes)
        self._outbox = Outbox(peer)
        self._next: tuple[RequestHeader, memoryview] | None = None  # it has arrived, and waits for its turn
        self._in_flight: deque[_Exchange] = deque()
        self._in_flight_bytes = 0
        self._is_new = True
        self._is_reading = self._is_writing = self._is_scheduled = self._is_closed = False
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
        while self._in_flight:
            self._in_flight.pop().abandon()
        self._on_close(self)

    def abort(self) -> None:
        self._loop.call_soon(lambda: None if self._is_closed else self.close())

    def refuse(self, cause: KafkaliteError) -> None:
        """The connection closes once the requests before this point are answered."""
        if not self._is_refused:
            logger.warning("Closing the connection from %s:%d: %s", *self._address, cause)
        self._is_refused = self._has_ended = True
        self._read(False)

    def on_reply(self) -> None:
        if len(self._in_flight) == 1:
            self._advance()
        else:
            self._advance_soon()  # others may finish in this turn of the loop, and share the write

    def _on_readable(self) -> None:
        for _ in range(_READS_PER_TURN):
            if not (buffer := self._framer.get_buffer()):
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
        if was_full and outbox.size_bytes <= _MAX_UNSENT_BYTES:
            self._advance_soon()
        elif self._has_ended:
            if not in_flight and not outbox.size_bytes:
                self.close()
            elif in_flight and in_flight[0].key == FETCH.key:  # it could wait for weeks, and for nobody
                in_flight[0].abandon()
                self._is_deaf = True
                self._advance_soon()

    def _start_requests(self) -> None:
        in_flight = self._in_flight
        try:
            while not self._is_refused:
                if self._next is None:
                    if (frame := self._framer.next_frame()) is None:
                        if not self._is_reading and not self._has_ended:
                            self._read(True)
                        return
                    self._next = read_request_header(frame)
                header, body = self._next
                key = header.request_api_key
                if self._outbox.size_bytes > _MAX_UNSENT_BYTES or (in_flight and not self._may_overlap(key)):
                    return
                self._next = None
                call = Call(self._broker, self.caller, header.request_api_version, header.client_id)
                exchange = _Exchange(self, key, len(body), begin(call, key, header.correlation_id, body))
                in_flight.append(exchange)
                self._in_flight_bytes += exchange.size_bytes
                exchange.step()
                self._collect_replies()
        except KafkaliteError as error:
            self.refuse(error)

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
            if not self._is_deaf:
                self._outbox.add(reply)

    def _send(self) -> None:
        try:
            self._outbox.send()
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
