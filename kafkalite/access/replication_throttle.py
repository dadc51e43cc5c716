"""Limits how fast a leader sends records to followers that are catching up: a reassignment's throttle.

A follower pulls all its partitions over one stream, and cannot slow some alone. So the leader keeps the
follower's rate as well as its own: each leader that the follower is catching up from takes an equal share.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from kafkalite.access.rules.allowance import Allowance
from kafkalite.api.entities import broker_path
from kafkalite.api.ids import TopicPartition
from kafkalite.config.dynamic_settings import FOLLOWER_RATE, LEADER_RATE, usable
from kafkalite.metadata.metadata_cache import MetadataCache

_STEP_MS = 250  # one reply carries what the rate allows in this time


class _Throttled(NamedTuple):
    """The replicas that topics' settings name, by the metadata in hand."""

    as_leader: set[TopicPartition]  # this broker's
    as_follower: dict[int, dict[TopicPartition, int]]  # by broker: those that are behind, with their leaders


class ReplicationThrottle:
    def __init__(self, cache: MetadataCache, steady_ms: Callable[[], int]) -> None:
        self._cache = cache
        self._steady_ms = steady_ms
        self._throttled = _Throttled(set(), {})
        self._allowances: dict[int | None, Allowance] = {}  # by follower. This broker's own is under None

    def on_update(self) -> None:
        """Call it after each change to the metadata cache."""
        me = self._cache.config.broker_id
        rates: dict[int | None, float | None] = {None: self._rate(me, LEADER_RATE)}
        follower_rates = {id: self._rate(id, FOLLOWER_RATE) for id in self._cache.brokers}
        is_on = rates[None] or any(follower_rates.values())
        self._throttled = self._find_throttled() if is_on else _Throttled(set(), {})
        for id, leaders in self._throttled.as_follower.items():
            if rate := follower_rates.get(id):
                rates[id] = rate / len(set(leaders.values()))
        old, now_ms = self._allowances, self._steady_ms()
        self._allowances = {
            id: old[id] if id in old and old[id].rate == rate else Allowance.new(rate, now_ms)
            for id, rate in rates.items()
            if rate
        }

    def room_bytes(self, partition: TopicPartition, follower_id: int, most_bytes: int) -> int:
        """How much a follower that is out of sync may be sent now. With 0, ask again in a moment."""
        for allowance in self._applying(partition, follower_id):
            if allowance.paid_at_ms > self._steady_ms():
                return 0
            most_bytes = min(most_bytes, math.ceil(allowance.rate * _STEP_MS / 1000))
        return most_bytes

    def charge(self, partition: TopicPartition, follower_id: int, size_bytes: int) -> None:
        for allowance in self._applying(partition, follower_id):
            allowance.charge(size_bytes, self._steady_ms())

    def _applying(self, partition: TopicPartition, follower_id: int) -> list[Allowance]:
        as_leader, as_follower = self._throttled
        applies = {None: partition in as_leader, follower_id: partition in as_follower.get(follower_id, ())}
        return [self._allowances[id] for id in applies if applies[id] and id in self._allowances]

    def _rate(self, broker_id: int, name: str) -> int | None:
        for id in (broker_id, None):
            text = self._cache.entities.get(broker_path(id)).get(name)
            if text and usable({name: text}, is_for_one_broker=True):
                return int(text)
        return None

    def _find_throttled(self) -> _Throttled:
        found, me = _Throttled(set(), {}), self._cache.config.broker_id
        for name, config in self._cache.configs.items():
            leaders = set(config.leader_replication_throttled_replicas)
            followers = set(config.follower_replication_throttled_replicas)
            for state in self._cache.topics[name].partitions if leaders or followers else ():
                partition = TopicPartition(name, state.index)
                if leaders & {"*", f"{state.index}:{me}"}:
                    found.as_leader.add(partition)
                for id in set(state.replicas) - state.isr.keys():
                    if state.leader is not None and followers & {"*", f"{state.index}:{id}"}:
                        found.as_follower.setdefault(id, {})[partition] = state.leader
        return found
