"""A broker of a local cluster, with the controls that its launcher can work."""

import asyncio
import functools
import os
import threading
import time
from collections.abc import Mapping, Sequence
from typing import TypeVar

import uvloop

from kafkalite.api import data
from kafkalite.api.errors import InvalidRequestError, KafkaliteError, UnavailableError
from kafkalite.api.ids import TopicPartition
from kafkalite.api.request import FROM_SELF, Request
from kafkalite.broker.broker import Broker
from kafkalite.cluster.channel import answer
from kafkalite.cluster.line import Line
from kafkalite.config.broker_config import BrokerConfig
from kafkalite.controller.log_elections import check_none_is_pending
from kafkalite.faults.armed import ArmedFault
from kafkalite.faults.disk import DiskFaults
from kafkalite.faults.kinds import AnyFault, FullDisk
from kafkalite.faults.tally import Tally
from kafkalite.metadata import znodes
from kafkalite.process import prepare_process
from kafkalite.records.batch import CONTROL, batches
from kafkalite.records.transactions import drop_aborted
from kafkalite.server import Server
from kafkalite.world.tasks import Tasks
from kafkalite_zk.session import Disconnected

R = TypeVar("R")

_FOLLOWERS_WAIT_MS = 2000
_LOOK_AHEAD_BYTES = 64 << 10


class BrokerControls:
    """The methods that the launcher can call inside one broker's process."""

    def __init__(self, server: Server, tally: Tally) -> None:
        self.serving: Broker | None = None
        self._server = server
        self._tally = tally
        self._armed: dict[int, list[ArmedFault]] = {}
        self._disk = DiskFaults(server.faults, server.config.log_dirs)

    @property
    def _broker(self) -> Broker:
        if self.serving is None:
            raise UnavailableError(f"Broker {self._server.config.broker_id} is still starting")
        return self.serving

    # How things stand

    def incarnation(self) -> str:
        return self._broker.lifecycle.incarnation

    def knows(self, incarnations: set[str]) -> bool:
        cache, factors = self._broker.metadata_cache, self._broker.config.internal_replication_factors()
        return incarnations <= {broker.incarnation for broker in cache.brokers.values()} and all(
            name in cache.topics for name, factor in factors.items() if factor <= len(incarnations)
        )

    def controller_epoch(self) -> int | None:
        controller = self._broker.lifecycle.controller
        return controller.epoch if controller and controller.is_serving else None

    async def check_elections_are_held(self) -> None:
        if (controller := self._broker.lifecycle.controller) is None:
            raise UnavailableError(f"Broker {self._server.config.broker_id} is no longer the controller")
        await check_none_is_pending(controller)

    def leader_epoch(self, partition: TopicPartition) -> tuple[int, bool]:
        """The partition's latest leader epoch that this broker knows of, and whether it leads in it."""
        epoch = self._broker.metadata_cache.state(partition).leader_epoch
        replica = self._broker.replicas.partitions.get(partition)
        return epoch, bool(replica and replica.leader and replica.leader.state.leader_epoch == epoch)

    async def epochs(self) -> dict[int, int]:
        """The epochs of the brokers that it knows. ZooKeeper must confirm its own, which may have ended."""
        broker, id = self._broker, self._server.config.broker_id
        try:
            [node] = await broker.lifecycle.session.read([f"{znodes.BROKER_IDS}/{id}"])
        except Disconnected:
            raise UnavailableError(f"Broker {id} has no connection to ZooKeeper") from None
        if node is None or node.created != broker.replicas.broker_epoch:
            raise UnavailableError(f"Broker {id} has yet to be given its roles again")
        return broker.metadata_cache.broker_epochs

    def check_is_in_sync(self, topic: str | None) -> None:
        cache, replicas = self._broker.metadata_cache, self._broker.replicas
        if replicas.is_taking_roles:
            raise UnavailableError(f"Broker {cache.config.broker_id} is still taking its roles")
        replicas.recover()
        for each in [cache.topic(topic)] if topic else cache.topics.values():
            for state in each.partitions:
                id = TopicPartition(each.name, state.index)
                if state.leader is None:
                    raise UnavailableError(f"{id} has no leader, since no live replica is sure to be whole")
                if state.isr != {replica: cache.broker_epochs.get(replica) for replica in state.replicas}:
                    raise UnavailableError(f"{id} has {sorted(state.isr)} of {list(state.replicas)} in sync")
                if id in replicas.unopened or (id in replicas.partitions and replicas.partitions[id].problem):
                    raise UnavailableError(f"A replica of {id} is offline")

    async def has_unread(self, partition: TopicPartition, offset: int) -> bool:
        """Whether a read_committed consumer has records past the offset, not counting markers and aborted
        ones.
        """
        offset = max(offset, self._broker.replicas.leading(partition)[0].log.start_offset)
        while True:
            position = data.FetchPosition(partition, offset, _LOOK_AHEAD_BYTES)
            request = data.FetchRequest((position,), 0, _LOOK_AHEAD_BYTES, read_committed=True)
            [found] = (await self.ask(request)).partitions
            if found.next_offset is None:
                return bool(found.error) or found.high_watermark is None
            visible = batches(drop_aborted(found.records, found.aborted))
            if any(not header.attributes & CONTROL for header, _ in visible):
                return True
            offset = found.next_offset

    # Work on demand

    async def ask(self, request: Request[R]) -> R:
        return await self._broker.handle(FROM_SELF, request)

    async def ask_all(self, requests: Sequence[Request[R]]) -> list[R | KafkaliteError]:
        async def outcome(request: Request[R]) -> R | KafkaliteError:
            try:
                return await self.ask(request)
            except KafkaliteError as error:
                return error

        return await asyncio.gather(*map(outcome, requests))

    def force_rebalance(self, group_id: str) -> None:
        self._broker.groups.force_rebalance(group_id)

    async def run_retention(self, topic: str) -> None:
        """Waits a moment for the in-sync followers to delete too. One that is cut off does so later."""
        self._broker.metadata_cache.topic(topic)
        await self._broker.log_maintenance.apply_retention(topic)
        held = self._broker.replicas.partitions.values()
        await asyncio.gather(
            *(
                each.await_deletion(each.log.start_offset, _FOLLOWERS_WAIT_MS)
                for each in held
                if each.leader and each.id.topic == topic
            ),
            return_exceptions=True,
        )

    async def run_compaction(self, topic: str) -> None:
        cache = self._broker.metadata_cache
        if not cache.configs[cache.topic(topic).name].compacts:
            raise InvalidRequestError(f"The cleanup.policy of {topic!r} lacks 'compact'")
        await self._broker.log_maintenance.compact(topic, force=True)

    def stop(self, hand_over: bool) -> None:
        self._server.hand_over = hand_over
        self._server.stop()

    # Faults

    def inject(self, number: int, faults: Sequence[AnyFault]) -> None:
        self._armed[number] = [
            ArmedFault(fault, functools.partial(self._tally.add, number, fault.times)) for fault in faults
        ]
        for armed in self._armed[number]:
            self._server.faults.arm(armed)
        if self.serving:
            self.hook_disk()

    def hook_disk(self) -> None:
        """Not while it starts: that would only keep it from starting."""
        if any(armed.fault == FullDisk() for armed in self._server.faults.armed):
            self._disk.hook()

    def lift(self, number: int) -> None:
        for armed in self._armed.pop(number, ()):
            self._server.faults.lift(armed)
            if armed.fault == FullDisk() and self.serving:
                self.serving.replicas.recover()

    def expire_session(self) -> None:
        threading.Thread(target=self._broker.lifecycle.session.abandon).start()

    def stall(self, seconds: float) -> None:
        asyncio.get_running_loop().call_soon(time.sleep, seconds)

    def crash_before_file_change(self, number: int, folder: str) -> None:
        self._disk.crash_before_change(number, folder)

    def cancel_crash(self) -> None:
        self._disk.cancel_crash()

    def cut_power(self) -> None:
        for partition in self._broker.replicas.partitions.values():
            partition.log.drop_unsynced()
        os._exit(1)


def run_broker(
    properties: Mapping[str, str],
    launcher: Line,
    tally: Tally,
    faults: Mapping[int, Sequence[AnyFault]],
) -> None:
    """Runs a broker. It sends the launcher None once it serves, or the error that kept it from starting."""
    tasks = Tasks()

    def take_call(controls: BrokerControls) -> None:
        try:
            if work := answer(launcher, controls):
                tasks.start(work)
        except (EOFError, OSError):
            os._exit(1)

    async def serve() -> None:
        server = Server(BrokerConfig.parse(properties))
        controls = BrokerControls(server, tally)
        for number, standing in faults.items():
            controls.inject(number, standing)
        asyncio.get_running_loop().add_reader(launcher.fileno(), take_call, controls)
        os.set_blocking(launcher.fileno(), True)  # uvloop has undone that, and a large message would break
        try:
            async with server.running() as controls.serving:
                controls.hook_disk()
                launcher.send((None, None))
                await server.ended()
        except KafkaliteError as error:
            launcher.send((None, error))
            raise

    prepare_process()
    uvloop.new_event_loop().run_until_complete(serve())
