"""The faults in force in one broker, and the points at which they act. A deployed broker has none."""

import asyncio
import threading
from collections.abc import Callable

from kafkalite.api.errors import error_for
from kafkalite.faults.kinds import AnyFault, Fault, FullDisk, LinkCut, Point, ZooKeeperCut


class ArmedFault:
    def __init__(self, fault: AnyFault, count: Callable[[], bool]) -> None:
        """`count` counts one more firing, unless the fault is spent."""
        self.fault = fault
        self._count = count
        self.lifted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.lifted_for_threads = threading.Event()

    def fire(self) -> bool:
        """Whether it acts this time."""
        return not self.lifted.done() and self._count()


class Faults:
    def __init__(self) -> None:
        self.armed: list[ArmedFault] = []  # replaced and never changed, because readers await and are threads

    def arm(self, armed: ArmedFault) -> None:
        self.armed = [*self.armed, armed]

    def lift(self, armed: ArmedFault) -> None:
        self.armed = [each for each in self.armed if each is not armed]
        armed.lifted.set_result(None)
        armed.lifted_for_threads.set()

    async def passing(self, point: Point | type, peer: int | None = None, *, is_done: bool = False) -> None:
        """Awaited at a point, or a request of this type, before the work or once it `is_done`.

        `peer` is the broker that a replication message has come from.
        """
        if not self.armed:
            return
        name = (point if isinstance(point, str) else point.__name__) + (".reply" if is_done else "")
        for armed in self.armed:
            match fault := armed.fault:
                case LinkCut() if peer is not None and fault.peer in (None, peer) and armed.fire():
                    await asyncio.wait([armed.lifted])
                case Fault() if fault.point == name and fault.peer in (None, peer) and armed.fire():
                    if fault.action == "fail":
                        raise error_for(fault.code, f"A fault was injected at {name}")
                    if fault.action == "drop":
                        await asyncio.Future()  # until the sender gives up on its connection
                    await asyncio.wait([armed.lifted])

    def cut_to(self, peer: int) -> ArmedFault | None:
        """The fault that has cut the link to another broker, if any."""
        return self._meet(LinkCut(), LinkCut(peer)) if self.armed else None

    def is_disk_full(self) -> bool:
        return self._meet(FullDisk()) is not None

    def reaches_zookeeper(self, timeout_s: float) -> bool:
        """For kazoo's thread, which waits here while the link is cut."""
        cut = self._meet(ZooKeeperCut())
        return cut is None or (cut.lifted_for_threads.wait(timeout_s) and not self._meet(ZooKeeperCut()))

    def _meet(self, *faults: AnyFault) -> ArmedFault | None:
        """The first of these that is in force, which fires. Any thread may ask."""
        return next((armed for armed in self.armed if armed.fault in faults and armed.fire()), None)
