"""What can have cluster-wide settings besides a topic: a broker, a user, a client id, and so on."""

from dataclasses import dataclass, field
from urllib.parse import quote, unquote

# An entity is named by its path below ZooKeeper's /config, such as `users/alice/clients/<default>`.
EntityPath = str
EntityPart = tuple[str, str | None]  # a type and a name, or None for the default of that type

_DEFAULT = "<default>"
# ZooKeeper has no node of these names.
_STAND_INS = {None: _DEFAULT, "": "<empty>", ".": "%2E", "..": "%2E%2E"}


@dataclass(frozen=True, slots=True)
class EntityConfig:
    """All of one entity's settings. With none, the entity is removed."""

    path: EntityPath
    config: dict[str, str] = field(repr=False)  # it may hold credentials


def entity_path(*parts: EntityPart) -> EntityPath:
    """Any text is a name: it is escaped as classic Kafka escapes it."""
    return "/".join(
        f"{type}/{_STAND_INS.get(name) or quote(name or '', safe='').replace('~', '%7E')}"
        for type, name in parts
    )


def broker_path(broker_id: int | None) -> EntityPath:
    """With None, that of every broker's defaults."""
    return entity_path(("brokers", None if broker_id is None else str(broker_id)))


def group_path(group_id: str) -> EntityPath:
    return entity_path(("groups", group_id))


def entity_parts(path: EntityPath) -> tuple[EntityPart, ...]:
    steps = path.split("/")
    return tuple(
        (type, None if name == _DEFAULT else "" if name == _STAND_INS[""] else unquote(name))
        for type, name in zip(steps[::2], steps[1::2], strict=True)
    )


def entity_type(path: EntityPath) -> str:
    """The outermost: a user's client id is one of the `users`."""
    return path.partition("/")[0]
