"""The consumer protocol (KIP-848), on a machine with no cluster."""

import pytest

from kafkalite.api import groups as model
from kafkalite.api.errors import ErrorCode, error_for
from kafkalite.api.ids import TopicPartition
from tests.coordinator.groups.consumers import SESSION_MS, Consumer, consumer_rig, described, settle
from tests.coordinator.groups.rig import ORDERS, PAYMENTS, REBALANCE_MS

DAY_MS = 86_400_000


@pytest.fixture
def rig():
    return consumer_rig()


def revoking(rig):
    """`a` has been told to give half of its partitions to `b`, and has not said that it has."""
    a, b = Consumer(rig, "a"), Consumer(rig, "b")
    a.step(), b.step()
    assert len(a.send().value.assignment) == 2
    return a, b


def test_a_partition_is_given_only_once_its_owner_has_let_go(rig):
    a, b = revoking(rig)
    assert b.step().value.assignment == ()
    assert a.send(owned=None).value.member_epoch == a.epoch < b.epoch
    assert described(rig).state == "Reconciling"

    assert settle(a, b) == [[0, 1], [2, 3]]
    assert (described(rig).state, a.epoch) == ("Stable", b.epoch)


def test_a_steady_heartbeat_writes_nothing_and_repeats_nothing(rig):
    settle(a := Consumer(rig, "a"))
    stored = len(rig.log)
    answer = a.send(topics=None, owned=None, rebalance_timeout_ms=None).value
    assert (answer.assignment, answer.interval_ms, len(rig.log)) == (None, 5000, stored)


def test_a_member_that_waits_is_told_to_ask_again_soon(rig):
    a, b = revoking(rig)
    assert (a.send().value.interval_ms, b.send().value.interval_ms) == (5000, 100)


def test_nobody_learns_an_assignment_that_is_not_committed(rig):
    rig.replicates = False
    first = (a := Consumer(rig, "a")).send()
    rig.time_out_writes(error_for(ErrorCode.COORDINATOR_NOT_AVAILABLE, "timed out"))
    again = a.send()
    assert (first.code, again.value) == (ErrorCode.COORDINATOR_NOT_AVAILABLE, None)
    rig.replicate()
    assert len(again.value.assignment) == 4


def test_the_previous_epoch_is_taken_only_from_a_member_that_has_let_go(rig):
    a, _ = revoking(rig)
    kept = a.send().value.assignment
    assert a.send(owned=kept).value.member_epoch == a.epoch + 1
    assert a.send(owned=kept).value.assignment == kept
    assert a.send().code == a.send(member_epoch=9).code == ErrorCode.FENCED_MEMBER_EPOCH


@pytest.mark.parametrize("fails_over", [False, True])
def test_a_member_that_does_not_let_go_is_removed_at_its_rebalance_timeout(rig, fails_over):
    a, b = revoking(rig)
    if fails_over:
        rig.fail_over()
    for _ in range(3):
        assert not a.send().code
        b.step()
        rig.wait(REBALANCE_MS // 3)
    assert (a.send().code, settle(b)) == (ErrorCode.UNKNOWN_MEMBER_ID, [[0, 1, 2, 3]])


def test_a_silent_member_is_removed_at_its_groups_own_session_timeout(rig):
    settle(a := Consumer(rig, "a"))
    rig.entities.apply(
        {"groups/g": {"consumer.session.timeout.ms": "6000", "consumer.heartbeat.interval.ms": "70"}}
    )
    assert a.step().value.interval_ms == 70
    rig.wait(5999)
    assert described(rig).state == "Stable"
    rig.wait(1)
    assert described(rig).state == "Empty"


def test_changes_within_the_assignment_interval_share_an_assignment():
    rig = consumer_rig(group_consumer_assignment_interval_ms=1000)
    members = [Consumer(rig, id) for id in "abcd"]
    assert (settle(*members), described(rig).state) == ([[0, 1, 2, 3], [], [], []], "Assigning")
    rig.wait(1000)
    assert sorted(settle(*members)) == [[0], [1], [2], [3]]


def test_the_assignor_is_the_one_that_most_members_ask_for(rig):
    rig.create_topic("payments", 3)
    rig.create_topic("orders", 3)
    members = [Consumer(rig, id, topics=("orders", "payments")) for id in "ab"]
    assert (list(map(len, settle(*members))), described(rig).assignor) == ([3, 3], "uniform")
    members[0].profile["assignor"] = "range"
    assert (settle(*members), described(rig).assignor) == ([[0, 0, 1, 1], [2, 2]], "range")


def test_the_group_follows_topics_that_come_grow_and_are_made_again(rig):
    a = Consumer(rig, "a", topics=("late",))
    assert settle(a) == [[]]
    rig.create_topic("late")
    assert settle(a) == [[0]]
    rig.fail_over()
    rig.create_topic("late", 2, rig.topics["late"].id)
    assert settle(a) == [[0, 1]]
    rig.create_topic("late")
    assert (settle(a), len(a.owned)) == ([[0]], 1)


def test_a_new_coordinator_carries_on_with_no_new_epoch(rig):
    members = Consumer(rig, "a", rack_id="r", instance_id="one"), Consumer(rig, "b", pattern="pay.*")
    before, group, stored = settle(*members), described(rig), len(rig.log)
    rig.fail_over()
    assert (settle(*members), described(rig), len(rig.log)) == (before, group, stored)


def test_a_member_with_more_partitions_than_a_request_may_list_is_loaded(rig):
    rig.create_topic("orders", 30_000)
    Consumer(rig, "a").step()
    rig.fail_over()
    assert len(described(rig).members[0].assignment[0].partitions) == 30_000


def test_a_static_member_keeps_its_partitions_through_a_restart(rig):
    old, other, new = (
        Consumer(rig, "a", instance_id="one"),
        Consumer(rig, "b"),
        Consumer(rig, "c", instance_id="one"),
    )
    before, epoch = settle(old, other), other.epoch
    assert new.step().code == ErrorCode.UNRELEASED_INSTANCE_ID
    old.leave()
    rig.wait(SESSION_MS - 1)
    assert (settle(new, other), other.epoch) == (before, epoch)
    assert old.send(member_epoch=epoch).code == ErrorCode.FENCED_INSTANCE_ID


def test_a_static_member_whose_join_was_answered_in_vain_may_join_again(rig):
    (a := Consumer(rig, "a", instance_id="one")).send()
    assert settle(a) == [[0, 1, 2, 3]]


def test_an_older_epoch_commits_only_what_the_member_has_held_since(rig):
    a, b = revoking(rig)
    first = a.epoch
    assert a.commit(3).codes == [None]
    settle(a, b)
    assert (a.commit(0, first).codes, a.commit(3, first).code) == ([None], ErrorCode.STALE_MEMBER_EPOCH)
    b.leave()
    assert (settle(a), a.commit(3, first).code) == ([[0, 1, 2, 3]], ErrorCode.STALE_MEMBER_EPOCH)
    assert b.commit(3, 3).code == rig.commit(None, {ORDERS: 1}).code == ErrorCode.UNKNOWN_MEMBER_ID


def test_offsets_last_the_retention_time_from_when_the_group_emptied():
    rig = consumer_rig(
        group_consumer_session_timeout_ms=20 * DAY_MS, offsets_retention_check_interval_ms=DAY_MS
    )
    rig.commit(None, {ORDERS: 1, PAYMENTS: 2})
    settle(a := Consumer(rig, "a"))
    rig.wait(8 * DAY_MS)
    assert rig.offsets() == {ORDERS: 1}
    a.leave()
    rig.wait(3 * DAY_MS)
    rig.fail_over()
    rig.wait(3 * DAY_MS)
    assert rig.offsets() == {ORDERS: 1}
    rig.wait(DAY_MS)
    assert (rig.offsets(), rig.describe().state) == ({}, "Dead")
    assert not any({key: value for key, value, _ in rig.log}.values())


def test_a_full_group_refuses_a_member_and_names_the_setting():
    settle(Consumer(rig := consumer_rig(group_consumer_max_size=1), "a"))
    assert "group.consumer.max.size" in str(Consumer(rig, "b").step().value)


def test_a_pattern_matches_whole_names_and_follows_new_topics(rig):
    a = Consumer(rig, "a", topics=(), pattern=r"pay\pL+|order")
    settle(a)
    assert a.reads == {PAYMENTS}
    rig.create_topic("payouts")
    settle(a)
    assert a.reads == {PAYMENTS, TopicPartition("payouts", 0)}
    assert rig.ask(model.DeleteOffsetsRequest("g", (PAYMENTS,))).codes == [
        ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC
    ]
    a.profile["pattern"] = ""
    assert settle(a) == [[]]


@pytest.mark.parametrize("interval_ms", [0, 1000])
def test_a_pattern_leaves_out_what_its_member_may_not_describe(interval_ms):
    rig = consumer_rig(group_consumer_assignment_interval_ms=interval_ms)
    allowed = {"payments"}
    a, b = Consumer(rig, "a", allowed.__contains__, pattern=".*", topics=()), Consumer(rig, "b", pattern=".*")
    for _ in range(2):
        for member in (a, b) * 4:
            member.step()
            assert a.reads <= {PAYMENTS}
            rig.wait(300)
        assert (a.reads, len(b.reads)) == ({PAYMENTS}, 4)
        rig.fail_over()
    allowed.clear()
    assert settle(a) == [[]]


@pytest.mark.parametrize(
    "pattern", ["(", r"(a)\1", "(?=a)", "(a{1000}){1000}", r"\pL{1000}", r"\p{Zl}" * 101]
)
def test_a_pattern_that_is_malformed_or_too_large_leaves_no_group(rig, pattern):
    assert Consumer(rig, "a", pattern=pattern).step().code == ErrorCode.INVALID_REGULAR_EXPRESSION
    assert rig.describe().state == "Dead"


def test_a_costly_pattern_is_matched_over_several_heartbeats(rig):
    for number in range(40):
        rig.create_topic(f"{'a' * 240}{number}")
    a, steps = Consumer(rig, "a", topics=(), pattern="(a*)*(a?){900}1[0-9]"), 0
    while not a.step().value.assignment:
        steps += 1
        assert steps < 40
    assert (steps > 1, len(a.reads)) == (True, 10)


def test_a_commit_counts_for_a_topic_made_again_only_once_that_is_assigned(rig):
    settle(a := Consumer(rig, "a"))
    rig.create_topic("orders", 4)
    assert (a.commit(0).codes, rig.offsets()) == ([ErrorCode.STALE_MEMBER_EPOCH], {})
    settle(a)
    assert a.commit(0).codes == [None]
