"""The registry's HTTP server, on a thread of its own."""

import asyncio
import ipaddress
import json
import os
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Self, TypeVar

from aiohttp import web

from kafkalite.api.errors import ConfigError, KafkaliteError, RecordTooLargeError, StartError, TimedOutError
from kafkalite.registry import subjects
from kafkalite.registry.call import Call, body_of
from kafkalite.registry.client import CONTENT_TYPE
from kafkalite.registry.errors import Code, RegistryError
from kafkalite.registry.guard import Guard
from kafkalite.registry.handlers import ROUTES, Route
from kafkalite.registry.judge import Judge
from kafkalite.registry.permissions import Caller, Permissions
from kafkalite.registry.schemas import MAX_SCHEMA_BYTES
from kafkalite.registry.state import Record
from kafkalite.registry.store import Store
from kafkalite.wire.grpc.security import Security, check_pem_files

T = TypeVar("T")
# Stands between a request and its answer. It is given the principal, the subject's topic, and the work to do.
# Raising ConnectionAbortedError breaks the connection.
Interceptor = Callable[[str, str | None, Callable[[], Awaitable[Any]]], Awaitable[Any]]

_MAX_REQUEST_BYTES = 4 * MAX_SCHEMA_BYTES  # a schema grows as JSON escapes it


class RegistryServer:
    """Listens from when it is made until it is closed. It first calls the cluster when a request needs it.

    It demands of its callers what the cluster demands of it: a password if `security` has one, TLS if that
    uses it, and a certificate if that holds one. If `security` is a broker's, `demanded` is a client's, to
    go by instead. `key_store` is a PEM file with its own key and certificate.
    """

    def __init__(
        self,
        servers: str | list[str],
        *,
        security: Security | None = None,
        demanded: Security | None = None,
        host: str = "127.0.0.1",
        port: int = 0,
        key_store: str | os.PathLike[str] | None = None,
        allow_unauthenticated_network: bool = False,
        interceptor: Interceptor = lambda principal, topic, serve: serve(),
    ) -> None:
        self._interceptor = interceptor
        security = security or Security.from_environment()
        demanded = demanded or security
        self._tls = _tls_context(demanded, key_store)
        is_open = not (demanded.logs_in or demanded.certificate_file)
        self._socket = _listen(host, port, may_be_public=allow_unauthenticated_network or not is_open)
        address, self.port = self._socket.getsockname()[:2]
        near = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
        self.url = f"{'https' if self._tls else 'http'}://{near}:{self.port}"
        self._store = Store(servers, security)
        self._guard = Guard(servers, demanded, is_open and ipaddress.ip_address(address).is_loopback)
        self._permissions = Permissions(servers, security)
        self._judge = Judge()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="kafkalite-registry", daemon=True)
        self._thread.start()
        self._runner = self._run(self._start())

    def load(self) -> None:
        """Reads the topic now, and raises if the cluster cannot be used."""
        self._run(self._store.refresh())

    def empty(self) -> None:
        """Deletes every schema and setting for good. Their ids are not given out again.

        It then leaves the cluster alone until the next request, so the topic can be deleted too.
        """

        async def decide() -> tuple[None, list[Record]]:
            return None, subjects.delete_everything(self._store.state)

        self._run(self._store.write(decide))
        self._run(self._store.close())

    def close(self) -> None:
        if not self._loop.is_closed():
            self._run(self._stop())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self) -> web.AppRunner:
        application = web.Application(client_max_size=_MAX_REQUEST_BYTES, middlewares=[_errors_as_json])
        for route in ROUTES:
            path = route.path.replace("{subject}", "{subject:[^/]+}")
            for written in dict.fromkeys([path or "/", f"{path}/"]):
                application.router.add_route(route.method, written, self._handler(route))
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        await web.SockSite(runner, self._socket, ssl_context=self._tls).start()
        return runner

    async def _stop(self) -> None:
        await self._runner.cleanup()
        self._judge.close()
        await self._permissions.close()
        await self._store.close()

    def _handler(self, route: Route) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            caller = Caller(await self._guard.admit(request), request.remote or "", self._permissions)
            call = Call(request, caller, self._store, self._judge, await body_of(request))
            topic = call.scope and subjects.topic_of(call.scope)
            return _response(await self._interceptor(caller.principal, topic, lambda: _answer(route, call)))

        return handle


async def _answer(route: Route, call: Call) -> Any:
    if route.refreshes:
        await call.refresh()
    if route.needs:
        is_setting = route.needs.endswith("CONFIGS")
        await call.caller.require(route.needs, call.scope if is_setting else call.subject)
    try:
        return await route.handler(call)
    except RegistryError as error:
        if error.status == 404 and not call.is_current:  # a client would believe it, and not ask again
            message = "The cluster is not answering, so the registry cannot tell whether that exists"
            raise RegistryError(message, Code.OPERATION_TIMEOUT) from None
        raise


@web.middleware
async def _errors_as_json(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException as error:
        refusal = RegistryError(f"HTTP {error.status} {error.reason}", error.status)
    except ConnectionAbortedError:
        if request.transport:
            request.transport.abort()
        return web.Response()
    except RegistryError as error:
        refusal = error
    except RecordTooLargeError as error:
        refusal = RegistryError(str(error), Code.SCHEMA_TOO_LARGE)
    except KafkaliteError as error:
        code = Code.OPERATION_TIMEOUT if isinstance(error, TimedOutError) else Code.STORE_ERROR
        refusal = RegistryError(f"The registry could not use the cluster: {error}", code)
    response = _response({"error_code": refusal.error_code, "message": str(refusal)}, refusal.status)
    if refusal.status == 401:
        response.headers["WWW-Authenticate"] = 'Basic realm="kafkalite", charset="UTF-8"'
    return response


def _response(answer: Any, status: int = 200) -> web.Response:
    body = answer if isinstance(answer, bytes) else json.dumps(answer, separators=(",", ":")).encode()
    headers = {"Content-Type": CONTENT_TYPE, "X-Content-Type-Options": "nosniff"}
    return web.Response(body=body, status=status, headers=headers)


def _listen(host: str, port: int, may_be_public: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not may_be_public and not ipaddress.ip_address(address[0]).is_loopback:
            raise ConfigError(
                f"On {host}, anyone could change the schemas: give the registry the credentials of a secured "
                "cluster, or allow that with --allow-unauthenticated-network"
            )
        return socket.create_server(address, family=family)
    except OSError as error:
        raise StartError(f"The schema registry cannot listen on {host}:{port}: {error.strerror}") from None


def _tls_context(security: Security, key_store: str | os.PathLike[str] | None) -> ssl.SSLContext | None:
    if key_store is None:
        if security.uses_tls:
            raise ConfigError("The cluster uses TLS, so the registry must too: give it a key store")
        return None
    context = check_pem_files(ssl.PROTOCOL_TLS_SERVER, security.ca_file, key_store)
    if security.certificate_file:
        context.verify_mode = ssl.CERT_REQUIRED
    return context
