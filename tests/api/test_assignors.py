import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kafkalite import Assignor, ConfigError, TopicPartition
from kafkalite.api.assignors import choose_assignors, share_out
from kafkalite.api.consumer_protocol import Subscription

NAMES = ["range", "roundrobin", "sticky", "cooperative-sticky"]
seeded = settings(derandomize=True, deadline=None, max_examples=100)
counts = st.fixed_dictionaries({topic: st.integers(1, 12) for topic in "abc"})
wishes = st.lists(st.sets(st.sampled_from("abcx")), min_size=1, max_size=6)


def rebalance(name, topics_of, partition_counts, before=None, generation=1):
    """One generation, with each member saying what a real one would."""
    [assignor] = choose_assignors(name)
    members = {}
    for member, topics in topics_of.items():
        had = tuple((before or {}).get(member, ()))
        owned = had if assignor.is_cooperative else ()
        members[member] = Subscription(tuple(topics), assignor.user_data(had, generation), owned, generation)
    return share_out(assignor, members, partition_counts)


def shown(shares):
    return {member: " ".join(sorted(map(str, share))) for member, share in shares.items()}


def owners(shares):
    return {partition: member for member, share in shares.items() for partition in share}


def test_range_gives_the_first_members_the_extra_partition_of_every_topic():
    shares = rebalance("range", {"x": "ab", "y": "ab"}, {"a": 3, "b": 3})
    assert shown(shares) == {"x": "a-0 a-1 b-0 b-1", "y": "a-2 b-2"}


def test_round_robin_deals_across_topics_and_passes_over_those_who_did_not_subscribe():
    shares = rebalance("round-robin", {"x": "ab", "y": "ab", "z": "b"}, {"a": 3, "b": 3})
    assert shown(shares) == {"x": "a-0 a-2 b-2", "y": "a-1 b-0", "z": "b-1"}


@pytest.mark.parametrize("name", NAMES)
@seeded
@given(wishes, counts)
def test_every_wanted_partition_gets_one_owner_who_wants_it(name, wishes, counts):
    topics_of = {f"m{index}": topics for index, topics in enumerate(wishes)}
    shares = rebalance(name, topics_of, counts)

    wanted = set().union(*wishes) & counts.keys()
    given_out = sorted(partition for share in shares.values() for partition in share)
    assert given_out == [(topic, number) for topic in sorted(wanted) for number in range(counts[topic])]
    assert all(partition.topic in topics_of[member] for partition, member in owners(shares).items())


@seeded
@given(wishes, wishes, counts)
def test_sticky_leaves_no_move_that_would_even_the_load(first, second, counts):
    before = rebalance("sticky", {f"m{index}": topics for index, topics in enumerate(first)}, counts)
    topics_of = {f"m{index}": topics for index, topics in enumerate(second)}
    shares = rebalance("sticky", topics_of, counts, before)

    for partition, owner in owners(shares).items():
        takers = [member for member, topics in topics_of.items() if partition.topic in topics]
        assert len(shares[owner]) <= 1 + min(len(shares[taker]) for taker in takers)
    assert owners(rebalance("sticky", topics_of, counts, shares)) == owners(shares)


@seeded
@given(st.integers(1, 8), counts)
def test_sticky_moves_only_what_a_newcomer_gets_or_a_leaver_had(size, counts):
    group = {f"m{index}": "abc" for index in range(size)}
    before = rebalance("sticky", group, counts)
    grown = rebalance("sticky", group | {"new": "abc"}, counts, before)
    shrunk = rebalance("sticky", group, counts, grown)

    assert len(grown["new"]) == sum(counts.values()) // (size + 1)
    assert all(set(grown[member]) <= set(before[member]) & set(shrunk[member]) for member in group)


def test_a_cooperative_move_takes_two_generations_so_nobody_owns_it_in_between():
    before = rebalance("cooperative-sticky", {"x": "a"}, {"a": 4})
    between = rebalance("cooperative-sticky", {"x": "a", "y": "a"}, {"a": 4}, before)
    after = rebalance("cooperative-sticky", {"x": "a", "y": "a"}, {"a": 4}, between, generation=2)

    assert shown(between) == {"x": "a-0 a-1", "y": ""}
    assert shown(after) == {"x": "a-0 a-1", "y": "a-2 a-3"}


@pytest.mark.parametrize(("generation", "expected"), [(4, {"x": "", "y": "a-0"}), (5, {"x": "", "y": ""})])
def test_of_two_claims_the_later_generation_wins_and_a_tie_is_withheld(generation, expected):
    claim = (TopicPartition("a", 0),)
    members = {"x": Subscription(("a",), b"?", claim, generation), "y": Subscription(("a",), None, claim, 5)}
    assert shown(share_out(*choose_assignors("cooperative-sticky"), members, {"a": 1})) == expected


@pytest.mark.parametrize("result", [{"x": [("a", 0)], "y": [("a", 0)]}, {"x": [("a", 1)]}, {"z": [("a", 0)]}])
def test_an_assignor_may_not_repeat_or_invent(result):
    class Careless(Assignor):
        name = "careless"

        def assign(self, members, partition_counts):
            return result

    with pytest.raises(ConfigError, match="'careless' gave a-"):
        share_out(Careless(), dict.fromkeys("xy", Subscription(("a",))), {"a": 1})
