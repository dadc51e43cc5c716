"""The cluster as its clients see it."""

from dataclasses import dataclass

from kafkalite.api.errors import KafkaliteError
from kafkalite.api.request import Request


@dataclass(frozen=True, slots=True)
class Endpoint:
    listener: str
    protocol: str  # one of Kafka's four, such as SASL_SSL; or GRPC, alone or before one of the secured three
    host: str
    port: int

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def speaks_grpc(self) -> bool:
        return self.protocol.startswith("GRPC")

    @property
    def uses_tls(self) -> bool:
        return self.protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return "SASL" in self.protocol


@dataclass(frozen=True, slots=True)
class BrokerMetadata:
    id: int
    endpoints: tuple[Endpoint, ...]
    rack: str | None = None

    def endpoint(self, listener: str) -> Endpoint | None:
        return next((endpoint for endpoint in self.endpoints if endpoint.listener == listener), None)


@dataclass(frozen=True, slots=True)
class PartitionMetadata:
    partition: int
    leader: int | None
    leader_epoch: int
    replicas: tuple[int, ...]
    isr: tuple[int, ...]
    offline_replicas: tuple[int, ...]
    adding_replicas: tuple[int, ...]
    removing_replicas: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class TopicMetadata:
    name: str
    id: str = ""
    partitions: tuple[PartitionMetadata, ...] = ()  # in order
    max_message_bytes: int = 0
    error: KafkaliteError | None = None


@dataclass(frozen=True, slots=True)
class Metadata:
    cluster_id: str
    controller_id: int
    brokers: tuple[BrokerMetadata, ...]  # the live ones
    topics: tuple[TopicMetadata, ...]


@dataclass(frozen=True, slots=True)
class MetadataRequest(Request[Metadata]):
    topics: tuple[str, ...] = ()
    all_topics: bool = False
    create: bool = False  # those that are missing, if auto.create.topics.enable allows


@dataclass(frozen=True, slots=True)
class DescribeClusterRequest(Request[Metadata]):
    """The brokers, and no topics. Only Kafka's protocol has it."""


@dataclass(frozen=True, slots=True)
class ListReassignmentsRequest(Request[Metadata]):
    """Every topic, whose partitions show the moves in progress. Only Kafka's protocol has it."""


@dataclass(frozen=True, slots=True)
class Hello:
    """A broker's first message on every stream."""

    broker_id: int
    incarnation: str  # names this process
    listener: str
    principal: str = ""  # the caller's
    session_lifetime_ms: int | None = None  # the stream ends then, unless its caller authenticates again
