from dataclasses import replace

import pytest

from kafkalite.api import groups as model
from kafkalite.api.errors import ErrorCode, error_for
from kafkalite.api.ids import TopicPartition
from kafkalite.api.request import Done
from kafkalite.coordinator.groups.rules.groups import Groups
from tests.coordinator.groups.rig import ORDERS, PAYMENTS, Rig, claim

MINUTE_MS = 60_000
EXPIRING = {"offsets_retention_minutes": 2, "offsets_retention_check_interval_ms": 1000}


def test_a_commit_keeps_its_epoch_and_metadata_even_under_the_empty_group_id():
    rig = Rig()
    commits = (model.CommittedOffset(ORDERS, 2**62, 0, "né"), model.CommittedOffset(PAYMENTS, 0))
    assert rig.ask(model.CommitOffsetsRequest("", None, commits)).codes == [None, None]
    rig.fail_over()
    assert rig.ask(model.FetchOffsetsRequest("", (ORDERS, PAYMENTS))).value.offsets == commits
    assert rig.ask(model.ListGroupsRequest()).value.groups == (model.ListedGroup("", "Empty", ""),)
    assert rig.ask(model.DeleteOffsetsRequest("", (ORDERS,))).code == ErrorCode.INVALID_GROUP_ID
    assert rig.ask(model.DeleteGroupRequest("")).value == Done()


def test_bad_partitions_are_refused_one_by_one():
    rig = Rig()
    commits = (
        model.CommittedOffset(ORDERS, 1, metadata="x" * 4096),
        model.CommittedOffset(PAYMENTS, 1, metadata="x" * 4097),
        model.CommittedOffset(TopicPartition("orders", 1), 1),
        model.CommittedOffset(TopicPartition("missing", 0), 1),
    )
    unknown, too_large = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, ErrorCode.OFFSET_METADATA_TOO_LARGE
    assert rig.ask(model.CommitOffsetsRequest("g", None, commits)).codes == [
        None,
        too_large,
        unknown,
        unknown,
    ]
    assert rig.offsets() == {ORDERS: 1}


def test_only_a_current_member_commits_and_not_while_assignments_are_due():
    rig = Rig()
    assert rig.commit(model.Membership("m", 1), {ORDERS: 1}).code == ErrorCode.ILLEGAL_GENERATION
    [member] = rig.stable(None)
    assert rig.commit(None, {ORDERS: 1}).code == ErrorCode.UNKNOWN_MEMBER_ID
    assert rig.commit(replace(member, generation=0), {ORDERS: 1}).code == ErrorCode.ILLEGAL_GENERATION

    rig.join()
    assert rig.commit(member, {ORDERS: 2}).codes == [None]
    rejoined = claim(rig.join(member.member_id).value)
    assert rig.commit(rejoined, {ORDERS: 3}).code == ErrorCode.REBALANCE_IN_PROGRESS
    assert rig.offsets() == {ORDERS: 2}


def test_an_offset_shows_when_it_is_committed_even_if_its_caller_was_told_of_a_timeout():
    rig = Rig()
    rig.commit(None, {ORDERS: 1})
    rig.replicates = False
    call = rig.commit(None, {ORDERS: 2})
    rig.time_out_writes(error_for(ErrorCode.COORDINATOR_NOT_AVAILABLE, "timed out"))
    assert (call.code, rig.offsets()) == (ErrorCode.COORDINATOR_NOT_AVAILABLE, {ORDERS: 1})
    rig.replicate()
    assert rig.offsets() == {ORDERS: 2}


def test_deleting_a_group_covers_a_commit_in_flight():
    rig = Rig()
    rig.replicates = False
    rig.commit(None, {ORDERS: 1})
    rig.ask(model.DeleteGroupRequest("g"))
    rig.replicate()
    assert rig.offsets() == {}
    rig.fail_over()
    assert (rig.offsets(), rig.describe().state) == ({}, "Dead")
    assert rig.ask(model.DeleteGroupRequest("g")).code == ErrorCode.GROUP_ID_NOT_FOUND


def test_offsets_in_use_cannot_be_deleted():
    rig = Rig()
    request = model.DeleteOffsetsRequest("g", (ORDERS, PAYMENTS))
    assert rig.ask(request).code == ErrorCode.GROUP_ID_NOT_FOUND
    [member] = rig.stable(None)
    rig.commit(member, {ORDERS: 1, PAYMENTS: 2})
    assert rig.ask(model.DeleteGroupRequest("g")).code == ErrorCode.NON_EMPTY_GROUP
    assert rig.ask(request).codes == [ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC, None]
    assert rig.offsets() == {ORDERS: 1}

    rig.join(member.member_id, metadata=b"unreadable")
    assert rig.ask(request).codes == [ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC] * 2
    rig.leave(member.member_id)
    rig.stable(None, protocol_type="connect")
    assert rig.ask(request).code == ErrorCode.NON_EMPTY_GROUP


@pytest.mark.parametrize("notice", [lambda rig: rig.tell(Groups.on_topics_gone), Rig.fail_over])
def test_a_topic_that_is_made_again_inherits_no_offsets(notice):
    rig = Rig()
    rig.commit(None, {ORDERS: 1, PAYMENTS: 2})
    rig.replicates = False
    rig.create_topic("orders")
    notice(rig)
    assert rig.offsets() == {PAYMENTS: 2}
    rig.replicate()
    assert rig.log[-1][:2] == (rig.log[0][0], None)


def test_a_standalone_committers_offsets_expire_one_by_one_and_then_no_timer_is_left():
    rig = Rig(**EXPIRING)
    rig.commit(None, {ORDERS: 1})
    rig.wait(MINUTE_MS)
    rig.commit(None, {PAYMENTS: 2})
    rig.wait(MINUTE_MS)
    assert rig.offsets() == {PAYMENTS: 2}
    rig.wait(MINUTE_MS)
    assert (rig.describe().state, rig.timers) == ("Dead", {})


def test_offsets_in_use_expire_only_when_the_group_has_long_been_empty():
    rig = Rig(**EXPIRING)
    [member] = rig.stable(None, session_timeout_ms=10 * MINUTE_MS)
    rig.commit(member, {ORDERS: 1, PAYMENTS: 2})
    rig.wait(5 * MINUTE_MS)
    assert rig.offsets() == {ORDERS: 1}

    rig.leave(member.member_id)
    rig.wait(MINUTE_MS)
    rig.fail_over()
    rig.wait(MINUTE_MS - 1000)
    assert rig.offsets() == {ORDERS: 1}
    rig.wait(1000)
    rig.fail_over()
    assert (rig.offsets(), rig.describe().state) == ({}, "Dead")


@pytest.mark.parametrize("meanwhile", [lambda rig: None, Rig.fail_over])
def test_a_members_commit_counts_for_a_topic_made_again_only_once_that_is_assigned(meanwhile):
    rig = Rig()
    [member] = rig.stable(None)
    rig.create_topic("orders")
    meanwhile(rig)
    assert rig.commit(member, {ORDERS: 9, PAYMENTS: 2}).codes == [ErrorCode.ILLEGAL_GENERATION, None]
    assert (rig.offsets(), rig.describe().state) == ({PAYMENTS: 2}, "PreparingRebalance")

    rig.sync(member := claim(rig.join(member.member_id).value))
    assert rig.commit(member, {ORDERS: 1}).codes == [None]
