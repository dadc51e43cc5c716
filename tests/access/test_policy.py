import itertools
import random

import pytest

from kafkalite import Acl, AclFilter, InvalidRequestError
from kafkalite.access.rules import acls
from kafkalite.access.rules.policy import Policy
from tests.support.guarded import shop_may


def policy_of(*held, **settings):
    policy = Policy(["User:admin"], **settings)
    for acl in held:
        policy.add(acl)
    return policy


def reads(policy, name, principal="User:shop", host="10.0.0.1", operation="READ"):
    return policy.allows(principal, host, operation, "TOPIC", name)


def test_a_literal_is_one_name_a_prefix_many_and_a_literal_star_all():
    policy = policy_of(
        shop_may("READ", "TOPIC", "a"), shop_may("READ", "TOPIC", "b-", pattern_type="PREFIXED")
    )
    assert [name for name in ("a", "ab", "b", "b-", "b-1") if reads(policy, name)] == ["a", "b-", "b-1"]
    assert reads(policy_of(shop_may("READ", "TOPIC", "*")), "any")
    assert not reads(policy_of(shop_may("READ", "TOPIC", "*", pattern_type="PREFIXED")), "any")
    assert not reads(policy_of(shop_may("READ", "GROUP", "*")), "any")


def test_a_deny_wins_over_any_allow_but_not_over_a_super_user():
    policy = policy_of(shop_may("ALL", "TOPIC", "a"), Acl("User:*", "READ", "TOPIC", "*", permission="DENY"))
    assert not reads(policy, "a")
    assert reads(policy, "a", operation="DESCRIBE")
    assert reads(policy, "a", "User:admin")


@pytest.mark.parametrize("operation", ["READ", "WRITE", "DELETE", "ALTER", "CREATE", "ALTER_CONFIGS"])
def test_some_operations_imply_describing(operation):
    policy = policy_of(shop_may(operation, "TOPIC", "a"))
    assert reads(policy, "a", operation="DESCRIBE") == (operation not in ("CREATE", "ALTER_CONFIGS"))
    assert reads(policy, "a", operation="DESCRIBE_CONFIGS") == (operation == "ALTER_CONFIGS")


def test_a_resource_is_open_to_everyone_only_while_no_acl_of_anyones_applies():
    other = Acl("User:audit", "WRITE", "TOPIC", "a", "PREFIXED")
    policy = policy_of(other, allow_if_no_acl=True)
    assert (reads(policy, "ab"), reads(policy, "b")) == (False, True)
    policy.remove(other)
    assert reads(policy, "ab")


@pytest.mark.parametrize(
    ("named", "seen", "matches"),
    [
        ("10.0.0.1", "10.0.0.1", True),
        ("10.0.0.1", "10.0.0.10", False),
        ("10.0.0.1", "::ffff:10.0.0.1", True),
        ("0:0:0:0:0:0:0:1", "::1", True),
        ("10.0.0.0/8", "10.2.3.4", True),
        ("10.0.0.0/8", "::1", False),
        ("localhost", "127.0.0.1", False),
    ],
)
def test_a_host_matches_however_its_address_is_spelled(named, seen, matches):
    assert reads(policy_of(shop_may("READ", "TOPIC", "a", host=named)), "a", host=seen) == matches


def test_any_topic_may_be_written_unless_each_allow_is_wholly_denied():
    def writes_any(*held):
        return policy_of(*held).allows_any("User:shop", "10.0.0.1", "WRITE", "TOPIC")

    prefix = shop_may("WRITE", "TOPIC", "ab", pattern_type="PREFIXED")
    assert not writes_any(shop_may("READ", "TOPIC", "ab"), shop_may("WRITE", "TRANSACTIONAL_ID", "ab"))
    assert writes_any(prefix, shop_may("WRITE", "TOPIC", "ab", permission="DENY"))
    assert not writes_any(prefix, shop_may("ALL", "TOPIC", "a", pattern_type="PREFIXED", permission="DENY"))


def test_the_index_agrees_with_a_scan_through_any_additions_and_removals():
    names = ["a", "ab", "abc", "b", "*"]
    kinds = ["User:shop", "User:*", "User:b"], ["READ", "ALL", "WRITE"], ["TOPIC"], names
    every = [Acl(*each) for each in itertools.product(*kinds, ["LITERAL", "PREFIXED"], ["ALLOW", "DENY"])]
    rng, policy, held = random.Random(1), policy_of(allow_if_no_acl=True), []
    for _ in range(2000):
        if len(held) > rng.randrange(8):
            policy.remove(held.pop(rng.randrange(len(held))))
        elif (acl := rng.choice(every)) not in held:
            held.append(acl)
            policy.add(acl)
        for name in names:
            applying = [acl for acl in held if acls.applies_to(acl, name)]
            own = {a.permission for a in applying if a.principal != "User:b" and a.operation != "WRITE"}
            assert reads(policy, name) == (own == {"ALLOW"} or not applying), held


def test_a_filter_matches_exactly_unless_it_asks_for_all_that_apply():
    literal, star = shop_may("READ", "TOPIC", "ab"), Acl("User:*", "ALL", "TOPIC", "*")
    prefix = shop_may("READ", "TOPIC", "a", pattern_type="PREFIXED")
    finder = acls.AclFinder([literal, star, prefix])
    assert finder.matching(AclFilter(name="ab")) == [literal]
    assert finder.matching(AclFilter(name="ab", pattern_type="match")) == [literal, star, prefix]
    assert finder.matching(AclFilter("User:shop", "read")) == [literal, prefix]
    assert finder.matching(AclFilter(operation="ALL")) == [star]


@pytest.mark.parametrize(
    ("acl", "cause"),
    [
        (Acl("shop", "READ", "TOPIC", "a"), "like User:alice"),
        (shop_may("REED", "TOPIC", "a"), "operation must be one of"),
        (shop_may("READ", "TOPIC", ""), "needs a name"),
        (shop_may("READ", "TOPIC", "a", pattern_type="MATCH"), "LITERAL, PREFIXED"),
        (shop_may("ALTER", "CLUSTER", "mine"), "kafka-cluster"),
        (shop_may("READ", "TOPIC", "a", permission="DENY", host="example.com"), "would deny nobody"),
        (shop_may("READ", "GROUP", "g" * 5000), "4096 bytes"),
    ],
)
def test_an_acl_that_could_not_work_is_refused_with_the_cause(acl, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        acls.checked(acl)


def test_any_name_is_stored_and_read_back_and_nothing_else_passes_for_an_acl():
    acl = acls.checked(Acl('User:CN=a,O="b"', "DescribeConfigs", "group", "é/\n\0"))
    [entity] = acls.changed_entities({}, added=[acl, acl])
    [text] = entity.config
    assert acls.decode(text, entity.path) == acl
    assert acls.changed_entities({entity.path: entity.config}, removed=[acl])[0].config == {}
    for other in ("", "7", "[]", text + " ", text.replace("GROUP", "CROUP")):
        assert acls.decode(other, entity.path) is None
