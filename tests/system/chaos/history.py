"""What one round's clients did and saw, and what the cluster held once it was healed."""

from dataclasses import dataclass, field
from enum import StrEnum

PARTITIONS = range(5)


class Outcome(StrEnum):
    """What the client was told."""

    DONE = "done"
    FAILED = "failed"  # for certain
    UNKNOWN = "unknown"


@dataclass(slots=True)
class Send:
    writer: str
    partition: int
    value: str  # no two are alike
    transaction: str | None = None
    outcome: Outcome = Outcome.UNKNOWN
    # As acknowledged. librdkafka gives none if it infers that from a later batch's answer.
    offset: int | None = None


@dataclass(slots=True)
class Stint:
    """What one reader was given of one partition, from an assignment to its end."""

    reader: str
    partition: int
    began_s: float
    records: list[tuple[int, str]] = field(default_factory=list)


@dataclass(slots=True)
class Commit:
    partition: int
    offset: int
    acknowledged_s: float


@dataclass(slots=True)
class Log:
    """One partition at the end."""

    stored: list[tuple[int, str]]  # as read_uncommitted gives it
    visible: list[tuple[int, str]]  # as read_committed does
    high_watermark: int
    last_stable_offset: int
    digests: dict[int, str]  # of each replica's segments, by broker


@dataclass(slots=True)
class History:
    sends: list[Send] = field(default_factory=list)  # each writer's in its order
    transactions: dict[str, Outcome] = field(default_factory=dict)
    stints: list[Stint] = field(default_factory=list)  # of a group that reads committed records
    commits: list[Commit] = field(default_factory=list)  # of that group
    tails: list[Stint] = field(default_factory=list)  # of a reader of uncommitted records
    events: dict[int, Log] = field(default_factory=dict)  # the topic that is written and read
    copies: dict[int, Log] = field(default_factory=dict)  # a second group's copy, made in transactions
    group_offsets: dict[int, int] = field(default_factory=dict)  # the first group's, at the end
