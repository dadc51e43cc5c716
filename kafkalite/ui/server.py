"""The page's HTTP server. It leaves the cluster alone unless a browser is asking."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from importlib import resources
from pathlib import PurePath

from aiohttp import web
from aiohttp.typedefs import Handler

from kafkalite.api.controls import CONTROLS
from kafkalite.api.errors import (
    AuthorizationError,
    InvalidRequestError,
    KafkaliteError,
    StartError,
    UnavailableError,
    UnknownTopicError,
)
from kafkalite.api.ids import SCHEMAS_TOPIC
from kafkalite.client.servers import parse_servers
from kafkalite.cluster.cluster import HOST, Cluster
from kafkalite.cluster.control.guard import add_headers, guard
from kafkalite.config.broker_config import ensemble
from kafkalite.config.settings import parse_value
from kafkalite.registry import RegistryClient, SchemaCodec
from kafkalite.ui import queries, views, znodes
from kafkalite.ui.records import RecordRequests
from kafkalite.ui.traffic import SampleTraffic
from kafkalite.ui.watch import Event, Watcher
from kafkalite.ui.watch.probe import wall_ms
from kafkalite_zk.session import Session

LINGER_S = 10.0  # the watching outlasts the last request by this, so a reload loses nothing
REGISTRY_TIMEOUT_S = 3
_ADVICE = "Open the whole link that kafkalite printed: it ends in a secret"
_STORIES = {  # for the control of each button, what completes "Broker 1 ..."
    "kill": "is killed",
    "start": "is started",
    "restart": "is restarted",
    "pause": "is paused",
    "resume": "is resumed",
    "isolate": "is cut off",
    "rejoin": "is reconnected",
}
_HOLD_S = 2
_MAX_BODY_BYTES = 8 << 20
_SESSION_TIMEOUT_S = 10
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@contextlib.asynccontextmanager
async def serve(
    servers: str | list[str],
    cluster: Cluster | None,
    zookeeper: str | None,
    port: int | None,
    registry: RegistryClient | None,
) -> AsyncIterator[str]:
    site = _Site(servers, cluster, zookeeper and parse_value("zookeeper", ensemble, zookeeper), registry)
    secret = secrets.token_urlsafe(18)
    app = web.Application(
        middlewares=[guard(secret, _ADVICE, frozenset(site.files)), _explain_errors],
        client_max_size=_MAX_BODY_BYTES,
    )
    app.on_response_prepare.append(add_headers)
    app.add_routes([web.get(path, site.file) for path in site.files])
    app.add_routes(
        [
            web.get("/api/state", site.state),
            web.post("/api/search", site.records.search),
            web.get("/api/record", site.records.record),
            web.post("/api/send", site.records.send),
            web.post("/api/traffic/{action:start|stop}", site.switch_traffic),
            web.get("/api/zookeeper", site.node),
            web.post(r"/api/brokers/{id:[0-9]{1,9}}/{action}", site.press),
        ]
    )
    try:
        listener = socket.create_server((HOST, port or 0))
    except (OSError, OverflowError) as error:
        raise StartError(f"Cannot serve the page on {HOST}:{port}: {error.args[-1]}") from None
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    attending = asyncio.create_task(site.attend())
    try:
        await web.SockSite(runner, listener).start()
        yield f"http://{HOST}:{listener.getsockname()[1]}/#{secret}"
    finally:
        await runner.cleanup()
        if site.traffic:
            await site.traffic.stop(drain_s=0)
        attending.cancel()
        await asyncio.gather(attending, *site.pressed.values(), return_exceptions=True)


class _Site:
    def __init__(
        self,
        servers: str | list[str],
        cluster: Cluster | None,
        zookeeper: str | None,
        registry: RegistryClient | None,
    ) -> None:
        self.files = {f"/{file.name}": file for file in (resources.files(__package__) / "static").iterdir()}
        self.files["/"] = self.files.pop("/index.html")
        self.pressed: dict[int, asyncio.Future[None]] = {}  # by broker, the action that is under way
        self._servers = servers
        self._cluster = cluster
        self._zookeeper = zookeeper
        self._session: Session | None = None
        self._security = cluster.security if cluster else None
        self._watcher = Watcher(servers, self._security)
        self.records = RecordRequests(servers, self._security, self._find_codec)
        self._codec = SchemaCodec(registry) if registry else None
        self.traffic = SampleTraffic(servers, self._security) if cluster else None
        self._is_zookeeper_silent = False
        self._wanted = asyncio.Event()
        self._open_requests = 0

    async def attend(self) -> None:
        """Holds the connections to the cluster for as long as requests keep coming."""
        while True:
            await self._wanted.wait()
            async with self._watcher.running(), self._probing_zookeeper():
                while self._wanted.is_set() or self._open_requests:
                    self._wanted.clear()
                    await asyncio.sleep(LINGER_S)

    @contextlib.asynccontextmanager
    async def _probing_zookeeper(self) -> AsyncIterator[None]:
        def tell(is_answering: bool) -> None:
            if is_answering == self._is_zookeeper_silent:
                self._is_zookeeper_silent = not is_answering
                text = "ZooKeeper answers again" if is_answering else "ZooKeeper stopped answering"
                self._watcher.publish([Event(wall_ms(), "joined" if is_answering else "silent", text)])

        if not self._zookeeper:
            yield
            return
        session = self._zookeeper_session(self._zookeeper)
        probing = asyncio.create_task(znodes.probe(session, tell))
        try:
            yield
        finally:
            probing.cancel()
            self._session = None
            await session.close()

    def _zookeeper_session(self, hosts: str) -> Session:
        self._session = self._session or Session(hosts, _SESSION_TIMEOUT_S)
        return self._session

    def _find_codec(self) -> SchemaCodec | None:
        """A local cluster's registry starts when it is asked for, so that waits until it has a topic."""
        snapshot = self._watcher.snapshot
        if not self._codec and self._cluster and snapshot and (SCHEMAS_TOPIC, 0) in snapshot.partitions:
            url = self._cluster.schema_registry_url
            self._codec = SchemaCodec(RegistryClient(url, self._security, REGISTRY_TIMEOUT_S))
        return self._codec

    @contextlib.contextmanager
    def _using_connections(self) -> Iterator[None]:
        self._open_requests += 1
        self._wanted.set()
        try:
            yield
        finally:
            self._open_requests -= 1
            self._wanted.set()

    async def file(self, request: web.Request) -> web.Response:
        file = self.files[request.path]
        return web.Response(
            body=file.read_bytes(), content_type=_TYPES[PurePath(file.name).suffix], charset="utf-8"
        )

    async def state(self, request: web.Request) -> web.Response:
        """With `after`, the answer is held until there is a version other than that."""
        query = request.query
        selection = views.Selection(
            query.get("topic", ""),
            "troubled" in query,
            queries.number(query, "page") or 0,
            "groups" in query,
            query.get("group"),
        )
        with self._using_connections(), contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._watcher.changed(queries.number(query, "after") or 0), _HOLD_S)
        conditions = await asyncio.to_thread(_conditions, self._cluster) if self._cluster else {}
        local = views.LocalFacts(conditions, self.pressed, self._is_zookeeper_silent, self.traffic)
        addresses = {
            "kafka": self._cluster and self._cluster.bootstrap_servers,
            "grpc": ",".join(parse_servers(self._servers)),
        }
        state = views.state(self._watcher, local, selection)
        return web.json_response(state | {"addresses": addresses, "hasZooKeeper": bool(self._zookeeper)})

    async def switch_traffic(self, request: web.Request) -> web.Response:
        if not self.traffic:
            raise web.HTTPNotFound(text="Only a local cluster has sample traffic")
        if request.match_info["action"] == "start":
            self.traffic.start()
        else:
            await self.traffic.stop()
        self._watcher.publish()
        return web.json_response({})

    async def node(self, request: web.Request) -> web.Response:
        if not self._zookeeper:
            raise web.HTTPNotFound(text="The page was started without ZooKeeper's address")
        path = request.query.get("path", "/")
        znodes.check_path(path)
        skip = queries.number(request.query, "skip") or 0
        with self._using_connections():
            session = self._zookeeper_session(self._zookeeper)
            return web.json_response(await znodes.read_node(session, path, skip))

    async def press(self, request: web.Request) -> web.Response:
        if not self._cluster:
            raise web.HTTPNotFound(text="Only a local cluster has buttons")
        id, name = int(request.match_info["id"]), request.match_info["action"]
        if name not in _STORIES:
            raise InvalidRequestError(f"The actions are {', '.join(_STORIES)}")
        condition = await asyncio.to_thread(_condition, self._cluster, id)
        if id in self.pressed:
            raise web.HTTPConflict(text=f"Broker {id} is busy with the last button")
        if name not in views.OFFERED[condition]:
            raise web.HTTPConflict(text=f"Cannot {name} broker {id}: it is {condition}")

        async def perform(cluster: Cluster) -> None:
            if name in ("start", "restart") and self._is_zookeeper_silent:  # it would wait half a minute
                raise UnavailableError("ZooKeeper does not answer, and no broker can start without it")
            # An isolation outlasts a death, and would keep the broker from starting.
            for control in ("rejoin", name) if name == "start" else (name,):
                await asyncio.to_thread(cluster.controls.perform, control, {CONTROLS[control].required: id})

        def finish(work: asyncio.Future[None]) -> None:
            del self.pressed[id]
            if not work.cancelled() and (error := work.exception()):
                event = Event(wall_ms(), "failure", f"Could not {name} broker {id}: {error}", id)
            else:
                event = Event(pressed_ms, "action", f"Broker {id} {_STORIES[name]}", id)
            self._watcher.publish([event])

        pressed_ms = wall_ms()
        work = self.pressed[id] = asyncio.create_task(perform(self._cluster))
        work.add_done_callback(finish)
        await asyncio.shield(work)
        return web.json_response({})


def _condition(cluster: Cluster, id: int) -> str:
    """A key of `views.OFFERED`."""
    broker = cluster.broker(id)
    if not broker.is_running:
        return "dead"
    if broker.is_paused:
        return "paused"
    return "isolated" if broker.is_isolated else "running"


def _conditions(cluster: Cluster) -> dict[int, str]:
    return {broker.id: _condition(cluster, broker.id) for broker in cluster.brokers}


@web.middleware
async def _explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InvalidRequestError as error:
        raise web.HTTPBadRequest(text=str(error)) from None
    except AuthorizationError as error:
        raise web.HTTPForbidden(text=str(error)) from None
    except UnknownTopicError as error:
        raise web.HTTPNotFound(text=str(error)) from None
    except KafkaliteError as error:
        raise web.HTTPServiceUnavailable(text=str(error)) from None
