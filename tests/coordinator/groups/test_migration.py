"""A live group that moves between the classic protocol and the consumer protocol."""

import itertools
import random

import pytest

from kafkalite.api.consumer_protocol import Assignment, encode_assignment
from kafkalite.api.errors import ErrorCode
from kafkalite.api.request import Done
from tests.coordinator.groups.consumers import SESSION_MS, Classic, Consumer, consumer_rig, settle
from tests.coordinator.groups.rig import ORDERS, claim

ALL = [0, 1, 2, 3]


def shared_out(*members):
    """Nobody ever reads what another does, and in the end all is read in even shares."""
    for member in members * 12:
        member.step()
        assert_apart(members)
    shares = settle(*members)
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
    return sorted(itertools.chain(*shares))


def assert_apart(members):
    read = [partition for member in members for partition in member.reads]
    assert len(read) == len(set(read))


def test_a_group_moves_there_and_back_and_no_member_loses_its_place():
    rig = consumer_rig()
    old, new = (Classic(rig), Classic(rig)), (Consumer(rig, "a"), Consumer(rig, "b"))
    assert shared_out(*old) == ALL
    rig.commit(old[0].member, {ORDERS: 5})
    assert (shared_out(*old, *new), rig.describe().type) == (ALL, "consumer")
    new[0].leave()
    assert (shared_out(*old, new[1]), rig.describe().type) == (ALL, "consumer")
    new[1].leave()
    assert (shared_out(*old), rig.describe().type) == (ALL, "classic")
    assert ([each.losses for each in old], rig.offsets()) == ([0, 0], {ORDERS: 5})


def test_a_move_back_waits_for_classic_members_in_different_epochs():
    rig = consumer_rig()
    shared_out(first := Classic(rig), new := Consumer(rig, "a"))
    (second := Classic(rig)).step()
    new.leave()
    assert rig.describe().type == "consumer"
    assert (shared_out(first, second), rig.describe().type) == (ALL, "classic")
    assert first.losses == second.losses == 0


def test_a_coordinator_that_takes_over_after_a_move_back_still_rebalances():
    rig = consumer_rig()
    shared_out(old := Classic(rig), new := Consumer(rig, "a"))
    new.leave()
    rig.fail_over()
    assert shared_out(old) == ALL


def test_a_static_member_takes_its_partitions_across_the_protocols():
    rig = consumer_rig()
    before = settle(Classic(rig, "one"), other := Classic(rig, "two"))
    assert settle(Consumer(rig, "a", instance_id="one"), other) == before
    assert (settle(Classic(rig, "one"), other), rig.describe().type) == (before, "classic")


def test_a_held_heartbeat_is_answered_when_its_member_has_something_to_do():
    rig = consumer_rig()
    shared_out(old := Classic(rig), Consumer(rig, "a"))
    held = rig.heartbeat(old.member, max_wait_ms=3000)
    assert held.value is None
    Consumer(rig, "b").step()
    assert (held.value, rig.heartbeat(old.member).code) == (Done(), ErrorCode.REBALANCE_IN_PROGRESS)


def test_an_empty_group_takes_the_type_of_whoever_joins_whatever_the_policy():
    rig = consumer_rig(group_consumer_migration_policy="disabled")
    rig.commit(None, {ORDERS: 5})
    for member, type in [(Consumer(rig, "a"), "consumer"), (Classic(rig), "classic")] * 2:
        assert settle(member) == [ALL]
        member.leave()
        rig.fail_over()
        assert (rig.describe().type, rig.offsets()) == (type, {ORDERS: 5})


@pytest.mark.parametrize(
    ("config", "offer", "assignment", "reason"),
    [
        ({"group_consumer_migration_policy": "downgrade"}, {}, b"", "migration.policy"),
        ({}, {"protocol_type": "connect"}, b"", "protocol type"),
        ({}, {"metadata": b"\0"}, b"", "malformed"),
        ({}, {"protocols": ("stream",)}, encode_assignment(Assignment((), b"tasks")), "data of its own"),
    ],
)
def test_a_group_that_cannot_move_says_why_and_carries_on(config, offer, assignment, reason):
    rig = consumer_rig(**config)
    member = claim(rig.join(**offer).value)
    rig.sync(member, {member.member_id: assignment})
    assert reason in str(Consumer(rig, "a").step().value)
    assert rig.heartbeat(member).value == Done()


@pytest.mark.parametrize("seed", range(60))
def test_no_partition_has_two_readers_whatever_part_of_the_log_a_new_coordinator_finds(seed):
    chance = random.Random(seed)
    rig = consumer_rig(group_consumer_assignment_interval_ms=chance.choice([0, 20]))
    names = (f"member-{number}" for number in itertools.count())
    kinds = [
        lambda slot: Consumer(rig, next(names), topics=(), pattern="ord.*"),
        lambda slot: Consumer(rig, next(names), instance_id=f"static-{slot}"),
        lambda slot: Classic(rig),
        lambda slot: Classic(rig, f"static-{slot}"),
    ]
    members = [chance.choice(kinds)(slot) for slot in range(3)]
    for _ in range(150):
        slot, is_cut_short = chance.randrange(3), chance.random() < 0.15
        rig.replicates = not is_cut_short
        if chance.random() < 0.1:
            members[slot].leave()
            members[slot] = chance.choice(kinds)(slot)
        else:
            members[slot].step()
        if is_cut_short:
            records = [record.encode() for store in rig.in_flight for record in store.records]
            rig.log += records[: chance.randint(0, len(records))]
            rig.replicates = True
            rig.fail_over()
            for member in members:
                member.reconnect()
        rig.wait(10)
        assert_apart(members)
    for _ in range(12):  # until the sessions of those that are gone have ended
        rig.wait(SESSION_MS // 3)
        settle(*members)
    assert shared_out(*members) == ALL
