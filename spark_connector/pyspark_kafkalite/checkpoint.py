"""How far a stream has got, in the JSON that Spark keeps in its checkpoint."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kafkalite import ConfigError, TopicPartition

_VERSION = 1

Json = dict[str, Any]


class Place(NamedTuple):
    topic_id: str
    offset: int  # the next to read
    epoch: int | None = None  # as in a Position

    def is_in(self, topic_id: str) -> bool:
        """A Kafka from before 2.8 has no ids, and gives its topics theirs when it is upgraded."""
        return self.topic_id == topic_id or "" in (self.topic_id, topic_id)


Places = Mapping[TopicPartition, Place]


def unstarted() -> Json:
    """Spark does not store a stream's initial offset, and asks again after a restart. So it says nothing."""
    return {"version": _VERSION}


def encode(places: Places, origin: Places | None = None) -> Json:
    """An `origin` is where the micro-batch begins, if it is the first or follows a cut in a log."""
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
        TopicPartition(name, int(number)): Place(
            topic["id"], next_offset, topic.get("epochs", {}).get(number)
        )
        for name, topic in offset[part].items()
        for number, next_offset in topic["offsets"].items()
    }


def offset_in(places: Places, partition: TopicPartition, topic_id: str) -> int:
    """A partition that has appeared since is wanted whole, and so is one whose topic was made again."""
    place = places.get(partition)
    return place.offset if place and place.is_in(topic_id) else 0


def _topics(places: Places) -> Json:
    """Sorted, because Spark compares offsets as text."""
    topics: Json = {}
    for (name, number), place in sorted(places.items()):
        topic = topics.setdefault(name, {"id": place.topic_id, "offsets": {}})
        topic["offsets"][str(number)] = place.offset
        if place.epoch is not None:
            topic.setdefault("epochs", {})[str(number)] = place.epoch
    return topics
