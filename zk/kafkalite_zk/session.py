"""One client of a ZooKeeper ensemble, for asyncio. It opens a new session when the old one has expired."""

import asyncio
import contextlib
import re
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from kazoo import exceptions
from kazoo.client import KazooClient
from kazoo.handlers.threading import SequentialThreadingHandler
from kazoo.retry import KazooRetry
from kazoo.security import CREATOR_ALL_ACL, OPEN_ACL_UNSAFE

R = TypeVar("R")

_PROBE_TIMEOUT_S = 1


class Disconnected(Exception):
    """ZooKeeper cannot be reached. A write that ends so may still have happened: read it back."""


class Denied(Exception):
    """A node's ACL does not admit this client."""


class Conflict(Exception):
    """A transaction changed nothing, because a node was not as it expected."""


class ForeignData(Exception):
    """A node cannot be read, and what it should hold cannot safely be guessed."""

    def __init__(self, path: str, data: bytes, expected: str) -> None:
        super().__init__(f"{path} in ZooKeeper should hold {expected}, but holds {repr(data[:100])[1:]}")


@dataclass(frozen=True, slots=True)
class Node:
    data: bytes
    version: int  # starts again when the node is made again
    created: int  # the zxid, which never repeats
    modified: int
    owner: int | None  # the session, if the node is ephemeral
    child_count: int = 0


@dataclass(frozen=True, slots=True)
class Create:
    path: str
    data: bytes = b""
    ephemeral: bool = False


@dataclass(frozen=True, slots=True)
class Set:
    path: str
    data: bytes
    version: int | None = None


@dataclass(frozen=True, slots=True)
class Delete:
    path: str


@dataclass(frozen=True, slots=True)
class Check:
    path: str
    version: int


Operation = Create | Set | Delete | Check


class _WhenServing(SequentialThreadingHandler):  # type: ignore[misc]
    """A server that is still starting can take a connection and neither answer nor close it.

    kazoo would wait a whole session timeout for that one, so the server is first asked how it is.
    """

    def __init__(self, reachable: Callable[[float], bool], on_zxid: Callable[[int], None]) -> None:
        """`reachable` stands for the network: while that is cut it waits, for at most the seconds given."""
        super().__init__()
        self._reachable = reachable
        self._on_zxid = on_zxid

    def select(self, readers: Any, writers: Any, others: Any, timeout: float) -> Any:
        """kazoo calls it before every read and write."""
        if self._reachable(timeout):
            ready = super().select(readers, writers, others, timeout)
            if self._reachable(0):
                return ready
        return [], [], []

    def create_connection(self, *, address: tuple[str, int], **options: Any) -> Any:
        if not self._reachable(_PROBE_TIMEOUT_S):
            raise TimeoutError("ZooKeeper does not answer")
        with contextlib.suppress(TimeoutError), socket.create_connection(address, _PROBE_TIMEOUT_S) as probe:
            probe.sendall(b"srvr")
            if b"not currently serving" in (status := probe.recv(1024)):
                raise ConnectionRefusedError("ZooKeeper is still starting")
            if found := re.search(rb"^Zxid: 0x([0-9a-f]+)$", status, re.MULTILINE):
                self._on_zxid(int(found[1], 16))
        return super().create_connection(address=address, **options)


class Session:
    """`changed` is set when a watch fires and when the connection comes or goes.

    A disconnect drops every watch, so it means only "read again", and reading arms the watches again.
    With `credentials`, which are `name:password`, the nodes that it makes admit that identity alone.
    """

    def __init__(
        self,
        connect: str,
        timeout_s: float,
        credentials: str | None = None,
        *,
        reachable: Callable[[float], bool] = lambda timeout_s: True,
    ) -> None:
        hosts, slash, chroot = connect.partition("/")
        self.changed = asyncio.Event()
        self.connection_changes = 0  # how often the connection has come or gone
        self._root = (slash + chroot).rstrip("/")
        self._loop = asyncio.get_running_loop()
        self._timeout_s = timeout_s
        self._ahead_since_s: float | None = None  # of every server that it has tried since
        self._threads = ThreadPoolExecutor(4, thread_name_prefix="zookeeper")
        self._client = KazooClient(
            hosts,
            timeout_s,
            handler=_WhenServing(reachable, self._on_server_zxid),
            auth_data=[("digest", credentials)] if credentials else None,
            default_acl=CREATOR_ALL_ACL if credentials else None,
            connection_retry=KazooRetry(max_tries=-1, delay=0.01, backoff=1.1, max_delay=0.3),
        )
        self._client.add_listener(self._on_connection)
        self._client.start_async()

    @property
    def id(self) -> int:
        if not (client_id := self._client.client_id):
            raise Disconnected
        return int(client_id[0])

    async def close(self) -> None:
        """Ends the session, so that its ephemeral nodes go at once."""
        self._client.remove_listener(self._on_connection)
        await self._loop.run_in_executor(self._threads, self._client.stop)

    def abandon(self) -> None:
        """Ends the session and opens another. It blocks, and is for any thread but the loop's."""
        self._client.stop()
        self._client.start_async()

    async def read(self, paths: Iterable[str], *, watch: bool = False) -> list[Node | None]:
        """The requests are pipelined, so a thousand nodes cost one round trip."""
        watcher = self._notify if watch else None
        rooted = [self._root + path for path in paths]

        def node(path: str, pending: Any) -> Node | None:
            try:
                data, stat = pending.get()
            except exceptions.NoNodeError:
                if watcher and self._client.exists(path, watcher):  # only `exists` can watch for a creation
                    return node(path, self._client.get_async(path, watcher))
                return None
            owner = stat.ephemeralOwner or None
            return Node(data or b"", stat.version, stat.czxid, stat.mzxid, owner, stat.numChildren)

        return await self._call(
            lambda: list(map(node, rooted, [self._client.get_async(path, watcher) for path in rooted]))
        )

    async def children(self, path: str, *, watch: bool = False) -> list[str]:
        def listed() -> list[str]:
            with contextlib.suppress(exceptions.NoNodeError):
                return sorted(self._client.get_children(self._root + path, self._notify if watch else None))
            return []

        return await self._call(listed)

    async def ensure(self, paths: Iterable[str]) -> None:
        """Makes those of these nodes and their ancestors that are missing."""
        lineage = {
            "/".join(names[:depth])
            for names in [(self._root + path).split("/") for path in paths]
            for depth in range(2, len(names) + 1)
        }

        def create() -> None:
            for path, pending in [(path, begin(path)) for path in sorted(lineage)]:
                try:
                    pending.get()
                except exceptions.NodeExistsError:
                    pass
                except exceptions.NoAuthError:  # as under a closed node, even for a child that is there
                    if len(path) > len(self._root):
                        raise

        def begin(path: str) -> Any:
            is_shared = len(path) < len(self._root)  # other clusters may live under it too
            return self._client.create_async(path, acl=OPEN_ACL_UNSAFE if is_shared else None)

        await self._call(create)

    async def protect(self, paths: Sequence[str]) -> None:
        """Closes these trees and the chroot to others, if they were made without credentials.

        Whoever may write to a node may delete its children. So with no chroot ZooKeeper's own root is
        closed, unless it holds anything else, or is not this client's to close.
        """
        client = self._client

        def close(path: str, *, descend: bool) -> None:
            with contextlib.suppress(exceptions.NoNodeError):
                if any(acl.id.scheme == "world" for acl in client.get_acls(path)[0]):
                    for child in client.get_children(path) if descend else ():
                        close(f"{path}/{child}", descend=True)
                    client.set_acls(path, CREATOR_ALL_ACL)  # last, so that a closed node vouches for its tree

        def close_all() -> None:
            for path in paths:
                close(self._root + path, descend=True)
            if self._root:
                close(self._root, descend=False)
                return
            with contextlib.suppress(exceptions.NoAuthError):
                if {f"/{child}" for child in client.get_children("/")} <= {*paths, "/zookeeper"}:
                    close("/", descend=False)

        await self._call(close_all)

    async def commit(self, operations: Sequence[Operation]) -> None:
        """All or nothing."""
        multi = self._client.transaction()
        for operation in operations:
            path = self._root + operation.path
            match operation:
                case Create():
                    multi.create(path, operation.data, ephemeral=operation.ephemeral)
                case Set():
                    multi.set_data(
                        path, operation.data, -1 if operation.version is None else operation.version
                    )
                case Delete():
                    multi.delete(path)
                case Check():
                    multi.check(path, operation.version)
        # A failed multi does not raise. The first result that is no mere rollback is the cause.
        for operation, result in zip(operations, await self._call(multi.commit), strict=True):
            if isinstance(result, exceptions.NoAuthError):
                raise Denied
            if isinstance(result, Exception) and not isinstance(result, exceptions.RolledBackError):
                raise Conflict(f"{type(result).__name__} at {operation.path}")

    async def _call(self, work: Callable[[], R]) -> R:
        if not self._client.connected:
            raise Disconnected
        try:
            return await self._loop.run_in_executor(self._threads, work)
        except (
            exceptions.ConnectionLoss,
            exceptions.SessionExpiredError,
            exceptions.SessionMovedError,
        ) as error:
            raise Disconnected from error
        except exceptions.NoAuthError:
            raise Denied from None

    def _on_server_zxid(self, zxid: int) -> None:
        """A server turns away a client that has seen a later zxid, so that it tries another.

        If all do for as long as a session lasts, they were restored from a backup. The client then connects
        all the same, since only by reading can its user find that out.
        """
        if zxid >= self._client.last_zxid:
            self._ahead_since_s = None
        elif self._ahead_since_s is None:
            self._ahead_since_s = time.monotonic()
        elif time.monotonic() - self._ahead_since_s > self._timeout_s:
            self._client.last_zxid, self._ahead_since_s = 0, None

    def _on_connection(self, state: object) -> None:
        self.connection_changes += 1
        self._notify(state)

    def _notify(self, _: object) -> None:
        self._loop.call_soon_threadsafe(self.changed.set)
