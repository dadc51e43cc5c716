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

from kafkalite.api.errors import InvalidRequestError, KafkaliteError, StartError, UnknownTopicError
from kafkalite.api.ids import TopicPartition, check_topic_name
from kafkalite.client.consumer import AsyncConsumer
from kafkalite.cluster.cluster import HOST, Cluster
from kafkalite.config.broker_config import ensemble
from kafkalite.config.settings import parse_value
from kafkalite.ui import browse, buttons, views
from kafkalite.ui.guard import add_headers, guard
from kafkalite.ui.watch import Event, Watcher
from kafkalite.ui.watch.probe import wall_ms
from kafkalite_zk.session import Session

LINGER_S = 10.0  # the watching outlasts the last request by this, so a reload loses nothing
_HOLD_S = 2
_SESSION_TIMEOUT_S = 10
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@contextlib.asynccontextmanager
async def serve(
    servers: str | list[str], cluster: Cluster | None, zookeeper: str | None, port: int | None
) -> AsyncIterator[str]:
    site = _Site(servers, cluster, zookeeper and parse_value("zookeeper", ensemble, zookeeper))
    secret = secrets.token_urlsafe(18)
    app = web.Application(middlewares=[guard(secret, frozenset(site.files)), _explain_errors])
    app.on_response_prepare.append(add_headers)
    app.add_routes([web.get(path, site.file) for path in site.files])
    app.add_routes(
        [
            web.get("/api/state", site.state),
            web.get("/api/records", site.records),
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
        attending.cancel()
        await asyncio.gather(attending, *site.pressed.values(), return_exceptions=True)


class _Site:
    def __init__(self, servers: str | list[str], cluster: Cluster | None, zookeeper: str | None) -> None:
        self.files = {f"/{file.name}": file for file in (resources.files(__package__) / "static").iterdir()}
        self.files["/"] = self.files.pop("/index.html")
        self.pressed: dict[int, asyncio.Future[object]] = {}  # by broker, the action that is under way
        self._servers = servers
        self._cluster = cluster
        self._zookeeper = zookeeper
        self._session: Session | None = None
        self._security = cluster.security if cluster else None
        self._watcher = Watcher(servers, self._security)
        self._wanted = asyncio.Event()
        self._open_requests = 0

    async def attend(self) -> None:
        """Holds the connections to the cluster for as long as requests keep coming."""
        while True:
            await self._wanted.wait()
            try:
                async with self._watcher.running():
                    while self._wanted.is_set() or self._open_requests:
                        self._wanted.clear()
                        await asyncio.sleep(LINGER_S)
            finally:
                session, self._session = self._session, None
                if session:
                    await session.close()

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
            query.get("topic", ""), "troubled" in query, _number(request, "page") or 0, "groups" in query
        )
        with self._using_connections(), contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._watcher.changed(_number(request, "after") or 0), _HOLD_S)
        conditions = await asyncio.to_thread(buttons.conditions, self._cluster) if self._cluster else {}
        state = views.state(self._watcher, conditions, selection)
        return web.json_response(state | {"busy": list(self.pressed), "hasZooKeeper": bool(self._zookeeper)})

    async def records(self, request: web.Request) -> web.Response:
        partition = TopicPartition(request.query.get("topic", ""), _number(request, "partition") or 0)
        check_topic_name(partition.topic)
        offset = _number(request, "offset")
        async with AsyncConsumer(
            self._servers, fetch_max_bytes=1 << 18, buffer_bytes=1 << 18, security=self._security
        ) as consumer:
            return web.json_response(await browse.read_records(consumer, partition, offset))

    async def node(self, request: web.Request) -> web.Response:
        if not self._zookeeper:
            raise web.HTTPNotFound(text="The page was started without ZooKeeper's address")
        path = request.query.get("path", "/")
        browse.check_path(path)
        skip = _number(request, "skip") or 0
        with self._using_connections():
            self._session = self._session or Session(self._zookeeper, _SESSION_TIMEOUT_S)
            return web.json_response(await browse.read_node(self._session, path, skip))

    async def press(self, request: web.Request) -> web.Response:
        if not self._cluster:
            raise web.HTTPNotFound(text="Only a local cluster has buttons")
        id, name = int(request.match_info["id"]), request.match_info["action"]
        if name not in buttons.ACTIONS:
            raise InvalidRequestError(f"The actions are {', '.join(buttons.ACTIONS)}")
        condition = await asyncio.to_thread(buttons.condition, self._cluster, id)
        if id in self.pressed:
            raise web.HTTPConflict(text=f"Broker {id} is busy with the last button")
        if name not in buttons.OFFERED[condition]:
            raise web.HTTPConflict(text=f"Cannot {name} broker {id}: it is {condition}")

        def finish(_: object) -> None:
            del self.pressed[id]
            self._watcher.publish()

        action = buttons.ACTIONS[name]
        self._watcher.publish([Event(wall_ms(), "action", f"Broker {id} {action.story}", id)])
        work = self.pressed[id] = asyncio.create_task(asyncio.to_thread(action.perform, self._cluster, id))
        work.add_done_callback(finish)
        await asyncio.shield(work)
        return web.json_response({})


@web.middleware
async def _explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InvalidRequestError as error:
        raise web.HTTPBadRequest(text=str(error)) from None
    except UnknownTopicError as error:
        raise web.HTTPNotFound(text=str(error)) from None
    except KafkaliteError as error:
        raise web.HTTPServiceUnavailable(text=str(error)) from None


def _number(request: web.Request, name: str) -> int | None:
    text = request.query.get(name, "").strip()
    if text and not (text.isascii() and text.isdecimal() and len(text) <= 18):
        raise InvalidRequestError(f"The {name} must be a whole number from 0 up, not {text[:40]!r}")
    return int(text) if text else None
