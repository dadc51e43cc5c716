"""The native clients that serve the calls. They run on the broker's loop, and dial it like any other."""

import asyncio
import functools
import logging
import traceback
from collections.abc import Mapping
from typing import Any

from kafkalite.aio import Admin
from kafkalite.broker.view import View
from kafkalite.client.io_thread import adopt_running_loop
from kafkalite.listeners.plain.publishing import Publishing
from kafkalite.listeners.plain.reading import read
from kafkalite.listeners.plain.storing import Storer
from kafkalite.listeners.plain.subscribing import subscribe
from kafkalite.listeners.plain.topics import Topics

logger = logging.getLogger(__name__)

# Small, since every read and subscription has a consumer of its own.
_CONSUMER = {"enable_auto_commit": False, "fetch_max_bytes": 1 << 20, "buffer_bytes": 2 << 20}


class Clients:
    def __init__(self, arguments: Mapping[str, Any], view: View) -> None:
        adopt_running_loop()
        _contain_failures(asyncio.get_running_loop())
        self._admin, self._storer = Admin(**arguments), Storer(**arguments)
        self.topics = Topics(self._admin)
        self.publishing = Publishing(self._storer, view)
        of_readers = {**_CONSUMER, **arguments, "held_bytes": {}}
        self.read = functools.partial(read, of_readers)
        self.subscribe = functools.partial(subscribe, of_readers)

    async def close(self) -> None:
        await self._admin.close()
        await self._storer.close()


def _contain_failures(loop: asyncio.AbstractEventLoop) -> None:
    """A callback that raises stops the broker. One of a client's has broken nothing of the broker's."""
    handle = loop.get_exception_handler()
    assert handle

    def sort(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        frames = traceback.walk_tb(error.__traceback__) if error and "future" not in context else ()
        if any(frame.f_globals.get("__name__", "").startswith("kafkalite.client.") for frame, _ in frames):
            logger.error("A client that serves the gRPC API failed", exc_info=error)
        else:
            handle(loop, context)

    loop.set_exception_handler(sort)
