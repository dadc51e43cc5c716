"""A fault that a local cluster's broker can be told to suffer."""

from dataclasses import dataclass
from typing import Literal

from kafkalite.model.errors import ErrorCode

LINK = "Link"
ZOOKEEPER = "ZooKeeper"
DISK = "Disk"


class ReplyLost(Exception):
    """A request has taken effect, and a fault says that its listener must not answer it."""


@dataclass(frozen=True, slots=True)
class Fault:
    """Acts on messages that reach a point in a broker.

    A point is the name of a message that the broker receives ("ProduceRequest", "AlterIsrRequest",
    "ReplicaFetch", "ReplicaReply"...), "ZooKeeperWrite" or "Eviction" before the controller's writes, or
    "Sync". With ".reply" after a request's name or "ZooKeeperWrite", it is the moment after the work.

    The rest are what Cluster's own faults are made of. Kafka's name for a call ("Produce") is that call from
    a client. LINK and ZOOKEEPER hold all that crosses them, and DISK fails every write.
    """

    point: str
    # Held messages go on, in order, when the fault is lifted. Only a client's reply is delayed or lost.
    action: Literal["hold", "drop", "fail", "delay", "lose"] = "hold"
    peer: int | None = None  # only messages from this broker
    times: int | None = None  # only the first so many
    code: ErrorCode = ErrorCode.NETWORK_EXCEPTION  # to fail with
    delay_s: float = 0
    # Only the calls, or the parts of them, that name these.
    topic: str | None = None
    partition: int | None = None
    group: str | None = None
