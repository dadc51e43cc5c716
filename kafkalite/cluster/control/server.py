"""The control API: `POST /NAME` with a JSON object of arguments. docs/testing.md is its reference."""

import contextlib
import json
import secrets
import socket
from collections.abc import AsyncIterator

from aiohttp import web

from kafkalite.api.errors import (
    InvalidRequestError,
    KafkaliteError,
    TimedOutError,
    TopicExistsError,
    UnknownTopicError,
)
from kafkalite.cluster.awaited import in_thread
from kafkalite.cluster.control.client import HOST, Endpoint
from kafkalite.cluster.control.controls import Controls
from kafkalite.cluster.control.guard import guard

_STATUSES = {ValueError: 400, UnknownTopicError: 404, TopicExistsError: 409, TimedOutError: 504}


@contextlib.asynccontextmanager
async def serve(controls: Controls) -> AsyncIterator[Endpoint]:
    async def perform(request: web.Request) -> web.Response:
        try:
            arguments = _arguments(await request.read())
            result = await in_thread(lambda: controls.perform(request.match_info["name"], arguments))
        except KafkaliteError as error:
            status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)
            told = {"error": type(error).__name__, "message": str(error), "code": error.code}
            return web.json_response(told, status=status)
        return web.json_response({"result": result})

    token = secrets.token_hex(16)
    app = web.Application(middlewares=[guard(token, "Send the header Authorization: Bearer CONTROL_TOKEN")])
    app.add_routes([web.post("/{name}", perform)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener := socket.create_server((HOST, 0))).start()
        yield Endpoint(f"http://{HOST}:{listener.getsockname()[1]}", token)
    finally:
        await runner.cleanup()


def _arguments(body: bytes) -> dict[str, object]:
    try:
        arguments = json.loads(body.strip() or "null")
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"The body is not JSON: {error}") from None
    if not isinstance(arguments, dict | None):
        raise InvalidRequestError("The body must be a JSON object of arguments")
    return arguments or {}
