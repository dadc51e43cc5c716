"""The controllers' terms as ZooKeeper lists them, and the check that it is not behind this broker."""

import contextlib
import logging
from dataclasses import dataclass

from kafkalite.api.control import Term
from kafkalite.api.errors import StartError
from kafkalite.api.ids import TopicPartition
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.controller.store import read_known
from kafkalite.log.directory import LogDirectory
from kafkalite.log.inspection import read_logs
from kafkalite.metadata import znodes
from kafkalite.metadata.cluster_memory import ClusterMemory
from kafkalite.metadata.rules.known_cluster import MAX_TERMS, includes, lag_in_history, lag_in_logs, predates
from kafkalite_zk.election import ControllerElection
from kafkalite_zk.session import Check, Conflict, Create, Delete, Operation, Session, Set

logger = logging.getLogger(__name__)

_LOST_HISTORY = "kafkalite recover found that other replicas hold the partition's history"


def counter_path(term_id: str) -> str:
    """The version of this node counts the term's writes. Only the latest term has one."""
    return f"{znodes.HISTORY}/{term_id}"


@dataclass(frozen=True, slots=True)
class History:
    """As it stood at one moment."""

    terms: tuple[Term, ...]
    version: int | None  # of its node, if it has one
    has_counter: bool

    @staticmethod
    async def read(session: Session, likely_id: str | None = None) -> "History":
        """It takes one round trip if the latest term has that id."""
        # The counter is read first. If the list then ends with its term, that term had not ended.
        *counters, node = await session.read(
            [*([counter_path(likely_id)] if likely_id else []), znodes.HISTORY]
        )
        if node is None:
            return History((), None, False)
        *earlier, last = znodes.decode_history(node)
        if last.id != likely_id:
            return await History.read(session, last.id)
        if counter := counters[0]:
            last = Term(last.epoch, last.id, counter.version)
        return History((*earlier, last), node.version, counter is not None)

    def begin(self, term: Term) -> tuple[tuple[Term, ...], list[Operation]]:
        """The terms with a new one, and the operations that store them unless a write has come since."""
        terms = (*self.terms, term)[-MAX_TERMS:]
        data = znodes.encode_history(terms)
        operations: list[Operation] = [
            Create(znodes.HISTORY, data) if self.version is None else Set(znodes.HISTORY, data, self.version),
        ]
        if self.has_counter:
            last = self.terms[-1]
            operations += Check(counter_path(last.id), last.writes), Delete(counter_path(last.id))
        return terms, operations


class ZooKeeperBehind(Exception):
    """ZooKeeper lacks something that this broker has acted on."""


class HistoryCheck:
    """Checks that ZooKeeper has all the history that this broker remembers."""

    def __init__(
        self, config: BrokerConfig, directory: LogDirectory, memory: ClusterMemory, session: Session
    ) -> None:
        self._config = config
        self._directory = directory
        self._memory = memory
        self._session = session
        self._checked_at: int | None = None  # the session's count of connection changes

    async def check_connection(self) -> None:
        """A restore breaks the connection, so each is checked once."""
        if (changes := self._session.connection_changes) != self._checked_at:
            await self.read(with_epoch=True)
            self._checked_at = changes

    async def read(self, *, with_epoch: bool = False) -> History:
        """From a ZooKeeper that is not behind. Its epoch also counts controllers that list no terms."""
        term, epoch = self._memory.known.term, self._memory.known.controller_epoch  # an update may come
        for is_current in (False, True):
            if is_current:
                await self._catch_up()
            history = await History.read(self._session, term.id if term else None)
            latest_epoch = (await ControllerElection.watch(self._session)).epoch if with_epoch else epoch
            if not (lag := lag_in_history(term, epoch, history.terms, latest_epoch)):
                return history
        self._checked_at = None
        raise self._behind(lag)

    async def admit(self) -> None:
        """What a process does before its first registration, while nothing has its logs open."""
        directory, folders = self._directory, (znodes.GUARDS, znodes.DIRECTORIES, znodes.RECOVERED)
        guard, last_id, order = await self._session.read(
            f"{each}/{self._config.broker_id}" for each in folders
        )
        if order:
            await self._follow_order(*znodes.decode_order(self._config.broker_id, order))
        if predates(self._memory.known.term, (await self.read()).terms):
            # A power cut or an older copy can bring back a topic whose deletion ZooKeeper has forgotten.
            # So an unknown topic is evidence only in a directory that is as version 0.1 left it.
            is_intact = last_id is None or last_id.data == directory.directory_id.encode()
            await self._check_logs(all_topics=is_intact and directory.life == znodes.decode_life(guard) == 0)

    async def _follow_order(self, life: int, set_aside: list[TopicPartition]) -> None:
        """`kafkalite recover` saw this directory in that life, and settled what it knew."""
        if life == self._directory.life:
            history = await History.read(self._session)
            try:
                for partition in set_aside:
                    self._directory.delete(partition, _LOST_HISTORY)
                if not includes(history.terms, self._memory.known.term):
                    self._memory.forget_history()
            except OSError as error:
                raise StartError(f"Cannot finish the recovery of {self._directory.path}: {error}") from error
            await self._session.commit([Delete(f"{znodes.RECOVERED}/{self._config.broker_id}")])

    async def _check_logs(self, *, all_topics: bool) -> None:
        try:
            logs = read_logs(self._directory.path)
        except OSError as error:  # opening that log will take it offline
            logger.warning("Could not compare the logs with ZooKeeper: %s", error)
            return
        if logs:
            await self._catch_up()
            zookeeper, unreadable = await read_known(self._session, sorted({id.topic for id in logs}))
            known_ids = {topic.id for topic in zookeeper.topics.values()}
            logs = {
                id: log
                for id, log in logs.items()
                if log.topic_id in known_ids or (all_topics and id.topic not in unreadable)
            }
            if lag := lag_in_logs(self._config.broker_id, logs, zookeeper):
                raise self._behind(lag)

    async def _catch_up(self) -> None:
        """A server of an ensemble may trail its leader, but it answers a transaction only once it has not."""
        with contextlib.suppress(Conflict):
            await self._session.commit([Check(znodes.CLUSTER_ID, 0)])

    def _behind(self, lag: str | None) -> ZooKeeperBehind:
        return ZooKeeperBehind(
            f"ZooKeeper at {self._config.zookeeper_connect} is behind {self._config.log_dirs}, as if it had "
            f"been restored from a backup: {lag}. Stop every broker, and run kafkalite recover"
        )
