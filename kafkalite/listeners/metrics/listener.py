"""Answers `GET /metrics`, once for each connection."""

import asyncio
import contextlib
import hmac
import importlib
import logging
import re
import socket
from http import HTTPStatus

from kafkalite.broker.broker import Broker
from kafkalite.config.listener_config import is_loopback

logger = logging.getLogger(__name__)

MAX_CONNECTIONS = 16
_MAX_REQUEST_BYTES = 16 << 10
_REQUEST_TIMEOUT_S = 5
_REPLY_TIMEOUT_S = 30
_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class MetricsListener:
    """Serves `/metrics` over HTTP."""

    def __init__(self, broker: Broker, listening: socket.socket) -> None:
        self._broker = broker
        self._socket = listening
        self._is_private = is_loopback(listening.getsockname()[0])
        self._writers: set[asyncio.StreamWriter] = set()
        self._turn = asyncio.Lock()
        self._token = None
        if path := broker.config.metrics_token_file:
            from kafkalite.wire.grpc.security import broker_secret

            self._token = broker_secret(path).encode()

    async def start(self) -> None:
        self._server = await asyncio.start_server(self._serve, sock=self._socket, limit=_MAX_REQUEST_BYTES)

    def stop(self) -> None:
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        try:
            with contextlib.suppress(OSError, EOFError, asyncio.LimitOverrunError):
                if len(self._writers) <= MAX_CONNECTIONS:
                    await self._exchange(reader, writer)
        finally:
            self._writers.discard(writer)
            writer.transport.abort()

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        request = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _REQUEST_TIMEOUT_S)
        status, body = await self._answer(request.decode("latin-1"))
        if not writer.is_closing():
            head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {_TEXT}\r\n"
            if status is HTTPStatus.UNAUTHORIZED:
                head += "WWW-Authenticate: Bearer\r\n"
            head += (
                f"Content-Length: {len(body)}\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n"
            )
            writer.writelines([head.encode(), body])
            writer.close()
            await asyncio.wait_for(writer.wait_closed(), _REPLY_TIMEOUT_S)

    async def _answer(self, request: str) -> tuple[HTTPStatus, bytes]:
        host = re.search(r"(?im)^host:\s*\[?(.*?)\]?(:\d+)?\s*$", request)
        # A web site could otherwise point a name of its own at this machine, and read the topics' names.
        if self._is_private and host and not is_loopback(host[1]):
            return HTTPStatus.FORBIDDEN, b"These metrics are on loopback: ask for them at 127.0.0.1\n"
        if not re.match(r"GET /metrics[ ?]", request):
            return HTTPStatus.NOT_FOUND, b"There is only GET /metrics\n"
        shows_names = not (self._token or self._broker.config.is_secured)
        if not shows_names and (given := re.search(r"(?im)^authorization:[ \t]*(\S*) *(.*)", request)):
            token = given[2].strip().encode("latin-1")
            if not (given[1].lower() == "bearer" and self._token and hmac.compare_digest(token, self._token)):
                return HTTPStatus.UNAUTHORIZED, b"Give the bearer token of metrics.token.file, or nothing\n"
            shows_names = True
        async with self._turn:
            try:
                scrape = await asyncio.to_thread(importlib.import_module, f"{__package__}.scrape")
                return HTTPStatus.OK, await scrape.scrape(self._broker, shows_names=shows_names)
            except Exception:  # a scrape changes nothing, so its failure is no reason to stop the broker
                logger.exception("A scrape failed")
                return HTTPStatus.INTERNAL_SERVER_ERROR, b"The broker's log has the cause\n"
