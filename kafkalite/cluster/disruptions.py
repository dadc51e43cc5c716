"""The faults that last: of the network between a cluster's processes, and of its clients' requests."""

import difflib
import math
from collections.abc import Collection
from dataclasses import replace
from typing import TypedDict, Unpack

from kafkalite.cluster.injection import InjectedFault, Injector
from kafkalite.cluster.operations import Operations
from kafkalite.cluster.processes import LocalBroker
from kafkalite.model.calls import KAFKA_CALLS
from kafkalite.model.errors import ErrorCode, InvalidRequestError, StartError
from kafkalite.model.faults import LINK, ZOOKEEPER, Fault
from kafkalite.model.ids import check_topic_name

_ERRORS = {code.name: code for code in ErrorCode if code} | {
    "NOT_LEADER_FOR_PARTITION": ErrorCode.NOT_LEADER_OR_FOLLOWER
}


class Scope(TypedDict, total=False):
    topic: str | None
    partition: int | None
    group: str | None
    broker: int | None
    times: int | None  # on all brokers together


class Disruptions(Operations):
    _injector: Injector

    @property
    def faults(self) -> list[InjectedFault]:
        """Those that have not been lifted."""
        return list(self._injector.in_force)

    def cut_link(self, a: int, b: int) -> InjectedFault:
        """The two brokers hear nothing from each other. Clients still reach both."""
        if self.broker(a) is self.broker(b):
            raise InvalidRequestError(f"A link has two ends, and both are broker {a}")
        ends = [(a, Fault(LINK, peer=b)), (b, Fault(LINK, peer=a))]
        return self._injector.inject(f"the cut between brokers {a} and {b}", ends)

    def cut_zookeeper(self, id: int) -> InjectedFault:
        """The broker goes on serving, and the others take its roles when its session ends."""
        description = f"the cut between broker {id} and ZooKeeper"
        return self._injector.inject(description, [(self.broker(id).id, Fault(ZOOKEEPER))])

    def isolate(self, id: int) -> InjectedFault:
        """Cuts the broker off from ZooKeeper and from every other broker. Clients still reach it."""
        ends = [(self.broker(id).id, Fault(ZOOKEEPER)), (id, Fault(LINK)), (None, Fault(LINK, peer=id))]
        return self._injector.inject(f"the isolation of broker {id}", ends)

    def hold_follower(self, id: int) -> InjectedFault:
        """The broker copies nothing from any leader, and so leaves each ISR that is written to."""
        description = f"the hold on follower {id}"
        return self._injector.inject(description, [(self.broker(id).id, Fault("ReplicaReply"))])

    def fail_requests(self, api: str, error: str | int, **scope: Unpack[Scope]) -> InjectedFault:
        """Answers with this error of Kafka's, and applies nothing. The rest of a request is served."""
        code = _error_code(error)
        return self._inject_at(Fault(_api(api), "fail", code=code), f"{code.name} for", scope)

    def delay_replies(self, api: str, seconds: float, **scope: Unpack[Scope]) -> InjectedFault:
        """Applies a request at once, and answers it late."""
        if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
            raise InvalidRequestError(f"A delay must be some seconds, not {seconds!r}")
        return self._inject_at(Fault(f"{_api(api)}.reply", "delay", delay_s=seconds), "the delay of", scope)

    def lose_replies(self, api: str, **scope: Unpack[Scope]) -> InjectedFault:
        """Applies a request, and breaks the connection in place of the answer."""
        return self._inject_at(Fault(f"{_api(api)}.reply", "lose"), "the lost replies to", scope)

    def _check_can_start(self, broker: LocalBroker) -> None:
        """It would only wait, for a minute, to be given its roles."""
        if broker.is_cut_from_zookeeper:
            raise StartError(f"Broker {broker.id} cannot start while it is cut off from ZooKeeper")
        cut = {fault.peer for fault in self._injector.within(broker.id) if fault.point == LINK}
        for id, epoch in self._ask_each("controller_epoch").items() if cut else ():
            if epoch is not None and id in cut - {broker.id}:
                raise StartError(f"Broker {broker.id} cannot start while it is cut off from the controller")

    def _inject_at(self, fault: Fault, effect: str, scope: Scope) -> InjectedFault:
        api = fault.point.removesuffix(".reply")
        _check_scope(api, scope)
        if (id := scope.get("broker")) is not None:
            self.broker(id)
        fault = replace(
            fault,
            topic=scope.get("topic"),
            partition=scope.get("partition"),
            group=scope.get("group"),
            times=scope.get("times"),
        )
        limits = "".join(f", {name}={value!r}" for name, value in scope.items() if value is not None)
        return self._injector.inject(f"{effect} {api}{limits}", [(id, fault)])


def _check_scope(api: str, scope: Scope) -> None:
    for name in scope.keys() - Scope.__annotations__.keys():
        raise TypeError(f"A fault takes {', '.join(Scope.__annotations__)}, and not {name}")
    call, topic, partition, times = (
        KAFKA_CALLS[api],
        scope.get("topic"),
        scope.get("partition"),
        scope.get("times"),
    )
    limits = {"topic": call.parts or call.topic, "partition": call.parts, "group": call.names_a_group}
    for name, is_possible in limits.items():
        if scope.get(name) is not None and not is_possible:
            raise InvalidRequestError(f"A fault of {api} cannot be limited to a {name}")
    if topic is not None:
        check_topic_name(topic)
    if partition is not None and (topic is None or not isinstance(partition, int) or partition < 0):
        raise InvalidRequestError(f"partition must be a number from 0, with its topic; not {partition!r}")
    if times is not None and (not isinstance(times, int) or times < 1):
        raise InvalidRequestError(f"times must be a whole number from 1, not {times!r}")


def _api(name: str) -> str:
    return _known(name, KAFKA_CALLS, "a Kafka API that takes faults")


def _error_code(error: str | int) -> ErrorCode:
    if isinstance(error, int) and error in _ERRORS.values():
        return ErrorCode(error)
    return _ERRORS[_known(error, _ERRORS, "one of Kafka's errors in kafkalite.ErrorCode")]


def _known(given: object, names: Collection[str], what: str) -> str:
    by_folded = {name.lower(): name for name in names}
    if (folded := str(given)[:100].lower()) in by_folded:
        return by_folded[folded]
    close = [by_folded[each] for each in difflib.get_close_matches(folded, by_folded)]
    hint = f"Did you mean {' or '.join(close)}?" if close else f"Choose from {', '.join(sorted(names))}"
    raise InvalidRequestError(f"{given!r:.100} is not {what}. {hint}")
