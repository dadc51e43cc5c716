"""This broker's standing in ZooKeeper: its registration, the election, and the removal of the dead.

One step reads how things stand and does what that calls for. Evidence from `peers` wakes it, and leads only
to an eviction: by the controller, or of the controller by whoever takes its place. An eviction and an expired
session both come back as a fired watch, so there is one path from a death to its new leaders.
"""

import asyncio
import json
import logging
from collections.abc import Callable
from typing import TypeVar

from kafkalite.api.control import Registration, Term
from kafkalite.api.errors import ErrorCode, StartError, UnavailableError, error_for
from kafkalite.api.request import Request
from kafkalite.broker.registration import Registrar, eviction
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.controller import background_tasks
from kafkalite.controller.controller import Controller
from kafkalite.controller.log_elections import LogElections
from kafkalite.faults.armed import ArmedFault, Faults
from kafkalite.log.directory import LogDirectory
from kafkalite.metadata import znodes
from kafkalite.metadata.cluster_memory import ClusterMemory
from kafkalite.recovery.history import HistoryCheck, ZooKeeperBehind, counter_path
from kafkalite.wire.grpc.connection import peer_security
from kafkalite.world.peers import Peers
from kafkalite.world.tasks import Tasks
from kafkalite.world.world import World
from kafkalite_zk.election import CONTROLLER, ControllerElection
from kafkalite_zk.session import Conflict, Denied, Disconnected, ForeignData, Node

R = TypeVar("R")
logger = logging.getLogger(__name__)

_FAILOVER_PATIENCE_MS = 1000


class Lifecycle:
    """Keeps this broker registered in ZooKeeper, and runs the controller while it holds `/controller`."""

    def __init__(
        self,
        config: BrokerConfig,
        world: World,
        directory: LogDirectory,
        memory: ClusterMemory,
        tasks: Tasks,
        faults: Faults,
        drop_roles: Callable[[], None],
    ) -> None:
        self.session = world.zookeeper(config, _credentials(config), faults.reaches_zookeeper)
        self.broker_epoch: int | None = None  # while this process is registered
        self.controller: Controller | None = None  # while it is the controller
        self.terms = 0  # as controller
        self._config = config
        self._world = world
        self._directory = directory
        self._faults = faults
        self._drop_roles = drop_roles
        self._registrar = Registrar(config, world, directory, self.session)
        self._history = HistoryCheck(config, directory, memory, self.session)
        self._is_admitted = False
        self.is_ahead = False  # of ZooKeeper, which it then leaves alone
        self.peers = Peers(world, tasks, self.session.changed.set, peer_security(config), self._find_cut)
        self._controller_id: int | None = None
        self._settled = asyncio.Event()
        self._unreadable: set[int] = set()  # the writes that have been reported

    @property
    def incarnation(self) -> str:
        return self._registrar.incarnation

    async def ask_controller(self, request: Request[R]) -> R:
        """Sends a request to the controller once, with no retry."""
        if self._controller_id is None:
            raise error_for(ErrorCode.NOT_CONTROLLER, "The cluster has no controller yet")
        return await self.peers.ask(self._controller_id, request)

    def is_just_lost(self, broker: Registration) -> bool:
        return self.peers.is_just_lost(broker, _FAILOVER_PATIENCE_MS)

    def elected(self) -> Controller:
        if self.controller is None:
            raise error_for(
                ErrorCode.NOT_CONTROLLER, f"Broker {self._config.broker_id} is not the controller"
            )
        return self.controller

    async def settled(self) -> None:
        """Waits until a registration that is on its way has been read back."""
        await self._settled.wait()

    async def run(self) -> None:
        await self._await_zookeeper()
        try:
            while True:
                self.session.changed.clear()
                try:
                    await self._step()
                except (Conflict, UnavailableError) as conflict:
                    logger.debug("Reading ZooKeeper again: %s", conflict)
                    await asyncio.sleep(0.002)
                    continue
                except Denied:
                    raise StartError(
                        f"ZooKeeper at {self._config.zookeeper_connect} refuses this broker access to the "
                        "cluster's nodes: zookeeper.credentials.file must hold those that they were made "
                        "with. If they were made without it, inter.broker.secret.file must be unchanged"
                    ) from None
                except ForeignData as error:
                    if not self._registrar.has_registered:
                        raise StartError(f"{error}. Restore it, or check zookeeper.connect") from None
                    logger.error("%s. Control changes wait until it is restored", error)
                except ZooKeeperBehind as error:
                    self._keep_away(error)
                except Disconnected:
                    logger.warning("ZooKeeper is unreachable; serving goes on, and control changes wait")
                await self.session.changed.wait()
        finally:
            self._resign()

    def _keep_away(self, error: ZooKeeperBehind) -> None:
        """Stops using a ZooKeeper that is behind.

        The broker keeps its roles, as while ZooKeeper is unreachable.
        """
        if not self._registrar.has_registered:
            raise StartError(str(error)) from None
        if not self.is_ahead:
            logger.error("%s. Until then serving goes on, and control changes wait", error)
        self.is_ahead, self._controller_id = True, None
        self._resign()

    def _find_cut(self, broker_id: int) -> ArmedFault | None:
        return None if broker_id == self._config.broker_id else self._faults.cut_to(broker_id)

    async def _await_zookeeper(self) -> None:
        timeout_s = self._config.zookeeper_connection_timeout_ms / 1000
        try:
            await asyncio.wait_for(self.session.changed.wait(), timeout_s)
        except TimeoutError:
            raise StartError(
                f"ZooKeeper at {self._config.zookeeper_connect} did not answer within {timeout_s:g} s"
            ) from None

    async def _step(self) -> None:
        session, me = self.session, self._config.broker_id
        if not self._is_admitted:
            await self._registrar.join_cluster()
            await self._history.admit()
            self._is_admitted = True
        await self._history.check_connection()
        self.is_ahead = False
        # `/controller` is read first, so its holder is among the brokers unless its registration has ended.
        election = await ControllerElection.watch(session)
        live, registered = await self._watch_brokers()
        if me not in registered or registered[me].owner != session.id:
            await self._register()
            return

        self.broker_epoch = registered[me].created
        self._settled.set()
        self.peers.track(live)
        holder, dead = _holder(election, registered), self.peers.dead()
        if self.controller and (holder != me or self.controller.has_ended):
            self._resign()
        if holder is None or holder in dead or (holder == me and not self.controller):
            await self._claim(election, holder, registered)
            return

        self._controller_id = holder
        if self.controller:
            self.controller.on_brokers(live, {id: eviction(id, registered[id]) for id in dead})

    async def _watch_brokers(self) -> tuple[dict[int, Registration], dict[int, Node]]:
        """Reads and watches the registrations.

        One that cannot be read is left out, so its broker registers again.
        """
        ids = znodes.broker_ids(await self.session.children(znodes.BROKER_IDS, watch=True))
        read = await self.session.read([f"{znodes.BROKER_IDS}/{id}" for id in ids], watch=True)
        found = {id: node for id, node in zip(ids, read, strict=True) if node}
        live, unreadable = {}, set()
        for id, node in found.items():
            try:
                live[id] = znodes.decode_registration(id, node)
            except znodes.UNREADABLE as error:
                unreadable.add(node.modified)
                if node.modified not in self._unreadable:
                    logger.error(
                        "%s/%d is ignored, because it cannot be read: %r", znodes.BROKER_IDS, id, error
                    )
        self._unreadable = unreadable
        return live, {id: found[id] for id in live}

    async def _register(self) -> None:
        self._settled.clear()
        if self.broker_epoch is not None:
            logger.warning("This broker's registration is gone: it drops its roles and registers again")
            self.broker_epoch = self._controller_id = None
            self._resign()
            self._drop_roles()
        await self._registrar.register()
        self.session.changed.set()

    async def _claim(
        self, election: ControllerElection, holder: int | None, registered: dict[int, Node]
    ) -> None:
        """Stands for election as controller.

        A controller that is unsure of its last write claims again too: the new epoch voids it.
        """
        me = self._config.broker_id
        data = znodes.encode(version=1, brokerid=me, timestamp=str(self._world.wall_ms()))
        term = Term(election.epoch + 1, self._world.random_id(), 0)
        terms, listing = (await self._history.read()).begin(term)
        if holder is None or holder == me:
            fence = await election.claim(self.session, data, counter_path(term.id), listing)
        else:
            await self._faults.passing("Eviction")
            evicting = eviction(holder, registered[holder])
            fence = await election.claim(self.session, data, counter_path(term.id), [*listing, *evicting])
            logger.info("Broker %d, the controller, has died", holder)
        logger.info("Broker %d is the controller, in epoch %d", me, fence.epoch)
        self.terms += 1
        assert self._directory.cluster_id
        self.controller = Controller(
            self._config, self._world, self._directory.cluster_id, fence, terms, self.peers, self._faults
        )
        self.controller.tasks.start(LogElections(self.controller).run())
        self.controller.tasks.start(background_tasks.rebalance_leaders(self.controller))
        self.controller.tasks.start(background_tasks.take_zookeeper_requests(self.controller))
        self.session.changed.set()

    def _resign(self) -> None:
        if self.controller:
            logger.info("Broker %d resigns as controller", self._config.broker_id)
            self.controller.close()
            self.controller = None


def _credentials(config: BrokerConfig) -> str | None:
    if not config.closes_zookeeper:
        return None
    from kafkalite.wire.grpc.security import zookeeper_credentials

    return zookeeper_credentials(config)


def _holder(election: ControllerElection, registered: dict[int, Node]) -> int | None:
    """The id of the controller. None if there is none, or its broker has registered again since it won."""
    if election.holder is None:
        return None
    try:
        id: int = json.loads(election.holder.data)["brokerid"]
        node = registered.get(id)
    except znodes.UNREADABLE as error:
        logger.error("%s counts as empty, because it cannot be read: %r", CONTROLLER, error)
        return None
    return (
        id
        if node and node.owner == election.holder.owner and node.created < election.holder.created
        else None
    )
