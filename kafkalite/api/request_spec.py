"""The form of a row in the broker's request table, and what can be read from a request by its row."""

import enum
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from kafkalite.api.admin import DeleteTopicRequest
from kafkalite.api.control import Topic
from kafkalite.api.ids import TopicPartition
from kafkalite.api.request import Origin, RequestContext, Subject

B = TypeVar("B")

CLUSTER_NAME = "kafka-cluster"  # Kafka's name for the one resource of the type CLUSTER


class ResourceType(enum.IntEnum):
    """With Kafka's codes."""

    TOPIC = 2
    GROUP = 3
    CLUSTER = 4
    TRANSACTIONAL_ID = 5
    # Kafka's tools know these two, so their ACLs are kept, although no request needs them.
    DELEGATION_TOKEN = 6
    USER = 7


class AclOperation(enum.IntEnum):
    """With Kafka's codes."""

    ALL = 2
    READ = 3
    WRITE = 4
    CREATE = 5
    DELETE = 6
    ALTER = 7
    DESCRIBE = 8
    CLUSTER_ACTION = 9
    DESCRIBE_CONFIGS = 10
    ALTER_CONFIGS = 11
    IDEMPOTENT_WRITE = 12
    CREATE_TOKENS = 13
    DESCRIBE_TOKENS = 14
    TWO_PHASE_COMMIT = 15


class Need(NamedTuple):
    """An operation that the caller must be allowed on each resource of a type that the request names."""

    operation: AclOperation
    resource: ResourceType
    or_on_cluster: AclOperation | None = None  # this will do in its place
    # What is needed where the request names none: "nothing"; the operation on each that the answer would list
    # ("listed"), on "any" one at all, or on the "cluster".
    if_unnamed: Literal["nothing", "listed", "any", "cluster"] = "nothing"
    withheld: str | None = (
        None  # without the operation, the request is served with this field of its answer empty
    )


class Parts(NamedTuple):
    """The partitions of a request in which each has an outcome of its own."""

    field: str  # of the request, which lists them
    answers: str = "partitions"  # the answer's field that lists the outcomes
    # Makes a part's outcome from its error, where outcomes go by order. Else they are PartitionOutcomes.
    failed: Callable[..., Any] | None = None
    is_all_or_none: bool = False  # if an ACL denies one, the others are not attempted
    has_own_error: bool = True  # else, where some are refused, the failure of the rest is each one's outcome


@dataclass(frozen=True)  # no slots: with them, a generic one cannot be made through its alias
class RequestSpec(Generic[B]):
    """All that a broker, of the type B, knows of one kind of request."""

    request: type
    api: str  # Kafka's name for the call, by which faults and metrics know it
    handler: Callable[[B, RequestContext, Any], Awaitable[Any]]
    needs: tuple[Need, ...]  # of a client. A broker that asks for itself needs only to be one
    senders: tuple[Origin, ...] = (Origin.CLIENT, Origin.LOCAL)
    parts: Parts | None = None
    topics: str | None = None  # without `parts`: the request's field that names its topics or partitions
    group: str | None = None  # the request's field that names its group
    other_apis: tuple[str, ...] = ()  # Kafka's other calls that become this request
    listing: str | None = None  # the answer's field from which a "listed" need removes what is denied

    def __post_init__(self) -> None:
        assert self.listing or all(need.if_unnamed != "listed" for need in self.needs), self.api

    @property
    def apis(self) -> tuple[str, ...]:
        """The names by which clients can call it."""
        return (self.api, *self.other_apis) if Origin.CLIENT in self.senders else ()

    @property
    def limits(self) -> set[str]:
        """What a fault can be limited to, besides the caller."""
        fields = {"topic": self.parts or self.topics, "partition": self.parts, "group": self.group}
        return {name for name, field in fields.items() if field}

    def subjects(self, request: Any, topics: Mapping[str, Topic]) -> list[Subject]:
        """At least one, and with `parts` one for each, in order. `topics` are those of the cluster."""
        group = getattr(request, self.group) if self.group else None
        named = [Subject(*each, group) for each in self._partitions(request, topics)]
        return named or [Subject(group=group)]

    def resources(self, kind: ResourceType, request: Any, topics: Mapping[str, Topic]) -> list[str]:
        """The names of the resources of one type that the request touches."""
        names: list[str | None]
        match kind:
            case ResourceType.CLUSTER:
                names = [CLUSTER_NAME]
            case ResourceType.TRANSACTIONAL_ID:
                names = [getattr(getattr(request, "transaction", request), "transactional_id", None)]
            case ResourceType.GROUP:
                names = [getattr(request, self.group) if self.group else None]
            case _:
                names = [topic for topic, _ in self._partitions(request, topics)]
        return [name for name in dict.fromkeys(names) if name is not None]

    def _partitions(self, request: Any, topics: Mapping[str, Topic]) -> Iterator[tuple[str, int | None]]:
        if isinstance(request, DeleteTopicRequest):
            yield from ((topic.name, None) for topic in topics.values() if topic.id == request.id)
        elif getattr(request, "all_topics", False):
            yield from ((name, None) for name in topics)
        elif field := self.parts.field if self.parts else self.topics:
            named = getattr(request, field)
            for each in [named] if isinstance(named, str | TopicPartition) else named or ():
                yield (each, None) if isinstance(each, str) else partition_of(each)


def partition_of(part: Any) -> TopicPartition:
    partition = part if isinstance(part, tuple) else part.partition
    return partition if type(partition) is TopicPartition else TopicPartition(*partition)
