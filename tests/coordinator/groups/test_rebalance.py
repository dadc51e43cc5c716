from dataclasses import replace

import pytest

from kafkalite.api.errors import ErrorCode, error_for
from kafkalite.api.groups import HeartbeatRequest, Membership
from kafkalite.api.request import Done
from kafkalite.coordinator.groups.rules import group
from tests.coordinator.groups.rig import REBALANCE_MS, SESSION_MS, Rig, claim

TIMED_OUT = error_for(ErrorCode.COORDINATOR_NOT_AVAILABLE, "timed out")


def keep_alive(rig, members, ms):
    for _ in range(ms // 1000):
        for member in members:
            rig.heartbeat(member)
        rig.wait(1000)


def test_the_first_to_join_leads_at_once_and_only_it_sees_the_members():
    rig = Rig()
    first = rig.join().value
    assert (first.generation, first.leader_id, first.protocol) == (1, first.member_id, "range")

    second = rig.join()
    assert second.value is None
    leader = rig.join(first.member_id).value
    assert [each.member_id for each in leader.members] == [first.member_id, second.value.member_id]
    assert (second.value.generation, second.value.leader_id, second.value.members) == (2, first.member_id, ())


def test_the_protocol_is_the_first_choice_of_most_among_those_that_all_support():
    rig = Rig()
    first = rig.join(protocols=["a", "b", "c"]).value
    rig.join(protocols=["d", "c", "b"])
    rig.join(protocols=["a", "c", "b"])
    assert rig.join(first.member_id, protocols=["a", "b", "c"]).value.protocol == "c"


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"group_id": ""}, ErrorCode.INVALID_GROUP_ID),
        ({"session_timeout_ms": 499}, ErrorCode.INVALID_SESSION_TIMEOUT),
        ({"session_timeout_ms": 1_800_001}, ErrorCode.INVALID_SESSION_TIMEOUT),
        ({"rebalance_timeout_ms": 2**31}, ErrorCode.INVALID_REQUEST),
        ({"client_id": "é" * 16_380}, ErrorCode.INVALID_REQUEST),
        ({"protocols": []}, ErrorCode.INCONSISTENT_GROUP_PROTOCOL),
        ({"protocols": ["other"]}, ErrorCode.INCONSISTENT_GROUP_PROTOCOL),
        ({"protocol_type": "connect"}, ErrorCode.INCONSISTENT_GROUP_PROTOCOL),
        ({"member_id": "stranger"}, ErrorCode.UNKNOWN_MEMBER_ID),
        ({"member_id": "stranger", "group_id": "other"}, ErrorCode.UNKNOWN_MEMBER_ID),
    ],
)
def test_a_refused_join_disturbs_nobody(changes, code):
    rig = Rig()
    [member] = rig.stable(None)
    assert rig.join(**changes).code == code
    assert rig.heartbeat(member).value == Done()
    assert list(rig.machine.groups) == ["g"]


def test_a_pending_member_is_waited_for_until_its_session_would_have_ended():
    rig = Rig()
    [leader] = rig.stable(None)
    comes, never_comes = (rig.join(can_take_member_id=True).value for _ in range(2))
    assert comes.generation is None
    assert rig.heartbeat(leader).value == Done()

    joins = [rig.join(comes.member_id), rig.join(leader.member_id)]
    rig.wait(SESSION_MS - 1)
    assert [each.value for each in joins] == [None, None]
    rig.wait(1)
    assert len(joins[1].value.members) == 2
    assert rig.join(never_comes.member_id).code == ErrorCode.UNKNOWN_MEMBER_ID


def test_the_initial_delay_starts_again_while_members_come_up_to_the_rebalance_timeout():
    rig = Rig(group_initial_rebalance_delay_ms=3000)
    first = rig.join(rebalance_timeout_ms=7000)
    for _ in range(2):
        rig.join()
        rig.wait(3000)
    rig.join()
    rig.wait(999)
    assert first.value is None
    rig.wait(1)
    assert (first.value.generation, len(first.value.members)) == (1, 4)


def test_a_member_that_is_alive_but_does_not_rejoin_is_dropped_at_the_rebalance_timeout():
    rig = Rig()
    [slow] = rig.stable(None)
    waiting = rig.join()
    assert rig.heartbeat(slow).code == ErrorCode.REBALANCE_IN_PROGRESS
    keep_alive(rig, [slow], REBALANCE_MS - 1000)
    assert waiting.value is None
    rig.wait(1000)
    assert waiting.value.leader_id == waiting.value.member_id
    assert rig.heartbeat(slow).code == ErrorCode.UNKNOWN_MEMBER_ID


def test_a_leader_that_never_syncs_is_dropped_and_the_waiting_member_is_not():
    rig = Rig()
    leader, follower = rig.stable(None, None)
    joins = [rig.join(leader.member_id), rig.join(follower.member_id)]
    waiting = rig.sync(claim(joins[1].value))
    keep_alive(rig, [claim(joins[0].value)], REBALANCE_MS)
    assert waiting.code == ErrorCode.REBALANCE_IN_PROGRESS
    assert rig.member_ids() == [follower.member_id]


def test_a_silent_member_is_dropped_and_the_last_one_empties_the_group():
    rig = Rig()
    live, _ = rig.stable(None, None)
    keep_alive(rig, [live], SESSION_MS)
    assert (rig.member_ids(), rig.describe().state) == ([live.member_id], "PreparingRebalance")
    rig.wait(SESSION_MS)
    rig.fail_over()
    assert (rig.describe().state, rig.describe().generation) == ("Empty", live.generation + 1)


def test_a_follower_that_rejoins_with_nothing_new_causes_no_rebalance():
    rig = Rig()
    leader, follower = rig.stable(None, None)
    assert rig.join(follower.member_id).value.generation == follower.generation
    assert rig.heartbeat(leader).value == Done()
    assert rig.join(follower.member_id, metadata=b"new").value is None
    assert rig.heartbeat(leader).code == ErrorCode.REBALANCE_IN_PROGRESS


def test_a_stale_or_unknown_member_is_fenced():
    rig = Rig()
    [member] = rig.stable(None)
    for ask in (rig.sync, rig.heartbeat):
        assert ask(replace(member, generation=0)).code == ErrorCode.ILLEGAL_GENERATION
        assert ask(replace(member, member_id="stranger")).code == ErrorCode.UNKNOWN_MEMBER_ID
    assert rig.sync(member, protocol="other").code == ErrorCode.INCONSISTENT_GROUP_PROTOCOL
    assert rig.leave("stranger").code == ErrorCode.UNKNOWN_MEMBER_ID
    assert rig.ask(HeartbeatRequest("", member)).code == ErrorCode.INVALID_GROUP_ID
    assert rig.ask(HeartbeatRequest("other", member)).code == ErrorCode.UNKNOWN_MEMBER_ID


def test_nobody_learns_an_assignment_before_it_is_stored_and_a_retry_cannot_change_it():
    rig = Rig()
    rig.replicates = False
    leader = claim(rig.join().value)
    rig.sync(leader, {leader.member_id: b"first"})
    retry = rig.sync(leader, {leader.member_id: b"second"})
    assert retry.value is None
    rig.replicate()
    assert retry.value.assignment == b"first"
    rig.fail_over()
    assert rig.sync(leader).value.assignment == b"first"


def test_an_assignment_that_is_not_stored_in_time_starts_another_rebalance():
    rig = Rig()
    rig.replicates = False
    waiting = rig.sync(claim(rig.join().value))
    rig.time_out_writes(TIMED_OUT)
    rig.replicate()
    assert waiting.code == ErrorCode.COORDINATOR_NOT_AVAILABLE
    assert rig.describe().state == "PreparingRebalance"


def test_an_assignment_too_large_to_store_is_refused_and_the_group_goes_on(monkeypatch):
    monkeypatch.setattr(group, "MAX_GROUP_BYTES", 1000)
    rig = Rig()
    leader = claim(rig.join().value)
    assert "1000 bytes" in str(rig.sync(leader, {leader.member_id: bytes(1000)}).value)
    assert rig.sync(claim(rig.join(leader.member_id).value)).value.assignment == b""


def test_a_full_group_refuses_and_one_that_is_too_large_shrinks_when_it_is_loaded():
    rig = Rig(group_max_size=3)
    members = rig.stable(None, None, None)
    assert rig.join().code == ErrorCode.GROUP_MAX_SIZE_REACHED

    rig.config = replace(rig.config, group_max_size=2)
    rig.fail_over()
    joins = [rig.join(each.member_id) for each in members]
    assert joins[2].code == ErrorCode.GROUP_MAX_SIZE_REACHED
    assert len(joins[0].value.members) == 2


def test_a_held_heartbeat_is_answered_the_moment_a_rebalance_starts():
    rig = Rig()
    stays, leaves = rig.stable(None, None)
    held = [rig.heartbeat(each, max_wait_ms=3000) for each in (stays, leaves)]
    assert [each.value for each in held] == [None, None]
    assert rig.leave(leaves.member_id).value == Done()
    assert [each.code for each in held] == [ErrorCode.REBALANCE_IN_PROGRESS, ErrorCode.UNKNOWN_MEMBER_ID]


def test_a_held_heartbeat_neither_outlasts_a_session_nor_prolongs_it():
    rig = Rig()
    [member] = rig.stable(None)
    rig.wait(SESSION_MS - 1)
    held = rig.heartbeat(member, max_wait_ms=10 * SESSION_MS)
    rig.wait(SESSION_MS // 2)
    assert held.value == Done()
    rig.wait(SESSION_MS // 2 - 1)
    assert rig.member_ids() == [member.member_id]
    rig.wait(1)
    assert rig.member_ids() == []


def test_members_get_a_fresh_session_from_a_new_coordinator():
    rig = Rig()
    rig.stable(None, "static")
    rig.wait(SESSION_MS - 1)
    before = rig.describe()
    rig.fail_over()
    rig.wait(SESSION_MS - 1)
    assert rig.describe() == before
    rig.wait(1)
    assert rig.member_ids() == []


def test_a_static_member_returns_to_its_assignment_and_fences_its_old_self():
    rig = Rig()
    leader, old = rig.stable("a", "b")
    held = rig.heartbeat(old, max_wait_ms=1000)
    new = claim(rig.join(instance_id="b").value, "b")
    assert held.code == ErrorCode.FENCED_INSTANCE_ID

    rig.fail_over()
    assert rig.sync(new).value.assignment == old.member_id.encode()
    assert rig.heartbeat(leader).value == Done()
    stale = [
        rig.heartbeat(old),
        rig.join(old.member_id, instance_id="b"),
        rig.leave(old.member_id, "b"),
    ]
    assert {each.code for each in stale} == {ErrorCode.FENCED_INSTANCE_ID}
    assert rig.heartbeat(Membership(new.member_id, new.generation, "c")).code == ErrorCode.UNKNOWN_MEMBER_ID


def test_a_static_leader_that_returns_is_kept_from_assigning_again():
    rig = Rig()
    rig.stable("a", "b")
    modern = rig.join(instance_id="a").value
    assert (modern.leader_id, len(modern.members), modern.skip_assignment) == (modern.member_id, 2, True)
    older = rig.join(instance_id="a", can_skip_assignment=False).value
    assert (older.leader_id, older.members, older.skip_assignment) == (modern.member_id, (), False)


def test_an_absent_static_member_keeps_its_place_but_not_the_lead():
    rig = Rig()
    absent, present = rig.stable("a", "b", rebalance_timeout_ms=1000)
    waiting = rig.join(present.member_id, instance_id="b", metadata=b"new", rebalance_timeout_ms=1000)
    rig.wait(1000)
    assert [each.member_id for each in waiting.value.members] == [absent.member_id, present.member_id]
    assert rig.leave(None, "a").value == Done()
    assert rig.member_ids() == [present.member_id]
