"""A model of ZooKeeper: versioned and ephemeral nodes, transactions, watches, and sessions that expire."""

import asyncio
import itertools

from kafkalite_zk.session import Check, Conflict, Create, Delete, Disconnected, Node, Set
from tests.system.sim.loop import Process, settle


class ZooKeeper:
    def __init__(self, world):
        self.process = Process(world.clock, "zookeeper")
        self.nodes = {}
        self.zxid = 0
        self.session_ids = itertools.count(1)
        self._world = world
        self._watches = {}  # the sessions, by path. One that ends in a slash watches the children

    def read(self, paths, watcher):
        for path in paths if watcher else ():
            self._watches.setdefault(path, {})[watcher] = None
        return [self.nodes.get(path) for path in paths]

    def children(self, path, watcher):
        prefix = f"{path}/"
        self.read([prefix], watcher)
        names = [each[len(prefix) :] for each in self.nodes if each.startswith(prefix)]
        return sorted(name for name in names if "/" not in name)

    def commit(self, operations, session_id):
        nodes, zxid = dict(self.nodes), self.zxid + 1
        touched = []
        for operation in operations:
            kind, path = type(operation), operation.path
            node = nodes.get(path)
            if (node is None) != (kind is Create) or (
                kind in (Set, Check) and operation.version not in (None, node.version)
            ):
                self._world.clock.note("refuses %s", operation)
                return Conflict(path)
            if kind is Set:
                nodes[path] = Node(operation.data, node.version + 1, node.created, zxid, node.owner)
                touched.append(path)
            elif kind is not Check:
                touched += path, path[: path.rindex("/") + 1]
                if kind is Create:
                    nodes[path] = Node(
                        operation.data, 0, zxid, zxid, session_id if operation.ephemeral else None
                    )
                else:
                    del nodes[path]
        self.nodes, self.zxid = nodes, zxid
        for operation in operations:
            self._world.clock.note("zxid %d: %s", zxid, operation)
        self._world.checker.on_zookeeper_write(operations)
        for session in {each: None for path in touched for each in self._watches.pop(path, ())}:
            session.notify()
        return None

    def back_up(self):
        return self.nodes, self.zxid

    def restore(self, backup):
        """Every session is lost, as it would be once the backup's had expired."""
        hosts = self._world.hosts.values()
        for host in hosts:
            if host.broker:
                host.broker.lifecycle.session.expire()
        nodes, self.zxid = backup
        self.nodes = {path: node for path, node in nodes.items() if node.owner is None}
        self._world.checker.is_zookeeper_behind = True
        for host in hosts:
            host.reach_zookeeper()

    def expire(self, session_id):
        if owned := [Delete(path) for path, node in self.nodes.items() if node.owner == session_id]:
            self.commit(owned, None)


class Session:
    """Stands for the real one. A request that is cut off may or may not have been carried out."""

    def __init__(self, world):
        self.changed = asyncio.Event()
        self.connection_changes = 0
        self._world = world
        self._server = world.zookeeper
        self._process = asyncio.get_running_loop()
        self._id = None
        self._waiting = None  # the requests of this connection, while there is one
        self._expiry = None

    @property
    def id(self):
        if self._waiting is None:
            raise Disconnected
        return self._id

    def connect(self):
        if self._waiting is None:
            if self._expiry:
                self._expiry.cancel()
            self._id, self._waiting = self._id or next(self._server.session_ids), {}
            self.connection_changes += 1
            self.notify()

    def disconnect(self):
        if self._waiting is not None:
            for answer in self._waiting:
                self._process.call_later(0, settle, answer, Disconnected())
            self._waiting = None
            self._process.call_later(0, self.changed.set)
            self._expiry = self._server.process.call_later(
                self._world.shape.session_ms / 1000, self._time_out
            )

    def expire(self):
        self.disconnect()
        if self._id:
            self._expiry.cancel()
            self._server.expire(self._id)
            self._id = None

    def notify(self):
        if self._waiting is not None:
            self._process.call_later(self._world.network.delay_s("Watch"), self.changed.set)

    async def close(self):
        self.expire()

    async def read(self, paths, *, watch=False):
        """The reads are in order, but a write may come between them."""
        paths, nodes = list(paths), []
        if len(paths) > 1 and "Read" in self._world.network.slow:
            first = self._world.random.randrange(1, len(paths))
            nodes = await self._ask("Read", self._server.read, paths[:first], watch and self)
        return nodes + await self._ask("Read", self._server.read, paths[len(nodes) :], watch and self)

    def children(self, path, *, watch=False):
        return self._ask("Read", self._server.children, path, watch and self)

    async def ensure(self, paths):
        """The model has no need of a node's parents."""

    def commit(self, operations):
        kind = "TopicWrite" if operations[-1].path.startswith("/brokers/topics") else "Write"
        return self._ask(kind, self._server.commit, operations, self._id)

    def _time_out(self):
        self._world.totals["expired sessions"] += 1
        self.expire()

    def _ask(self, kind, work, *arguments):
        if (waiting := self._waiting) is None:
            raise Disconnected
        network, answer = self._world.network, self._process.create_future()
        waiting[answer] = None

        def serve():
            if self._waiting is waiting:
                outcome = work(*arguments)
                if kind != "Read" and network.loses():
                    self.disconnect()
                    self._process.call_later(network.delay_s("Connect"), self.connect)
                else:
                    self._process.call_later(network.delay_s(f"{kind}.reply"), reply, outcome)

        def reply(outcome):
            del waiting[answer]
            settle(answer, outcome)

        self._server.process.call_later(network.delay_s(kind), serve)
        return answer
