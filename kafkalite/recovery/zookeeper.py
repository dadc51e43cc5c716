"""Reads what is left of a cluster in ZooKeeper, and writes a recovery's plan over it."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from kafkalite.api.control import Term, Topic
from kafkalite.controller.entity_store import entity_steps, read_entities
from kafkalite.controller.store import read_known
from kafkalite.metadata import znodes
from kafkalite.metadata.rules.known_cluster import MAX_TERMS, KnownCluster
from kafkalite.recovery.history import History, counter_path
from kafkalite.recovery.rules.plan import RECOVERY_TERM, DirectoryReport, RecoveryPlan
from kafkalite_zk.election import CONTROLLER, CONTROLLER_EPOCH, ControllerElection, transactions
from kafkalite_zk.session import Check, Create, Delete, ForeignData, Operation, Session, Set

_UNFINISHED = b"a kafkalite recover that has not finished: run it again"


@dataclass(frozen=True, slots=True)
class Remains:
    cluster_id: str | None
    known: KnownCluster
    is_readable: bool  # so no node of its own keeps a broker from starting
    settled_lives: Mapping[int, int]  # of the directories whose brokers have an order to follow


async def read_remains(session: Session) -> Remains:
    known, _ = await read_known(session, await session.children(znodes.TOPICS))
    known.entities.apply(await read_entities(session))
    cluster, block = await session.read([znodes.CLUSTER_ID, znodes.PRODUCER_ID_BLOCK])
    cluster_id, settled_lives, is_readable = None, {}, False
    with contextlib.suppress(ForeignData):
        cluster_id = znodes.decode_cluster_id(cluster) if cluster else None
    with contextlib.suppress(ForeignData):
        known.last_producer_id = znodes.decode_last_producer_id(block) if block else -1
    with contextlib.suppress(ForeignData):
        known.controller_epoch = (await ControllerElection.watch(session)).epoch
        known.history = (await History.read(session)).terms
        known.sequence = 2**63 if known.history else 0  # it has each write before any broker hears of it
        ids = znodes.broker_ids(await session.children(znodes.RECOVERED))
        orders = await session.read([f"{znodes.RECOVERED}/{id}" for id in ids])
        settled_lives = {
            id: znodes.decode_order(id, node)[0] for id, node in zip(ids, orders, strict=True) if node
        }
        is_readable = True
    return Remains(cluster_id, known, is_readable, settled_lives)


class Rewrite:
    """No broker joins from its first write until its last, so one that is cut short can be run again.

    Nodes are written over and not made afresh, since a backup may hold the only copy of a topic's settings.
    """

    def __init__(self, session: Session, plan: RecoveryPlan, reports: Sequence[DirectoryReport]) -> None:
        self._session = session
        self._plan = plan
        self._reports = reports
        self._guard: list[Operation] = []

    async def run(self, remains: Remains, term_id: str) -> None:
        plan, session = self._plan, self._session
        await session.ensure([*znodes.FOLDERS, znodes.RECOVERED])
        cluster = znodes.encode(version="1", id=self._reports[0].cluster_id)
        await session.commit(await self._putting({znodes.HISTORY: _UNFINISHED, znodes.CLUSTER_ID: cluster}))
        [history] = await session.read([znodes.HISTORY])
        assert history
        self._guard = [Check(znodes.HISTORY, history.version)]

        # What the backup's brokers and tools left behind would be taken for news.
        folders = znodes.BROKER_IDS, znodes.DELETE_TOPICS, znodes.HISTORY
        await self._write(
            await self._removing([CONTROLLER, znodes.REASSIGN_PARTITIONS, *await self._children(folders)])
        )
        broker_epoch = await self._write_brokers()
        await self._write_topics(remains.known, broker_epoch)
        steps = await entity_steps(session, remains.known.entities.news(plan.entities, full=True))
        await self._write([operation for step in steps for operation in step])

        term = Term(plan.controller_epoch, RECOVERY_TERM + term_id, 0)
        last = {
            counter_path(term.id): b"",
            CONTROLLER_EPOCH: str(term.epoch).encode(),
            znodes.HISTORY: znodes.encode_history((*plan.history, term)[-MAX_TERMS:]),
        }
        if plan.last_producer_id >= 0:
            last[znodes.PRODUCER_ID_BLOCK] = znodes.encode_block(-1, range(plan.last_producer_id + 1))
        await session.commit([*self._guard, *await self._putting(last)])

    async def _write_brokers(self) -> int:
        """Returns a broker epoch since which each of these directories is intact, and before any new one."""
        wanted = {}
        for report in self._reports:
            id = report.broker_id
            wanted[f"{znodes.GUARDS}/{id}"] = znodes.encode_guard(report.life)
            wanted[f"{znodes.RECOVERED}/{id}"] = znodes.encode_order(
                report.life, self._plan.set_aside.get(id, [])
            )
            wanted[last := f"{znodes.DIRECTORIES}/{id}"] = report.directory_id.encode()
        await self._session.ensure(f"{znodes.GUARDS}/{id}" for id in self._plan.missing)
        await self._write(await self._putting(wanted))
        [node] = await self._session.read([last])
        assert node
        return node.modified

    async def _write_topics(self, before: KnownCluster, broker_epoch: int) -> None:
        wanted = {f"{znodes.DELETED_TOPIC_IDS}/{id}": b"" for id in self._plan.deleted_topic_ids}
        for topic in self._plan.topics:
            wanted |= self._topic_nodes(topic, broker_epoch)
        had = [
            path
            for name, topic in before.topics.items()
            for path in (
                f"{znodes.TOPICS}/{name}",
                f"{znodes.TOPIC_CONFIGS}/{name}",
                *(znodes.partition_path(name, index) for index in topic.partitions),
            )
        ]
        had += [f"{znodes.DELETED_TOPIC_IDS}/{id}" for id in before.deleted_topic_ids]
        await self._write(await self._removing(path for path in had if path not in wanted))
        await self._write(await self._putting(wanted))

    def _topic_nodes(self, topic: Topic, broker_epoch: int) -> dict[str, bytes]:
        """Each comes after its parent."""
        path = f"{znodes.TOPICS}/{topic.name}"
        wanted = {
            f"{znodes.TOPIC_CONFIGS}/{topic.name}": znodes.encode_config(topic.config),
            path: znodes.encode_assignment(topic),
            f"{path}/partitions": b"",
        }
        for state in topic.partitions:
            dated = replace(state, eligible=dict.fromkeys(state.eligible, broker_epoch))
            wanted[znodes.partition_path(topic.name, state.index)] = b""
            wanted[znodes.state_path(topic.name, state.index)] = znodes.encode_state(
                dated, self._plan.controller_epoch
            )
        return wanted

    async def _putting(self, wanted: Mapping[str, bytes]) -> list[Operation]:
        found = await self._session.read(wanted)
        return [
            Set(path, data) if node else Create(path, data)
            for (path, data), node in zip(wanted.items(), found, strict=True)
        ]

    async def _removing(self, paths: Iterable[str]) -> list[Operation]:
        """Those that exist, each after all that is under it."""
        roots = list(paths)
        level = [path for path, node in zip(roots, await self._session.read(roots), strict=True) if node]
        doomed: set[str] = set()
        while level:
            doomed.update(level)
            level = await self._children(level)
        return [Delete(path) for path in sorted(doomed, reverse=True)]

    async def _children(self, paths: Iterable[str]) -> list[str]:
        return [f"{path}/{name}" for path in paths for name in await self._session.children(path)]

    async def _write(self, operations: list[Operation]) -> None:
        for transaction in transactions([operation] for operation in operations):
            await self._session.commit([*self._guard, *transaction])
