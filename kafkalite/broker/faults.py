"""The points at which a local cluster can hold, drop or fail a message. A deployed broker has none."""

import asyncio
import threading
from collections.abc import Callable

from kafkalite.model.errors import error_for
from kafkalite.model.faults import LINK, ZOOKEEPER, Fault


class ArmedFault:
    def __init__(self, fault: Fault, fire: Callable[[], bool]) -> None:
        """`fire` counts one more firing, unless the fault is spent."""
        self.fault = fault
        self.fire = fire
        self.lifted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.lifted_for_threads = threading.Event()

    def is_at(self, point: str, peer: int | None) -> bool:
        fault = self.fault
        is_here = fault.point == point or (fault.point == LINK and peer is not None)
        return is_here and fault.peer in (None, peer) and not self.lifted.done()


class Faults:
    def __init__(self) -> None:
        self.armed: list[ArmedFault] = []  # replaced and never changed, because readers await and are threads

    def arm(self, armed: ArmedFault) -> None:
        self.armed = [*self.armed, armed]

    def lift(self, armed: ArmedFault) -> None:
        self.armed = [each for each in self.armed if each is not armed]
        armed.lifted.set_result(None)
        armed.lifted_for_threads.set()

    def meet(self, point: str, peer: int | None = None) -> ArmedFault | None:
        """The first fault that fires at this point. Any thread may ask."""
        return next((armed for armed in self.armed if armed.is_at(point, peer) and armed.fire()), None)

    async def passing(self, point: str, peer: int | None = None) -> None:
        for armed in self.armed:
            if armed.is_at(point, peer) and armed.fire():
                match armed.fault.action:
                    case "hold":
                        await asyncio.wait([armed.lifted])
                    case "drop":
                        await asyncio.Future()  # until the sender gives up on its connection
                    case "fail":
                        raise error_for(armed.fault.code, f"A fault was injected at {point}")

    def reaches_zookeeper(self, timeout_s: float) -> bool:
        """For kazoo's thread, which waits here while the link is cut."""
        cut = self.meet(ZOOKEEPER)
        return cut is None or (cut.lifted_for_threads.wait(timeout_s) and self.meet(ZOOKEEPER) is None)
