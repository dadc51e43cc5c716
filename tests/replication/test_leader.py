from dataclasses import replace

from kafkalite.api.control import PartitionState
from kafkalite.replication.rules.leader import Committed, Leader, StoreIsr

EPOCHS = {0: 100, 1: 101, 2: 102}


def members(*ids):
    return {id: EPOCHS[id] for id in ids}


def leading(isr, *, end_offset=10, high_watermark=10, eligible=()):
    state = PartitionState(
        index=0,
        replicas=(0, 1, 2),
        leader=0,
        leader_epoch=3,
        isr=members(0, *isr),
        eligible=members(*eligible),
    )
    leader = Leader(
        state=state,
        min_isr=2,
        max_lag_ms=1000,
        live=EPOCHS,
        epoch_start_offset=end_offset,
        end_offset=end_offset,
        stored_offset=end_offset,
        high_watermark=high_watermark,
    )
    leader.on_state(state, min_isr=2, now_ms=0)
    return leader


def append(leader, end_offset, now_ms=1):
    return leader.on_append(end_offset=end_offset, stored_offset=end_offset, now_ms=now_ms)


def progress(leader, replica, offset, now_ms=1):
    return leader.on_progress(replica, EPOCHS[replica], offset, now_ms=now_ms)


def confirm(leader, now_ms=1, **changes):
    state = replace(leader.state, version=leader.state.version + 1, **changes)
    return leader.on_state(state, min_isr=2, now_ms=now_ms)


def test_the_watermark_is_the_least_that_any_member_has_stored_the_leader_included():
    leader = leading({1, 2})
    leader.on_append(end_offset=20, stored_offset=12, now_ms=1)
    assert progress(leader, 1, 20) == []
    assert progress(leader, 2, 15) == [Committed(12)]
    assert leader.on_stored(20) == [Committed(15)]


def test_a_joining_follower_holds_the_watermark_from_the_moment_it_is_proposed():
    leader = leading({1})
    assert progress(leader, 2, 10) == [StoreIsr(members(0, 1, 2))]
    append(leader, 15)
    assert progress(leader, 1, 15) == []
    assert progress(leader, 2, 15) == [Committed(15)]


def test_a_leaving_follower_holds_the_watermark_until_its_removal_is_stored():
    leader = leading({1, 2})
    progress(leader, 2, 10)
    append(leader, 15, now_ms=5000)
    progress(leader, 1, 15)
    assert leader.on_tick(now_ms=6000) == []
    assert leader.on_tick(now_ms=6001) == [StoreIsr(members(0, 1))]
    assert leader.on_state(leader.state, min_isr=2, now_ms=9000) == []  # the same version settles nothing
    assert confirm(leader, now_ms=9000, isr=members(0, 1)) == [Committed(15)]


def test_a_refused_follower_is_proposed_again_only_after_a_pause():
    leader = leading({1})
    progress(leader, 1, 10)
    progress(leader, 2, 10)
    assert confirm(leader) == []
    assert not leader.is_idle
    assert leader.on_tick(now_ms=600) == [StoreIsr(members(0, 1, 2))]


def test_a_leader_that_must_pause_before_it_drops_the_eligible_replicas_is_not_idle():
    leader = leading({1}, eligible={2})
    progress(leader, 1, 10)
    leader.proposed, leader.quiet_until_ms = None, 500
    assert leader.on_tick(now_ms=1) == [] and not leader.is_idle
    assert leader.on_tick(now_ms=600) == [StoreIsr(members(0, 1))]


def test_a_follower_joins_only_once_it_has_reached_the_epochs_start():
    leader = leading({1}, high_watermark=5)
    assert progress(leader, 2, 9) == []
    assert progress(leader, 2, 10) == [StoreIsr(members(0, 1, 2))]


def test_progress_from_a_followers_former_life_counts_for_nothing():
    leader = leading({1})
    assert leader.on_progress(2, 55, 10, now_ms=1) == []
    progress(leader, 1, 10)
    append(leader, 15)
    assert leader.on_progress(1, 55, 15, now_ms=2) == []


def test_a_follower_that_keeps_moving_stays_in_sync_though_it_never_draws_level():
    leader = leading({1, 2})
    for step in range(1, 20):
        append(leader, 10 + step, now_ms=step * 400)
        for follower in (1, 2):
            progress(leader, follower, 9 + step, now_ms=step * 400)
        assert leader.on_tick(now_ms=step * 400) == []


def test_idle_followers_that_are_level_need_no_ticks_and_never_lag():
    leader = leading({1, 2})
    assert not leader.is_idle
    for follower in (1, 2):
        progress(leader, follower, 10)
    assert leader.is_idle
    assert leader.on_tick(now_ms=10**9) == []


def test_the_watermark_stands_below_the_minimum_and_a_stalled_follower_does_not_flap_back_in():
    leader = leading({1})
    progress(leader, 1, 10)
    append(leader, 15)
    assert leader.on_tick(now_ms=2000) == [StoreIsr(members(0))]
    assert confirm(leader, now_ms=2000, isr=members(0), eligible=members(1)) == []
    assert (leader.high_watermark, leader.on_tick(now_ms=3000)) == (10, [])
    assert progress(leader, 1, 15, now_ms=3000) == [StoreIsr(members(0, 1))]
    assert confirm(leader, now_ms=3000, isr=members(0, 1), eligible={}) == [Committed(15)]


def test_the_watermark_stands_while_any_other_replica_is_eligible_whatever_the_minimum():
    leader = leading({1}, eligible={2})
    assert leader.proposed == members(0, 1)
    append(leader, 15)
    assert progress(leader, 1, 15) == []
    assert confirm(leader, eligible={}) == [Committed(15)]


def test_a_replica_outside_the_isr_still_holds_back_the_offset_that_all_have_passed():
    leader = leading({1})
    progress(leader, 1, 10)
    assert leader.replicated_offset == 0
    progress(leader, 2, 4)
    assert leader.replicated_offset == 4


def test_a_report_that_a_later_one_has_overtaken_changes_nothing():
    leader = leading(isr={1, 2})
    append(leader, 15)
    progress(leader, 1, 15)
    progress(leader, 1, 12)

    assert progress(leader, 2, 15) == [Committed(15)]
    assert leader.on_tick(now_ms=5000) == []
