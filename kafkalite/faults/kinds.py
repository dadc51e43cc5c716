"""Each kind of fault, as a value that the launcher sends to a broker."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from kafkalite.api.errors import ErrorCode, KafkaliteError

# The points in a broker that are not requests.
ReplicationPoint = Literal["ReplicaFetch", "ReplicaReply"]  # as such a message arrives
WritePoint = Literal["ZooKeeperWrite", "Eviction"]  # before the controller's write, or with ".reply" after
Point = Literal[ReplicationPoint, WritePoint, "Sync"]

REGISTRY_API = "SchemaRegistry"  # stands for every call of its REST API
SPARED_CLIENT_ID = "kafkalite-launcher"  # that of `cluster.produce` and `records`, which meet no RequestFault

Action = Literal["hold", "drop", "fail"]


class InjectedError(KafkaliteError):
    """The error of a `Fail`. It is not of its code's class, so nothing in the broker retries it unseen."""


class ReplyLost(Exception):
    """A request has taken effect, and a fault says that its listener must not answer it."""


@dataclass(frozen=True, slots=True)
class Fault:
    """Acts on whatever reaches one point inside a broker.

    The point is a `Point`, or the name of a request as the broker takes it, such as "ProduceRequest". With
    ".reply" after a request's name, it is the moment after the work.
    """

    point: str
    action: Action = "hold"  # held messages go on, in order, when the fault is lifted
    peer: int | None = None  # only replication messages from this broker
    times: int | None = None  # only the first so many
    code: ErrorCode = ErrorCode.NETWORK_EXCEPTION  # to fail with


@dataclass(frozen=True, slots=True)
class Fail:
    """Answers with this error, and applies nothing."""

    code: ErrorCode


@dataclass(frozen=True, slots=True)
class FailWithStatus:
    """The schema registry's `Fail`."""

    error_code: int  # an HTTP status, or one of Confluent's codes, which begin with theirs


@dataclass(frozen=True, slots=True)
class DelayReply:
    delay_s: float


@dataclass(frozen=True, slots=True)
class LoseReply:
    pass


Effect = Fail | FailWithStatus | DelayReply | LoseReply


@dataclass(frozen=True, slots=True)
class RequestFault:
    """Acts once on each request that a client sends to one API. A limit that is None limits nothing."""

    api: str
    effect: Effect
    topic: str | None = None
    partition: int | None = None
    group: str | None = None
    client_id: str | None = None
    user: str | None = None
    times: int | None = None


@dataclass(frozen=True, slots=True)
class LinkCut:
    """Nothing passes between the broker and this peer, or with None any peer."""

    peer: int | None = None
    times: ClassVar[None] = None


@dataclass(frozen=True, slots=True)
class ZooKeeperCut:
    times: ClassVar[None] = None


@dataclass(frozen=True, slots=True)
class FullDisk:
    times: ClassVar[None] = None


AnyFault = Fault | RequestFault | LinkCut | ZooKeeperCut | FullDisk
