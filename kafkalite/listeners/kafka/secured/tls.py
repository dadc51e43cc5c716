"""A connection under TLS: the same requests and replies, through a socket that encrypts."""

import ssl
from collections.abc import Iterator
from typing import Any

from kafkalite.config.broker_config import BrokerConfig
from kafkalite.listeners.kafka.connection import KafkaConnection
from kafkalite.wire.grpc.security import check_pem_files
from kafkalite.wire.kafka.codec.writer import Buffers

_RECORD_BYTES = 16 << 10
_WOULD_BLOCK = (ssl.SSLWantReadError, ssl.SSLWantWriteError)


def server_context(config: BrokerConfig) -> ssl.SSLContext:
    context = check_pem_files(
        ssl.PROTOCOL_TLS_SERVER, config.ssl_truststore_location, config.ssl_keystore_location
    )
    context.verify_mode = ssl.CERT_REQUIRED if config.ssl_client_auth == "required" else ssl.CERT_NONE
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Java and gRPC, any trusted one ends a chain
    context.options |= ssl.OP_NO_RENEGOTIATION  # so a read never waits for a write, nor the reverse
    context.num_tickets = 0  # a client that left them unread would reset the connection as it closed
    return context


class TlsSocket:
    """The calls that a connection and its outbox make, behaving as on a plain socket."""

    def __init__(self, peer: ssl.SSLSocket) -> None:
        self._socket = peer
        self._has_ended = False
        self.fileno = peer.fileno
        self.close = peer.close

    @property
    def holds_input(self) -> bool:
        """Whether a read has something to give that the event loop cannot see."""
        return self._has_ended or self._socket.pending() > 0

    def recv_into(self, buffer: memoryview) -> int:
        size = 0
        while size < len(buffer) and not self._has_ended:
            try:
                count = self._socket.recv_into(buffer[size:])  # one record at most
            except _WOULD_BLOCK:
                if size:
                    break
                raise BlockingIOError from None
            except OSError:
                count = 0
            size += count
            self._has_ended = not count
        return size

    def sendmsg(self, buffers: Buffers, *_: object) -> int:
        """OpenSSL must be offered again what it could not send, and the outbox does just that."""
        sent = 0
        try:
            for rest in _joined(buffers):
                while rest:
                    count = self._socket.send(rest)
                    sent, rest = sent + count, rest[count:]
        except _WOULD_BLOCK:
            pass
        except ssl.SSLError as error:
            raise ConnectionResetError(str(error)) from None
        return sent


def _joined(buffers: Buffers) -> Iterator[memoryview]:
    """Small pieces share a record, and large ones are not copied."""
    small = bytearray()
    for buffer in buffers:
        is_large = len(buffer) >= _RECORD_BYTES
        if not is_large:
            small += buffer
        if is_large or len(small) >= _RECORD_BYTES:
            yield memoryview(small)
            small = bytearray()
        if is_large:
            yield memoryview(buffer)
    yield memoryview(small)


class TlsConnection(KafkaConnection):
    _socket: Any
    _may_send_files = False

    def _on_readable(self) -> None:
        super()._on_readable()
        self._loop.call_soon(self._take_held_input)

    def _read(self, wanted: bool) -> None:
        super()._read(wanted)
        if wanted:
            self._loop.call_soon(self._take_held_input)

    def _take_held_input(self) -> None:
        if self._is_reading and self._socket.holds_input:
            self._on_readable()
