"""How a group's leader shares out partitions. Names and user data are Kafka's, so its clients can join."""

import dataclasses
import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from kafkalite.api.consumer_protocol import (
    Subscription,
    decode_sticky_data,
    encode_generation,
    encode_sticky_data,
)
from kafkalite.api.errors import ConfigError, InvalidRequestError
from kafkalite.api.ids import TopicPartition

Members: TypeAlias = Mapping[str, Subscription]
Shares: TypeAlias = dict[str, list[TopicPartition]]


class Assignor:
    """Subclass it for a rule of your own. Every member of a group must offer one with the same `name`."""

    name: str
    is_cooperative = False  # members keep what they own through a rebalance (KIP-429)

    def assign(
        self, members: Members, partition_counts: Mapping[str, int]
    ) -> Mapping[str, Iterable[tuple[str, int]]]:
        """Each member's partitions. Static members come first, in the order of their instance ids."""
        raise NotImplementedError

    def user_data(self, last_assigned: Sequence[TopicPartition], generation: int | None) -> bytes | None:
        """What this member tells the leader's `assign`, as `Subscription.user_data`."""
        return None


class RangeAssignor(Assignor):
    """Cuts each topic into consecutive runs, so equal topics give a member the same partition numbers."""

    name = "range"

    def assign(self, members: Members, partition_counts: Mapping[str, int]) -> Shares:
        shares: Shares = {member: [] for member in members}
        for topic, readers in _readers_by_topic(members, partition_counts).items():
            each, extra = divmod(partition_counts[topic], len(readers))
            partitions = iter(_partitions_of([topic], partition_counts))
            for rank, member in enumerate(readers):
                shares[member] += itertools.islice(partitions, each + (rank < extra))
        return shares


class RoundRobinAssignor(Assignor):
    """Deals all partitions out in turn."""

    name = "roundrobin"

    def assign(self, members: Members, partition_counts: Mapping[str, int]) -> Shares:
        shares: Shares = {member: [] for member in members}
        turns = itertools.cycle([(member, set(wish.topics)) for member, wish in members.items()])
        for partition in _partitions_of(_readers_by_topic(members, partition_counts), partition_counts):
            shares[next(member for member, topics in turns if partition.topic in topics)].append(partition)
        return shares


class StickyAssignor(Assignor):
    """Evens out the members' loads, and moves a partition only to that end (KIP-54)."""

    name = "sticky"

    def user_data(self, last_assigned: Sequence[TopicPartition], generation: int | None) -> bytes | None:
        return encode_sticky_data(last_assigned, generation)

    def assign(self, members: Members, partition_counts: Mapping[str, int]) -> Shares:
        readers = _readers_by_topic(members, partition_counts)
        owners = _owners({member: _with_history(wish) for member, wish in members.items()})
        wanted = {member: set(wish.topics) for member, wish in members.items()}
        shares: Shares = {member: [] for member in members}
        free = []
        for partition in _partitions_of(readers, partition_counts):
            if (owner := owners.get(partition)) is not None and partition.topic in wanted[owner]:
                shares[owner].append(partition)
            else:
                free.append(partition)
        loads = _Loads(shares, readers)
        for partition in sorted(free, key=lambda partition: len(readers[partition.topic])):
            shares[loads.least_loaded(partition.topic)].append(partition)
        while _even_out(shares, loads):
            pass
        return shares


class CooperativeStickyAssignor(StickyAssignor):
    """The sticky rule, with members reading on from the partitions that do not move."""

    name = "cooperative-sticky"
    is_cooperative = True

    def user_data(self, last_assigned: Sequence[TopicPartition], generation: int | None) -> bytes | None:
        return encode_generation(generation)


BUILT_IN = {
    kind.name: kind()
    for kind in (RangeAssignor, RoundRobinAssignor, StickyAssignor, CooperativeStickyAssignor)
}
# Those that a coordinator runs, by the names that members of the consumer protocol ask for (KIP-848).
SERVER_ASSIGNORS = {"uniform": BUILT_IN["sticky"], "range": BUILT_IN["range"]}


def choose_assignors(choice: object) -> tuple[Assignor, ...]:
    """From a name, an Assignor, or a list of those with the preferred first."""
    listed = choice if isinstance(choice, list | tuple) and choice else [choice]
    chosen = []
    for item in listed:
        assignor = BUILT_IN.get(item.replace("round-robin", "roundrobin")) if isinstance(item, str) else item
        if not isinstance(assignor, Assignor) or not getattr(assignor, "name", ""):
            raise ConfigError(
                f"assignor must be one of {', '.join(BUILT_IN)}, or an Assignor with a name, not {item!r}"
            )
        chosen.append(assignor)
    return tuple(chosen)


def share_out(assignor: Assignor, members: Members, partition_counts: Mapping[str, int]) -> Shares:
    """Runs an assignor, and sees to it that no partition gets two owners."""
    shares: Shares = {member: [] for member in members}
    left = set(_partitions_of(partition_counts, partition_counts))
    for member, partitions in assignor.assign(members, partition_counts).items():
        for partition in itertools.starmap(TopicPartition, partitions):
            if member not in shares or partition not in left:
                raise ConfigError(
                    f"The assignor {assignor.name!r} gave {partition} to {member}, "
                    "but it was given already, or one of the two does not exist"
                )
            left.remove(partition)
            shares[member].append(partition)
    if assignor.is_cooperative:
        # A partition that moves goes to nobody for one generation: its owner lets go and joins again.
        owners = _owners(members)
        for member, share in shares.items():
            share[:] = [partition for partition in share if owners.get(partition, member) == member]
    return shares


def _readers_by_topic(members: Members, partition_counts: Mapping[str, int]) -> dict[str, list[str]]:
    readers = defaultdict(list)
    for member, wish in members.items():
        for topic in partition_counts.keys() & wish.topics:
            readers[topic].append(member)
    return dict(sorted(readers.items()))


def _partitions_of(topics: Iterable[str], partition_counts: Mapping[str, int]) -> list[TopicPartition]:
    return [TopicPartition(topic, number) for topic in topics for number in range(partition_counts[topic])]


def _with_history(wish: Subscription) -> Subscription:
    try:
        owned, generation = decode_sticky_data(wish.user_data or b"")
    except InvalidRequestError:  # a member with no history that we can read just loses its stickiness
        return wish
    return dataclasses.replace(wish, owned=wish.owned or owned, generation=wish.generation or generation)


def _owners(members: Members) -> dict[TopicPartition, str | None]:
    """Who claims each partition from the latest generation. None where two do."""
    owners: dict[TopicPartition, str | None] = {}
    latest: dict[TopicPartition, int] = {}
    for member, wish in sorted(members.items(), key=lambda item: item[1].generation or 0):
        generation = wish.generation or 0
        for partition in set(wish.owned):
            owners[partition] = None if latest.get(partition) == generation else member
            latest[partition] = generation
    return owners


class _Loads:
    """Finds each topic's least loaded reader, or the first of several.

    Topics with the same readers share a heap. An entry whose member has gained is mended when it comes to
    the top, and a member that loses is entered again.
    """

    def __init__(self, shares: Shares, readers: Mapping[str, list[str]]) -> None:
        self._shares = shares
        self._ranks = {member: rank for rank, member in enumerate(shares)}
        self._by_topic: dict[str, list[tuple[int, int, str]]] = {}
        self._by_member: dict[str, list[list[tuple[int, int, str]]]] = defaultdict(list)
        heaps = {}
        for topic, members in readers.items():
            if (key := tuple(members)) not in heaps:
                heaps[key] = sorted(map(self._entry, members))
                for member in members:
                    self._by_member[member].append(heaps[key])
            self._by_topic[topic] = heaps[key]

    def least_loaded(self, topic: str) -> str:
        heap = self._by_topic[topic]
        while heap[0] != (current := self._entry(heap[0][2])):
            heapq.heapreplace(heap, current)
        return current[2]

    def on_loss(self, member: str) -> None:
        for heap in self._by_member[member]:
            heapq.heappush(heap, self._entry(member))

    def _entry(self, member: str) -> tuple[int, int, str]:
        return len(self._shares[member]), self._ranks[member], member


def _even_out(shares: Shares, loads: _Loads) -> bool:
    """Lets the most loaded members give to those with at least two fewer. Tells whether any did."""
    givers = [(-len(share), member) for member, share in shares.items()]
    heapq.heapify(givers)
    has_moved = False
    while givers:
        _, giver = heapq.heappop(givers)
        share = shares[giver]
        for index in reversed(range(len(share))):  # the last are those that it did not own before
            taker = loads.least_loaded(share[index].topic)
            if len(shares[taker]) + 1 < len(share):
                shares[taker].append(share.pop(index))
                loads.on_loss(giver)
                heapq.heappush(givers, (-len(share), giver))
                has_moved = True
                break
    return has_moved
