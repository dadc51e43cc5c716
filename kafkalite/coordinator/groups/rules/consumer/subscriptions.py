"""The topics that a group's members ask for, by name and by pattern."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from kafkalite.api.control import Topic
from kafkalite.api.ids import topic_uuid
from kafkalite.api.patterns import STEPS_PER_TURN, compile_pattern
from kafkalite.coordinator.groups.rules.consumer.member import Consumer, Profile
from kafkalite.metadata.rules.entity_configs import EntityConfigs


class ClusterView(Protocol):
    """What groups read of the broker's metadata, which changes under them."""

    topics: dict[str, Topic]
    names_by_uuid: dict[bytes, str]
    topics_version: int  # rises whenever a topic is created, deleted or given more partitions
    entities: EntityConfigs


class TopicShape(NamedTuple):
    uuid: bytes
    partition_count: int


class Pattern:
    """Matches the cluster's topics in turns of bounded length, so that no pattern can hold up the broker."""

    def __init__(self, text: str, topics: frozenset[str] = frozenset()) -> None:
        self.topics = topics  # as of the last complete pass
        self.version: int | None = None  # of the cluster's topics in that pass
        self._text = text
        self._verdicts: dict[str, bool] = {}

    def advance(self, cluster: ClusterView, steps: int) -> int:
        """Returns the steps that are left."""
        if untried := [name for name in cluster.topics if name not in self._verdicts]:
            compiled = compile_pattern(self._text)
            steps -= STEPS_PER_TURN // 20  # for compiling
            for name in untried:
                self._verdicts[name] = compiled.fullmatch(name) is not None
                steps -= int(compiled.programsize) * len(name)
                if steps <= 0:
                    return steps
        self._verdicts = {name: self._verdicts[name] for name in cluster.topics}
        self.topics = frozenset(name for name, matches in self._verdicts.items() if matches)
        self.version = cluster.topics_version
        return steps


class Subscriptions:
    """Counts the members of each name and pattern, so that one member's change costs only its own."""

    def __init__(self, cluster: ClusterView) -> None:
        self.patterns: dict[str, Pattern] = {}
        self.shapes: dict[str, TopicShape] = {}  # of the topics that are asked for and exist
        self.hash = 0  # of `shapes`, and stored: a new coordinator tells by it whether topics have changed
        self._cluster = cluster
        self._name_counts: Counter[str] = Counter()
        self._pattern_counts: Counter[str] = Counter()
        self._version: int | None = None  # of the cluster's topics, if `shapes` is up to date with it

    @property
    def is_matching(self) -> bool:
        return self._version != self._cluster.topics_version

    def change(self, old: Profile, new: Profile) -> None:
        self._name_counts.update(new.topics)
        self._name_counts.subtract(old.topics)
        for name in old.topics:
            if not self._name_counts[name]:
                del self._name_counts[name]
        self._pattern_counts += Counter([new.pattern] if new.pattern else ())
        self._pattern_counts -= Counter([old.pattern] if old.pattern else ())
        if new.pattern and new.pattern not in self.patterns:
            self.patterns[new.pattern] = Pattern(new.pattern)
        self._version = None

    def refresh(self) -> dict[str, Pattern | None]:
        """Catches up with the members and the cluster. Returns the patterns that changed or are gone."""
        cluster, steps = self._cluster, STEPS_PER_TURN
        if not self.is_matching:
            return {}
        changed: dict[str, Pattern | None] = {}
        for text, pattern in list(self.patterns.items()):
            before = pattern.topics
            if text not in self._pattern_counts:
                del self.patterns[text]
                changed[text] = None
            elif pattern.version != cluster.topics_version and steps > 0:
                steps = pattern.advance(cluster, steps)
                if pattern.topics != before:
                    changed[text] = pattern
        if all(each.version == cluster.topics_version for each in self.patterns.values()):
            self._version = cluster.topics_version
        self.shapes = _shapes(self.names(), cluster.topics)
        digest = hashlib.blake2b(repr([(name, *each) for name, each in self.shapes.items()]).encode())
        self.hash = int.from_bytes(digest.digest()[:8], signed=True) if self.shapes else 0
        return changed

    def names(self) -> set[str]:
        return set(self._name_counts).union(*(each.topics for each in self.patterns.values()))

    def matched_by(self, member: Consumer) -> frozenset[str]:
        return self.patterns[member.profile.pattern].topics if member.profile.pattern else frozenset()

    def of(self, member: Consumer) -> tuple[str, ...]:
        if not member.profile.pattern:
            return member.profile.topics
        return tuple(sorted((self.matched_by(member) - member.hidden).union(member.profile.topics)))


def _shapes(names: set[str], topics: Mapping[str, Topic]) -> dict[str, TopicShape]:
    return {
        name: TopicShape(topic_uuid(topics[name].id), len(topics[name].partitions))
        for name in sorted(names & topics.keys())
    }
