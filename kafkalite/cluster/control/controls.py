"""Works a control that is given by its name, with arguments and a result that JSON can carry."""

import math
import threading
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from kafkalite.api.controls import ARGUMENTS, CONTROLS
from kafkalite.api.errors import InvalidRequestError, TimedOutError
from kafkalite.cluster.injection import InjectedFault
from kafkalite.cluster.processes import LocalBroker, Process
from kafkalite.faults.checks import known_name
from kafkalite.faults.kinds import LinkCut, ZooKeeperCut

if TYPE_CHECKING:
    from kafkalite.cluster.cluster import Cluster

_KIND_NAMES = {int: "a whole number", float: "a fraction", str: "text", dict: "an object"}


class Controls:
    """Any thread may use it. A control is a method here, or else one of a process or of the cluster."""

    def __init__(self, cluster: "Cluster") -> None:
        self._cluster = cluster
        # So that two callers cannot both start one process, or both add the same broker.
        self._locks = defaultdict[object, threading.Lock](threading.Lock)
        self._faults: dict[int, InjectedFault] = {}  # all that a caller was told of, lifted ones too

    def perform(self, name: str, given: Mapping[str, Any]) -> Any:
        name = known_name(name, CONTROLS, "a control")
        arguments = _checked(name, given)
        if hasattr(self, name):
            return self._shown(getattr(self, name)(**arguments))
        if hasattr(self._cluster, name):
            return self._shown(getattr(self._cluster, name)(**arguments))
        process = self.describe(arguments.pop("process" if "process" in arguments else "id"))
        with self._locks[process]:
            if name in ("pause", "resume") and not process.is_running:
                raise InvalidRequestError(f"{process.name} is not running: start it first")
            return self._shown(getattr(process, name)(**arguments) or process)

    def brokers(self) -> list[dict[str, Any]]:
        try:
            controller = self._cluster.controller(0)
        except TimedOutError:
            controller = None
        return [self._shown(each) | {"controller": each.id == controller} for each in self._cluster.brokers]

    def describe(self, process: int | str) -> Process:
        if isinstance(process, int):
            return self._cluster.broker(process)
        if process.lower() != "zookeeper":
            raise InvalidRequestError(f"A process is a broker's id or 'zookeeper', not {process!r:.100}")
        if self._cluster.local_zookeeper is None:
            raise InvalidRequestError("This cluster was given a ZooKeeper, and has none of its own")
        return self._cluster.local_zookeeper

    def add_broker(self) -> LocalBroker:
        with self._locks[self._cluster]:
            return self._cluster.add_broker()

    def rejoin(self, id: int) -> LocalBroker:
        for fault in self._cluster.faults:
            if all(cut in fault.within(id) for cut in (ZooKeeperCut(), LinkCut())):
                fault.lift()
        return self._cluster.broker(id)

    def faults(self) -> list[object]:
        return [self._shown(each) for each in self._cluster.faults]

    def describe_fault(self, fault: int) -> InjectedFault:
        if fault not in self._faults:
            raise InvalidRequestError(f"There is no fault {fault}")
        return self._faults[fault]

    def wait_for_fault(self, fault: int, **options: Any) -> InjectedFault:
        (found := self.describe_fault(fault)).wait(**options)
        return found

    def lift(self, fault: int) -> InjectedFault:
        (found := self.describe_fault(fault)).lift()
        return found

    def _shown(self, result: object) -> Any:
        if isinstance(result, InjectedFault):
            self._faults[result.number] = result
            return {"fault": result.number, "description": result.description, "fired": result.fired}
        if not isinstance(result, Process):
            return result
        is_running = result.is_running
        shown = {
            "state": "stopped" if not is_running else "paused" if result.is_paused else "running",
            "pid": result.pid if is_running else None,
            "log_file": str(result.log_file),
        }
        if not isinstance(result, LocalBroker):
            return shown
        addresses = {"kafka": result.kafka_address, "grpc": result.grpc_address}
        return {"id": result.id, **shown, **addresses, "log_dir": str(result.log_dir)}


def _checked(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """A null is the same as no argument."""
    required = CONTROLS[name].required.split()
    taken = required + CONTROLS[name].optional.split()
    arguments = {key: value for key, value in given.items() if value is not None}
    for key, value in arguments.items():
        if key not in taken:
            raise InvalidRequestError(f"{name} takes {', '.join(taken) or 'nothing'}, and not {key!r:.100}")
        if type(value) not in (kinds := ARGUMENTS[key].kinds):
            expected = " or ".join(_KIND_NAMES[kind] for kind in kinds)
            raise InvalidRequestError(f"{key} must be {expected}, not {value!r:.100}")
        if isinstance(value, int | float) and not 0 <= value < math.inf and key != "error":
            raise InvalidRequestError(f"{key} must be finite and not negative, not {value!r:.100}")
    if missing := [key for key in required if key not in arguments]:
        raise InvalidRequestError(f"{name} needs {' and '.join(missing)}")
    return arguments
