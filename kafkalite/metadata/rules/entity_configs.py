"""The settings of every entity, as the controller and each broker hold them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from kafkalite.api.entities import EntityConfig, EntityPath, entity_type

Watcher = Callable[[list[EntityPath]], None]


class EntityConfigs:
    """An entity that has no settings is not kept. Some settings are credentials: never log or list them."""

    def __init__(self) -> None:
        self._by_type: dict[str, dict[EntityPath, dict[str, str]]] = defaultdict(dict)
        self._watchers: dict[str, list[Watcher]] = defaultdict(list)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EntityConfigs) and not self.news(other.listed(), full=True)

    def __len__(self) -> int:
        return sum(map(len, self._by_type.values()))

    def get(self, path: EntityPath) -> Mapping[str, str]:
        return self.of_type(entity_type(path)).get(path, {})

    def of_type(self, type: str) -> Mapping[EntityPath, Mapping[str, str]]:
        """A live view."""
        return self._by_type[type]

    def watch(self, type: str, watcher: Watcher) -> None:
        """After each change to entities of this type, the watcher is given their paths. It must not raise."""
        self._watchers[type].append(watcher)

    def listed(self, paths: Iterable[EntityPath] | None = None) -> tuple[EntityConfig, ...]:
        """These entities, with those that are removed, or else all."""
        if paths is None:
            paths = (path for configs in self._by_type.values() for path in configs)
        return tuple(EntityConfig(path, dict(self.get(path))) for path in paths)

    def news(
        self, entities: Iterable[EntityConfig], *, full: bool = False
    ) -> dict[EntityPath, dict[str, str]]:
        """Those that differ from what is held. If they are `full`, all others are to be removed."""
        held = (path for configs in self._by_type.values() for path in configs) if full else ()
        wanted: dict[EntityPath, dict[str, str]] = {path: {} for path in held}
        wanted |= {entity.path: entity.config for entity in entities}
        return {path: config for path, config in wanted.items() if config != self.get(path)}

    def apply(self, news: Mapping[EntityPath, dict[str, str]]) -> None:
        changed = defaultdict(list)
        for path, config in news.items():
            changed[type := entity_type(path)].append(path)
            if config:
                self._by_type[type][path] = config
            else:
                self._by_type[type].pop(path, None)
        for type, paths in changed.items():
            for watcher in self._watchers[type]:
                watcher(paths)
