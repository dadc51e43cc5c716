"""How far a stream has got, in the JSON that Spark keeps in its checkpoint."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kafkalite import ConfigError, TopicPartition

_VERSION = 1

Json = dict[str, Any]


class Place(NamedTuple):
    topic_id: str
    offset: int  # the next to read


Places = Mapping[TopicPartition, Place]


def unstarted() -> Json:
    """Spark does not store a stream's initial offset, and asks again after a restart. So it says nothing."""
    return {"version": _VERSION}


def encode(places: Places, origin: Places | None = None) -> Json:
    """The end of the first micro-batch also has its `origin`, where that batch begins."""
    return unstarted() | {"topics": _topics(places)} | ({} if origin is None else {"origin": _topics(origin)})


def decode(offset: Json, part: str = "topics") -> Places | None:
    if offset.get("version") != _VERSION:
        raise ConfigError(
            f"This checkpoint is of another source, or of a newer kafkalite: its offset is {offset!s:.200}. "
            "Start a new checkpoint, and give startingOffsets"
        )
    if part not in offset:
        return None
    return {
        TopicPartition(name, int(number)): Place(topic["id"], next_offset)
        for name, topic in offset[part].items()
        for number, next_offset in topic["offsets"].items()
    }


def offset_in(places: Places, partition: TopicPartition, topic_id: str) -> int:
    """A partition that has appeared since is wanted whole, and so is one whose topic was made again."""
    place = places.get(partition)
    return place.offset if place and place.topic_id == topic_id else 0


def _topics(places: Places) -> Json:
    """Sorted, because Spark compares offsets as text."""
    topics: Json = {}
    for (name, number), place in sorted(places.items()):
        topics.setdefault(name, {"id": place.topic_id, "offsets": {}})["offsets"][str(number)] = place.offset
    return topics
