"""Which brokers hold a new partition's replicas."""

import itertools
from collections import Counter
from collections.abc import Mapping


def place(indexes: range, replication_factor: int, racks: Mapping[int, str | None]) -> list[tuple[int, ...]]:
    """`racks` has each broker that may be used. Those with no rack count as one rack.

    In one rack, replica j of partition i goes to the broker at (i + j) mod n. Across racks the brokers still
    lead in turn, and each further replica goes to a rack with the fewest of that partition's.
    """
    by_rack: dict[str | None, list[int]] = {}
    for id in sorted(racks):
        by_rack.setdefault(racks[id], []).append(id)
    brokers = [id for row in itertools.zip_longest(*by_rack.values()) for id in row if id is not None]
    following: Counter[int] = Counter()
    placed = []
    for index in indexes:
        first = index % len(brokers)
        in_turn = brokers[first:] + brokers[:first]
        if len(by_rack) == 1:
            placed.append(tuple(in_turn[:replication_factor]))
        else:
            placed.append(_spread(in_turn, replication_factor, racks, following))
    return placed


def _spread(
    in_turn: list[int], count: int, racks: Mapping[int, str | None], following: Counter[int]
) -> tuple[int, ...]:
    """Adds to `following`, which counts each broker's followers so far, so that they stay even."""
    chosen = [in_turn.pop(0)]
    in_rack = Counter([racks[chosen[0]]])
    while len(chosen) < count:
        follower = min(in_turn, key=lambda id: (in_rack.get(racks[id], 0), following.get(id, 0)))
        in_turn.remove(follower)
        chosen.append(follower)
        in_rack[racks[follower]] += 1
        following[follower] += 1
    return tuple(chosen)
