"""What a destination holds: of which topic, in what shape, and up to which offsets."""

import json
from dataclasses import asdict, dataclass, field, replace
from itertools import starmap, zip_longest
from pathlib import Path
from typing import Any, Self

from kafkalite import ConfigError
from pyspark_kafkalite.epochs import Position

FORMAT_VERSION = 2
START_AFRESH = "Ingest to a new directory"


@dataclass(frozen=True, slots=True, kw_only=True)
class Checkpoint:
    cluster_id: str
    topic: str
    topic_id: str
    schema: dict[str, Any] | None  # in Spark's JSON form
    schema_text: str | None  # the DDL that gave it, so that the same text needs no Spark to be understood
    partition_by_date: bool
    offsets: list[int]  # by partition, the next to land
    # Committed files that may still be in staging: the place of each in the destination, by its place there.
    moves: dict[str, str]
    # Version 1 has neither of these.
    leader_epochs: list[int | None] = field(default_factory=list)  # by partition, as in a Position
    is_widening: bool = False  # files may still have narrower types than the schema

    @property
    def positions(self) -> list[Position]:
        return list(starmap(Position, zip_longest(self.offsets, self.leader_epochs)))

    @property
    def is_published(self) -> bool:
        return not (self.moves or self.is_widening)

    def at(self, positions: list[Position]) -> Self:
        offsets, epochs = map(list, zip(*positions, strict=True))
        return replace(self, offsets=offsets, leader_epochs=epochs)

    def encode(self) -> bytes:
        return json.dumps({"version": FORMAT_VERSION} | asdict(self), indent=1).encode()

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields.pop("version")) <= FORMAT_VERSION:
                checkpoint = cls(**fields)
                for offset, epoch in checkpoint.positions:
                    if not all(type(number) is int and number >= 0 for number in (offset, epoch or 0)):
                        raise ValueError("an offset or a leader epoch is not a whole number")
                return replace(checkpoint, moves=dict(checkpoint.moves))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ConfigError(
                f"{path} is damaged ({error}). Restore it and the files from one backup, "
                "or ingest to a new directory"
            ) from None
        raise ConfigError(
            f"{path} has format version {version}, and this kafkalite knows up to {FORMAT_VERSION}. "
            "Upgrade kafkalite"
        )

    def check_source(self, cluster_id: str, topic: str, topic_id: str) -> None:
        if topic != self.topic:
            raise ConfigError(f"The directory holds the topic {self.topic}, not {topic}. {START_AFRESH}")
        if cluster_id != self.cluster_id:
            raise ConfigError(
                f"The directory holds {topic} of another cluster, {self.cluster_id}, and these servers are "
                f"of {cluster_id}. Give that cluster's servers, or ingest to a new directory"
            )
        if topic_id != self.topic_id:
            raise ConfigError(
                f"The topic {topic} was deleted and made again since the last run, so its offsets name "
                f"other records. {START_AFRESH}"
            )
