"""Reads ZooKeeper's nodes on request, and keeps track of whether it answers."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from typing import Any

from kafkalite.api.errors import InvalidRequestError, UnavailableError, UnknownTopicError
from kafkalite.ui.shown import preview, visible
from kafkalite_zk.session import Denied, Disconnected, Node, Session

CHILDREN_PER_PAGE = 200
_TIMEOUT_S = 5
_PROBE_INTERVAL_S = 0.5
_PATIENCE_S = 2


async def probe(session: Session, tell: Callable[[bool], None]) -> None:
    """Tells, again and again, whether ZooKeeper answers. One question at a time, so that none pile up."""
    while True:
        overdue = asyncio.get_running_loop().call_later(_PATIENCE_S, tell, False)
        try:
            with contextlib.suppress(Denied):
                await _read_when_connected(session, "/zookeeper")
        finally:
            overdue.cancel()
        tell(True)
        await asyncio.sleep(_PROBE_INTERVAL_S)


async def _read_when_connected(session: Session, path: str) -> tuple[Node | None, list[str]]:
    while True:
        session.changed.clear()
        with contextlib.suppress(Disconnected):
            [node] = await session.read([path])
            return node, await session.children(path)
        await session.changed.wait()


def check_path(path: str) -> None:
    if path != "/" and not re.fullmatch(
        r"(/(?!\.\.?(/|$))[^/\x00-\x1f\x7f-\x9f\ud800-\uf8ff\ufff0-\U0010ffff]+)+", path
    ):
        raise InvalidRequestError(f"{path[:300]!r} is not a ZooKeeper path")


async def read_node(session: Session, path: str, skip: int) -> dict[str, Any]:
    """A node, and one page of its children."""
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            node, names = await _read_when_connected(session, path)
    except TimeoutError:
        raise UnavailableError(f"ZooKeeper did not answer within {_TIMEOUT_S} s") from None
    except Denied:
        raise InvalidRequestError("ZooKeeper's ACL admits only the brokers to this node") from None
    if node is None:
        raise UnknownTopicError(f"There is no node {visible(path)}")
    names.sort(key=lambda name: (len(name) if name.isdecimal() else 256, name))
    return {
        "data": preview(node.data),
        "version": node.version,
        "created": hex(node.created),
        "modified": hex(node.modified),
        "owner": node.owner and hex(node.owner % 2**64),
        "children": names[skip : skip + CHILDREN_PER_PAGE],
        "childCount": len(names),
    }
