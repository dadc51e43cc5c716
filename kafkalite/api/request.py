"""What every request shares: it names the type of its answer, and comes with a context that says who asks."""

import enum
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

R_co = TypeVar("R_co", covariant=True)

# Array elements in one request, at all depths together. Serving this many holds the loop for about a second;
# ten times as many would cost the broker its ZooKeeper session.
MAX_ELEMENTS = 50_000

ANONYMOUS = "User:ANONYMOUS"  # Kafka's principal for a client of a listener that does not authenticate
BROKER_PRINCIPAL = "Broker:kafkalite"  # not of the type User, so no login or certificate can give it
UNSUPPORTED_MARK = "Unsupported request from"  # by which such a line of a broker's log is found


class Request(Generic[R_co]):
    """A request that fails as a whole raises. One that fails in part has an `error` on each part."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Done:
    """The answer of a request that has nothing to report."""


@dataclass(frozen=True, slots=True)
class ListenerRequest(Request[Done]):
    """Stands for a call that a listener answers itself, such as ApiVersions, so that it too has a row."""

    api: str
    topics: tuple[str, ...] = ()
    group_id: str | None = None


@dataclass(frozen=True, slots=True)
class Identity:
    """Who asks. The listener has verified the principal and seen the host. The client id is only a claim."""

    principal: str = ANONYMOUS  # "User:" and then a SASL name, or a certificate's subject
    host: str = ""
    client_id: str = ""


class Origin(enum.Enum):
    CLIENT = enum.auto()  # directly, or through a gateway
    FORWARDED = enum.auto()  # a client's request that another broker took, and passed to the controller
    PEER = enum.auto()  # a broker, for itself
    LOCAL = enum.auto()  # this process: its launcher's controls and its metrics. No fault touches these


class Subject(NamedTuple):
    """What one part of a request is about, as far as it says."""

    topic: str | None = None
    partition: int | None = None
    group: str | None = None


@dataclass(slots=True)
class ApiCall:
    """One request on the wire, which a listener may put to the broker as several."""

    api: str  # Kafka's name, such as "CreateTopics"
    # Both stay empty while no fault is in force.
    failed_by: set[object] = field(default_factory=set)  # the faults that have fired, and do not count again
    served: list[Subject] = field(default_factory=list)


# Of one connection, by the name of each limit that it has met: the allowance, and when its own turn comes.
Turns = dict[str, tuple[object, float]]


class RequestContext(NamedTuple):
    identity: Identity
    origin: Origin = Origin.CLIENT
    call: ApiCall | None = None  # None if the request is the whole of what came on the wire
    turns: Turns | None = None  # None where no quota applies, as for a call that becomes further requests


FROM_PEER = RequestContext(Identity(BROKER_PRINCIPAL), Origin.PEER)
FROM_SELF = RequestContext(Identity(BROKER_PRINCIPAL), Origin.LOCAL)
