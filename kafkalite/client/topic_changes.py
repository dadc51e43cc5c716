"""Changes a topic's settings and size together, through an Admin that blocks or one that is awaited."""

from collections.abc import Callable, Mapping
from typing import Any

from kafkalite.api.errors import ErrorCode, InvalidRequestError
from kafkalite.api.metadata import TopicMetadata


def calls_to_change(
    admin: Any, topic: TopicMetadata, total: int | None, changes: Mapping[str, object]
) -> list[Callable[[], Any]]:
    """In order. Settings come first, since partitions cannot be taken back if a setting is refused."""
    count = len(topic.partitions)
    if total is not None and total < count:
        raise InvalidRequestError(
            f"Topic {topic.name!r} has {count} partitions, and cannot shrink to {total}",
            ErrorCode.INVALID_PARTITIONS,
        )
    calls: list[Callable[[], Any]] = []
    if changes:
        calls.append(lambda: admin.alter_topic_config(topic.name, changes))
    if total is not None and total > count:
        calls.append(lambda: admin.add_partitions(topic.name, total))
    return calls
