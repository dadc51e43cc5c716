"""A fault that a local cluster's broker can be told to suffer."""

from dataclasses import dataclass
from typing import Literal

from kafkalite.model.errors import ErrorCode


class ReplyLost(Exception):
    """A request has taken effect, and a fault says that its listener must not answer it."""


@dataclass(frozen=True, slots=True)
class Fault:
    """Acts on messages that reach a point in a broker.

    A point is the name of a message that the broker receives ("ProduceRequest", "AlterIsrRequest",
    "ReplicaFetch", "ReplicaReply"...), "ZooKeeperWrite" or "Eviction" before the controller's writes, or
    "Sync". With ".reply" after a request's name or "ZooKeeperWrite", it is the moment after the work.
    """

    point: str
    action: Literal["hold", "drop", "fail"] = (
        "hold"  # held messages go on, in order, when the fault is lifted
    )
    peer: int | None = None  # only replication messages from this broker
    times: int | None = None  # only the first so many
    code: ErrorCode = ErrorCode.NETWORK_EXCEPTION  # to fail with
