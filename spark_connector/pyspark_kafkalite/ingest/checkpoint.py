"""What a destination holds: of which topics, in what shape, and up to which offsets."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

from kafkalite import ConfigError, TopicPartition
from pyspark_kafkalite.epochs import Position

FORMAT_VERSION = 3
START_AFRESH = "Ingest to a new directory"


@dataclass(frozen=True, slots=True, kw_only=True)
class Checkpoint:
    """Each field is stored under its name. One that older versions lack needs a default."""

    cluster_id: str
    pattern: str | None = None  # a topic that comes to match it is to land from its first record
    # A topic stays here when it is deleted or no longer asked for, so that it never lands twice.
    topic_ids: dict[str, str] = field(default_factory=dict)  # by name. Empty where Kafka gives none
    positions: dict[TopicPartition, Position] = field(default_factory=dict)  # of each partition of those
    behind: list[str] = field(default_factory=list)  # topics that were seen to have more than has landed
    deleted: list[str] = field(default_factory=list)  # topics whose deletion has been reported
    schema: dict[str, Any] | None  # in Spark's JSON form
    schema_text: str | None  # the DDL that gave it, so that the same text needs no Spark to be understood
    partition_by_date: bool
    # Committed files that may still be in staging: the place of each in the destination, by its place there.
    moves: dict[str, str] = field(default_factory=dict)
    is_widening: bool = False  # files may still have narrower types than the schema
    partition_by: str | None = None  # such as "hour(paid_at)"
    upsert: bool = False  # the table has the latest row of each key, and not a row for each record
    envelope: str | None = None  # "debezium" if values are changes to rows

    @property
    def is_published(self) -> bool:
        return not (self.moves or self.is_widening)

    def at(self, positions: Mapping[TopicPartition, Position]) -> Self:
        """The other partitions stay where they are."""
        return replace(self, positions={**self.positions, **positions})

    def encode(self) -> bytes:
        stored = {each.name: getattr(self, each.name) for each in fields(self)}
        ids = stored.pop("topic_ids")
        topics = {
            name: {"id": topic_id, "offsets": [], "leader_epochs": []} for name, topic_id in ids.items()
        }
        for partition, (offset, epoch) in sorted(stored.pop("positions").items()):
            topics[partition.topic]["offsets"].append(offset)
            topics[partition.topic]["leader_epochs"].append(epoch)
        return json.dumps({"version": FORMAT_VERSION, **stored, "topics": topics}).encode()

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.decode(path.read_bytes(), path)

    @classmethod
    def decode(cls, content: bytes | str, where: Path | str) -> Self:
        """Of any version up to this one. `where` names it in an error."""
        try:
            stored = json.loads(content)
            if (version := stored.pop("version")) <= FORMAT_VERSION:
                topics = _only_topic(stored) if version < 3 else stored.pop("topics")
                checkpoint = cls(
                    **stored,
                    topic_ids={name: topic["id"] for name, topic in topics.items()},
                    positions=_positions(topics),
                )
                return replace(checkpoint, moves=dict(checkpoint.moves))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ConfigError(
                f"{where} is damaged ({error}). Restore it and the files from one backup, "
                "or ingest to a new directory"
            ) from None
        raise ConfigError(
            f"{where} has format version {version}, and this kafkalite knows up to {FORMAT_VERSION}. "
            "Upgrade kafkalite"
        )


def _only_topic(stored: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Takes it out of the top level, where versions 1 and 2 have it. Version 1 has no leader epochs."""
    offsets, epochs = stored.pop("offsets"), stored.pop("leader_epochs", [])
    return {stored.pop("topic"): {"id": stored.pop("topic_id"), "offsets": offsets, "leader_epochs": epochs}}


def _positions(topics: dict[str, dict[str, Any]]) -> dict[TopicPartition, Position]:
    positions = {}
    for name, topic in topics.items():
        for number, (offset, epoch) in enumerate(zip_longest(topic["offsets"], topic["leader_epochs"])):
            if not all(type(each) is int and each >= 0 for each in (offset, epoch or 0)):
                raise ValueError("an offset or a leader epoch is not a whole number")
            positions[TopicPartition(name, number)] = Position(offset, epoch)
    return positions
