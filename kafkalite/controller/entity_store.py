"""Entities' settings under ZooKeeper's /config, and the controller's copy of them."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence

from kafkalite.access.rules.acls import ENTITY_TYPE as ACLS
from kafkalite.api.entities import EntityConfig, EntityPath, entity_type
from kafkalite.api.errors import ErrorCode, InvalidRequestError, error_for
from kafkalite.api.users import SCRAM_HASHES
from kafkalite.metadata import znodes
from kafkalite.metadata.rules.entity_configs import EntityConfigs
from kafkalite.metadata.rules.scram_credentials import USERS
from kafkalite_zk.session import Create, Delete, Operation, Session, Set

logger = logging.getLogger(__name__)

MAX_PATH_CHARACTERS = 4096
MAX_ENTITY_BYTES = 256 << 10  # a node must fit a ZooKeeper transaction
# All of them must fit the one update that a starting broker is sent.
MAX_ENTITIES = 100_000
MAX_TOTAL_BYTES = 32 << 20

Steps = Sequence[Sequence[Operation]]


class EntityStore:
    """Memory changes only after ZooKeeper has."""

    def __init__(self, session: Session, write: Callable[[Steps], Awaitable[None]]) -> None:
        self.configs = EntityConfigs()
        self._session = session
        self._write = write
        self._size_bytes = 0

    async def load(self) -> None:
        found = await read_entities(self._session)
        self.configs.apply(found)
        self._size_bytes = sum(_size_bytes(*each) for each in found.items())

    def check(self, entities: Iterable[EntityConfig]) -> None:
        """Raises if `save` would refuse them."""
        self._size_after(self.configs.news(entities))

    async def save(self, entities: Iterable[EntityConfig]) -> list[EntityPath]:
        """Each entity changes atomically. Returns those that changed."""
        news = self.configs.news(entities)
        size_bytes = self._size_after(news)
        await self._write(await entity_steps(self._session, news))
        self.configs.apply(news)
        self._size_bytes = size_bytes
        return list(news)

    def _size_after(self, news: Mapping[EntityPath, Mapping[str, str]]) -> int:
        count, total_bytes = len(self.configs), self._size_bytes
        for path, config in news.items():
            assert entity_type(path) not in znodes.NOT_ENTITY_TYPES
            if len(path) > MAX_PATH_CHARACTERS:
                raise InvalidRequestError(
                    f"The name {path[:100]}... is longer than {MAX_PATH_CHARACTERS} characters, once escaped"
                )
            if (size_bytes := _size_bytes(path, config)) > MAX_ENTITY_BYTES:
                raise InvalidRequestError(
                    f"The settings of {path} take {size_bytes} bytes, and the limit is {MAX_ENTITY_BYTES}"
                )
            old = self.configs.get(path)
            count += bool(config) - bool(old)
            total_bytes += size_bytes - _size_bytes(path, old)
        if count > max(MAX_ENTITIES, len(self.configs)) or total_bytes > max(
            MAX_TOTAL_BYTES, self._size_bytes
        ):
            raise error_for(
                ErrorCode.POLICY_VIOLATION,
                f"The cluster would hold settings for {count} entities in {total_bytes} bytes, "
                f"and the limits are {MAX_ENTITIES} and {MAX_TOTAL_BYTES}",
            )
        return total_bytes


def _size_bytes(path: EntityPath, config: Mapping[str, str]) -> int:
    return len(path) + len(znodes.encode_config(config)) if config else 0


async def read_entities(session: Session) -> dict[EntityPath, dict[str, str]]:
    """Levels alternate between types and names: /config/users/alice/clients/app."""
    found = {}
    folders = [type for type in await session.children(znodes.CONFIGS) if type not in znodes.NOT_ENTITY_TYPES]
    while folders:
        paths = await _children(session, folders)
        parents = []
        for path, node in zip(paths, await session.read(map(znodes.entity_node, paths)), strict=True):
            if node and node.child_count:
                parents.append(path)
            try:
                if node and not node.data and entity_type(path) == ACLS:
                    raise ValueError("A node that loses its last ACL is deleted, so this one was wiped")
                if node and (config := znodes.decode_entity_config(node)):
                    found[path] = config
            except znodes.UNREADABLE:  # the error is not shown, since it may quote a credential
                if closed := _closed_stand_in(path):
                    found[path] = closed
                logger.error(
                    '%s %s, because it is not JSON with a "config" of strings',
                    znodes.entity_node(path),
                    "denies access" if closed else "is ignored",
                )
        folders = await _children(session, parents)
    return found


def _closed_stand_in(path: EntityPath) -> dict[str, str]:
    """What the brokers are sent for a node that cannot be read, where ignoring it could let someone in."""
    if entity_type(path) == ACLS:  # it may have held a DENY
        return {"unreadable": ""}
    if path.rpartition("/")[0] == USERS:  # it may have replaced a password of the users' file
        return dict.fromkeys(SCRAM_HASHES, "unreadable")
    return {}


async def _children(session: Session, paths: Iterable[str]) -> list[str]:
    return [f"{path}/{name}" for path in paths for name in await session.children(znodes.entity_node(path))]


async def entity_steps(session: Session, news: Mapping[EntityPath, Mapping[str, str]]) -> Steps:
    """What makes ZooKeeper hold these. A removed entity's node stays, empty, while others are under it."""
    wanted = {path: znodes.encode_config(config) for path, config in news.items()}
    parents = {
        path[:end] for path, config in news.items() if config for end, c in enumerate(path) if c == "/"
    }
    paths = sorted(parents | wanted.keys())  # each after its parent
    steps: list[list[Operation]] = []
    for path, node in zip(paths, await session.read(map(znodes.entity_node, paths)), strict=True):
        is_needed = news.get(path) or path in parents or (node and node.child_count)
        if node is None:
            if is_needed:
                steps.append([Create(znodes.entity_node(path), wanted.get(path, b""))])
        elif not is_needed:
            steps.append([Delete(znodes.entity_node(path))])
        elif path in wanted:
            steps.append([Set(znodes.entity_node(path), wanted[path])])
    return steps
