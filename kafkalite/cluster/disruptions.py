"""The faults that last: of the network between a cluster's processes, and of its clients' requests."""

from typing import Any, TypedDict, Unpack

from kafkalite.api.errors import InvalidRequestError, StartError
from kafkalite.cluster.injection import REGISTRY, InjectedFault, Injector, Placement, request_table
from kafkalite.cluster.operations import Operations
from kafkalite.cluster.processes import LocalBroker
from kafkalite.faults.checks import checked_request_fault, failure
from kafkalite.faults.kinds import (
    REGISTRY_API,
    DelayReply,
    Effect,
    Fault,
    LinkCut,
    LoseReply,
    RequestFault,
    ZooKeeperCut,
)


class Scope(TypedDict, total=False):
    topic: str | None
    partition: int | None
    group: str | None
    client_id: str | None
    user: str | None  # as in `users`, or a certificate's subject
    broker: int | None
    times: int | None  # on all brokers together


class Disruptions(Operations):
    """The methods of Cluster that cut links and make requests fail."""

    _injector: Injector

    @property
    def faults(self) -> list[InjectedFault]:
        """The faults that have not been lifted."""
        return list(self._injector.in_force)

    def cut_link(self, a: int, b: int) -> InjectedFault:
        """Cuts the link between two brokers.

        The two brokers hear nothing from each other. Clients still reach both.
        """
        if self.broker(a) is self.broker(b):
            raise InvalidRequestError(f"A link has two ends, and both are broker {a}")
        ends = [(a, LinkCut(b)), (b, LinkCut(a))]
        return self._injector.inject(f"the cut between brokers {a} and {b}", ends)

    def cut_zookeeper(self, id: int) -> InjectedFault:
        """Cuts a broker from ZooKeeper.

        The broker goes on serving, and the others take its roles when its session ends.
        """
        description = f"the cut between broker {id} and ZooKeeper"
        return self._injector.inject(description, [(self.broker(id).id, ZooKeeperCut())])

    def isolate(self, id: int) -> InjectedFault:
        """Cuts the broker off from ZooKeeper and from every other broker. Clients still reach it."""
        ends: list[Placement] = [(self.broker(id).id, ZooKeeperCut()), (id, LinkCut()), (None, LinkCut(id))]
        return self._injector.inject(f"the isolation of broker {id}", ends)

    def hold_follower(self, id: int) -> InjectedFault:
        """Stops a broker's replication.

        The broker copies nothing from any leader, and so leaves each ISR that is written to.
        """
        description = f"the hold on follower {id}"
        return self._injector.inject(description, [(self.broker(id).id, Fault("ReplicaReply"))])

    def fail_requests(self, api: str, error: str | int, **scope: Unpack[Scope]) -> InjectedFault:
        """Answers with this error of Kafka's, and applies nothing. The rest of a request is served.

        For the API "SchemaRegistry", the error is an HTTP status or one of Confluent's codes.
        """
        effect, name = failure(api, error)
        return self._inject_at(api, effect, f"{name} for", scope)

    def delay_replies(self, api: str, seconds: float, **scope: Unpack[Scope]) -> InjectedFault:
        """Applies a request at once, and answers it late."""
        return self._inject_at(api, DelayReply(seconds), "the delay of", scope)

    def lose_replies(self, api: str, **scope: Unpack[Scope]) -> InjectedFault:
        """Applies a request, and breaks the connection in place of the answer."""
        return self._inject_at(api, LoseReply(), "the lost replies to", scope)

    def _check_can_start(self, broker: LocalBroker) -> None:
        """A broker that is cut off from ZooKeeper or the controller cannot start, so refuse at once."""
        if broker.is_cut_from_zookeeper:
            raise StartError(f"Broker {broker.id} cannot start while it is cut off from ZooKeeper")
        cut = {fault.peer for fault in self._injector.within(broker.id) if isinstance(fault, LinkCut)}
        for id, epoch in self._ask_each("controller_epoch").items() if cut else ():
            if epoch is not None and id in cut - {broker.id}:
                raise StartError(f"Broker {broker.id} cannot start while it is cut off from the controller")

    def _inject_at(self, api: str, effect: Effect, description: str, scope: Scope) -> InjectedFault:
        for name in scope.keys() - Scope.__annotations__.keys():
            raise TypeError(f"A fault takes {', '.join(Scope.__annotations__)}, and not {name}")
        limits: dict[str, Any] = {name: value for name, value in scope.items() if value is not None}
        limits_text = "".join(f", {name}={value!r}" for name, value in limits.items())
        if (id := limits.pop("broker", None)) is not None:
            self.broker(id)
        fault = checked_request_fault(RequestFault(api, effect, **limits), request_table())
        if fault.api == REGISTRY_API:
            if id is not None:
                raise InvalidRequestError(f"A fault of {REGISTRY_API} cannot be limited to a broker")
            id = REGISTRY
        return self._injector.inject(f"{description} {fault.api}{limits_text}", [(id, fault)])
