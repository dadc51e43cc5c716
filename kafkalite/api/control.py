"""The state that the controller keeps in ZooKeeper, and what it and the brokers say to each other."""

from dataclasses import dataclass, field
from typing import Any

from kafkalite.api.entities import EntityConfig
from kafkalite.api.errors import UnknownTopicError
from kafkalite.api.ids import TopicPartition
from kafkalite.api.metadata import Endpoint
from kafkalite.api.request import Done, Identity, Request


@dataclass(frozen=True, slots=True)
class Registration:
    """One life of a broker. The same id with a new epoch is a death, then a birth (KIP-380)."""

    id: int
    epoch: int  # the czxid of its node
    intact_since: int  # its directory has lost nothing that it held under this epoch or any later one
    incarnation: str
    endpoints: tuple[Endpoint, ...]
    peer_listener: str
    rack: str | None = None

    @property
    def peer_endpoint(self) -> Endpoint:
        return next(endpoint for endpoint in self.endpoints if endpoint.listener == self.peer_listener)


@dataclass(frozen=True, slots=True, kw_only=True)
class PartitionState:
    index: int
    replicas: tuple[int, ...]  # during a reassignment: the target, then those being removed
    adding: tuple[int, ...] = ()
    removing: tuple[int, ...] = ()
    leader: int | None
    leader_epoch: int
    # Both map a broker id to the broker epoch under which it was in sync. Every member of either
    # holds all that is committed, because the watermark stands still while `eligible` has any (KIP-966).
    isr: dict[int, int]
    eligible: dict[int, int] = field(default_factory=dict)
    unclean: bool = False  # this leader was elected although it may lack committed records
    version: int = 0  # of its node; every change raises it by one
    unclean_epoch: int | None = None  # the leader epoch that the latest unclean election began
    # The ISR ran out in this leader epoch, and nothing has been committed since. While it is set, a leader
    # comes from `eligible`, and gives way if a replica returns with a more complete log.
    offline_epoch: int | None = None

    @property
    def replication_factor(self) -> int:
        """Replicas that a move is still adding do not count, so they do not raise the minimum ISR."""
        return len(self.replicas) - len(self.adding)


@dataclass(frozen=True, slots=True)
class Topic:
    name: str
    id: str
    config: dict[str, str]  # its own settings, without the brokers' defaults
    partitions: tuple[PartitionState, ...]

    def state(self, index: int) -> PartitionState:
        if not 0 <= index < len(self.partitions):
            raise UnknownTopicError(
                f"There is no {self.name}-{index}: the topic has partitions 0 to {len(self.partitions) - 1}"
            )
        return self.partitions[index]


@dataclass(frozen=True, slots=True)
class Term:
    """One controller's time in office, up to some point."""

    epoch: int
    id: str  # random, because a ZooKeeper that is restored from a backup gives the same epochs again
    writes: int  # how many transactions it has made


@dataclass(frozen=True, slots=True)
class UpdateTaken:
    undeleted_topic_ids: tuple[str, ...] = ()  # deleted topics whose files its disk has not yet let go of


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterUpdate(Request[UpdateTaken]):
    """From the controller. The first on a stream is full; later ones list only changed partitions."""

    cluster_id: str
    controller_id: int
    controller_epoch: int
    sequence: int  # orders one controller's updates, even across streams
    brokers: tuple[Registration, ...]  # all live ones
    full: bool
    topics: tuple[Topic, ...]
    deleted_topic_ids: tuple[str, ...]  # the only thing that makes a broker delete a whole topic
    history: tuple[Term, ...] = ()  # the latest terms if it is full, and else only this controller's
    entities: tuple[EntityConfig, ...] = ()  # all if it is full, and else those that changed


@dataclass(frozen=True, slots=True)
class IsrProposal:
    partition: TopicPartition
    topic_id: str
    version: int  # of the state that it would replace
    isr: dict[int, int]


@dataclass(frozen=True, slots=True)
class AlterIsrRequest(Request[Done]):
    """From a leader. The outcome arrives as a ClusterUpdate: taken or refused, the version rises."""

    proposals: tuple[IsrProposal, ...]


@dataclass(frozen=True, slots=True)
class Objection:
    """A follower knows records to be committed that the leader of this epoch lacks."""

    partition: TopicPartition
    topic_id: str
    leader_epoch: int


@dataclass(frozen=True, slots=True)
class OfflineReplicasRequest(Request[Done]):
    """All the replicas that a live broker cannot serve. It replaces the broker's last report."""

    broker_epoch: int
    failed: tuple[TopicPartition, ...]  # cannot write; unless damaged too, they hold what they had stored
    damaged: tuple[TopicPartition, ...]  # may lack committed records
    objections: tuple[Objection, ...] = ()
    damaged_epochs: tuple[int, ...] = ()  # for each of `damaged`, the latest leader epoch that it knows of


@dataclass(frozen=True, slots=True, order=True)
class LogEnd:
    """The greater of two is the more complete log."""

    epoch: int  # of the last record, or -1
    offset: int


@dataclass(frozen=True, slots=True)
class StoredLog:
    topic_id: str
    end: LogEnd


@dataclass(frozen=True, slots=True)
class ReplicaEnd:
    partition: TopicPartition
    broker_epoch: int
    version: int  # of the partition's state, as the broker knows it
    whole: LogEnd
    committable: LogEnd  # without the epochs after the state's offline epoch
    is_sound: bool
    epoch_ends: dict[int, int] = field(
        default_factory=dict
    )  # the offset at which each of its last epochs ends


@dataclass(frozen=True, slots=True)
class ReplicaEnds:
    replicas: tuple[ReplicaEnd, ...]


@dataclass(frozen=True, slots=True)
class ReplicaEndsRequest(Request[ReplicaEnds]):
    """From the controller: how far the broker's replicas that have no leader go."""


@dataclass(frozen=True, slots=True)
class ClockReading:
    wall_ms: int


@dataclass(frozen=True, slots=True)
class ClockRequest(Request[ClockReading]):
    """From a broker whose wall clock has jumped, to learn whether the others agree with it."""


@dataclass(frozen=True, slots=True)
class HandOverRequest(Request[Done]):
    """A broker is about to stop. It is answered once others lead what they can."""

    broker_epoch: int


@dataclass(frozen=True, slots=True)
class EnvelopeRequest(Request[Any]):
    """A client's request on its way to the controller, with who asks (KIP-590). It has that one's answer."""

    identity: Identity
    request: bytes  # a Frame of one call
