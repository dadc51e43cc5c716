"""The points at which a local cluster can hold, drop or fail a message. A deployed broker has none."""

import asyncio
from dataclasses import dataclass, field

from kafkalite.model.errors import error_for
from kafkalite.model.faults import Fault


@dataclass(slots=True)
class ArmedFault:
    fault: Fault
    fired: int = 0
    lifted: asyncio.Event = field(default_factory=asyncio.Event)

    def matches(self, point: str, peer: int | None) -> bool:
        fault = self.fault
        is_spent = self.lifted.is_set() or (fault.times is not None and self.fired >= fault.times)
        return not is_spent and fault.point == point and fault.peer in (None, peer)


class Faults:
    def __init__(self) -> None:
        self.armed: list[ArmedFault] = []

    async def passing(self, point: str, peer: int | None = None) -> None:
        for armed in self.armed:
            if armed.matches(point, peer):
                armed.fired += 1
                match armed.fault.action:
                    case "hold":
                        await armed.lifted.wait()
                    case "drop":
                        await asyncio.Future()  # until the sender gives up on its connection
                    case "fail":
                        raise error_for(armed.fault.code, f"A fault was injected at {point}")
