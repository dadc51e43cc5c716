"""A broker of a local cluster, with the controls that its launcher can work."""

import asyncio
import itertools
import os
import sys
import threading
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection

import uvloop

from kafkalite.broker.broker import Broker
from kafkalite.broker.faults import ArmedFault
from kafkalite.cluster.channel import answer
from kafkalite.model.broker_config import BrokerConfig
from kafkalite.model.errors import KafkaliteError
from kafkalite.model.faults import Fault
from kafkalite.model.ids import TopicPartition
from kafkalite.process import prepare_process
from kafkalite.server import Server


class Controls:
    def __init__(self, server: Server, broker: Broker) -> None:
        self._server = server
        self._broker = broker
        self._faults: list[ArmedFault] = []

    def incarnation(self) -> str:
        return self._broker.membership.incarnation

    def knows(self, incarnations: set[str]) -> bool:
        view, factors = self._broker.view, self._broker.config.internal_replication_factors()
        return incarnations <= {broker.incarnation for broker in view.brokers.values()} and all(
            name in view.topics for name, factor in factors.items() if factor <= len(incarnations)
        )

    def controller_epoch(self) -> int | None:
        controller = self._broker.membership.controller
        return controller.epoch if controller and controller.is_serving else None

    def leader_epoch(self, partition: TopicPartition) -> tuple[int, bool]:
        """The latest that this broker knows of, and whether it leads in it."""
        replica = self._broker.replicas.partitions.get(partition)
        return self._broker.view.state(partition).leader_epoch, bool(replica and replica.leader)

    def stop(self, hand_over: bool) -> None:
        self._server.hand_over = hand_over
        self._server.stop()

    def inject(self, fault: Fault) -> int:
        self._faults.append(ArmedFault(fault))
        self._broker.faults.armed = [*self._broker.faults.armed, self._faults[-1]]
        return len(self._faults) - 1

    def fired(self, number: int) -> int:
        return self._faults[number].fired

    def lift(self, number: int) -> int:
        armed = self._faults[number]
        armed.lifted.set()
        self._broker.faults.armed = [each for each in self._broker.faults.armed if each is not armed]
        return armed.fired

    def expire_session(self) -> None:
        threading.Thread(target=self._broker.membership.session.abandon).start()

    def stall(self, seconds: float) -> None:
        asyncio.get_running_loop().call_soon(time.sleep, seconds)

    def crash_before_file_change(self, number: int, folder: str) -> None:
        changes = itertools.count(1)

        def audit(event: str, arguments: tuple[object, ...]) -> None:
            if (
                event in ("os.rename", "os.remove")
                and folder in str(arguments[0])
                and next(changes) == number
            ):
                os._exit(1)

        sys.addaudithook(audit)

    def cut_power(self) -> None:
        for partition in self._broker.replicas.partitions.values():
            partition.log.drop_unsynced()
        os._exit(1)


def run_broker(properties: Mapping[str, str], launcher: Connection) -> None:
    """Its first message to the launcher is None once it serves, or the error that kept it from starting."""

    def take_call(controls: Controls) -> None:
        try:
            answer(launcher, controls)
        except (EOFError, OSError):
            os._exit(1)

    async def serve() -> None:
        server = Server(BrokerConfig.parse(properties))
        try:
            async with server.running() as broker:
                launcher.send((None, None))
                asyncio.get_running_loop().add_reader(launcher.fileno(), take_call, Controls(server, broker))
                await server.ended()
        except KafkaliteError as error:
            launcher.send((None, error))
            raise

    prepare_process()
    uvloop.new_event_loop().run_until_complete(serve())
