"""Asks a cluster how it stands, again and again, and keeps the story.

States come from the controller and offsets from every broker, each at its own pace, so a silent broker
holds up neither. The larger the cluster, the less often it is asked.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import replace
from typing import Self

from kafkalite.api.admin import DescribeConfigRequest, DescribeLogsRequest
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.metadata import Metadata, MetadataRequest
from kafkalite.client.admin import AsyncAdmin
from kafkalite.client.servers import parse_security, parse_servers
from kafkalite.ui.watch import snapshot as snapshots
from kafkalite.ui.watch.events import Event, changes, continued, rebalances
from kafkalite.ui.watch.probe import Probe, wall_ms
from kafkalite.ui.watch.snapshot import BrokerView, GroupView, Sample, Snapshot
from kafkalite.wire.grpc.connection import Connection
from kafkalite.wire.grpc.security import Security
from kafkalite.wire.grpc.stream import CLIENT_EXCHANGE

logger = logging.getLogger(__name__)

MAX_EVENTS = 500
MAX_GROUPS = 200
HISTORY_MS = 60_000

_INTERVAL_S = 0.5
_INTERVAL_PER_PARTITION_S = 0.001
_INTERVAL_PER_GROUP_S = 0.05
_HURRY_MS = 500  # after a broker falls silent, when an election is likely
_HURRIED_INTERVAL_S = 0.01
_HURRIED_SPEED_UP = 10  # any more, and the asking would slow a large cluster's election
_GROUPS_TIMEOUT_S = 2
_SETTINGS_MAX_AGE_S = 10
_SETTINGS_AT_ONCE = 20
_CONNECTING = "Connecting to the cluster"


class Watcher:
    """Its attributes are replaced and never changed, so any thread may read them."""

    def __init__(self, servers: str | list[str], security: Security | None = None) -> None:
        self.snapshot: Snapshot | None = None
        self.events: tuple[Event, ...] = ()  # oldest first, like the samples
        self.samples: tuple[Sample, ...] = ()
        self.groups: tuple[GroupView, ...] = ()
        self.group_count: int | None = None  # with those past MAX_GROUPS; None while they cannot be listed
        self.min_isr: Mapping[str, int] = {}  # each topic's min.insync.replicas, once it is known
        self.problem: str | None = _CONNECTING  # why the snapshot is not current
        self.version = 0  # counts changes to the above
        self._addresses = parse_servers(servers)
        self._security = parse_security(security)
        self._probes: dict[str, Probe] = {}
        self._is_resuming = False
        self._news = asyncio.Event()
        self._published = asyncio.Event()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Watches until the block ends. It may be entered again, and then tells what changed meanwhile."""
        task = asyncio.create_task(self._run())
        try:
            yield self
        finally:
            task.cancel()
            await asyncio.wait([task])
            self.problem = _CONNECTING

    async def changed(self, version: int) -> None:
        """Waits until `self.version` is another."""
        while self.version == version:
            await self._published.wait()

    def publish(self, events: Iterable[Event] = ()) -> None:
        """Tells those who wait of a change. For the watcher's own thread."""
        self.events = tuple(continued(self.events, events)[-MAX_EVENTS:])
        self.version += 1
        self._published.set()
        self._published = asyncio.Event()

    async def _run(self) -> None:
        self._is_resuming, self.samples = self.snapshot is not None, ()
        self.groups, self.group_count = tuple(group.outdated() for group in self.groups), None
        try:
            async with asyncio.TaskGroup() as self._tasks:
                self._probe(self._addresses)
                await self._follow_states(until_known=True)
                self._tasks.create_task(self._follow_offsets())
                self._tasks.create_task(self._follow_groups())
                self._tasks.create_task(self._follow_settings())
                await self._follow_states()
        except Exception as error:
            logger.exception("Watching the cluster failed")
            self.problem = f"Watching failed: {error!r}"
            self.publish()
        finally:  # gRPC keeps a closed stream's socket open for as long as anything refers to it
            del self._tasks
            self._probes = {}

    def _probe(self, addresses: Iterable[str]) -> None:
        for address in addresses:
            if address not in self._probes:
                self._probes[address] = Probe(address, self._connect, self._news.set)
                self._tasks.create_task(self._probes[address].run())

    def _connect(self, address: str) -> Connection:
        return Connection(address, CLIENT_EXCHANGE, self._security)

    def _by_broker(self) -> dict[int, Probe]:
        """A broker may be known by two addresses. One that answers is preferred."""
        probes = sorted(self._probes.values(), key=lambda probe: probe.opinion is not None)
        return {probe.hello.broker_id: probe for probe in probes if probe.hello}

    def _interval_s(self, least_s: float = _INTERVAL_S) -> float:
        return max(least_s, len(self.snapshot.partitions) * _INTERVAL_PER_PARTITION_S if self.snapshot else 0)

    async def _follow_states(self, *, until_known: bool = False) -> None:
        while True:
            self._news.clear()
            for probe in self._by_broker().values():
                if probe.opinion and probe.hello:
                    endpoints = [broker.endpoint(probe.hello.listener) for broker in probe.opinion.brokers]
                    self._probe(endpoint.address for endpoint in endpoints if endpoint)
            if not until_known or all(probe.is_tried for probe in self._probes.values()):
                self._learn(await self._ask_best_informed())
                if until_known and not self.problem:
                    return
            interval_s = self._interval_s()
            if self._expects_election():
                interval_s = max(_HURRIED_INTERVAL_S, self._interval_s(0) / _HURRIED_SPEED_UP)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(interval_s):
                    await self._news.wait()

    def _expects_election(self) -> bool:
        return any(wall_ms() - since_ms < _HURRY_MS for since_ms in self._silences().values())

    def _silences(self) -> dict[int, int]:
        return {id: probe.silent_since_ms for id, probe in self._by_broker().items() if probe.silent_since_ms}

    async def _ask_best_informed(self) -> Metadata | None:
        """Broker 0, the controller, is cut off and still says that it rules. Brokers 1 and 2 have since
        changed their minds, or at least outnumber it, so the controller that they name is the one to ask.
        """
        probes = self._by_broker()
        named = {id: probe.opinion.controller_id for id, probe in probes.items() if probe.opinion}
        votes = Counter(named.values())
        witnesses = sorted(named, key=lambda id: (-probes[id].opinion_changed_ms, -votes[named[id]]))
        for id in dict.fromkeys(named[id] if named[id] in named else id for id in witnesses):
            metadata = await probes[id].ask(MetadataRequest(all_topics=True))
            if metadata and not (self.snapshot and snapshots.is_older(metadata, self.snapshot)):
                return metadata
        return None

    def _learn(self, metadata: Metadata | None) -> None:
        before, problem = self.snapshot, None if metadata else self._why_unknown()
        if before and metadata and before.cluster_id != metadata.cluster_id:
            before = self.snapshot = None
            self.publish([Event(wall_ms(), "gap", "Another cluster now answers at these addresses")])
        if metadata:
            after = self._snapshot_of(metadata)
        elif before:
            after = replace(
                before, brokers={id: self._view(id, b.is_registered) for id, b in before.brokers.items()}
            )
        else:
            self.problem = problem
            return self.publish()
        events = changes(before, after, wall_ms(), self._silences()) if before else []
        if self._is_resuming and events:
            events.insert(0, Event(events[0].time_ms, "gap", "What follows happened while nobody watched"))
        self._is_resuming = False
        if events or after != before or problem != self.problem:
            self.snapshot, self.problem = after, problem
            self.publish(events)
        return None

    def _why_unknown(self) -> str:
        if any(probe.opinion for probe in self._probes.values()):
            return "The brokers that answer are behind on the cluster's state"
        errors = [str(probe.error) for probe in self._probes.values() if probe.error]
        return ": ".join(["No broker answers", *errors[: self.snapshot is None]])

    def _snapshot_of(self, metadata: Metadata) -> Snapshot:
        known = self.snapshot
        partitions = snapshots.partitions_of(metadata, known)
        live = {broker.id for broker in metadata.brokers}
        ids = live.union(
            self._by_broker(),
            known.brokers if known else (),
            *(p.state.replicas for p in partitions.values()),
        )
        brokers = {id: self._view(id, id in live) for id in sorted(ids)}
        return Snapshot(metadata.cluster_id, metadata.controller_id, brokers, partitions)

    def _view(self, id: int, is_registered: bool) -> BrokerView:
        probe = self._by_broker().get(id)
        return BrokerView(id, probe.address if probe else None, is_registered, bool(probe and probe.opinion))

    async def _follow_offsets(self) -> None:
        last: tuple[Snapshot, float] | None = None
        while True:
            probes, now = self._by_broker(), time.monotonic()
            answers = await asyncio.gather(*(probe.ask(DescribeLogsRequest()) for probe in probes.values()))
            told = {
                id: {log.partition: log for log in answer.replicas}
                for id, answer in zip(probes, answers, strict=True)
                if answer
            }
            assert self.snapshot
            snapshot = self.snapshot = snapshots.with_logs(self.snapshot, told)
            if last:
                sample = Sample(
                    wall_ms(),
                    snapshots.committed_between(last[0], snapshot) / (now - last[1]),
                    snapshots.replica_lag(snapshot),
                    None if self.group_count is None else snapshots.group_lag(self.groups),
                )
                self.samples = (*(s for s in self.samples if sample.time_ms - s.time_ms < HISTORY_MS), sample)
            last = snapshot, now
            self.publish()
            await asyncio.sleep(self._interval_s())

    async def _follow_settings(self) -> None:
        """A few topics at a time, beginning with those that were read longest ago."""
        read_s: dict[str, float] = {}
        while True:
            assert self.snapshot
            read_s = {id.topic: read_s.get(id.topic, -math.inf) for id in self.snapshot.partitions}
            due = [name for name, at_s in read_s.items() if time.monotonic() - at_s > _SETTINGS_MAX_AGE_S]
            min_isr = {name: least for name, least in self.min_isr.items() if name in read_s}
            probe = self._by_broker().get(self.snapshot.controller or 0)
            probes = [each for each in (probe, *self._probes.values()) if each and each.opinion]
            for name in sorted(due, key=read_s.__getitem__)[:_SETTINGS_AT_ONCE] if probes else ():
                answer, read_s[name] = await probes[0].ask(DescribeConfigRequest(name)), time.monotonic()
                for entry in answer.entries if answer else ():
                    if entry.name == "min.insync.replicas":
                        min_isr[name] = int(entry.value)
            self.min_isr = min_isr
            await asyncio.sleep(_INTERVAL_S)

    async def _follow_groups(self) -> None:
        while True:
            assert self.snapshot
            cluster_id, is_first = self.snapshot.cluster_id, True
            async with AsyncAdmin(
                list(self._probes),
                timeout=_GROUPS_TIMEOUT_S,
                request_timeout_ms=1000,
                security=self._security,
            ) as admin:
                while self.snapshot.cluster_id == cluster_id:  # a client keeps to the cluster it began on
                    before, self.groups = self.groups, await self._read_groups(admin)
                    if self.groups != before:
                        self.publish(() if is_first else rebalances(before, self.groups, wall_ms()))
                    is_first = False
                    await asyncio.sleep(
                        self._interval_s(_INTERVAL_S + len(self.groups) * _INTERVAL_PER_GROUP_S)
                    )

    async def _read_groups(self, admin: AsyncAdmin) -> tuple[GroupView, ...]:
        """A group that cannot be read stays as it was last seen, and is marked so."""
        known = {group.description.group_id: group for group in self.groups}

        async def read(id: str) -> GroupView | None:
            try:
                return GroupView(await admin.describe_group(id), await admin.describe_lag(id))
            except KafkaliteError:
                return known[id].outdated() if id in known else None

        try:
            ids = await admin.list_groups()
            count = len(ids)
        except KafkaliteError:
            ids, count = list(known), None
        groups = tuple(filter(None, await asyncio.gather(*map(read, ids[:MAX_GROUPS]))))
        self.group_count = count
        return groups
