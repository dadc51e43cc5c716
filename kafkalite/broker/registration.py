"""How a broker joins its cluster in ZooKeeper, and how a registration is removed but never a newer one."""

import asyncio
import contextlib
import json
import logging

from kafkalite.api.errors import StartError, UnavailableError
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.log.directory import LogDirectory
from kafkalite.metadata import znodes
from kafkalite.wire.grpc.connection import peer_security
from kafkalite.wire.grpc.stream import PEER_CONTROL
from kafkalite.world.peers import refuses_twice
from kafkalite.world.world import World
from kafkalite_zk.session import Check, Conflict, Create, Delete, Node, Operation, Session, Set

logger = logging.getLogger(__name__)


def eviction(broker_id: int, node: Node) -> list[Operation]:
    """The operations that remove one registration, and never a later one.

    A node that is made again starts its versions again, so only the guard can name one registration.
    """
    guard_version = json.loads(node.data)["guard_version"]
    return [Check(f"{znodes.GUARDS}/{broker_id}", guard_version), Delete(f"{znodes.BROKER_IDS}/{broker_id}")]


class Registrar:
    """Creates this broker's registration, in place of a stale one of its own if need be."""

    def __init__(self, config: BrokerConfig, world: World, directory: LogDirectory, session: Session) -> None:
        self._world = world
        self.incarnation = self._world.random_id()
        self.has_registered = False  # ever, in this process
        self._config = config
        self._directory = directory
        self._session = session
        self._contested_since_ms: int | None = None

    async def register(self) -> None:
        """Tries once to register. Raises Conflict if the caller should read ZooKeeper and try again."""
        await self.join_cluster()
        if self._config.closes_zookeeper:
            await self._session.protect(znodes.ROOTS)  # they may be older than the credentials
        id = self._config.broker_id
        paths = [f"{folder}/{id}" for folder in (znodes.GUARDS, znodes.DIRECTORIES, znodes.BROKER_IDS)]
        guard_path, directory_path, path = paths
        guard, directory, stale = await self._session.read(paths)
        last_life = znodes.decode_life(guard)
        is_same_directory = directory is not None and directory.data == self._directory.directory_id.encode()
        is_older_copy = is_same_directory and self._directory.life < last_life
        intact_since = directory.modified if directory and is_same_directory and not is_older_copy else None
        if stale:
            await self._check_can_replace(stale, had_directory=intact_since is not None)

        life = znodes.encode_guard(self._begin_life(last_life, is_older_copy=is_older_copy))
        operations: list[Operation] = [
            Set(guard_path, life, guard.version) if guard else Create(guard_path, life)
        ]
        if intact_since is None:
            directory_id = self._directory.directory_id.encode()
            operations.append((Set if directory else Create)(directory_path, directory_id))
        if stale:
            operations.append(Delete(path))
        data = znodes.encode_registration(
            self._config,
            incarnation=self.incarnation,
            guard_version=guard.version + 1 if guard else 0,
            intact_since=intact_since,
            now_ms=self._world.wall_ms(),
        )
        await self._session.commit([*operations, Create(path, data, ephemeral=True)])
        self.has_registered = True
        self._contested_since_ms = None

    def _begin_life(self, last_life: int, *, is_older_copy: bool) -> int:
        """The number for the guard. The directory stores it first, so only an older copy has a lower one."""
        directory = self._directory
        if is_older_copy:
            logger.warning(
                "%s is a copy from before this broker last registered, so it may have lost data. "
                "Its replicas lead again once they have caught up with another, or after an unclean election",
                directory.path,
            )
        try:
            directory.begin_life(max(last_life, directory.life) + 1, has_lost_data=is_older_copy)
        except OSError as error:
            logger.warning("Could not note this registration in %s: %s", directory.path, error)
            return last_life
        return directory.life

    async def join_cluster(self) -> None:
        # A running broker that cannot read the node waits for it to be restored.
        [node] = await self._session.read([znodes.CLUSTER_ID], watch=self.has_registered)
        if node is None:
            if self._directory.cluster_id is not None:
                raise StartError(
                    f"{self._config.log_dirs} belongs to cluster {self._directory.cluster_id}, but "
                    f"ZooKeeper at {self._config.zookeeper_connect} holds no cluster. Nothing was changed: "
                    "check zookeeper.connect. If ZooKeeper's data is lost, stop every broker and run "
                    "kafkalite recover"
                )
            await self._session.ensure(znodes.FOLDERS)
            with contextlib.suppress(Conflict):
                await self._session.commit(
                    [Create(znodes.CLUSTER_ID, znodes.encode(version="1", id=self._world.random_id()))]
                )
            return await self.join_cluster()
        try:
            return self._directory.bind_cluster(znodes.decode_cluster_id(node))
        except OSError as error:
            logger.error("Cannot join the cluster until %s can be written: %s", self._directory.path, error)
            await asyncio.sleep(1)
            raise UnavailableError(str(error)) from error

    async def _check_can_replace(self, node: Node, *, had_directory: bool) -> None:
        id = self._config.broker_id
        try:
            other = znodes.decode_registration(id, node)
        except znodes.UNREADABLE:
            if node.owner == self._session.id:
                return  # its own, which someone has written over
            raise StartError(
                f"broker.id {id} is taken: {znodes.BROKER_IDS}/{id} in ZooKeeper was not written by a "
                "kafkalite broker. Stop whatever holds it or delete it, or choose another id or chroot"
            ) from None
        endpoint = other.peer_endpoint
        if other.incarnation == self.incarnation or await refuses_twice(self._world, other):
            return
        answered = None
        with contextlib.suppress(UnavailableError):
            security = peer_security(self._config)
            async with self._world.dial(endpoint.address, PEER_CONTROL, security) as (_, hello):
                answered = hello.incarnation
        if answered != other.incarnation:
            # Another process has its address, or this one has the lock that it held.
            if answered or had_directory:
                return
            self._contested_since_ms = self._contested_since_ms or self._world.steady_ms()
            if (
                self._world.steady_ms() - self._contested_since_ms
                < 2 * self._config.zookeeper_session_timeout_ms
            ):
                raise Conflict("Its session may be about to expire")
        raise StartError(f"broker.id {other.id} is taken by a live broker at {endpoint.address}")
